import json

import gin
import jax
import numpy as np
import pytest

from tests.layers.samples import assert_close, normal
from tests.models.samples import OBSERVATIONS, run, shapes_of
from trax_rl_ext import layers as tl
from trax_rl_ext import models, serialization
from trax_rl_ext.distributions import Categorical, Gaussian
from trax_rl_ext.errors import UsageError


def names(layer):
    return " ".join(sublayer.name for sublayer in layer.sublayers)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Flatten Dense_5 Relu Dense_2"),
        ({"flatten": False, "out_activation": True}, "Dense_5 Relu Dense_2 Relu"),
        ({"activation_fn": None}, "Flatten Dense_5 Dense_2"),
        ({"activation_fn": tl.Tanh()}, "Flatten Dense_5 Tanh Dense_2"),
        ({"activation_fn": [tl.Tanh, tl.Sigmoid]}, "Flatten Dense_5 Tanh Dense_2 Sigmoid"),
        ({"activation_fn": [None, tl.Tanh]}, "Flatten Dense_5 Dense_2 Tanh"),
        ({"layer_norm": True}, "Flatten Dense_5 LayerNorm Relu Dense_2"),
        ({"layer_widths": []}, "Flatten"),
    ],
)
def test_the_order_of_the_layers(options, expected):
    assert names(models.MLP(**{"layer_widths": (5, 2)} | options)) == expected


def test_outputs_agree_with_numpy():
    observations = normal(2, 3, 2, 2)
    model = models.MLP((5, 3), [tl.Tanh, tl.Relu], layer_norm=True)
    result, weights = run(model, observations)
    x = observations.reshape(2, 3, 4)
    for (kernel, bias), activation in [(weights[:2], np.tanh), (weights[4:6], lambda x: x.clip(0))]:
        x = x @ kernel + bias
        x = activation((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6))
    assert_close(result.outputs, x, 1e-4)


def test_each_layer_may_have_its_own_initializer():
    initializers = [tl.ConstantInitializer(2), tl.ConstantInitializer(3)]
    _, weights = run(models.MLP((5, 2), kernel_initializer=initializers))
    assert_close(weights[::2], [np.full((4, 5), 2), np.full((5, 2), 3)])


@pytest.mark.parametrize(
    ("build", "gains"),
    [
        (lambda: models.MLPPolicy(Categorical(3), [4]), [2**0.5, 0.01]),
        (lambda: models.MLPValue([4]), [2**0.5, 1]),
        (lambda: models.MLPPolicyAndValue(Categorical(3), [4]), [2**0.5, 0.01, 1]),
    ],
    ids=["policy", "value", "both"],
)
def test_default_networks_start_orthogonal_with_a_gain_for_each_layer(build, gains):
    _, weights = run(build())
    kernels = [array for array in weights if array.ndim == 2]
    for kernel, gain in zip(kernels, gains, strict=True):
        assert_close(kernel.T @ kernel / gain**2, np.eye(kernel.shape[1]))


def test_default_networks_have_two_layers_of_64():
    body = [(4, 64), (64, 64)]
    assert shapes_of(models.MLPPolicy(Categorical(5))) == ((2, 3, 5), [*body, (64, 5)])
    assert shapes_of(models.MLPValue()) == ((2, 3, 1), [*body, (64, 1)])
    assert shapes_of(models.MLPPolicyAndValue(Categorical(5), joint=False)) == (
        ((2, 3, 5), (2, 3, 1)),
        [*body, (64, 5), *body, (64, 1)],
    )
    assert str(models.MLPPolicy(Categorical(5))).count("Tanh") == 2


def test_gin_names_activations_and_leaves_default_networks_to_their_own_bindings():
    gin.parse_config(["MLP.layer_widths = [7]", "MLPValue.activation_fn = [@Elu, @Relu]"])
    assert names(models.MLP()) == "Flatten Dense_7"
    (body,) = models.MLPValue().sublayers[0].sublayers
    assert names(body) == "Perception Dense_64 LayerNorm Elu Dense_64 LayerNorm Relu"


def test_a_description_rebuilds_a_default_network():
    model = models.MLPPolicyAndValue(Gaussian((2,), learn_std="free"), [3], layer_norm=True)
    rebuilt = serialization.rebuild(json.loads(json.dumps(serialization.describe(model))))
    result, _ = run(model)
    outputs = jax.jit(tl.Network(rebuilt).apply)(result.variables, OBSERVATIONS[0]).outputs
    assert_close(outputs, tuple(output[0] for output in result.outputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer_widths": 64}, r"MLP.layer_widths must be a list such as \[64\]"),
        ({"layer_widths": [64, 0]}, "Each of MLP.layer_widths must be a whole number"),
        ({"activation_fn": [tl.Relu]}, "one for each of the 2 layers"),
        ({"activation_fn": "Relu"}, r"MLP.activation_fn must be one function \(in gin: @name\)"),
        ({"activation_fn": jax.nn.relu}, "MLP.activation_fn must be a layer, or a function"),
        ({"kernel_initializer": []}, "MLP.kernel_initializer must be one function"),
    ],
)
def test_impossible_arguments_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        models.MLP(**options)
