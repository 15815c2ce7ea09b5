"""AWR on several actions for each state, which a Q critic scores (Kozakowski et al. 2021)."""

from typing import Literal

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, checked
from trax_rl_ext.losses.awr import AWRWeights, Thresholds
from trax_rl_ext.losses.by_name import GIVEN_LOG_PROBS, Pick, reading
from trax_rl_ext.shapes import Array

Aggregate = Literal["mean", "max", "softmax", "logsumexp"]
"""How the Q-values of sampled actions become the value of their state."""


@checked
def SamplingAWRLoss(
    beta: float,
    w_max: float,
    thresholds: Thresholds | None = None,
    reweight: Flag = False,
    sampled_all_discrete: Flag = False,
) -> tl.Layer:
    """Maps (log_probs, advantages, old_log_probs, mask) to −Σ u·w·log π / Σ u.

    w are `awr_weights`. u is the mask, times π/μ with `reweight`, and times μ if the actions were
    listed instead of drawn from the behaviour policy μ. No gradient flows through u.
    """

    def loss(weights: Array, log_probs: Array, old_log_probs: Array, mask: Array) -> Array:
        log_shares = old_log_probs if sampled_all_discrete else jnp.zeros_like(log_probs)
        if reweight:
            log_shares = log_probs if sampled_all_discrete else log_probs - old_log_probs
        # Only their proportions matter, so they need not overflow.
        greatest = jnp.max(log_shares, where=mask != 0, initial=-1e30)
        shares = mask * jnp.exp(tl.clear_padding(log_shares - greatest, mask))
        return -tl.masked_mean(weights * log_probs, jax.lax.stop_gradient(shares))

    return tl.Serial(
        reading(*GIVEN_LOG_PROBS),
        Pick(GIVEN_LOG_PROBS, "advantages", "mask", "log_probs", "old_log_probs", "mask"),
        AWRWeights(beta, w_max, thresholds),
        tl.Fn("WeightedLikelihood", loss),
        name="SamplingAWRLoss",
    )


def aggregate_q_values(
    q_values: Array, log_shares: Array, aggregate: Aggregate, temperature: Array | float
) -> Array:
    """Returns a state's value from its actions' Q, on the last axis, and their shares p.

    | `aggregate` | Value |
    |---|---|
    | "mean" | Σ p·Q |
    | "max" | max Q |
    | "softmax" | The mean of Q under weights in proportion to p·exp(Q/T) |
    | "logsumexp" | T·log Σ p·exp(Q/T) |
    """
    if aggregate == "mean":
        return jnp.sum(jnp.exp(log_shares) * q_values, axis=-1)
    greatest = q_values.max(axis=-1)
    logits = log_shares + (q_values - greatest[..., None]) / temperature
    if aggregate == "softmax":
        return jnp.sum(jax.nn.softmax(logits) * q_values, axis=-1)
    if aggregate == "logsumexp":
        return greatest + temperature * jax.nn.logsumexp(logits, axis=-1)
    return greatest
