"""Trax's `rl_layers`: the parts of joint losses, as functions of arrays.

Values, returns, dones and rewards are [B, T, 1]. Each mean takes an optional `mask`, [B, T], which
leaves padding out. `dones` and `rewards` are not read, since the returns account for them.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import losses
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.shapes import Array

__all__ = [
    "A2CObjective",
    "ApproximateKLDivergence",
    "ClippedObjective",
    "EntropyLoss",
    "ExplainedVariance",
    "NewLogProbs",
    "PPOObjective",
    "PreferredMove",
    "ProbsRatio",
    "UnclippedObjective",
    "ValueLoss",
]

_Function = Callable[..., Array]


def _or_as_in_2020(earlier: _Function) -> Callable[[_Function], _Function]:
    """Calls `earlier` with any arguments that do not suit the decorated function."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def either(*args: Any, **kwargs: Any) -> Array:
            try:
                inspect.signature(function).bind(*args, **kwargs)
            except TypeError:
                return earlier(*args, **kwargs)
            return function(*args, **kwargs)

        return either

    return decorate


def _without_dones(name: str) -> _Function:
    return lambda *args, **kwargs: globals()[name](*args[:3], None, None, *args[3:], **kwargs)


def ValueLoss(
    values: Array, returns: Array, value_loss_coeff: float, *, mask: Array | None = None
) -> Array:
    """Returns the coefficient times the mean squared error."""
    return value_loss_coeff * _mean((returns - values) ** 2, mask)


def ExplainedVariance(values: Array, returns: Array, *, mask: Array | None = None) -> Array:
    """Returns 1 − Var(G − V) / Var(G)."""
    whole = jnp.ones(values.shape) if mask is None else jnp.reshape(mask, values.shape)
    return losses.ExplainedVariance()((values, returns, whole))


def PreferredMove(dist_inputs: Array, sample: _Function, *, mask: Array | None = None) -> Array:
    """Returns the mean of the greedy actions."""
    return _mean(sample(dist_inputs, temperature=0.0), mask)


def NewLogProbs(dist_inputs: Array, actions: Array, log_prob_fun: _Function) -> Array:
    """Returns log π of each step."""
    return log_prob_fun(dist_inputs, actions)


def _entropy_loss_of_2020(
    dist_inputs: Array, actions: Array, log_prob_fun: Any, entropy_coeff: float, entropy_fun: Any
) -> Array:
    return entropy_coeff * jnp.mean(entropy_fun(dist_inputs))


@_or_as_in_2020(_entropy_loss_of_2020)
def EntropyLoss(
    dist_inputs: Array, distribution: Distribution, coeff: float, *, mask: Array | None = None
) -> Array:
    """Returns the coefficient times the mean entropy: a bonus, which a loss subtracts."""
    return coeff * _mean(distribution.entropy(dist_inputs), mask)


def ProbsRatio(
    dist_inputs: Array, actions: Array, old_log_probs: Array, log_prob_fun: _Function
) -> Array:
    """Returns ρ = π / π_old of each step."""
    return jnp.exp(log_prob_fun(dist_inputs, actions) - old_log_probs)


def ApproximateKLDivergence(
    dist_inputs: Array,
    actions: Array,
    old_log_probs: Array,
    log_prob_fun: _Function,
    *,
    mask: Array | None = None,
) -> Array:
    """Returns the mean of ½·log² ρ."""
    return 0.5 * _mean((log_prob_fun(dist_inputs, actions) - old_log_probs) ** 2, mask)


def UnclippedObjective(probs_ratio: Array, advantages: Array) -> Array:
    """Returns ρ·A."""
    return probs_ratio * advantages


def ClippedObjective(probs_ratio: Array, advantages: Array, epsilon: float) -> Array:
    """Returns clip(ρ, 1 − ε, 1 + ε)·A."""
    return jnp.clip(probs_ratio, 1 - epsilon, 1 + epsilon) * advantages


@_or_as_in_2020(_without_dones("PPOObjective"))
def PPOObjective(
    dist_inputs: Array,
    values: Array,
    returns: Array,
    dones: Array,
    rewards: Array,
    actions: Array,
    old_log_probs: Array,
    log_prob_fun: _Function,
    epsilon: float,
    normalize_advantages: bool,
    *,
    mask: Array | None = None,
) -> Array:
    """Returns the lesser of the two objectives, for each step."""
    ratios = ProbsRatio(dist_inputs, actions, old_log_probs, log_prob_fun)
    advantages = advantages_of(values, returns, mask, normalize_advantages)
    return losses.PPOObjective(epsilon)((ratios, advantages))


@_or_as_in_2020(_without_dones("A2CObjective"))
def A2CObjective(
    dist_inputs: Array,
    values: Array,
    returns: Array,
    dones: Array,
    rewards: Array,
    actions: Array,
    mask: Array,
    log_prob_fun: _Function,
    normalize_advantages: bool,
) -> Array:
    """Returns minus the mean of A·log π."""
    advantages = advantages_of(values, returns, mask, normalize_advantages)
    return -_mean(log_prob_fun(dist_inputs, actions) * advantages, mask)


def advantages_of(values: Array, returns: Array, mask: Array | None, normalize: bool) -> Array:
    """Returns G − V, [B, T]."""
    advantages = jnp.squeeze(returns - values, axis=2)
    mask = jnp.ones(advantages.shape) if mask is None else mask
    return tl.masked_normalize(advantages, mask, 1e-8) if normalize else advantages


def _mean(values: Array, mask: Array | None) -> Array:
    return jnp.mean(values) if mask is None else tl.masked_mean(values, mask)
