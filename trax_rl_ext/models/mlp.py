"""Multi-layer perceptrons, and the trainers' default networks."""

import functools
import math
from collections.abc import Sequence
from typing import TypeVar

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, Size, check, checked
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.frame import Mode
from trax_rl_ext.layers.initializers import GLOROT_UNIFORM, Initializer
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.models.heads import Policy, PolicyAndValue, Value
from trax_rl_ext.models.perception import Perception

_Item = TypeVar("_Item")
Activations = LayerSource | Sequence[LayerSource | None] | None

# A policy head that starts near zero explores evenly, whatever the observation.
_POLICY_HEAD = tl.OrthogonalInitializer(0.01)
_VALUE_HEAD = tl.OrthogonalInitializer(1.0)
_HIDDEN = tl.OrthogonalInitializer(math.sqrt(2))


@gin.configurable
@checked
def MLP(
    layer_widths: Sequence[int] = (128, 64),
    activation_fn: Activations = tl.Relu,
    out_activation: Flag = False,
    flatten: Flag = True,
    mode: str = "train",
    layer_norm: Flag = False,
    kernel_initializer: Initializer | Sequence[Initializer] = GLOROT_UNIFORM,
    use_bfloat16: Flag = False,
) -> tl.Layer:
    """Dense layers with activations between them.

    Args:
        layer_widths: the number of units of each layer.
        activation_fn: one for all layers, or a list with one, or None, for each.
        out_activation: whether a single `activation_fn` follows the last layer too.
        flatten: whether the axes of each observation are first merged into one.
        mode: has no effect.
        layer_norm: whether `LayerNorm` comes before each activation.
        kernel_initializer: one for all layers, or a list with one for each.
        use_bfloat16: whether the matrix products are computed in bfloat16. Bound in gin, it holds
            for the bodies of all default networks.
    """
    if not isinstance(layer_widths, list | tuple):
        raise UsageError(f"MLP.layer_widths must be a list such as [64], but is {layer_widths!r}.")
    widths = [check("Each of MLP.layer_widths", width, Size) for width in layer_widths]
    activations = _per_layer("activation_fn", activation_fn, len(widths))
    if widths and not out_activation and not isinstance(activation_fn, Sequence):
        activations[-1] = None
    initializers = _per_layer("kernel_initializer", kernel_initializer, len(widths))

    layers = [tl.Flatten()] if flatten else []
    for width, activation, initializer in zip(widths, activations, initializers, strict=True):
        layers.append(tl.Dense(width, initializer, use_bfloat16=use_bfloat16))
        if activation is not None:
            layers += [tl.LayerNorm()] if layer_norm else []
            layers.append(build_layer("MLP.activation_fn", activation))
    return tl.Serial(layers, name="MLP")


@gin.configurable
@checked
def FrameStackMLP(
    n_frames: Size = 4,
    hidden_sizes: Sequence[int] = (64,),
    output_size: Size = 64,
    mode: str = "train",
) -> tl.Layer:
    """Rectified layers and a linear one on the last `n_frames` observations. `mode` is unused."""
    hidden = [[tl.Dense(size), tl.Relu()] for size in hidden_sizes]
    return tl.Serial(tl.FrameStack(n_frames), hidden, tl.Dense(output_size), name="FrameStackMLP")


@gin.configurable
@checked
def LayerNormSquash(mode: Mode = "train", width: Size = 128) -> tl.Layer:
    """A normaliser that keeps no statistics: a dense layer, a layer norm and tanh."""
    return tl.Serial(tl.Dense(width), tl.LayerNorm(), tl.Tanh(), name="LayerNormSquash")


@gin.configurable(denylist=["policy_distribution"])
def MLPPolicy(
    policy_distribution: Distribution,
    layer_widths: Sequence[int] = (64, 64),
    activation_fn: Activations = tl.Tanh,
    layer_norm: bool = False,
) -> tl.Layer:
    """A `Policy` on an orthogonally initialised `MLP`."""
    body = _body(layer_widths, activation_fn, layer_norm)
    return Policy(policy_distribution, body, head_initializer=_POLICY_HEAD)


@gin.configurable(denylist=["n_outputs"])
def MLPValue(
    layer_widths: Sequence[int] = (64, 64),
    activation_fn: Activations = tl.Elu,
    layer_norm: bool = True,
    inject_actions: bool = False,
    *,
    n_outputs: int = 1,
) -> tl.Layer:
    """A `Value` on an orthogonally initialised `MLP`, which with `inject_actions` reads those too.

    The defaults suit returns of any size: `Tanh` saturates on large ones, and `Relu` behind a
    layer norm learns nothing from an observation of zeros.
    """
    body = _body(layer_widths, activation_fn, layer_norm)
    if inject_actions:
        body = tl.Serial(Perception(), tl.Concatenate(), body)
    return Value(body, None, False, head_initializer=_VALUE_HEAD, n_outputs=n_outputs)


@gin.configurable(denylist=["policy_distribution"])
def MLPPolicyAndValue(
    policy_distribution: Distribution,
    layer_widths: Sequence[int] = (64, 64),
    activation_fn: Activations = tl.Elu,
    layer_norm: bool = True,
    joint: bool = True,
) -> tl.Layer:
    """A `PolicyAndValue` on an orthogonally initialised `MLP`, or on two unless `joint`."""
    return PolicyAndValue(
        policy_distribution,
        functools.partial(_body, layer_widths, activation_fn, layer_norm),
        functools.partial(Policy, body=None, normalizer=None, head_initializer=_POLICY_HEAD),
        functools.partial(Value, body=None, normalizer=None, head_initializer=_VALUE_HEAD),
        None,
        joint,
        "train",
    )


@gin.configurable
def MLPBody(
    layer_widths: Sequence[int] = (64, 64),
    activation_fn: Activations = tl.Elu,
    layer_norm: bool = True,
) -> tl.Layer:
    """The body of `MLPValue`, and by default of DQN's network."""
    return _body(layer_widths, activation_fn, layer_norm)


def _body(widths: Sequence[int], activation_fn: Activations, layer_norm: bool) -> tl.Layer:
    dense = MLP(widths, activation_fn, True, False, "train", layer_norm, _HIDDEN)
    return tl.Serial(Perception(), dense.sublayers, name="MLP")


def _per_layer(name: str, value: _Item | Sequence[_Item], n_layers: int) -> list[_Item]:
    if not isinstance(value, Sequence):
        return [value] * n_layers
    if isinstance(value, str) or len(value) != n_layers:
        raise UsageError(
            f"MLP.{name} must be one function (in gin: @name), or a list with one for each of the "
            f"{n_layers} layers, but is {value!r}."
        )
    return list(value)
