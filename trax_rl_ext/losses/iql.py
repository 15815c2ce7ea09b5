"""The losses of implicit Q-learning (Kostrikov et al. 2022)."""

import jax
import jax.numpy as jnp

from trax_rl_ext import hyperparams
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Fraction, NonNegative, Positive, checked
from trax_rl_ext.losses.by_name import mean_of
from trax_rl_ext.shapes import Array


@checked
def ExpectileLoss(expectile: Fraction = 0.7) -> tl.Layer:
    """⟨|τ − 1[u < 0]|·u²⟩, where u = Q̄ − V and Q̄ is held fixed."""

    def cost(values: Array, target_q_values: Array) -> Array:
        gaps = jax.lax.stop_gradient(target_q_values) - values
        return jnp.abs(expectile - (gaps < 0)) * gaps**2

    return mean_of("ExpectileLoss", cost)


@checked
def IQLPolicyLoss(beta: NonNegative = 3.0, w_max: Positive = 100.0) -> tl.Layer:
    """−⟨min(exp(β·A), w_max)·log π⟩, with A held fixed."""

    def cost(log_probs: Array, advantages: Array) -> Array:
        exponents = jnp.minimum(beta * jax.lax.stop_gradient(advantages), hyperparams.log(w_max))
        return -jnp.exp(exponents) * log_probs

    return mean_of("IQLPolicyLoss", cost)
