"""Losses of a policy that climbs a Q critic's gradient: those of SAC and TD3."""

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.losses.by_name import mean_of
from trax_rl_ext.shapes import Array


def SACPolicyLoss() -> tl.Layer:
    """⟨α·log π(ã) − Q(ã)⟩, for fresh samples ã, with α held fixed (Haarnoja et al. 2018)."""

    def cost(sampled_log_probs: Array, sampled_q_values: Array, log_temperature: Array) -> Array:
        temperature = jnp.exp(jax.lax.stop_gradient(log_temperature))
        return temperature * sampled_log_probs - sampled_q_values

    return mean_of("SACPolicyLoss", cost)


def TemperatureLoss(target_entropy: float) -> tl.Layer:
    """−⟨log α·(log π(ã) + H*)⟩, with π held fixed: α rises while the entropy is below H*."""

    def cost(log_temperature: Array, sampled_log_probs: Array) -> Array:
        return -log_temperature * jax.lax.stop_gradient(sampled_log_probs + target_entropy)

    return mean_of("TemperatureLoss", cost)


def DeterministicPolicyLoss() -> tl.Layer:
    """−⟨Q(the greedy action)⟩ (Silver et al. 2014)."""
    return mean_of("DeterministicPolicyLoss", lambda greedy_q_values: -greedy_q_values)
