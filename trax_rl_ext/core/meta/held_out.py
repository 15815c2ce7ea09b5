"""How a policy adapts after training, and how it is scored on tasks that it has not seen."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import spaces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.meta.adaptation import Adaptation
from trax_rl_ext.core.meta.rollouts import TaskRollouts
from trax_rl_ext.core.meta.stages import Stage, best_stages, mean_returns
from trax_rl_ext.core.scores import Evaluation, Score
from trax_rl_ext.core.state import TrainState, derive_key
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.envs.task_distributions import task_keys
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOutProtocol:
    """Policies that share one share its compiled programs."""

    actor: Actor
    adaptation: Adaptation
    n_episodes: int
    """For each step."""
    horizon: int
    """Of a task that declares none."""
    n_tasks_at_once: int

    @functools.cached_property
    def lone_actor(self) -> Actor:
        """The actor without its critics."""
        return dataclasses.replace(self.actor, followers=())

    @functools.cached_property
    def paths(self) -> frozenset[str]:
        """Those of the variables that acting and adapting need."""
        of_networks = self.actor.paths | paths_of(self.actor.networks)
        return of_networks.union(*(step.objective.paths for step in self.adaptation.steps))

    def blank_variables(self, observed_space: spaces.Space, infos: InfoLayout) -> tl.Variables:
        """Returns the signature of the variables at `paths`."""
        init = functools.partial(self.adaptation.init, self.actor, infos=infos)
        observations = spaces.blank_observations(observed_space, 1)
        return jax.eval_shape(init, jax.random.PRNGKey(0), observations)

    def stages(
        self,
        task: RLTask,
        starts: Sequence[tl.Variables],
        keys: Any,
        n_steps: int,
        n_steps_taken: int = 0,
    ) -> Iterator[Stage]:
        """Yields the stages after 0 to `n_steps` steps on the tasks with these keys."""
        key = derive_key(keys[0], "adapt")
        with self._rollouts.on(task, keys) as play:
            stages = best_stages(self.adaptation, play, starts, len(keys), key, n_steps_taken)
            yield from itertools.islice(stages, n_steps + 1)

    def compiled(
        self,
        task: RLTask,
        starts: Callable[[TrainState], Sequence[tl.Variables]],
        n_tasks: int,
        n_steps: int,
    ) -> Evaluation:
        """Returns `MetaPolicy.evaluate_adaptation` as one program, for tasks written in JAX."""

        def play(state: TrainState, keys: Array) -> Array:
            def of_group(keys: Array) -> Array:
                stages = self.stages(task, starts(state), keys, n_steps)
                return jnp.stack([mean_returns(x.episodes.logged_rewards) for x in stages], axis=1)

            size = min(self.n_tasks_at_once, len(keys))
            groups, rest = jnp.split(keys, [len(keys) // size * size])
            returns = jax.lax.collapse(jax.lax.map(of_group, groups.reshape(-1, size, 2)), 0, 2)
            return jnp.concatenate([returns, of_group(rest)] if len(rest) else [returns]).T

        return Evaluation(functools.partial(task_keys, indices=range(n_tasks)), play, self.score)

    @staticmethod
    def score(returns: np.ndarray) -> Score:
        """Sums up the returns on held-out tasks, [steps taken, task]."""
        means, stds = returns.mean(axis=1).tolist(), returns.std(axis=1).tolist()
        logs = {
            f"adaptation/return_{name}/step_{step}": value
            for name, values in (("mean", means), ("std", stds))
            for step, value in enumerate(values)
        }
        return Score(means[-1], logs, {"adaptation_returns": means})

    @functools.cached_property
    def _rollouts(self) -> TaskRollouts:
        return TaskRollouts(self.actor, self.n_episodes, self.horizon)
