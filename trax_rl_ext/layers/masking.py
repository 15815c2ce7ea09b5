"""Statistics that ignore padding, as functions and as layers.

A mask covers the leading axes of the values, usually [B, T], and holds 0 for padding and 1, or a
weight, elsewhere. Padding is removed by selection, so it may hold anything, even NaN. With
`per_episode`, each row is averaged first and then the rows are, so long episodes weigh no more
than short ones.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from trax_rl_ext import shapes
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Fn, Layer, PureLayer, as_stack
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


def is_real(values: Array, mask: Array) -> Array:
    """Returns booleans in the shape of `values`, false on padding."""
    return _broadcast(mask, values) != 0


def clear_padding(values: Array, mask: Array) -> Array:
    """Returns `values` with zeros on padding. No gradient reaches the padding."""
    return jnp.where(is_real(values, mask), values, jnp.zeros_like(values))


def masked_mean(values: Array, mask: Array, per_episode: bool = False) -> Array:
    """Returns sum(mask * values) / sum(mask), or 0 if all is padding."""
    weights = _broadcast(mask, values).astype(jnp.result_type(values, jnp.float32))
    if per_episode:
        lengths = jnp.sum(weights, axis=range(1, weights.ndim), keepdims=True)
        weights = weights / _unless_zero(lengths)
    return jnp.sum(weights * clear_padding(values, mask)) / _unless_zero(jnp.sum(weights))


def masked_variance(values: Array, mask: Array, per_episode: bool = False) -> Array:
    """Returns the mean squared distance from the masked mean."""
    centred = clear_padding(values, mask) - masked_mean(values, mask, per_episode)
    return masked_mean(centred**2, mask, per_episode)


def masked_std(values: Array, mask: Array, per_episode: bool = False) -> Array:
    """Returns the root of the masked variance, with a finite gradient at zero."""
    variance = masked_variance(values, mask, per_episode)
    return jnp.where(variance == 0, 0, jnp.sqrt(_unless_zero(variance)))


def masked_normalize(
    values: Array, mask: Array, epsilon: float = 1e-5, per_episode: bool = False
) -> Array:
    """Returns (values - mean) / (std + epsilon), with zeros on padding."""
    centred = clear_padding(values, mask) - masked_mean(values, mask, per_episode)
    scale = _unless_zero(masked_std(values, mask, per_episode) + epsilon)
    return clear_padding(centred / scale, mask)


@shipped
def MaskedMean(per_episode: bool = False) -> Layer:
    """Maps (values, mask) to the mean over real steps."""
    return Fn("MaskedMean", lambda values, mask: masked_mean(values, mask, per_episode))


@shipped
def MaskedStd(per_episode: bool = False) -> Layer:
    """Maps (values, mask) to the standard deviation over real steps."""
    return Fn("MaskedStd", lambda values, mask: masked_std(values, mask, per_episode))


@shipped
def MaskedMin() -> Layer:
    """Maps (values, mask) to the least value of a real step, or 0 if there is none."""
    return Fn("MaskedMin", lambda values, mask: _extreme(jnp.min, jnp.inf, values, mask))


@shipped
def MaskedMax() -> Layer:
    """Maps (values, mask) to the greatest value of a real step, or 0 if there is none."""
    return Fn("MaskedMax", lambda values, mask: _extreme(jnp.max, -jnp.inf, values, mask))


@shipped
def MaskedNormalize(epsilon: float = 1e-5, per_episode: bool = False) -> Layer:
    """Maps (values, mask) to values with mean 0 and standard deviation 1 over real steps."""
    return Fn(
        "MaskedNormalize", lambda values, mask: masked_normalize(values, mask, epsilon, per_episode)
    )


@shipped
def ClearPadding(n_items: int, same_shape: bool = False) -> Layer:
    """Zeroes the padding in the top `n_items`, the last of which is the mask and stays as it is.

    Masking only the result is not enough: a NaN in the padding would still reach the gradient.
    With `same_shape`, every item must have exactly the mask's shape, since [B, T] against
    [B, T, 1] would broadcast in silence.
    """

    def clear(inputs: Any) -> tuple[Array, ...]:
        *items, mask = as_stack(inputs)
        if same_shape and any(jnp.shape(item) != jnp.shape(mask) for item in items):
            raise UsageError(f"all its inputs must have the shape of the mask, {jnp.shape(mask)}.")
        return (*(clear_padding(item, mask) for item in items), mask)

    return PureLayer(clear, n_items, n_items, "ClearPadding")


def _broadcast(mask: Array, values: Array) -> Array:
    if jnp.shape(values)[: jnp.ndim(mask)] != jnp.shape(mask):
        raise UsageError(
            f"values of shape {jnp.shape(values)} must begin with the shape of their mask, "
            f"{jnp.shape(mask)}."
        )
    return jnp.broadcast_to(shapes.along_leading_axes(mask, values), jnp.shape(values))


def _extreme(reduce: Callable[[Array], Array], neutral: float, values: Array, mask: Array) -> Array:
    real = is_real(values, mask)
    return jnp.where(jnp.any(real), reduce(jnp.where(real, values, neutral)), 0)


def _unless_zero(divisor: Array) -> Array:
    return jnp.where(divisor == 0, 1, divisor)
