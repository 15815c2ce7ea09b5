import math

import jax
import numpy as np
import pytest

from tests.layers.samples import assert_close
from trax_rl_ext import layers as tl

POINTS = np.array([[-30, -2.5, -0.4], [0, 0.7, 30]], np.float32)


def fast_gelu(x):
    return x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    ("layer", "formula"),
    [
        (tl.Relu(), lambda x: max(x, 0)),
        (tl.LeakyRelu(0.2), lambda x: x if x > 0 else 0.2 * x),
        (tl.Elu(0.5), lambda x: x if x > 0 else 0.5 * math.expm1(x)),
        (tl.Selu(), lambda x: 1.050701 * (x if x > 0 else 1.673263 * math.expm1(x))),
        (tl.Gelu(), lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2)))),
        (tl.FastGelu(), fast_gelu),
        (tl.Sigmoid(), lambda x: 1 / (1 + math.exp(-x))),
        (tl.Tanh(), math.tanh),
        (tl.HardSigmoid(), lambda x: min(max(1 + x, 0), 1)),
        (tl.HardTanh(), lambda x: min(max(x, -1), 1)),
        (tl.Softplus(), lambda x: math.log1p(math.exp(x))),
        (tl.Swish(), lambda x: x / (1 + math.exp(-x))),
        (tl.Exp(), math.exp),
        (tl.Serial(tl.Exp(), tl.Log(), name="Log"), lambda x: x),
        (tl.Negate(), lambda x: -x),
        (tl.Scale(3), lambda x: 3 * x),
    ],
    ids=lambda value: getattr(value, "name", "formula"),
)
def test_each_value_follows_the_formula(layer, formula):
    assert_close(layer(POINTS), np.array([[formula(float(x)) for x in row] for row in POINTS]))


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_and_its_logarithm(axis):
    exponentials = np.exp(POINTS.astype(np.float64))
    expected = exponentials / exponentials.sum(axis, keepdims=True)
    assert_close(jax.jit(tl.Softmax(axis))(POINTS), expected)
    assert_close(tl.LogSoftmax(axis)(POINTS), np.log(expected))


def test_stop_gradient_keeps_the_value():
    assert jax.value_and_grad(tl.StopGradient())(3.0) == (3, 0)


def test_to_float():
    outputs = tl.ToFloat()(np.array([0, 255], np.uint8))
    assert (outputs.dtype, outputs.tolist()) == (np.float32, [0, 255])
