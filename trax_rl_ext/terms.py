"""Loss terms that are ready for `extra_losses`. Each is also a pattern for one of your own."""

import functools

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import serialization, spaces
from trax_rl_ext.checks import Positive, checked
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.stored_policy import StoredPolicy

__all__ = ["ActionSmoothness", "BehaviorCloning", "KLToPolicy", "QScaledCloning", "RewardPredictor"]


@gin.configurable
def BehaviorCloning() -> tl.Layer:
    """−log π of the stored actions."""
    return tl.Fn("BehaviorCloning", lambda log_probs: -log_probs)


@gin.configurable
@checked
def QScaledCloning(alpha: Positive = 2.5) -> tl.Layer:
    """The term that makes TD3 into TD3+BC (Fujimoto and Gu 2021).

    It is the squared distance from the stored actions, times ⟨|Q|⟩ / α.
    """

    def loss(greedy_actions: Array, actions: Array, greedy_q_values: Array, mask: Array) -> Array:
        size = jax.lax.stop_gradient(tl.masked_mean(jnp.abs(greedy_q_values), mask))
        return size / alpha * tl.masked_mean((greedy_actions - actions) ** 2, mask)

    return tl.Fn("QScaledCloning", loss)


@gin.configurable
def ActionSmoothness() -> tl.Layer:
    """The squared change of the greedy action from each observation to the next."""

    def loss(greedy_actions: Array, next_greedy_actions: Array) -> Array:
        changes = next_greedy_actions - greedy_actions
        return jnp.sum(changes**2, axis=range(2, changes.ndim))

    return tl.Fn("ActionSmoothness", loss)


@gin.configurable
def RewardPredictor() -> tl.Layer:
    """The squared error of a linear guess at each reward from the output of the shared body."""
    error = tl.Fn("Error", lambda predicted, rewards: (predicted[..., 0] - rewards) ** 2)
    layers = tl.Select(["features", "rewards"]), tl.Flatten(), tl.Dense(1), error
    return tl.Serial(layers, name="RewardPredictor")


@gin.configurable(denylist=["distribution"])
def KLToPolicy(output_dir: str, distribution: Distribution | None = None) -> LayerSource:
    """KL(the policy in that run folder ‖ the one in training), whose trainer gives the rest."""
    if distribution is None:
        return functools.partial(KLToPolicy, output_dir=output_dir)
    stored = StoredPolicy.read(output_dir)
    if stored.is_meta_trained:
        raise UsageError(f"KLToPolicy needs a run of another trainer than MAML, not {output_dir}.")
    saved = stored.to_policy()
    blank = spaces.blank_observations(saved.observed_space, 1)
    if saved.actor.blank_memory(saved.variables, blank):
        raise UsageError(f"The policy in {output_dir} has memory. Give KLToPolicy one without.")
    if serialization.describe(saved.actor.distribution) != serialization.describe(distribution):
        raise UsageError(
            f"The policy in {output_dir} has another kind of distribution than this trainer's, so "
            "their outputs cannot be compared. Give both the same policy_distribution."
        )

    def loss(observations: Tree, dist_inputs: Array, mask: Array, starts: Array) -> Array:
        steps = tl.Steps(mask != 0, starts)
        theirs = saved.actor.network.apply(saved.variables, observations, steps=steps).outputs
        return distribution.kl(jax.tree.leaves(theirs)[0], dist_inputs)

    return tl.Fn("KLToPolicy", loss)
