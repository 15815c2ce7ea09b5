"""Policy-gradient losses, and the parts that they are made of.

A loss given log-probabilities takes (log_probs, advantages, old_log_probs, mask).
"""

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import hyperparams
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import NonNegative, Positive, checked
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.losses.by_name import GIVEN_LOG_PROBS, Pick, mean_of, reading
from trax_rl_ext.shapes import Array

_POLICY_STACK = ("dist_inputs", "raw_actions", "advantages", "old_dist_inputs", "mask")


@checked
def NormalizeAdvantages(epsilon: NonNegative = 1e-5) -> tl.Layer:
    """Maps (advantages, mask) to (A − ⟨A⟩) / (std A + epsilon), [B, T]."""
    return tl.Serial(
        tl.ClearPadding(2, same_shape=True), tl.MaskedNormalize(epsilon), name="NormalizeAdvantages"
    )


def ProbsRatio() -> tl.Layer:
    """Maps (log_probs, old_log_probs) to ρ = π / π_old, [B, T]."""
    return tl.Fn("ProbsRatio", lambda log_probs, old_log_probs: jnp.exp(log_probs - old_log_probs))


def A2CLoss() -> tl.Layer:
    """−⟨A·log π⟩ (Mnih et al. 2016). With returns for A, this is REINFORCE."""
    return tl.Serial(
        reading(*GIVEN_LOG_PROBS),
        Pick(GIVEN_LOG_PROBS, "log_probs", "advantages", "mask"),
        tl.Fn("A2CObjective", lambda log_probs, advantages: log_probs * advantages),
        tl.MaskedMean(),
        tl.Negate(),
        name="A2CLoss",
    )


def SurrogateLoss() -> tl.Layer:
    """−⟨ρ·A⟩ (Schulman et al. 2015). At ρ = 1 it has `A2CLoss`'s gradient, but not its Hessian."""
    return tl.Serial(
        reading(*GIVEN_LOG_PROBS),
        Pick(GIVEN_LOG_PROBS, "log_probs", "old_log_probs", "advantages", "mask"),
        ProbsRatio(),
        tl.Multiply(),
        tl.MaskedMean(),
        tl.Negate(),
        name="SurrogateLoss",
    )


@checked
def PPOObjective(epsilon: Positive) -> tl.Layer:
    """Maps (ρ, advantages) to min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A), [B, T]."""

    def objective(ratios: Array, advantages: Array) -> Array:
        clipped = jnp.clip(ratios, 1 - epsilon, 1 + epsilon)
        return jnp.minimum(ratios * advantages, clipped * advantages)

    return tl.Fn("PPOObjective", objective)


def PPOLoss(epsilon: float) -> tl.Layer:
    """−⟨min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A)⟩ (Schulman et al. 2017)."""
    return tl.Serial(
        reading(*GIVEN_LOG_PROBS),
        Pick(GIVEN_LOG_PROBS, "log_probs", "old_log_probs", "advantages", "mask"),
        ProbsRatio(),
        PPOObjective(epsilon),
        tl.MaskedMean(),
        tl.Negate(),
        name="PPOLoss",
    )


@gin.configurable
@checked
def DPOLoss(alpha: Positive = 2.0, beta: Positive = 0.6) -> tl.Layer:
    """−⟨ρ·A − drift⟩, the loss that Lu et al. (2022) discovered. It needs normalised advantages.

    With h(x, c) = max(x − c·tanh(x/c), 0), the drift is h((ρ − 1)·A, α) where A ≥ 0, and
    h(A·log ρ, β) elsewhere.
    """

    def cost(log_probs: Array, advantages: Array, old_log_probs: Array) -> Array:
        log_ratios, is_good = log_probs - old_log_probs, advantages >= 0
        gain = advantages * jnp.where(is_good, jnp.expm1(log_ratios), log_ratios)
        scale = jnp.where(is_good, alpha, beta)
        return jax.nn.relu(gain - scale * jnp.tanh(gain / scale)) - jnp.exp(log_ratios) * advantages

    return mean_of("DPOLoss", cost)


def Entropy(distribution: Distribution) -> tl.Layer:
    """Maps (dist_inputs [B, T, n], mask) to ⟨the policy's entropy⟩."""
    return tl.Serial(tl.ClearPadding(2), distribution.Entropy(), tl.MaskedMean(), name="Entropy")


def EntropyLoss(distribution: Distribution, coeff: float) -> tl.Layer:
    """Maps (dist_inputs [B, T, n], mask) to −coeff·⟨entropy⟩, at no cost if `coeff` is 0."""
    if hyperparams.surely(coeff == 0):
        return tl.Fn("NoEntropyLoss", lambda dist_inputs, mask: 0.0)
    return tl.Serial(Entropy(distribution), tl.Scale(-coeff), name="EntropyLoss")


def PolicyLoss(
    distribution: Distribution,
    loss_given_log_probs: tl.Layer,
    preprocess_advantages: tl.Layer | None = None,
    entropy_coeff: float = 0.0,
) -> tl.Layer:
    """Maps (dist_inputs, actions, advantages, old_dist_inputs, mask) to a loss − c·⟨entropy⟩.

    `preprocess_advantages`, such as `NormalizeAdvantages()`, takes (advantages, mask).
    """
    # The first four give the stack of `loss_given_log_probs`.
    branches: list[tuple[tuple[str, ...], tl.Layer | list[tl.Layer]]] = [
        (("dist_inputs", "raw_actions"), distribution.LogProb()),
        (
            ("advantages", "mask"),
            preprocess_advantages or Pick(("advantages", "mask"), "advantages"),
        ),
        (("old_dist_inputs", "raw_actions"), distribution.LogProb()),
        (("mask",), []),
        (("dist_inputs", "mask"), EntropyLoss(distribution, entropy_coeff)),
    ]
    return tl.Serial(
        reading(*_POLICY_STACK, same_shape=False),
        Pick(_POLICY_STACK, *(name for names, _ in branches for name in names)),
        tl.Parallel(*(layer for _, layer in branches)),
        loss_given_log_probs,
        tl.Add(),
        name="PolicyLoss",
    )
