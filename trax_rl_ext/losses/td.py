"""Temporal-difference learning: what an error costs, and the loss of one critic or several."""

from typing import Literal

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.losses.by_name import reading
from trax_rl_ext.shapes import Array, along_leading_axes

Reduction = Literal["min", "median"]
"""How the values of an ensemble's critics become one."""


@gin.configurable
def L2Error() -> tl.Layer:
    """x², for each error x."""
    return tl.Fn("L2Error", lambda td_errors: td_errors**2)


@gin.configurable
@checked
def HuberError(delta: Positive = 1.0) -> tl.Layer:
    """x²/2 within ±δ, and δ·(|x| − δ/2) beyond."""

    def huber(td_errors: Array) -> Array:
        size = jnp.abs(td_errors)
        return jnp.where(size < delta, size**2 / 2, delta * (size - delta / 2))

    return tl.Fn("HuberError", huber)


@gin.configurable
def CauchyError() -> tl.Layer:
    """log(1 + x²)."""
    return tl.Fn("CauchyError", lambda td_errors: jnp.log1p(td_errors**2))


@gin.configurable
def LogError() -> tl.Layer:
    """log(1 + |x|)."""
    return tl.Fn("LogError", lambda td_errors: jnp.log1p(jnp.abs(td_errors)))


@gin.configurable
@checked
def GaussianNLLError(min_variance: Positive = 1e-4) -> tl.Layer:
    """Maps (x, log variance) to ½·(log σ² + x²/σ²), where σ² is `min_variance` more than that.

    Without that floor, a target that is exactly predictable would drive the loss to −∞.
    """

    def nll(td_errors: Array, log_variances: Array) -> Array:
        floored = jnp.logaddexp(log_variances, jnp.log(min_variance))
        return 0.5 * (floored + td_errors**2 * jnp.exp(-floored))

    return tl.Fn("GaussianNLLError", nll)


def fields_of_error(error: tl.Layer) -> tuple[str, ...]:
    """Returns the fields that a `td_error` gets.

    One that asks for a head's `predictions` gets all that it names. Any other gets `td_errors`,
    and then `log_variances` if it takes two inputs.
    """
    if error.n_out == 1 and "predictions" in (names := error.input_names or ()):
        return names
    if error.n_in not in (1, 2) or error.n_out != 1:
        raise UsageError(
            "td_error must map the errors, or the errors and their log-variances, to one cost for "
            f"each, but has {error.n_in} inputs and {error.n_out} outputs."
        )
    return ("td_errors", "log_variances")[: error.n_in]


def TDLoss(error: tl.Layer, critic: int | None = None, is_weighted: bool = False) -> tl.Layer:
    """Maps (td_errors, mask) to ⟨error(x)⟩, over the real steps and all critics, or that one.

    The errors are [B, T] or [B, T, critics]. In their place stand the `fields_of_error`. If it
    `is_weighted`, each step's factor, `importance_weights`, comes before the mask.
    """
    first = reading(
        *fields_of_error(error), *["importance_weights"] * is_weighted, "mask", same_shape=False
    )
    after = [] if critic is None else [tl.Fn("OfCritic", lambda costs: costs[:, :, critic])]
    if is_weighted:
        after.append(tl.Fn("Weigh", lambda costs, x: costs * along_leading_axes(x, costs)))
    return tl.Serial(first, error, after, tl.MaskedMean(), name="TDLoss")


def reduce_ensemble(
    values: Array, reduction: Reduction, subset_size: int | None, key: Array
) -> Array:
    """Returns the minimum or median over the last axis, or over a random subset of it.

    The subset is drawn without replacement, once for the whole batch (Chen et al. 2021).
    """
    if subset_size not in (None, values.shape[-1]):
        chosen = jax.random.permutation(key, values.shape[-1])[:subset_size]
        values = jnp.take(values, chosen, axis=-1)
    return jnp.min(values, axis=-1) if reduction == "min" else jnp.median(values, axis=-1)
