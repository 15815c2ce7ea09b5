"""Metrics that show how learning goes."""

from typing import Literal

import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, checked
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.losses.by_name import reading
from trax_rl_ext.losses.policy import ProbsRatio
from trax_rl_ext.shapes import Array

_KL_ESTIMATORS = {
    "nonnegative": lambda log_ratios: jnp.expm1(log_ratios) - log_ratios,
    "plain": lambda log_ratios: -log_ratios,
    "squared": lambda log_ratios: 0.5 * log_ratios**2,
}


def AdvantageMean() -> tl.Layer:
    """Maps (advantages, mask) to ⟨A⟩."""
    return tl.Serial(reading("advantages", "mask"), tl.MaskedMean(), name="AdvantageMean")


def AdvantageStd() -> tl.Layer:
    """Maps (advantages, mask) to the standard deviation of A."""
    return tl.Serial(reading("advantages", "mask"), tl.MaskedStd(), name="AdvantageStd")


@checked
def ClipFraction(epsilon: Positive) -> tl.Layer:
    """Maps (log_probs, old_log_probs, mask) to the share of steps with |ρ − 1| > ε."""
    return tl.Serial(
        reading("log_probs", "old_log_probs", "mask"),
        ProbsRatio(),
        tl.Fn("IsClipped", lambda ratios: jnp.abs(ratios - 1) > epsilon),
        tl.MaskedMean(),
        name="ClipFraction",
    )


@checked
def ApproximateKL(
    estimator: Literal["nonnegative", "plain", "squared"] = "nonnegative",
) -> tl.Layer:
    """Maps (log_probs, old_log_probs, mask) to an estimate of KL(π_old ‖ π).

    "nonnegative" is ⟨ρ − 1 − log ρ⟩, "plain" is ⟨−log ρ⟩ and "squared" is ⟨½·log² ρ⟩.
    """
    return tl.Serial(
        reading("log_probs", "old_log_probs", "mask"),
        tl.Fn("LogRatio", lambda log_probs, old_log_probs: log_probs - old_log_probs),
        tl.Fn("KLEstimate", _KL_ESTIMATORS[estimator]),
        tl.MaskedMean(),
        name="ApproximateKL",
    )


def KLDivergence(distribution: Distribution) -> tl.Layer:
    """Maps (dist_inputs, old_dist_inputs, mask) to the exact ⟨KL(π_old ‖ π)⟩."""
    return tl.Serial(
        reading("dist_inputs", "old_dist_inputs", "mask", same_shape=False),
        tl.Fn("KL", lambda dist_inputs, old: distribution.kl(old, dist_inputs)),
        tl.MaskedMean(),
        name="KLDivergence",
    )


def ExplainedVariance() -> tl.Layer:
    """Maps (values, returns, mask) to 1 − Var(G − V) / Var(G), or 0 if G is constant."""

    def explained(values: Array, returns: Array, mask: Array) -> Array:
        total = tl.masked_variance(returns, mask)
        left = tl.masked_variance(returns - values, mask)
        # The mean of equal numbers is rounded, so their variance is tiny rather than 0.
        first = jnp.ravel(returns)[jnp.argmax(mask != 0)]
        varies = (total > 0) & jnp.any((mask != 0) & (returns != first))
        return jnp.where(varies, 1 - left / jnp.where(varies, total, 1), 0)

    return tl.Serial(
        reading("values", "returns", "mask"),
        tl.Fn("Explained", explained),
        name="ExplainedVariance",
    )
