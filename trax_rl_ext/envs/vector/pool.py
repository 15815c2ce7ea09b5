"""`Batched`: one vector environment as a pool, whichever way it resets."""

import copy
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from trax_rl_ext import spaces
from trax_rl_ext.envs import action_masks, making, normalizers
from trax_rl_ext.envs.own_rewards import BatchMeter
from trax_rl_ext.envs.steps import Begun, Stepped
from trax_rl_ext.envs.vector import infos, traits
from trax_rl_ext.envs.vector.leases import Lease
from trax_rl_ext.envs.vector.reader import Form, Reader
from trax_rl_ext.envs.vector.sources import VectorSource
from trax_rl_ext.errors import UsageError


class Batched:
    """Its first `n_envs` environments count. Those that sit a step out get any allowed action.

    | Mode | After an episode's last step, `reset` |
    |---|---|
    | SAME_STEP | Returns what that step showed. The step returned what was put aside |
    | DISABLED | Resets with `reset_mask` |
    | NEXT_STEP | Does the same if that is known to work. Otherwise the step said `resets_next` |
    """

    def __init__(self, source: VectorSource, lease: Lease, form: Form, n_envs: int) -> None:
        self._lease, self._env, self._name = lease, lease.env, form.name
        self._mode, self._limit = source.mode, source.imposed_limit
        self._reader = Reader(form, self._env)
        self._all = np.arange(self._env.num_envs)
        self._n_envs = min(n_envs, len(self._all))
        self._is_late = self._mode is AutoresetMode.NEXT_STEP and not traits.is_plain_loop(
            self._env
        )
        links = making.chain(self._env)
        self._meter = next((link for link in links if isinstance(link, BatchMeter)), None)
        self._lengths = np.zeros(len(self._all), int)
        self._has_ended = np.zeros(len(self._all), bool)
        """Which have ended by themselves, and not been reset since."""
        self._shown: Begun
        """Of all environments, in arrays that never change."""
        self.latest_info: Any = {}

    @property
    def is_interrupted(self) -> bool:
        return self._lease.is_lost

    def __len__(self) -> int:
        return self._n_envs

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Begun:
        if seeds is not None:
            self._lease.begin()
            self._reset_all(self._seed(seeds.tolist()))
        elif self._is_late and self._has_ended[: self._n_envs].all():
            self._advance(self._idle_actions())  # No episode is under way that this would move.
        elif len(old := indices[self._lengths[indices] > 0]):
            self._reset_some(old)
        return self._of(self._shown, indices)

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        if len(indices) < len(self._all):
            if self._mode is AutoresetMode.DISABLED and self._has_ended.any():
                self._reset_some(np.flatnonzero(self._has_ended))
            actions = _with_rows(self._idle_actions(), indices, actions)
        stepped = self._advance(actions)
        must_wait = self._is_late and not self._has_ended[: self._n_envs].all()
        return self._of(stepped._replace(resets_next=self._has_ended & must_wait), indices)

    def reward_statistics(self, indices: np.ndarray) -> np.ndarray:
        return np.array([normalizers.reward_statistics(self._env)] * len(indices))

    def restore_reward_statistics(self, indices: np.ndarray, statistics: np.ndarray) -> None:
        normalizers.restore_reward_statistics(self._env, statistics[0])

    def close(self) -> None:
        self._lease.close()

    def _advance(self, actions: np.ndarray) -> Stepped:
        """Steps all environments."""
        self._lease.check()
        observations, *rest, info = self._call_step(actions)
        names = "rewards", "terminated", "truncated"
        rewards, terminated, truncated = map(self._reader.numbers, rest, names)
        paid = None if self._meter is None else self._meter.take()
        own_rewards = rewards if paid is None else paid
        for array in (rewards, own_rewards, terminated, truncated):
            array[self._has_ended] = 0  # That step was a reset, whatever it says.
        self._lengths = np.where(self._has_ended, 0, self._lengths + 1)
        ends, self.latest_info = terminated | truncated, info
        if self._limit is not None:
            truncated = truncated | (self._lengths >= self._limit)
        if self._mode is AutoresetMode.SAME_STEP:
            last = self._put_aside(observations, info, terminated, ends)
        else:
            self._refuse_final_obs(info, ends)
            last = self._shown = self._reader.shown(observations, info, self._all, terminated, ends)
            self._has_ended = ends
        return Stepped(last.columns, rewards, terminated, truncated, own_rewards, last.infos)

    def _put_aside(
        self, observations: Any, info: Any, terminated: np.ndarray, ends: np.ndarray
    ) -> Begun:
        """Keeps the beginnings in a step's results for `reset`, and returns them with the ends."""
        self._shown = self._reader.shown(observations, info, self._all, np.zeros_like(ends))
        if not len(ended := np.flatnonzero(ends)):
            return self._shown
        self._lengths[ended] = 0
        return _with_rows(self._shown, ended, self._reader.final(info, ended, terminated[ended]))

    def _call_step(self, actions: np.ndarray) -> Any:
        elements, core = spaces.batched_actions(self._env.single_action_space, actions), self._core
        if not (self._mode is AutoresetMode.SAME_STEP and isinstance(core, SyncVectorEnv)):
            return making.step(self._env, self._name, elements)
        envs, core.envs = core.envs, [_CopyingLast(env) for env in core.envs]
        try:
            return making.step(self._env, self._name, elements)
        finally:
            core.envs = envs

    @property
    def _core(self) -> Any:
        return self._env.unwrapped

    def _seed(self, seeds: list[int]) -> Any:
        if isinstance(self._core, SyncVectorEnv | AsyncVectorEnv):  # As single copies are seeded.
            return seeds + [seeds[0]] * (len(self._all) - len(seeds))
        return seeds[0] % (2**31 - len(self._all))  # ALE counts on from it, in 32 bits.

    def _reset_all(self, seed: Any = None) -> None:
        observations, self.latest_info = making.reset(self._env, self._name, seed)
        self._shown = self._reader.shown(observations, self.latest_info, self._all)
        self._note_reset(self._all)

    def _reset_some(self, indices: np.ndarray) -> None:
        if not traits.can_reset_some(self._env, self._mode):
            if len(indices) == self._n_envs:
                return self._reset_all()
            raise UsageError(
                f"An episode of {self._name} has reached RLTask.max_steps = {self._limit}, but "
                "cannot be reset apart from the others. Give the vector environment that limit "
                "itself, or use AutoresetMode.DISABLED."
            )
        options = {"reset_mask": np.isin(self._all, indices)}
        observations, info = making.reset(self._env, self._name, None, options=options)
        begun = self._reader.shown(observations, info, indices)
        self._shown = _with_rows(self._shown, indices, begun)
        return self._note_reset(indices)

    def _note_reset(self, indices: np.ndarray) -> None:
        self._lengths[indices], self._has_ended[indices] = 0, False
        if self._meter is not None:
            self._meter.take()

    def _idle_actions(self) -> np.ndarray:
        flags = self._reader.allowed(self._shown.columns)
        return action_masks.allowed_actions(self._env.single_action_space, flags)

    def _of(self, rows: Any, indices: np.ndarray) -> Any:
        return rows if len(indices) == len(self._all) else jax.tree.map(lambda x: x[indices], rows)

    def _refuse_final_obs(self, info: Any, ends: np.ndarray) -> None:
        if ends.any() and infos.column(info, "final_obs", len(ends))[1].any():
            raise UsageError(
                f"{self._name} gives info['final_obs'], but its mode of autoreset is "
                f"{self._mode.name}. Set metadata[{traits.MODE!r}] = AutoresetMode.SAME_STEP."
            )


class _CopyingLast(gymnasium.Wrapper[Any, Any, Any, Any]):
    """`SyncVectorEnv` puts an environment's own arrays aside, which its reset may then reuse."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info

    def reset(self, **options: Any) -> Any:
        return self.env.reset(**options)


def _with_rows(arrays: Any, indices: np.ndarray, rows: Any) -> Any:
    """Returns copies of a tree of arrays, with other rows at these indices."""

    def changed(array: np.ndarray, new: np.ndarray) -> np.ndarray:
        array = array.copy()
        array[indices] = new
        return array

    return jax.tree.map(changed, arrays, rows)
