"""Layers that summarise patches of [..., *spatial, channels], with an axis for each pool size."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array

_Sizes = Sequence[int]


@shipped
def MaxPool(
    pool_size: _Sizes = (2, 2), strides: _Sizes | None = None, padding: str = "VALID"
) -> Layer:
    """The greatest value of each patch. Strides are 1 by default."""
    return Fn("MaxPool", lambda x: _pool(x, -jnp.inf, jax.lax.max, pool_size, strides, padding))


@shipped
def SumPool(
    pool_size: _Sizes = (2, 2), strides: _Sizes | None = None, padding: str = "VALID"
) -> Layer:
    """The sum of each patch."""
    return Fn("SumPool", lambda x: _pool(x, 0.0, jax.lax.add, pool_size, strides, padding))


@shipped
def AvgPool(
    pool_size: _Sizes = (2, 2), strides: _Sizes | None = None, padding: str = "VALID"
) -> Layer:
    """The mean of each patch, without its padding."""

    def total(x: Array) -> Array:
        return _pool(x, 0.0, jax.lax.add, pool_size, strides, padding)

    return Fn("AvgPool", lambda x: total(x) / total(jnp.ones_like(x)))


def _pool(
    x: Array, neutral: float, combine: Any, sizes: _Sizes, strides: _Sizes | None, padding: str
) -> Array:
    def on_all_axes(spatial: _Sizes) -> tuple[int, ...]:
        return (*(1,) * (x.ndim - len(spatial) - 1), *spatial, 1)

    window, steps = on_all_axes(sizes), on_all_axes(strides or ())
    return jax.lax.reduce_window(jnp.asarray(x, float), neutral, combine, window, steps, padding)
