"""Trax's agents without a critic."""

import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import advantages, core, distributions, losses, lr_schedules, models, trainers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Factory, Flag, Fraction, NonNegative, Size, checked
from trax_rl_ext.compat.agents.base import Agent, UpdateView
from trax_rl_ext.core.acting import Decision
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.settings import ScheduleSource, settings
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers.common import hooks
from trax_rl_ext.trajectory import Trajectory

_PREFIXED = ("optimizer", "lr_schedule", "batch_size", "train_steps_per_epoch", "evals_per_epoch")


@gin.configurable
@settings
class PolicyGradient(Agent, trainers.PolicyGradientTrainer):
    """`PolicyGradientTrainer`."""

    _idle: ClassVar[Mapping[str, str]] = {
        "network_eval_at": "losses and metrics are measured once in an epoch"
    }

    model_fn: LayerSource = dataclasses.field(default=models.MLPPolicy, kw_only=False)
    policy_distribution: Factory = distributions.create_distribution
    lr_schedule: ScheduleSource = lr_schedules.multifactor
    batch_size: Size | None = 64
    network_eval_at: Any = None

    def policy_batches_stream(self) -> Iterator[tuple[Any, ...]]:
        """Yields (observations, actions, returns, old_dist_inputs, mask)."""
        return self._stream("policy", lambda fields: fields[hooks.STACK][1:])

    @property
    def loop(self) -> UpdateView:
        """How far the policy has been trained."""
        return self._view("policy")

    _policy_trainer = loop


@gin.configurable
@settings
class PolicyAgent(PolicyGradient):
    """The same under the settings' names of 2020, when it was called `PolicyGradientTrainer`."""

    _aliases: ClassVar[Mapping[str, str]] = {
        **Agent._aliases,
        **{f"policy_{name}": name for name in _PREFIXED},
        "policy_model": "model_fn",
        "policy_eval_steps": "n_eval_batches",
    }

    train_steps_per_epoch: Count = 500


@gin.configurable
@checked
def sharpened_network_policy(temperature_multiplier: NonNegative = 1.0) -> float:
    """Returns the factor on the temperature at which `ExpertIteration` acts."""
    return temperature_multiplier


@dataclasses.dataclass(frozen=True, eq=False)
class _SharpenedActor(core.Actor):
    multiplier: float = 1.0

    def act(
        self,
        variables: tl.Variables,
        memory: Tree,
        observations: Tree,
        starts: Array,
        noise: Array,
        is_random: Array | None = None,
    ) -> Decision:
        noise = self.multiplier * noise
        return super().act(variables, memory, observations, starts, noise, is_random)


@gin.configurable
@settings
class ExpertIteration(PolicyGradient):
    """Imitates the episodes of the last epochs whose returns are above their `quantile`."""

    on_policy = False
    _aliases: ClassVar[Mapping[str, str]] = {
        **Agent._aliases,
        "n_train_steps_per_epoch": "train_steps_per_epoch",
    }
    _idle: ClassVar[Mapping[str, str]] = {
        **PolicyGradient._idle,
        "filter_buffer_size": "all episodes that are kept are ranked together",
    }

    expert_policy_fn: Factory = sharpened_network_policy
    quantile: Fraction = 0.9
    n_replay_epochs: Size = 10
    train_steps_per_epoch: Count = 1000
    advantage_normalization: Flag = False
    filter_buffer_size: Any = None

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        ones = tl.Fn("Ones", lambda returns: jnp.ones_like(returns))
        return tl.Serial(tl.Parallel([], ones), losses.A2CLoss())

    def declare(self, build: core.Builder) -> core.Algorithm:
        given = getattr(self.expert_policy_fn, "func", self.expert_policy_fn)
        if inspect.unwrap(given) is not inspect.unwrap(sharpened_network_policy):
            raise UsageError(
                "ExpertIteration.expert_policy_fn must be sharpened_network_policy, since acting "
                "is compiled here. Its temperature_multiplier makes the expert greedier."
            )
        if not build.epoch.whole_episodes:
            raise UsageError("ExpertIteration ranks whole episodes. Set n_trajectories_per_epoch.")
        algorithm = super().declare(build)
        actor, (update,) = algorithm.actor, algorithm.updates
        actor = _SharpenedActor(actor.network, actor.distribution, (), self.expert_policy_fn())
        update = dataclasses.replace(update, prepare=[self._best_episodes, *update.prepare])
        return dataclasses.replace(algorithm, actor=actor, updates=[update])

    def _best_episodes(self, state: core.TrainState, experience: Trajectory) -> Trajectory:
        is_real = experience.mask[:, 0]
        returns = advantages.discounted_returns(
            experience.rewards, self.task.gamma * experience.mask
        )[:, 0]
        # Equal returns are ranked by chance, so that no part of the buffer is favoured.
        chance = jax.random.uniform(state.key_for("ties"), returns.shape)
        ranks = jnp.argsort(jnp.lexsort((chance, jnp.where(is_real, -returns, math.inf))))
        n_best = jnp.maximum(jnp.round((1 - self.quantile) * is_real.sum()), 1)
        return experience._replace(mask=experience.mask & (ranks < n_best)[:, None])
