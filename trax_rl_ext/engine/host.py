"""Collects experience from Gymnasium environments, which Python steps one by one.

A plain loop beats both subprocesses and callbacks for all but heavy simulators, and has no
automatic resets to undo.
"""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.engine.acting import Actor
from trax_rl_ext.engine.rollout import EpochShape
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.making import Env
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

_NOISE_BLOCK = 256


class HostRollout:
    """Runs some of a task's Gymnasium environments side by side."""

    def __init__(self, task: RLTask, actor: Actor, envs: Sequence[Env]) -> None:
        n_envs = len(envs)
        self._task = task
        self._actor = actor
        self._envs = envs
        signature = spaces.observation_signature(task.observation_space)
        self._observations = np.zeros((n_envs, *signature.shape), signature.dtype)
        self._starts = np.ones(n_envs, bool)
        self._memory: Tree = None
        self._is_midway = False

    def collect(
        self, variables: tl.Variables, key: Array, shape: EpochShape, is_random: Array | None = None
    ) -> Trajectory:
        """Returns an epoch's experience."""
        steps = list(
            self.play(variables, key, shape.n_steps, shape.whole_episodes, is_random=is_random)
        )

        def stack(*by_time: np.ndarray) -> np.ndarray:
            padding = [np.zeros_like(by_time[0])] * (shape.n_steps - len(by_time))
            return np.stack([*by_time, *padding], axis=1)

        return jax.tree.map(stack, *steps)

    def play(
        self,
        variables: tl.Variables,
        key: ArrayLike,
        n_steps: int,
        whole_episodes: bool,
        temperature: float = 1.0,
        is_random: Array | None = None,
    ) -> Iterator[Trajectory]:
        """Yields up to `n_steps` steps, with arrays [B, ...].

        With `whole_episodes` each environment plays one new episode. Otherwise they go on from
        the last call, unless that was the first or did not finish.
        """
        random = np.random.default_rng(np.asarray(key))
        if whole_episodes or not self._is_midway:
            self._start(variables, random)
        self._is_midway = False
        is_playing = np.ones(len(self._envs), bool)
        for t in range(n_steps):
            if t % _NOISE_BLOCK == 0:
                noise_key = random.integers(2**32, size=2, dtype=np.uint32)
                noise_shape = (min(n_steps, _NOISE_BLOCK), len(self._envs))
                noise = temperature * np.asarray(self._actor.compiled_noise(noise_key, noise_shape))
            step = self._step(variables, noise[t % _NOISE_BLOCK], is_random, is_playing)
            yield step
            if whole_episodes:
                is_playing = is_playing & ~step.dones
                if not is_playing.any():
                    return
            else:
                for index in np.flatnonzero(step.dones).tolist():
                    self._observe(self._observations, index, self._reset(index, seed=None))
        self._is_midway = not whole_episodes

    def close(self) -> None:
        """Closes the environments."""
        for env in self._envs:
            env.close()

    def _start(self, variables: tl.Variables, random: np.random.Generator) -> None:
        for index in range(len(self._envs)):
            observation = self._reset(index, seed=int(random.integers(2**31)))
            self._observe(self._observations, index, observation)
        self._starts = np.ones_like(self._starts)
        if self._memory is None:
            self._memory = self._actor.blank_memory(variables, shapes.zeros(self._observations))

    def _reset(self, index: int, seed: int | None) -> Tree:
        result = None
        try:
            result = self._envs[index].reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise UsageError(
                f"{self._task.env_name} must have Gymnasium's reset(self, *, seed=None, "
                "options=None), which returns (observation, info)."
            )
        return result[0]

    def _step(
        self, variables: tl.Variables, noise: Array, is_random: Array | None, is_playing: np.ndarray
    ) -> Trajectory:
        observations, starts, memory = self._observations, self._starts, self._memory
        decision = self._actor.compiled_act(
            variables, memory, observations, starts, noise, is_random
        )
        actions = spaces.host_actions(self._task.action_space, decision.actions)
        successors = np.zeros_like(observations)
        rewards = np.zeros(len(actions), np.float32)
        terminated, truncated = np.zeros((2, len(actions)), bool)
        for i in np.flatnonzero(is_playing).tolist():
            result = self._envs[i].step(actions[i])
            try:
                one = slice(i, i + 1)  # It takes an array of one number too.
                observation, rewards[one], terminated[one], truncated[one], _ = result
            except (TypeError, ValueError) as error:
                raise UsageError(
                    f"The step of {self._task.env_name} must return (observation, reward, "
                    f"terminated, truncated, info), with one number as the reward: {error}."
                ) from error
            self._observe(successors, i, observation)
        self._observations, self._starts = successors.copy(), terminated | truncated
        self._memory = decision.memory
        points, dist_inputs = np.asarray(decision.points), np.asarray(decision.dist_inputs)
        columns = (observations, points, rewards, terminated, truncated, successors, is_playing)
        return Trajectory._make((*columns, starts, dist_inputs, memory))

    def _observe(self, batch: np.ndarray, index: int, observation: Tree) -> None:
        """Copies an observation, since an environment may reuse its array."""
        array = spaces.observation_to_array(self._task.observation_space, observation)
        if np.shape(array) != batch.shape[1:]:
            raise UsageError(
                f"{self._task.env_name} gave an observation of shape {np.shape(array)}, but its "
                f"observation_space is {self._task.observation_space}. Make the two agree."
            )
        batch[index] = array
