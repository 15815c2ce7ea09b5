"""`MetaPolicy`: a policy that can adapt to a new task."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.checks import Count, Flag, Seed, Size, checked
from trax_rl_ext.core import meta
from trax_rl_ext.core.meta.stages import Stage, mean_returns
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.task_distributions import task_keys
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records.arrays import named_arrays

_KEPT = ("observations", "actions", "rewards", "next_observations", "terminated", "mask")


class HeldOut(NamedTuple):
    """The outcome of adapting to held-out tasks. Arrays begin with [steps taken, task]."""

    returns: np.ndarray
    """The mean over a task's episodes, which are sampled as in training."""
    initializations: np.ndarray
    """Which one did best."""
    episodes: dict[str, np.ndarray] | None
    """If they were kept: their fields, which go on with [episode, time]."""


class MetaPolicy(TrainedPolicy):
    """Acts as its first initialisation does, and adapts as its run's evaluations did."""

    def __init__(
        self,
        protocol: meta.HeldOutProtocol,
        starts: Sequence[tl.Variables],
        observed_space: spaces.Space,
        action_space: spaces.Space,
        n_steps_taken: int = 0,
    ) -> None:
        super().__init__(protocol.lone_actor, starts[0], observed_space, action_space)
        self._protocol = protocol
        needed = [start.at(protocol.paths) for start in starts]
        self._starts = jax.tree.map(np.array, needed)
        self._n_steps_taken = n_steps_taken

    @checked
    def adapt(self, task: RLTask, n_steps: Count = 1, seed: Seed = 0) -> "MetaPolicy":
        """Returns a new policy after that many steps, each on fresh episodes of the task.

        Of several initialisations it takes the one that does best after them. Adapting the result
        goes on from there, with the size of later steps.
        """
        self._check_fits(task)
        if task.distribution is not None:
            raise UsageError(
                "adapt takes one task, but RLTask.env is a distribution of them. Take one with "
                "task.sample(0), or call evaluate_adaptation."
            )
        *_, last = self._stages(task, task_keys(seed, [0]), n_steps)
        variables = shapes.index(jax.device_get(last.variables), 0)
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(variables.weights)):
            raise TrainingError(
                f"Adapting to {task.env_name} gave weights that are not finite. Check its "
                "observations and rewards, or train with a smaller eval_first_step_size."
            )
        both_spaces = task.observed_space, task.action_space
        return MetaPolicy(self._protocol, [variables], *both_spaces, self._n_steps_taken + n_steps)

    @checked
    def evaluate_adaptation(
        self,
        task: RLTask,
        n_tasks: Size = 40,
        n_steps: Count = 3,
        seed: Seed = 0,
        keep_episodes: Flag = False,
    ) -> HeldOut:
        """Adapts to `task.sample(i, seed)` for each i below `n_tasks`, and scores every stage."""
        self._check_fits(task)

        def outcome(stage: Stage) -> HeldOut:
            episodes = self._fields_of(stage) if keep_episodes else None
            returns = mean_returns(stage.episodes.logged_rewards)
            return HeldOut(np.asarray(returns), np.asarray(stage.initializations), episodes)

        keys, size = task_keys(seed, range(n_tasks)), self._protocol.n_tasks_at_once
        groups = [
            jax.tree.map(_stack, *map(outcome, self._stages(task, group, n_steps)))
            for group in np.split(keys, range(size, n_tasks, size))
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *groups)

    def _stages(self, task: RLTask, keys: np.ndarray, n_steps: int) -> Iterator[Stage]:
        return self._protocol.stages(task, self._starts, keys, n_steps, self._n_steps_taken)

    def _fields_of(self, stage: Stage) -> dict[str, np.ndarray]:
        actions = self.actor.distribution.to_action(stage.episodes.actions)
        episodes = stage.episodes._replace(actions=actions).cleared()
        return named_arrays(jax.device_get({name: getattr(episodes, name) for name in _KEPT}))

    def _check_fits(self, task: Any) -> None:
        if not isinstance(task, RLTask):
            raise UsageError(f"task must be an RLTask, as in RLTask(my_env), but is {task!r}.")
        for kind, ours, theirs in [
            ("observation_space", self.observed_space, task.observed_space),
            ("action_space", self.action_space, task.action_space),
        ]:
            if not spaces.are_alike(ours, theirs):
                raise UsageError(
                    f"The {kind} of {task.env_name} is {theirs}, but this policy was trained on "
                    f"{ours}. Only the bounds and the precision of a Box may differ."
                )


def _stack(*arrays: np.ndarray) -> np.ndarray:
    return np.stack(arrays)
