"""The pools that step a task's environments in this process."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.envs import making, normalizers, readings
from trax_rl_ext.envs.action_masks import must_lack_mask, read_mask, unsteady_mask
from trax_rl_ext.envs.envpool import EnvPoolEnv
from trax_rl_ext.envs.own_rewards import meter_of
from trax_rl_ext.envs.steps import Begun, Columns, Pool, Stepped, entries, finished
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.envs.vector.joined import pool_of
from trax_rl_ext.envs.vector.reader import Form
from trax_rl_ext.spaces import MASK


class Loop:
    """A plain loop beats both subprocesses and callbacks for all but heavy simulators."""

    is_interrupted = False

    def __init__(self, task: RLTask, envs: Sequence[making.Env]) -> None:
        self._task = task
        self._envs = envs
        self._meters = [meter_of(env) if task.has_own_rewards else None for env in envs]
        self._entries = entries(task.env_name, task.observed_space)
        space = task.observed_space
        self._masked = space if isinstance(space, spaces.Masked) and space.is_apart else None
        self._is_one_array = isinstance(space, spaces.ARRAY_SPACES)
        self._must_lack_mask = must_lack_mask(
            space, task.action_space, task.settings["use_action_mask"]
        )

    def __len__(self) -> int:
        return len(self._envs)

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Begun:
        name, layout = self._task.env_name, self._task.infos
        drafts = [entry.draft(len(indices)) for entry in self._entries]
        infos = layout.blank(len(indices))
        for row, index in enumerate(indices.tolist()):
            env, seed = self._envs[index], None if seeds is None else int(seeds[row])
            observation, info = making.reset(env, name, seed)
            self._observe(drafts, row, env, observation, info)
            layout.write(infos, row, info, name, is_reset=True)
            if (meter := self._meters[index]) is not None:
                meter.take()
        return Begun(finished(self._entries, drafts), infos)

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        name, layout = self._task.env_name, self._task.infos
        elements = spaces.host_actions(self._task.action_space, actions)
        drafts = [entry.draft(len(indices)) for entry in self._entries]
        rewards, own_rewards = np.empty((2, len(indices)), np.float32)
        terminated, truncated = np.empty((2, len(indices)), bool)
        infos = layout.blank(len(indices))
        for row, index in enumerate(indices.tolist()):
            env, meter = self._envs[index], self._meters[index]
            observation, reward, is_final, is_cut, info = making.step(env, name, elements[row])
            rewards[row] = reward = readings.reward(name, reward)
            own_rewards[row] = reward if meter is None else meter.take()
            terminated[row] = is_final = readings.flag(name, "terminated", is_final)
            truncated[row] = is_cut = readings.flag(name, "truncated", is_cut)
            self._observe(drafts, row, env, observation, info, is_final or is_cut)
            if layout.keys:
                layout.write(infos, row, info, name, is_reset=False)
        columns = finished(self._entries, drafts, terminated)
        return Stepped(columns, rewards, terminated, truncated, own_rewards, infos)

    def reward_statistics(self, indices: np.ndarray) -> np.ndarray:
        return np.array([normalizers.reward_statistics(self._envs[index]) for index in indices])

    def restore_reward_statistics(self, indices: np.ndarray, statistics: np.ndarray) -> None:
        for index, own in zip(indices, statistics, strict=True):
            normalizers.restore_reward_statistics(self._envs[index], own)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _observe(
        self,
        drafts: Columns,
        row: int,
        env: making.Env,
        observation: Any,
        info: Any,
        is_last: bool = False,
    ) -> None:
        mask = None
        if self._masked is not None:
            mask = read_mask(self._masked, env, info)
            if mask is None and not is_last:
                raise unsteady_mask(self._task.env_name, self._masked.place)
        elif self._must_lack_mask and isinstance(info, dict) and info.get(MASK) is not None:
            raise unsteady_mask(self._task.env_name)
        if self._is_one_array:
            self._entries[0].write(drafts[0], row, observation)
            return
        parts = spaces.observation_leaves(self._task.observed_space, observation, mask)
        for entry, draft, part in zip(self._entries, drafts, parts, strict=True):
            entry.write(draft, row, part)


class Threads:
    """envpool steps these side by side, outside Python.

    This exchanges flat lists with its C++ class. Its Python `step`, which nests and unnests them,
    would add a quarter to a step of HalfCheetah.
    """

    is_interrupted = False

    def __init__(self, task: RLTask, recipe: EnvPoolEnv, n_envs: int) -> None:
        self._task, self._recipe, self._n_envs = task, recipe, n_envs
        self._entries = entries(task.env_name, task.observed_space)
        space = task.observed_space
        has_mask = isinstance(space, spaces.Masked) and space.is_apart
        self._column_keys = recipe.mask_keys * has_mask + recipe.observation_keys
        self._copies: Any = None

    def __len__(self) -> int:
        return self._n_envs

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Begun:
        if seeds is not None:
            self.close()
            self._copies = self._recipe.make_copies(seeds.tolist())
        self._copies._reset(indices.astype(np.int32))
        state = self._receive()
        columns = finished(self._entries, [state[key] for key in self._column_keys])
        return Begun(columns, self._infos(state, len(indices), is_reset=True))

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        task, recipe, ids = self._task, self._recipe, indices.astype(np.int32)
        values = spaces.action_parts(task.action_space, actions)
        self._copies._send([ids, ids, values.astype(recipe.action_dtype, order="C")])
        state = self._receive()
        rewards, truncated = state["reward"], state["trunc"]
        terminated = state["done"] > truncated
        if recipe.max_steps is not None:
            truncated = truncated | (state["elapsed_step"] >= recipe.max_steps)
        infos = self._infos(state, len(ids), is_reset=False)
        columns = finished(self._entries, [state[key] for key in self._column_keys], terminated)
        return Stepped(columns, rewards, terminated, truncated, rewards, infos)

    def reward_statistics(self, indices: np.ndarray) -> np.ndarray:
        return np.zeros((len(indices), 0, 3), np.float32)

    def restore_reward_statistics(self, indices: np.ndarray, statistics: np.ndarray) -> None:
        """These have no wrappers."""

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close()
        self._copies = None

    def _infos(self, state: dict[str, np.ndarray], n_rows: int, is_reset: bool) -> np.ndarray:
        layout = self._task.infos
        info = {k: state.get(k if k == "elapsed_step" else f"info:{k}") for k in layout.keys}
        rows = layout.blank(n_rows)
        layout.write(rows, np.arange(n_rows), info, self._task.env_name, is_reset)
        return rows

    def _receive(self) -> dict[str, np.ndarray]:
        return dict(zip(self._recipe.state_keys, self._copies._recv(), strict=True))


def in_this_process(task: RLTask, n_envs: int, is_for_training: bool = False) -> Pool:
    """Returns so many copies of the task's environment."""
    if task.vector_source is not None:
        use_action_mask = task.settings["use_action_mask"]
        form = Form(task.env_name, task.observed_space, task.infos, use_action_mask)
        return pool_of(task.vector_source, form, n_envs, is_for_training)
    if task.envpool_env is not None:
        return Threads(task, task.envpool_env, n_envs)
    return Loop(task, [task.make_env() for _ in range(n_envs)])
