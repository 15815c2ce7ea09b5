"""Initialisers. Each function here returns `initializer(shape, rng) -> array`."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp

from trax_rl_ext.shapes import Array

Initializer = Callable[[Sequence[int], Array], Array]


def _from_jax(initializer: Any) -> Initializer:
    return lambda shape, rng: initializer(rng, tuple(shape), jnp.float32)


def ConstantInitializer(value: float = 0.0) -> Initializer:
    """Fills the array with `value`."""
    return _from_jax(jax.nn.initializers.constant(value))


def RandomNormalInitializer(stddev: float = 1e-2) -> Initializer:
    """Draws from a normal distribution around zero."""
    return _from_jax(jax.nn.initializers.normal(stddev))


def RandomUniformInitializer(lim: float = 1.0) -> Initializer:
    """Draws uniformly from -lim to lim."""
    return lambda shape, rng: jax.random.uniform(rng, shape, jnp.float32, -lim, lim)


def OrthogonalInitializer(stddev: float = 1.0) -> Initializer:
    """Draws an orthogonal matrix, times the gain `stddev` (Saxe et al. 2014)."""
    return _from_jax(jax.nn.initializers.orthogonal(stddev))


def ScaledInitializer(
    out_dim: int,
    in_dim: int,
    scale: float,
    mode: Literal["fan_in", "fan_out", "fan_avg"],
    distribution: Literal["truncated_normal", "normal", "uniform"],
) -> Initializer:
    """Draws with variance `scale` divided by the number of inputs, outputs or their average."""
    return _from_jax(
        jax.nn.initializers.variance_scaling(scale, mode, distribution, in_dim, out_dim)
    )


def GlorotNormalInitializer(out_dim: int = -1, in_dim: int = -2, scale: float = 1.0) -> Initializer:
    """Xavier initialisation. `scale` multiplies the variance: it is the square of the gain."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_avg", "normal")


def GlorotUniformInitializer(
    out_dim: int = -1, in_dim: int = -2, scale: float = 1.0
) -> Initializer:
    """Xavier initialisation. `scale` multiplies the variance: it is the square of the gain."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_avg", "uniform")


def LeCunNormalInitializer(out_dim: int = -1, in_dim: int = -2, scale: float = 1.0) -> Initializer:
    """Variance `scale` divided by the number of inputs."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_in", "normal")


def LeCunUniformInitializer(out_dim: int = -1, in_dim: int = -2, scale: float = 1.0) -> Initializer:
    """Variance `scale` divided by the number of inputs."""
    return ScaledInitializer(out_dim, in_dim, scale, "fan_in", "uniform")


def KaimingNormalInitializer(
    out_dim: int = -1, in_dim: int = -2, param: float = 0.0
) -> Initializer:
    """He initialisation, for a rectifier with negative slope `param`."""
    return ScaledInitializer(out_dim, in_dim, 2.0 / (1 + param**2), "fan_in", "normal")


def KaimingUniformInitializer(
    out_dim: int = -1, in_dim: int = -2, param: float = 0.0
) -> Initializer:
    """He initialisation, for a rectifier with negative slope `param`."""
    return ScaledInitializer(out_dim, in_dim, 2.0 / (1 + param**2), "fan_in", "uniform")


def AtariConvInit(kernel_shape: Sequence[int], rng: Array) -> Array:
    """Itself an initialiser: uniform within ±1 / √(the number of inputs)."""
    return ScaledInitializer(-1, -2, 1 / 3, "fan_in", "uniform")(kernel_shape, rng)


GLOROT_UNIFORM = GlorotUniformInitializer()
ZEROS = ConstantInitializer()
