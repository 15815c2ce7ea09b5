"""`HostEnvs`: a pool of environments, as checked arrays that have a row for each."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from trax_rl_ext import spaces
from trax_rl_ext.core import non_finite
from trax_rl_ext.envs import RLTask, pools
from trax_rl_ext.envs.steps import Pool
from trax_rl_ext.envs.workers import Workers
from trax_rl_ext.shapes import Tree


class Outcome(NamedTuple):
    """Of one step of each environment."""

    next_observations: Tree
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    own_rewards: Tree
    infos: Tree
    prior_infos: Tree


class HostEnvs:
    """Errors count the environments from `first_index`."""

    def __init__(self, task: RLTask, pool: Pool, first_index: int = 0) -> None:
        self._pool = pool
        self._first_index = first_index
        self._has_own_rewards = task.has_own_rewards
        signature = spaces.observation_signature(task.observed_space)
        self._names = non_finite.observation_names(signature)
        leaves, self._layout = jax.tree.flatten(signature)
        self._columns = [np.zeros((len(pool), *x.shape), x.dtype) for x in leaves]
        self._lengths = np.zeros(len(pool), int)
        self.resets_next = np.zeros(len(pool), bool)
        """Which will spend their next step on beginning an episode, in place of `reset`."""
        self._infos, self._has_priors = task.infos.blank(len(pool)), bool(task.infos.prior_keys)

    @classmethod
    def for_training(cls, task: RLTask, n_envs: int, first_index: int) -> "HostEnvs":
        """Makes so many copies of the task's environment, in its workers if it has any."""
        if n_workers := task.settings["n_workers"]:
            return cls(task, Workers(task, n_envs, n_workers), first_index)
        return cls(task, pools.in_this_process(task, n_envs, is_for_training=True), first_index)

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def is_interrupted(self) -> bool:
        """Whether others have used these environments, so that all episodes must begin anew."""
        return self._pool.is_interrupted

    @property
    def observations(self) -> Tree:
        """The latest ones, in arrays that never change."""
        return jax.tree.unflatten(self._layout, self._columns)

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None = None) -> None:
        """Begins new episodes in some environments."""
        columns, infos = self._pool.reset(indices, seeds)
        self._columns, self._infos = [x.copy() for x in self._columns], self._infos.copy()
        for array, rows in zip([*self._columns, self._infos], [*columns, infos], strict=True):
            array[indices] = rows
        self._lengths[indices], self.resets_next[indices] = 0, False
        self._check_finite(self._names, self._columns)

    def step(self, actions: Any, is_playing: np.ndarray) -> Outcome:
        """Steps the environments that are playing. The others' rows are zeros."""
        self._lengths += is_playing
        actions, (indices,) = np.asarray(actions), is_playing.nonzero()
        self._check_finite([non_finite.ACTIONS], [actions])
        are_all = len(indices) == len(is_playing)
        stepped = self._pool.step(indices, actions if are_all else actions[indices])
        if not are_all:
            stepped = jax.tree.map(lambda rows: self._padded(rows, indices), stepped)
        priors = self._infos if self._has_priors else ()
        self._columns, rewards, terminated, truncated, own_rewards, self._infos, waits = stepped
        if waits is not None:
            self._lengths[self.resets_next], self.resets_next = 0, waits
        self._check_finite([*self._names, non_finite.REWARDS], [*self._columns, rewards])
        own = own_rewards if self._has_own_rewards else ()
        infos = self._infos if self._infos.size else ()
        return Outcome(self.observations, rewards, terminated, truncated, own, infos, priors)

    def reward_statistics(self) -> np.ndarray:
        """Returns [environments, normalisers, 3]: those of each `NormalizeReward`."""
        return self._pool.reward_statistics(np.arange(len(self)))

    def restore_reward_statistics(self, statistics: ArrayLike) -> None:
        """Goes on from those of earlier environments. Zeros stand for none."""
        self._pool.restore_reward_statistics(np.arange(len(self)), np.asarray(statistics))

    def close(self) -> None:
        """Closes the environments."""
        self._pool.close()

    def _padded(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(self), *rows.shape[1:]), rows.dtype)
        padded[indices] = rows
        return padded

    def _check_finite(self, names: Sequence[str], columns: Sequence[np.ndarray]) -> None:
        """At once, so that no environment gets an action that was chosen for a NaN."""
        for name, column in zip(names, columns, strict=True):
            # On so few numbers, searching the bytes takes half the time of `all`.
            if column.dtype.kind == "f" and 0 in np.isfinite(column).tobytes():
                index = np.argwhere(~np.isfinite(column))[0, 0]
                raise non_finite.in_environment(
                    name, self._first_index + index, self._lengths[index]
                )
