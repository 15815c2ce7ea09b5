"""`MAMLTrainer`: its settings, and how they are put together."""

import dataclasses
import functools
import math
from typing import Any

import gin
import numpy as np

from trax_rl_ext import buffers, core, distributions, models, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.core import meta
from trax_rl_ext.errors import UsageError
from trax_rl_ext.meta_policy import MetaPolicy
from trax_rl_ext.settings import (
    Count,
    Factory,
    Flag,
    Group,
    LayerSource,
    Location,
    NonNegative,
    Seed,
    Size,
    checked,
    settings,
)
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.maml import choices, low_level, storage
from trax_rl_ext.trainers.maml.baselines import on_body
from trax_rl_ext.trainers.maml.inner_loop import AdaptationSettings, InnerLoop
from trax_rl_ext.trainers.maml.outer_loop import OuterLoop, OuterSettings

_TRAJECTORIES_PER_TASK = 20


@gin.configurable
@settings
class MAMLTrainer(Trainer):
    """Learns weights from which a few policy gradient steps solve any task of a distribution.

    An epoch draws tasks, and adapts to all of them side by side, each step on fresh episodes (the
    support). Then it improves the return of further episodes (the query), through those steps.
    """

    policy_distribution: Factory = distributions.trainable_distribution
    policy_model: LayerSource = models.MLPPolicy
    value_model: LayerSource | None = None
    """None means `MLPValue`. A value head is only the head, by default `Value`."""
    low_level: Location = None
    """A run folder or policy that maps (observation, latent) to an action. This picks latents."""
    inner_settings = Group(AdaptationSettings)
    outer_settings = Group(OuterSettings)
    trust_region_settings = Group(common.TrustRegionSettings)

    n_tasks_per_epoch: Size = 20
    n_trajectories_per_task: Size | None = None
    """For each inner step, and for the query. None means 20, or a share of the epoch's size."""
    n_inner_steps: Size = 1
    n_initializations: Size = 1
    n_epochs_per_initialization: Size = 100
    """The length of each one's turn."""

    n_eval_tasks: Size = 40
    n_eval_adaptation_steps: Count = 3
    n_eval_episodes: Count = 40
    """For each step of adaptation after training. 0 turns a run's evaluations off."""
    save_eval_episodes: Flag = False

    def settle_epoch(self) -> core.EpochShape:
        horizon, n_groups = self.task.max_steps, self.n_tasks_per_epoch * (self.n_inner_steps + 1)
        if horizon is None:
            raise UsageError(
                f"MAMLTrainer plays whole episodes, which needs a time limit, and "
                f"{self.task.env_name} has none. Set RLTask.max_steps."
            )
        choices.refuse_several_epoch_sizes(self)
        n_episodes = self.n_trajectories_per_task
        if self.n_interactions_per_epoch is not None:
            n_episodes = math.ceil(self.n_interactions_per_epoch / (n_groups * horizon))
        elif self.n_trajectories_per_epoch is not None:
            n_episodes = math.ceil(self.n_trajectories_per_epoch / n_groups)
        self.n_trajectories_per_task = n_episodes = n_episodes or _TRAJECTORIES_PER_TASK
        self.n_interactions_per_epoch = self.n_trajectories_per_epoch = None
        self._shape = meta.MetaShape(self.n_inner_steps + 1, self.n_tasks_per_epoch, n_episodes)
        return core.EpochShape(n_groups * n_episodes, horizon, whole_episodes=True)

    def declare(self, build: core.Builder) -> core.Algorithm:
        choices.refuse_nonsense(self)
        for reason, names in choices.idle_settings(self):
            build.note_idle(reason, *names)
        task, shape, actor = self.task, self._shape, self._make_actor(build)
        space = getattr(actor, "latent_space", task.action_space)
        inner = InnerLoop(
            self.inner_settings, task.gamma, actor, task.observed_space, space, build.terms
        )
        outer = OuterLoop(self.outer_settings, self.trust_region_settings, inner, shape)
        n_eval_episodes = self.n_eval_episodes or shape.n_episodes
        self._protocol = meta.HeldOutProtocol(
            actor, inner.in_use(), n_eval_episodes, build.epoch.n_steps, shape.n_tasks
        )
        harm, advice = "move it apart from the outer step", "set baseline = 'value_head'"
        algorithm = meta.MetaAlgorithm(
            actor,
            buffers.LastEpochs(),
            outer.updates(),
            value_of=inner.value_of,
            checks=[
                choices.refuse_late_changes,
                functools.partial(common.refuse_moving, harm=harm, advice=advice),
            ],
            adaptation=inner.in_training,
            shape=shape,
            n_initializations=self.n_initializations,
            n_epochs_per_turn=self.n_epochs_per_initialization,
        )
        self._starts = algorithm.starts
        return algorithm

    def policy_at(self, state: core.TrainState) -> MetaPolicy:
        both_spaces = self.task.observed_space, self.task.action_space
        return MetaPolicy(self._protocol, self._starts(state), *both_spaces)

    @checked
    def evaluate(
        self, n_episodes: Size = 10, temperature: NonNegative = 0.0, seed: Seed = 0
    ) -> np.ndarray:
        """Returns the return of one episode in each of that many held-out tasks, once adapted."""
        start, returns = self.to_policy(), []
        for index in range(n_episodes):
            task = self.evaluation_task.sample(index, seed)
            episode_seed = int(np.random.default_rng([seed, index]).integers(2**32))
            policy = start.adapt(task, self.n_eval_adaptation_steps, episode_seed)
            returns.append(
                core.evaluate(task, policy.actor, policy.variables, 1, temperature, episode_seed)
            )
        return np.concatenate(returns)

    def evaluate_run(self) -> core.Score:
        policy: Any = self.to_policy()
        sizes = self.n_eval_tasks, self.n_eval_adaptation_steps
        held_out = policy.evaluate_adaptation(
            self.evaluation_task, *sizes, self.seed, self.save_eval_episodes
        )
        return self._protocol.score(held_out.returns)._replace(episodes=held_out.episodes)

    def compiled_evaluation(self, is_batched: bool) -> core.Evaluation | None:
        """A run by itself compiles sooner in stages, which `evaluate_run` has."""
        task, sizes = self.evaluation_task, (self.n_eval_tasks, self.n_eval_adaptation_steps)
        if (
            task.jax_envs is None
            or self.save_eval_episodes
            or not (is_batched and self.n_eval_episodes)
        ):
            return None
        return self._protocol.compiled(task, self.policy_arrays, *sizes)

    def describe_policy(self) -> dict[str, Any]:
        parts = self._protocol, self._value_layer, self.extra_losses, self.n_initializations
        return super().describe_policy() | storage.describe(
            self.inner_settings, self.task.gamma, self.task.infos, *parts
        )

    def policy_arrays(self, state: core.TrainState) -> shapes.Tree:
        return [start.at(self._protocol.paths) for start in self._starts(state)]

    def _make_actor(self, build: core.Builder) -> core.Actor:
        """Its follower, if it has one, is the critic's network."""
        low = None if self.low_level is None else low_level.load(self.low_level)
        space = self.task.action_space if low is None else low_level.latent_space(low, self.task)
        distribution = common.make_distribution(self.policy_distribution, space)
        actor = build.policy(self.policy_model, distribution)
        actor = dataclasses.replace(actor, followers=self._make_critics(build, actor))
        if low is None:
            return actor
        return core.HierarchicalActor(
            actor.network,
            distribution,
            actor.followers,
            low_level=low.actor,
            low_level_variables=low.variables,
            low_level_space=low.observed_space,
            observation_space=self.task.observed_space,
            latent_space=space,
        )

    def _make_critics(self, build: core.Builder, actor: core.Actor) -> tuple[tl.Network, ...]:
        self._value_layer: tl.Layer | None = None
        if self.inner_settings.baseline == "linear":
            return ()
        is_head = self.inner_settings.baseline == "value_head"
        source = self.value_model or (models.Value if is_head else models.MLPValue)
        model = self._value_layer = models.build_layer("value_model", source)
        model = on_body(actor.model, model) if is_head else model
        return (build.network("value", model, setting="value_model"),)
