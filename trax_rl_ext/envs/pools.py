"""`Pool`: environments on the host, which are stepped together."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.envs import making
from trax_rl_ext.envs.action_masks import read_mask
from trax_rl_ext.envs.envpool import EnvPoolEnv
from trax_rl_ext.envs.own_rewards import meter_of
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import UsageError

Columns = list[np.ndarray]
"""Observations: a new array for each leaf of their signature, with a row for each environment."""


class Stepped(NamedTuple):
    """One step of some environments."""

    columns: Columns
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    own_rewards: np.ndarray
    """Those beneath the task's wrappers."""
    infos: np.ndarray
    """A column for each of the task's `info_keys`, with NaN where a step's info lacks it."""


class Pool(Protocol):
    """Indices ascend, and results have a row for each. Nothing resets by itself."""

    def __len__(self) -> int:
        """Returns the number of environments."""

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Columns:
        """Begins new episodes. Seeds come for all environments or for none."""

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        """Takes stored actions, which are not yet clipped to the space."""

    def close(self) -> None:
        """Closes the environments."""


class Loop:
    """A plain loop beats both subprocesses and callbacks for all but heavy simulators."""

    def __init__(self, task: RLTask, envs: Sequence[making.Env]) -> None:
        self._task = task
        self._envs = envs
        self._meters = [meter_of(env) if task.settings["wrappers"] else None for env in envs]
        space = task.observed_space
        self._masked = space if isinstance(space, spaces.Masked) and space.is_apart else None
        self._signatures = jax.tree.leaves(spaces.observation_signature(space))

    def __len__(self) -> int:
        return len(self._envs)

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Columns:
        columns = self._blank_columns(len(indices))
        for row, index in enumerate(indices.tolist()):
            env, seed = self._envs[index], None if seeds is None else int(seeds[row])
            self._observe(columns, row, env, *making.reset(env, self._task.env_name, seed))
            if (meter := self._meters[index]) is not None:
                meter.take()
        return columns

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        elements = spaces.host_actions(self._task.action_space, actions)
        columns = self._blank_columns(len(indices))
        rewards, own_rewards = np.empty((2, len(indices)), np.float32)
        terminated, truncated = np.empty((2, len(indices)), bool)
        infos = np.empty((len(indices), len(self._task.info_keys)), np.float32)
        for row, index in enumerate(indices.tolist()):
            env, meter = self._envs[index], self._meters[index]
            result = env.step(elements[row])
            try:
                one = slice(row, row + 1)  # It takes an array of one number too.
                observation, rewards[one], terminated[one], truncated[one], info = result
            except (TypeError, ValueError) as error:
                raise UsageError(
                    f"The step of {self._task.env_name} must return (observation, reward, "
                    f"terminated, truncated, info), with one number as the reward: {error}."
                ) from error
            self._observe(columns, row, env, observation, info, terminated[row] or truncated[row])
            own_rewards[row] = rewards[row] if meter is None else meter.take()
            _read_info(self._task, info, infos[row : row + 1])
        return Stepped(columns, rewards, terminated, truncated, own_rewards, infos)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _blank_columns(self, n_rows: int) -> Columns:
        return [np.empty((n_rows, *x.shape), x.dtype) for x in self._signatures]

    def _observe(
        self,
        columns: Columns,
        row: int,
        env: making.Env,
        observation: Any,
        info: Any,
        is_last: bool = False,
    ) -> None:
        """Copies, since an environment may reuse its arrays."""
        task, mask = self._task, None
        if self._masked is not None:
            mask = read_mask(self._masked, env, info)
            if mask is None and not is_last:
                raise UsageError(
                    f"{task.env_name} has an action mask in {self._masked.place} after a reset, "
                    "but not always. Give one at every step, or set RLTask.use_action_mask = False."
                )
        parts = spaces.observation_leaves(task.observed_space, observation, mask)
        for column, part in zip(columns, parts, strict=True):
            if np.shape(part) != column.shape[1:]:
                raise UsageError(
                    f"{task.env_name} gave an observation of shape {np.shape(part)}, but its "
                    f"observation_space is {task.observation_space}. Make the two agree."
                )
            column[row] = part


class Threads:
    """envpool steps these side by side, outside Python."""

    def __init__(self, task: RLTask, recipe: EnvPoolEnv, n_envs: int) -> None:
        self._task, self._recipe, self._n_envs = task, recipe, n_envs
        self._signatures = jax.tree.leaves(spaces.observation_signature(task.observed_space))
        self._copies: Any = None

    def __len__(self) -> int:
        return self._n_envs

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Columns:
        if seeds is not None:
            self.close()
            self._copies = self._recipe.make_copies(seeds.tolist())
        return self._columns(self._copies.reset(indices.astype(np.int32))[0])

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        space = self._task.action_space
        values = spaces.action_parts(space, actions).astype(space.dtype)
        observations, rewards, terminated, truncated, info = self._copies.step(
            values, indices.astype(np.int32)
        )
        rewards = rewards.astype(np.float32)
        infos = np.empty((len(indices), len(self._task.info_keys)), np.float32)
        _read_info(self._task, info, infos)
        return Stepped(self._columns(observations), rewards, terminated, truncated, rewards, infos)

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close()
        self._copies = None

    def _columns(self, observations: Any) -> Columns:
        is_nested = not isinstance(observations, np.ndarray)
        space = self._task.observed_space
        parts = spaces.observation_leaves(space, observations) if is_nested else [observations]
        return [x.astype(like.dtype) for x, like in zip(parts, self._signatures, strict=True)]


def _read_info(task: RLTask, info: Any, rows: np.ndarray) -> None:
    for column, key in enumerate(task.info_keys):
        try:
            rows[:, column] = info.get(key, np.nan)
        except (TypeError, ValueError):
            raise UsageError(
                f"RLTask.info_keys can log only single numbers, but {key!r} is {info[key]!r}. "
                "Leave it out, or add a wrapper that reduces it."
            ) from None


def in_this_process(task: RLTask, n_envs: int) -> Pool:
    """Returns so many copies of the task's environment."""
    if task.envpool_env is not None:
        return Threads(task, task.envpool_env, n_envs)
    return Loop(task, [task.make_env() for _ in range(n_envs)])
