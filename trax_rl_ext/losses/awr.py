"""Advantage-weighted regression (Peng et al. 2019): its weights, their statistics and its loss."""

import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp

from trax_rl_ext import hyperparams
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.losses.by_name import GIVEN_LOG_PROBS, Pick, reading
from trax_rl_ext.shapes import Array

Thresholds = Sequence[tuple[float, float, float | None]]
"""Steps that replace the exponential: (percentile, weight, least advantage or None) for each."""

Statistic = Literal["mean", "std", "min", "max"]
_STATISTICS = {"mean": tl.MaskedMean, "std": tl.MaskedStd, "min": tl.MaskedMin, "max": tl.MaskedMax}


def awr_weights(
    advantages: Array,
    beta: float,
    thresholds: Thresholds | None = None,
    w_max: float = math.inf,
    mask: Array | None = None,
) -> Array:
    """Returns min(exp(A/β), w_max).

    With `thresholds`, a step instead gets the summed weights of those that its advantage reaches.
    """
    if not thresholds:
        # Limiting the exponent, not the result, keeps the gradient finite too.
        return jnp.exp(jnp.minimum(advantages / beta, hyperparams.log(w_max)))
    real = advantages if mask is None else jnp.where(mask, advantages, jnp.nan)
    weights = jnp.zeros_like(advantages)
    for percentile, weight, minimum in thresholds:
        threshold = jnp.nanpercentile(jax.lax.stop_gradient(real), percentile)
        threshold = threshold if minimum is None else jnp.maximum(threshold, minimum)
        weights += jnp.where(advantages >= threshold, weight, 0)
    return jnp.minimum(weights, w_max)


@checked
def AWRWeights(beta: Positive, w_max: Positive, thresholds: Thresholds | None = None) -> tl.Layer:
    """Maps (advantages, mask) to `awr_weights`, [B, T]."""
    if thresholds and not (isinstance(thresholds, Sequence) and all(map(_is_step, thresholds))):
        raise UsageError(
            "AWR's thresholds must be a list of (percentile from 0 to 100, weight, least "
            f"advantage or None), but are {thresholds!r}."
        )
    weigh = tl.Fn(
        "Weigh", lambda advantages, mask: awr_weights(advantages, beta, thresholds, w_max, mask)
    )
    return tl.Serial(tl.ClearPadding(2, same_shape=True), weigh, name="AWRWeights")


def _is_step(step: Any) -> bool:
    match step:
        case [numbers.Real(), numbers.Real(), numbers.Real() | None]:
            return 0 <= step[0] <= 100
    return False


@checked
def AWRWeightStatistic(
    statistic: Statistic, beta: float, w_max: float, thresholds: Thresholds | None = None
) -> tl.Layer:
    """Maps (advantages, mask) to a statistic of the weights that `AWRLoss` gives them."""
    return tl.Serial(
        tl.Select(["advantages", "mask", "mask"]),
        AWRWeights(beta, w_max, thresholds),
        _STATISTICS[statistic](),
        name=f"AWRWeight{statistic.capitalize()}",
    )


def AWRLoss(beta: float, w_max: float, thresholds: Thresholds | None = None) -> tl.Layer:
    """Maps (log_probs, advantages, old_log_probs, mask) to −⟨w·log π⟩, with `awr_weights` w."""
    return tl.Serial(
        reading(*GIVEN_LOG_PROBS),
        Pick(GIVEN_LOG_PROBS, "log_probs", "advantages", "mask", "mask"),
        tl.Parallel([], AWRWeights(beta, w_max, thresholds)),
        tl.Fn("AWRObjective", lambda log_probs, weights: log_probs * weights),
        tl.MaskedMean(),
        tl.Negate(),
        name="AWRLoss",
    )
