"""`MAMLTrainer`: its settings, and how they are put together."""

import dataclasses
import functools
import math
import os
from typing import Any

import gin
import numpy as np

from trax_rl_ext import core, models, shapes, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import LastEpochs
from trax_rl_ext.checks import Count, Flag, NonNegative, Seed, Size, checked
from trax_rl_ext.core import meta
from trax_rl_ext.envs.task_distributions import task_keys
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.policy import TrainedPolicy, variables_at
from trax_rl_ext.runtime.memory_estimate import Need, Sizes, of_batches
from trax_rl_ext.runtime.run import Evaluation, Score
from trax_rl_ext.trainers.maml import choices, low_level, storage
from trax_rl_ext.trainers.maml.baselines import on_body
from trax_rl_ext.trainers.maml.inner_loop import AdaptationSettings, InnerLoop
from trax_rl_ext.trainers.maml.outer_loop import OuterLoop, OuterSettings
from trax_rl_ext.trainers.maml.policy import MetaPolicy, Protocol
from trax_rl_ext.trainers.q_critics import Runner
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.stochastic import StochasticPolicyTrainer

_TRAJECTORIES_PER_TASK = 20


@gin.configurable
@settings
class MAMLTrainer(AdaptationSettings, OuterSettings, StochasticPolicyTrainer):
    """Learns weights from which a few policy gradient steps solve any task of a distribution.

    An epoch draws tasks, and adapts to all of them side by side, each step on fresh episodes (the
    support). Then it improves the return of further episodes (the query), through those steps.
    """

    _learner: meta.MetaLearner = dataclasses.field(init=False)

    policy_model: LayerSource = models.MLPPolicy
    value_model: LayerSource | None = None
    """None means `MLPValue`. A value head is only the head, by default `Value`."""
    low_level: str | os.PathLike[str] | TrainedPolicy | None = None
    """A run folder or policy that maps (observation, latent) to an action. This picks latents."""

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

    def to_policy(self) -> MetaPolicy:
        """Returns a copy of the policy as it is now, which can adapt."""
        starts, task = self._learner.starts(self._learned), self.task
        return MetaPolicy(self._protocol, starts, task.observed_space, task.action_space)

    @checked
    def evaluate(
        self, n_episodes: Size = 10, temperature: NonNegative = 0.0, seed: Seed = 0
    ) -> np.ndarray:
        """Returns the return of one episode in each of that many held-out tasks, once adapted."""
        start, returns = self.to_policy(), []
        for index in range(n_episodes):
            task = self._eval_task.sample(index, seed)
            episode_seed = int(np.random.default_rng([seed, index]).integers(2**32))
            policy = start.adapt(task, self.n_eval_adaptation_steps, episode_seed)
            returns.append(
                core.evaluate(task, policy.actor, policy.variables, 1, temperature, episode_seed)
            )
        return np.concatenate(returns)

    def _settle_epoch_shape(self) -> core.EpochShape:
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
        self._n_episodes = n_episodes or _TRAJECTORIES_PER_TASK
        self.n_trajectories_per_task = self._n_episodes
        self.n_interactions_per_epoch = self.n_trajectories_per_epoch = None
        return core.EpochShape(n_groups * self._n_episodes, horizon, whole_episodes=True)

    @functools.cached_property
    def _low_level(self) -> TrainedPolicy | None:
        return None if self.low_level is None else low_level.load(self.low_level)

    @property
    def _choices(self) -> spaces.Space:
        if self._low_level is None:
            return self.task.action_space
        return low_level.latent_space(self._low_level, self.task)

    def _declare(self) -> core.Algorithm:
        choices.refuse_nonsense(self)
        if self.reward_layer is not None:
            raise UsageError(
                "MAMLTrainer adapts while it collects, and a saved policy does too, so a "
                "reward_layer would come too late. Change the rewards in the tasks themselves."
            )
        for reason, names in choices.idle_settings(self):
            self._note_idle(reason, *names)
        task, actor = self.task, self._make_actor()
        inner = InnerLoop(self, task.gamma, actor, task.observed_space, self._choices, self._terms)
        shape = meta.MetaShape(self.n_inner_steps + 1, self.n_tasks_per_epoch, self._n_episodes)
        n_eval_episodes = self.n_eval_episodes or shape.n_episodes
        self._protocol = Protocol(inner, n_eval_episodes, self._epoch_shape.n_steps, shape.n_tasks)
        return meta.MetaLearner(
            actor,
            LastEpochs(1),
            OuterLoop(self, inner, shape, self._terms).updates(),
            task.gamma,
            adaptation=inner.in_training,
            shape=shape,
            n_initializations=self.n_initializations,
            n_epochs_per_turn=self.n_epochs_per_initialization,
        )

    def _make_actor(self) -> core.Actor:
        distribution, low = self._policy_dist, self._low_level
        model = build_layer("policy_model", self.policy_model, policy_distribution=distribution)
        policy = self._binder.policy("policy_model", model, distribution)
        critics = self._make_critics(model)
        if low is None:
            return core.Actor(policy, distribution, critics)
        return core.HierarchicalActor(
            policy,
            distribution,
            critics,
            low_level=low.actor,
            low_level_variables=low.variables,
            low_level_space=low.observed_space,
            observation_space=self.task.observed_space,
            latent_space=self._choices,
        )

    def _make_critics(self, policy_model: tl.Layer) -> tuple[tl.Network, ...]:
        self._value_layer: tl.Layer | None = None
        if self.baseline == "linear":
            return ()
        is_head = self.baseline == "value_head"
        source = self.value_model or (models.Value if is_head else models.MLPValue)
        model = self._value_layer = build_layer("value_model", source)
        model = on_body(policy_model, model) if is_head else model
        return (self._binder.network("value", "value_model", model, (1,)),)

    def _needs(self, sizes: Sizes) -> list[Need]:
        length = self.n_tasks_per_epoch * self._epoch_shape.n_steps
        n_copies = self.n_tasks_per_epoch + self.n_initializations
        return [
            *super()._needs(sizes),
            *of_batches(self, sizes, length, length * self._n_episodes),
            Need("n_tasks_per_epoch or n_initializations", n_copies, sizes.weights),
            Need("n_eval_episodes", self._epoch_shape.n_steps * self.n_eval_episodes, sizes.step),
        ]

    def _make_driver(self, placement: core.Placement) -> core.Driver:
        return meta.MetaDriver(self.task, self._learner, self._epoch_shape, placement)

    @property
    def _name_of_policy_update(self) -> str:
        return self._learner.updates[0].name

    def _value_of(self, run: Runner, actions: shapes.Array) -> shapes.Array:
        if (critic := self._protocol.inner_loop.critic) is None:
            raise UsageError(
                "The linear baseline is fitted to each batch anew, so there is no critic to ask. "
                "Set MAMLTrainer.baseline = 'critic'."
            )
        return critic.value_of(run)

    def _score(self) -> Score:
        held_out = self.to_policy().evaluate_adaptation(
            self._eval_task,
            self.n_eval_tasks,
            self.n_eval_adaptation_steps,
            self.seed,
            self.save_eval_episodes,
        )
        return _score_of(held_out.returns)._replace(episodes=held_out.episodes)

    def _evaluation(self, is_batched: bool) -> Evaluation | None:
        """A run by itself compiles sooner in stages, which `_score` has."""
        task = self._eval_task
        if task.jax_envs is None or self.save_eval_episodes:
            return None

        def play(state: core.TrainState, keys: shapes.Array) -> shapes.Array:
            starts, n_steps = self._policy_arrays(state), self.n_eval_adaptation_steps
            return self._protocol.held_out_returns(task, starts, keys, n_steps)

        keys = functools.partial(task_keys, indices=range(self.n_eval_tasks))
        return Evaluation(keys, play, _score_of) if is_batched and self.n_eval_episodes else None

    def _describe_policy(self) -> dict[str, Any]:
        parts = self._protocol, self._value_layer, self.extra_losses, self.n_initializations
        return super()._describe_policy() | storage.describe(*parts)

    def _policy_arrays(self, state: core.TrainState) -> shapes.Tree:
        return [variables_at(self._policy_paths, start) for start in self._learner.starts(state)]

    @functools.cached_property
    def _policy_paths(self) -> frozenset[str]:
        return self._protocol.inner_loop.paths


def _score_of(returns: np.ndarray) -> Score:
    """Sums up the returns on held-out tasks, [steps taken, task]."""
    means, stds = returns.mean(axis=1).tolist(), returns.std(axis=1).tolist()
    logs = {
        f"adaptation/return_{name}/step_{step}": value
        for name, values in (("mean", means), ("std", stds))
        for step, value in enumerate(values)
    }
    return Score(means[-1], logs, {"adaptation_returns": means})
