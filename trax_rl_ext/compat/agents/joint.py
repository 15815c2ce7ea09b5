"""Trax's agents with one network for policy and value, and the metrics that they log."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import gin
import jax.numpy as jnp

from trax_rl_ext import advantages, core, distributions, lr_schedules, trainers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Factory, Flag, NonNegative, Positive, Size
from trax_rl_ext.compat import rl_layers
from trax_rl_ext.compat.agents.base import Agent, UpdateView
from trax_rl_ext.settings import ScheduleSource, settings
from trax_rl_ext.shapes import Array


def _metric(function: Callable[..., Array]) -> Any:
    """Makes a method the property that gives its layer, on the stack of `joint_loss`.

    Its arguments are named for the items that it reads. A value for each step is averaged.
    """
    names = [*inspect.signature(function).parameters][1:]

    def layer(self: "ActorCriticJointAgent") -> tl.Layer:
        def mean(inputs: tuple[Array, ...]) -> Array:
            items = dict(zip(self.joint_stack, inputs, strict=True))
            value = function(self, *(self._item(name, items) for name in names))
            return tl.masked_mean(value, items["mask"]) if jnp.ndim(value) else value

        return tl.PureLayer(mean, len(self.joint_stack), name=function.__name__)

    return property(layer, doc=function.__doc__)


@gin.configurable
@settings
class ActorCriticJointAgent(Agent, trainers.ActorCriticJointTrainer):
    """A subclass sets `on_policy` and defines `joint_loss`."""

    _metrics: ClassVar[str] = """advantage_mean advantage_norm value_loss explained_variance
        log_probs_mean preferred_move"""

    policy_distribution: Factory = distributions.create_distribution
    lr_schedule: ScheduleSource = lr_schedules.multifactor
    batch_size: Size | None = 64
    train_steps_per_epoch: Count = 500
    advantage_estimator: Factory = advantages.monte_carlo

    def batches_stream(self) -> Iterator[tuple[Any, ...]]:
        """Yields the observations, and all that `joint_loss` takes after the model's outputs."""
        read = self._algorithm.policy_update.objective.losses["joint_loss"].read
        return self._stream("joint", lambda fields: read(fields)[2:-1])

    @_metric
    def advantage_mean(self, values: Array, returns: Array) -> Array:
        return returns - values

    @_metric
    def advantage_norm(self, values: Array, returns: Array, mask: Array) -> Array:
        return jnp.linalg.norm(tl.clear_padding(returns - values, mask).ravel())

    @_metric
    def value_loss(self, values: Array, returns: Array) -> Array:
        return self.value_loss_coeff * (returns - values) ** 2

    @_metric
    def explained_variance(self, values: Array, returns: Array, mask: Array) -> Array:
        return rl_layers.ExplainedVariance(values, returns, mask=mask)

    @_metric
    def log_probs_mean(self, dist_inputs: Array) -> Array:
        """As in Trax, the mean of the network's output."""
        return dist_inputs

    @_metric
    def preferred_move(self, dist_inputs: Array) -> Array:
        return self._policy_dist.mode(dist_inputs)

    def _item(self, name: str, items: dict[str, Array]) -> Array:
        """Returns an item of the stack, or one that follows from them."""
        if name == "advantages":
            given = items["values"], items["returns"], items["mask"]
            return rl_layers.advantages_of(*given, self.normalize_advantages)
        if name == "log_probs":
            return self._policy_dist.log_prob(items["dist_inputs"], items["raw_actions"])
        if name == "ratios":
            return jnp.exp(self._item("log_probs", items) - items["old_log_probs"])
        return items[name]

    def declare(self, build: core.Builder) -> core.Algorithm:
        algorithm = super().declare(build)
        metrics = {name: self.on_joint_stack(name) for name in self._metrics.split()}
        return algorithm.with_changes("joint", metrics=metrics)

    @property
    def _trainer(self) -> UpdateView:
        return self._view("joint")


@settings
class _OnPolicyJoint(ActorCriticJointAgent):
    _metrics = f"{ActorCriticJointAgent._metrics} entropy_loss approximate_kl_divergence"

    entropy_coeff: NonNegative = 0.01

    @_metric
    def entropy_loss(self, dist_inputs: Array) -> Array:
        return self.entropy_coeff * self._policy_dist.entropy(dist_inputs)

    @_metric
    def approximate_kl_divergence(self, log_probs: Array, old_log_probs: Array) -> Array:
        return 0.5 * (log_probs - old_log_probs) ** 2


@gin.configurable
@settings
class A2CJoint(_OnPolicyJoint, trainers.A2CJointTrainer):
    """`A2CJointTrainer`."""

    _metrics = f"{_OnPolicyJoint._metrics} a2c_objective_mean"
    _never_called = (*Agent._never_called, "a2c_objective")

    @_metric
    def a2c_objective_mean(self, log_probs: Array, advantages: Array) -> Array:
        return -log_probs * advantages

    a2c_objective = a2c_objective_mean


@gin.configurable
@settings
class PPOJoint(_OnPolicyJoint, trainers.PPOJointTrainer):
    """`PPOJointTrainer`."""

    _metrics = f"""{_OnPolicyJoint._metrics} probs_ratio_mean clip_fraction unclipped_objective_mean
        clipped_objective_mean ppo_objective_mean"""
    _never_called = (*Agent._never_called, "ppo_objective")

    epsilon: Positive = dataclasses.field(default=0.2, kw_only=False)

    @_metric
    def probs_ratio_mean(self, ratios: Array) -> Array:
        return ratios

    @_metric
    def clip_fraction(self, ratios: Array) -> Array:
        return jnp.abs(ratios - 1) > self.epsilon

    @_metric
    def unclipped_objective_mean(self, ratios: Array, advantages: Array) -> Array:
        return rl_layers.UnclippedObjective(ratios, advantages)

    @_metric
    def clipped_objective_mean(self, ratios: Array, advantages: Array) -> Array:
        return rl_layers.ClippedObjective(ratios, advantages, self.epsilon)

    @_metric
    def ppo_objective_mean(self, ratios: Array, advantages: Array) -> Array:
        clipped = rl_layers.ClippedObjective(ratios, advantages, self.epsilon)
        return jnp.minimum(ratios * advantages, clipped)

    ppo_objective = ppo_objective_mean


@gin.configurable
@settings
class AWRJoint(ActorCriticJointAgent, trainers.AWRJointTrainer):
    """`AWRJointTrainer`."""

    normalize_advantages: Flag = False
