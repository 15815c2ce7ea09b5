"""Maximum a posteriori policy optimisation (Abdolmaleki et al. 2018).

Densities and divergences are those of the Gaussian's points, before any squashing.
"""

import math

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.checks import Positive, checked
from trax_rl_ext.distributions import Gaussian
from trax_rl_ext.losses.by_name import mean_of
from trax_rl_ext.shapes import Array

_LOG_TEMPERATURES = (math.log(1e-8), math.log(1e8))
_N_BISECTIONS = 16  # That leaves 0.03%.


def mpo_weights(q_values: Array, mask: Array, epsilon: float) -> tuple[Array, Array]:
    """The E-step: returns (softmax(Q/η) over the last axis of [B, T, n], η), with no gradient.

    η minimises the convex ηε + η·⟨log mean exp(Q/η)⟩. Bisection finds the root of its derivative,
    ε − ⟨KL(weights ‖ uniform)⟩.
    """
    q_values = jax.lax.stop_gradient(tl.clear_padding(q_values, mask))
    gaps = q_values - q_values.max(axis=-1, keepdims=True)

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        logits = gaps * jnp.exp(-middle)
        shares = jnp.exp(logits)
        kl = jnp.sum(shares * logits, axis=-1) / shares.sum(axis=-1) - jnp.log(shares.mean(axis=-1))
        is_too_cold = tl.masked_mean(kl, mask) > epsilon
        return jnp.where(is_too_cold, middle, low), jnp.where(is_too_cold, high, middle)

    low, high = jax.lax.fori_loop(0, _N_BISECTIONS, halve, _LOG_TEMPERATURES)
    temperature = jnp.exp((low + high) / 2)
    return jax.nn.softmax(gaps / temperature), temperature


def decoupled_kl(
    distribution: Gaussian, inputs: Array, target_inputs: Array
) -> tuple[Array, Array]:
    """Returns KL(target ‖ policy) for a change of the mean alone, and of σ alone, [B, T]."""
    mean, log_std = distribution.mean_and_log_std(inputs)
    target_mean, target_log_std = distribution.mean_and_log_std(target_inputs)
    of_mean = 0.5 * (mean - target_mean) ** 2 * jnp.exp(-2 * target_log_std)
    shrinkage = target_log_std - log_std
    of_std = 0.5 * jnp.expm1(2 * shrinkage) - shrinkage
    return _per_step(of_mean), _per_step(of_std)


def MPOFitLoss(distribution: Gaussian) -> tl.Layer:
    """−⟨Σ_j w_j·(log N(u_j; μ, σ̄) + log N(u_j; μ̄, σ))⟩, where μ̄ and σ̄ are the target policy's.

    The samples u are [B, T, n, ...] and their weights [B, T, n].
    """

    def cost(
        dist_inputs: Array, target_dist_inputs: Array, raw_samples: Array, sample_weights: Array
    ) -> Array:
        mean, log_std = distribution.mean_and_log_std(dist_inputs[:, :, None])
        old_mean, old_log_std = distribution.mean_and_log_std(target_dist_inputs[:, :, None])
        densities = norm.logpdf(raw_samples, mean, jnp.exp(old_log_std))
        densities += norm.logpdf(raw_samples, old_mean, jnp.exp(log_std))
        log_probs = jnp.sum(densities, axis=range(3, densities.ndim))
        shapes.assert_same_shape(log_probs, sample_weights)
        return -_per_step(sample_weights * log_probs)

    return mean_of("MPOFitLoss", cost, same_shape=False)


def KLPenalty() -> tl.Layer:
    """⟨α_μ·KL_μ + α_σ·KL_σ⟩, with the multipliers α held fixed."""

    def cost(mean_kl: Array, std_kl: Array, mean_multiplier: Array, std_multiplier: Array) -> Array:
        multipliers = jax.lax.stop_gradient((mean_multiplier, std_multiplier))
        return multipliers[0] * mean_kl + multipliers[1] * std_kl

    return mean_of("KLPenalty", cost)


@checked
def MultiplierLoss(epsilon_mean: Positive, epsilon_std: Positive) -> tl.Layer:
    """⟨Σ α·(its bound − its KL)⟩, with the KLs held fixed: an α grows while its bound is broken."""

    def cost(mean_kl: Array, std_kl: Array, mean_multiplier: Array, std_multiplier: Array) -> Array:
        slacks = jax.lax.stop_gradient((epsilon_mean - mean_kl, epsilon_std - std_kl))
        return mean_multiplier * slacks[0] + std_multiplier * slacks[1]

    return mean_of("MultiplierLoss", cost)


def _per_step(terms: Array) -> Array:
    return jnp.sum(terms, axis=range(2, terms.ndim))
