"""`HostEnvs`: Gymnasium environments, stepped one by one into arrays with a row for each.

A plain loop beats both subprocesses and callbacks for all but heavy simulators, and has no
automatic resets to undo.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.engine import faults
from trax_rl_ext.envs import RLTask, making
from trax_rl_ext.envs.action_masks import read_mask
from trax_rl_ext.envs.own_rewards import meter_of
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Tree


class Outcome(NamedTuple):
    """Of one step of each environment."""

    next_observations: Tree
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    own_rewards: Tree


class HostEnvs:
    """Copies and checks all that the environments give, since they may reuse their arrays."""

    def __init__(self, task: RLTask, envs: Sequence[making.Env]) -> None:
        self._task = task
        self._envs = envs
        self._meters = [meter_of(env) for env in envs] if task.settings["wrappers"] else []
        space = task.observed_space
        self._masked = space if isinstance(space, spaces.Masked) and space.is_apart else None
        signature = spaces.observation_signature(space)
        self._names = faults.observation_names(signature)
        leaves, self._layout = jax.tree.flatten(signature)
        self._columns = [np.zeros((len(envs), *x.shape), x.dtype) for x in leaves]
        self._lengths = np.zeros(len(envs), int)

    def __len__(self) -> int:
        return len(self._envs)

    @property
    def observations(self) -> Tree:
        """The latest ones, in arrays that never change."""
        return jax.tree.unflatten(self._layout, self._columns)

    def reset(self, indices: Sequence[int], seeds: Sequence[int | None]) -> None:
        """Begins new episodes in some environments."""
        self._columns = [column.copy() for column in self._columns]
        for index, seed in zip(indices, seeds, strict=True):
            self._observe(index, *making.reset(self._envs[index], self._task.env_name, seed))
            self._lengths[index] = 0
            self._take_own_reward(index, 0.0)
        self._check_finite(self._names, self._columns)

    def step(self, actions: Any, is_playing: np.ndarray) -> Outcome:
        """Steps the environments that are playing. The others' rows are zeros."""
        self._lengths += is_playing
        actions = np.asarray(actions)
        self._check_finite([faults.ACTIONS], [actions])
        elements = spaces.host_actions(self._task.action_space, actions)
        self._columns = [np.zeros_like(column) for column in self._columns]
        rewards, own_rewards = np.zeros((2, len(self)), np.float32)
        terminated, truncated = np.zeros((2, len(self)), bool)
        for i in np.flatnonzero(is_playing).tolist():
            result = self._envs[i].step(elements[i])
            try:
                one = slice(i, i + 1)  # It takes an array of one number too.
                observation, rewards[one], terminated[one], truncated[one], info = result
            except (TypeError, ValueError) as error:
                raise UsageError(
                    f"The step of {self._task.env_name} must return (observation, reward, "
                    f"terminated, truncated, info), with one number as the reward: {error}."
                ) from error
            self._observe(i, observation, info, is_last=terminated[i] or truncated[i])
            if self._meters:
                own_rewards[i] = self._take_own_reward(i, rewards[i])
        names = [*self._names, faults.REWARDS]
        self._check_finite(names, [*self._columns, rewards])
        own = own_rewards if self._meters else ()
        return Outcome(self.observations, rewards, terminated, truncated, own)

    def close(self) -> None:
        """Closes the environments."""
        for env in self._envs:
            env.close()

    def _observe(self, index: int, observation: Any, info: Any, is_last: bool = False) -> None:
        task, mask = self._task, None
        if self._masked is not None:
            mask = read_mask(self._masked, self._envs[index], info)
            if mask is None and not is_last:
                raise UsageError(
                    f"{task.env_name} has an action mask in {self._masked.place} after a reset, "
                    "but not always. Give one at every step, or set RLTask.use_action_mask = False."
                )
        parts = spaces.observation_leaves(task.observed_space, observation, mask)
        for column, part in zip(self._columns, parts, strict=True):
            if np.shape(part) != column.shape[1:]:
                raise UsageError(
                    f"{task.env_name} gave an observation of shape {np.shape(part)}, but its "
                    f"observation_space is {task.observation_space}. Make the two agree."
                )
            column[index] = part

    def _take_own_reward(self, index: int, wrapped: float) -> float:
        meter = self._meters[index] if self._meters else None
        return wrapped if meter is None else meter.take()

    def _check_finite(self, names: Sequence[str], columns: Sequence[np.ndarray]) -> None:
        """At once, so that no environment gets an action that was chosen for a NaN."""
        for name, column in zip(names, columns, strict=True):
            if column.dtype.kind == "f" and not np.isfinite(column).all():
                index = np.argwhere(~np.isfinite(column))[0, 0]
                raise faults.in_environment(name, index, self._lengths[index])
