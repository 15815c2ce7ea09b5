"""Activations, and other layers that keep the shape of their one input."""

import jax
import jax.numpy as jnp

from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.layers.quick_tanh import tanh
from trax_rl_ext.serialization import shipped


@shipped
def Relu() -> Layer:
    """max(0, x)."""
    return Fn("Relu", lambda x: jax.nn.relu(x))


@shipped
def ParametricRelu(a: float = 1.0) -> Layer:
    """max(0, a * x)."""
    return Fn("ParametricRelu", lambda x: jax.nn.relu(a * x))


@shipped
def LeakyRelu(a: float = 0.01) -> Layer:
    """x above zero, a * x below."""
    return Fn("LeakyRelu", lambda x: jax.nn.leaky_relu(x, a))


@shipped
def Elu(a: float = 1.0) -> Layer:
    """x above zero, a * (exp(x) - 1) below."""
    return Fn("Elu", lambda x: jax.nn.elu(x, a))


@shipped
def Selu() -> Layer:
    """The self-normalising, scaled `Elu`."""
    return Fn("Selu", lambda x: jax.nn.selu(x))


@shipped
def Gelu() -> Layer:
    """x times the standard normal distribution function of x."""
    return Fn("Gelu", lambda x: jax.nn.gelu(x, approximate=False))


@shipped
def FastGelu() -> Layer:
    """`Gelu`, approximated through tanh."""
    return Fn("FastGelu", lambda x: jax.nn.gelu(x, approximate=True))


@shipped
def Sigmoid() -> Layer:
    """1 / (1 + exp(-x))."""
    return Fn("Sigmoid", lambda x: jax.nn.sigmoid(x))


@shipped
def Tanh() -> Layer:
    """tanh(x)."""
    return Fn("Tanh", lambda x: tanh(x))


@shipped
def HardSigmoid() -> Layer:
    """1 + x, limited to [0, 1]."""
    return Fn("HardSigmoid", lambda x: jnp.clip(1 + x, 0, 1))


@shipped
def HardTanh() -> Layer:
    """x, limited to [-1, 1]."""
    return Fn("HardTanh", lambda x: jnp.clip(x, -1, 1))


@shipped
def Softplus() -> Layer:
    """log(1 + exp(x))."""
    return Fn("Softplus", lambda x: jax.nn.softplus(x))


@shipped
def Swish() -> Layer:
    """x * sigmoid(x)."""
    return Fn("Swish", lambda x: jax.nn.silu(x))


@shipped
def Exp() -> Layer:
    """exp(x)."""
    return Fn("Exp", lambda x: jnp.exp(x))


@shipped
def Log() -> Layer:
    """log(x)."""
    return Fn("Log", lambda x: jnp.log(x))


@shipped
def Negate() -> Layer:
    """-x."""
    return Fn("Negate", lambda x: -x)


@shipped
def Scale(factor: float) -> Layer:
    """factor * x."""
    return Fn("Scale", lambda x: factor * x)


@shipped
def StopGradient() -> Layer:
    """x, through which no gradient flows."""
    return Fn("StopGradient", lambda x: jax.lax.stop_gradient(x))


@shipped
def ToFloat() -> Layer:
    """x as float32."""
    return Fn("ToFloat", lambda x: jnp.asarray(x, jnp.float32))


@shipped
def ThresholdToBinary(threshold: float = 0.5) -> Layer:
    """1 where x is above `threshold`, and 0 elsewhere."""
    return Fn("ThresholdToBinary", lambda x: jnp.asarray(x > threshold, jnp.int32))


@shipped
def Softmax(axis: int = -1, inverse_temperature: float = 1.0) -> Layer:
    """Probabilities in proportion to exp(inverse_temperature * x), along an axis."""
    return Fn("Softmax", lambda x: jax.nn.softmax(inverse_temperature * x, axis))


@shipped
def LogSoftmax(axis: int = -1) -> Layer:
    """Log-probabilities from logits, along an axis."""
    return Fn("LogSoftmax", lambda x: jax.nn.log_softmax(x, axis))
