import numpy as np
import pytest

from tests.layers.samples import KEY, assert_close
from trax_rl_ext import layers as tl

# A convolution's kernel, in which the window multiplies both fans.
SHAPE, FAN_IN, FAN_OUT = (4, 25, 100), 100, 400
NORMAL_KURTOSIS, UNIFORM_KURTOSIS = 3, 1.8


@pytest.mark.parametrize(
    ("initializer", "variance", "kurtosis"),
    [
        (tl.RandomNormalInitializer(0.5), 0.25, NORMAL_KURTOSIS),
        (tl.RandomUniformInitializer(3.0), 3, UNIFORM_KURTOSIS),
        (tl.GlorotNormalInitializer(scale=4), 4 * 2 / (FAN_IN + FAN_OUT), NORMAL_KURTOSIS),
        (tl.GlorotUniformInitializer(), 2 / (FAN_IN + FAN_OUT), UNIFORM_KURTOSIS),
        (tl.LeCunNormalInitializer(), 1 / FAN_IN, NORMAL_KURTOSIS),
        (tl.LeCunUniformInitializer(out_dim=-2, in_dim=-1), 1 / FAN_OUT, UNIFORM_KURTOSIS),
        (tl.KaimingNormalInitializer(), 2 / FAN_IN, NORMAL_KURTOSIS),
        (tl.KaimingUniformInitializer(param=2), 2 / 5 / FAN_IN, UNIFORM_KURTOSIS),
        (tl.ScaledInitializer(-1, -2, 3, "fan_out", "normal"), 3 / FAN_OUT, NORMAL_KURTOSIS),
    ],
)
def test_draws_have_the_moments_of_their_distribution(initializer, variance, kurtosis):
    draws = np.asarray(initializer(SHAPE, KEY))
    assert (draws.shape, draws.dtype) == (SHAPE, np.float32)
    assert abs(draws.mean()) < 0.04 * variance**0.5
    assert draws.var() == pytest.approx(variance, rel=0.05)
    assert np.mean(draws**4) / draws.var() ** 2 == pytest.approx(kurtosis, rel=0.06)


def test_orthogonal_columns_have_the_length_of_the_gain():
    matrix = np.asarray(tl.OrthogonalInitializer(2.0)((5, 3), KEY))
    assert_close(matrix.T @ matrix, 4 * np.eye(3))


def test_constant():
    assert tl.ConstantInitializer(7)([3], KEY).tolist() == [7, 7, 7]
