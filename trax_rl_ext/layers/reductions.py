"""Layers that remove, merge or add axes."""

import math

import jax
import jax.numpy as jnp

from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.layers.frame import n_batch_axes, running_frame
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array

Axes = int | tuple[int, ...] | None


@shipped
def Mean(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The mean along `axis`, or of all values if that is None."""
    return Fn("Mean", lambda x: jnp.mean(x, axis, keepdims=keepdims))


@shipped
def Sum(axis: Axes = None, keepdims: bool = False) -> Layer:
    """The sum along `axis`, or of all values if that is None."""
    return Fn("Sum", lambda x: jnp.sum(x, axis, keepdims=keepdims))


@shipped
def Max(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The maximum along `axis`, or of all values if that is None."""
    return Fn("Max", lambda x: jnp.max(x, axis, keepdims=keepdims))


@shipped
def Min(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The minimum along `axis`, or of all values if that is None."""
    return Fn("Min", lambda x: jnp.min(x, axis, keepdims=keepdims))


@shipped
def LogSumExp(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """log(sum(exp(x))) along `axis`, without overflow."""
    return Fn("LogSumExp", lambda x: jax.nn.logsumexp(x, axis, keepdims=keepdims))


@shipped
def ArgMax(axis: int = -1) -> Layer:
    """The index of the maximum along `axis`."""
    return Fn("ArgMax", lambda x: jnp.argmax(x, axis))


@shipped
def OneHot(n_categories: int, start: int = 0) -> Layer:
    """Maps integers, counted from `start`, to vectors with a single 1."""
    return Fn("OneHot", lambda x: jax.nn.one_hot(x - start, n_categories))


@shipped
def Flatten(n_axes_to_keep: int | None = None) -> Layer:
    """Merges all axes after the first `n_axes_to_keep` into one.

    By default it keeps the batch axes: [B, T] in a trainer's network, and one axis elsewhere.
    In a trainer's network, [B, T] itself becomes [B, T, 1].
    """

    def flatten(x: Array) -> Array:
        n_kept = n_batch_axes(default=1) if n_axes_to_keep is None else n_axes_to_keep
        takes_scalars = n_axes_to_keep is None and running_frame().steps is not None
        if x.ndim < n_kept or (x.ndim == n_kept and not takes_scalars):
            raise UsageError(f"its input needs more axes than the {n_kept} that it keeps.")
        return jnp.reshape(x, (*x.shape[:n_kept], math.prod(x.shape[n_kept:])))

    return Fn("Flatten", flatten)
