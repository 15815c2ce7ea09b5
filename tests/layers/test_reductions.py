import numpy as np
import pytest

from tests.layers.samples import NO_VARIABLES, X, assert_close, normal, steps_of
from trax_rl_ext import layers as tl


@pytest.mark.parametrize(
    ("make", "reduce"),
    [
        (tl.Mean, np.mean),
        (tl.Sum, np.sum),
        (tl.Max, np.max),
        (tl.Min, np.min),
        (tl.LogSumExp, np.logaddexp.reduce),
    ],
)
def test_reductions_agree_with_numpy(make, reduce):
    large = 100 * X  # Beyond the range of exp.
    # As in Trax, only Sum takes all axes by default.
    assert_close(make()(large), reduce(large, axis=None if make is tl.Sum else -1))
    assert_close(make(axis=0, keepdims=True)(large), reduce(large, axis=0, keepdims=True))
    assert_close(make(axis=None)(large), reduce(large.ravel()))


def test_arg_max():
    assert_close(tl.ArgMax(axis=0)(X), X.argmax(axis=0))


def test_one_hot_counts_from_its_start():
    assert tl.OneHot(3, start=-1)(np.array([1, -1])).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_flatten_keeps_one_axis_or_as_many_as_asked():
    inputs = normal(2, 3, 2, 2)
    assert_close(tl.Flatten()(inputs), inputs.reshape(2, 12))
    assert_close(tl.Flatten(2)(inputs), inputs.reshape(2, 3, 4))


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 4), (2, 3, 2, 2)])
def test_flatten_keeps_batch_and_time_in_a_trainers_network(shape):
    inputs = normal(*shape)
    result = tl.Network(tl.Flatten()).apply(NO_VARIABLES, inputs, steps=steps_of(np.ones((2, 3))))
    assert_close(result.outputs, inputs.reshape(2, 3, -1))


@pytest.mark.parametrize(("layer", "inputs"), [(tl.Flatten(), X[0]), (tl.Flatten(2), X)])
def test_elsewhere_flatten_needs_an_axis_to_merge(layer, inputs):
    with pytest.raises(tl.LayerError, match="needs more axes"):
        layer(inputs)
