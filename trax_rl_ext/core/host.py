"""Collects experience from Gymnasium environments, with compiled acting between their steps."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core.acting import Actor, Decision
from trax_rl_ext.core.host_envs import HostEnvs
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

_NOISE_BLOCK = 256

Situation = tuple[Tree, Tree, np.ndarray, np.ndarray]
"""What `Actor.act` takes after the variables: (memory, observations, starts, noise)."""


class HostRollout:
    """Runs environments on the host side by side."""

    def __init__(self, actor: Actor, envs: HostEnvs) -> None:
        self._actor = actor
        self.envs = envs
        self._starts = self._ends = self._is_playing = np.ones(len(envs), bool)
        self._memory: Tree = None
        self._is_midway = False

    def collect(
        self, variables: tl.Variables, key: Array, shape: EpochShape, is_random: Array | None = None
    ) -> Trajectory:
        """Returns an epoch's experience."""
        steps = self.play(variables, key, shape.n_steps, shape.whole_episodes, is_random=is_random)
        return as_rows(list(steps), shape.n_steps)

    def play(
        self,
        variables: tl.Variables,
        key: ArrayLike,
        n_steps: int,
        whole_episodes: bool,
        temperature: float = 1.0,
        is_random: Array | None = None,
    ) -> Iterator[Trajectory]:
        """Yields up to `n_steps` steps, with arrays [B, ...]."""
        for situation in self.situations(variables, key, n_steps, whole_episodes, temperature):
            yield self.take(self._actor.compiled_act(variables, *situation, is_random))

    def situations(
        self,
        variables: tl.Variables,
        key: ArrayLike,
        n_steps: int,
        whole_episodes: bool,
        temperature: float = 1.0,
    ) -> Iterator[Situation]:
        """Yields up to `n_steps` of them, each of which the caller must answer with `take`.

        With `whole_episodes` each environment plays one new episode. Otherwise they go on from
        the last call, unless that was the first, did not finish, or others have used them since.
        Of `variables`, only the shapes are read.
        """
        random = np.random.default_rng(np.asarray(key))
        if whole_episodes or not self._is_midway or self.envs.is_interrupted:
            self._start(variables, random)
        self._is_midway = False
        self._is_playing = np.ones(len(self.envs), bool)
        for t in range(n_steps):
            if t % _NOISE_BLOCK == 0:
                noise_key = random.integers(2**32, size=2, dtype=np.uint32)
                noise_shape = (min(n_steps, _NOISE_BLOCK), len(self.envs))
                noise = temperature * np.asarray(self._actor.compiled_noise(noise_key, noise_shape))
            yield self._memory, self.envs.observations, self._starts, noise[t % _NOISE_BLOCK]
            if whole_episodes:
                self._is_playing = self._is_playing & ~self._starts
                if not self._is_playing.any():
                    return
            elif self._ends.any() and (is_due := self._ends & ~self.envs.resets_next).any():
                self.envs.reset(np.flatnonzero(is_due))
        self._is_midway = not whole_episodes

    def take(self, decision: Decision) -> Trajectory:
        """Steps the environments, and returns that step, with arrays [B, ...].

        Where an environment spends the step on a reset, it is masked.
        """
        is_reset = self.envs.resets_next
        columns: dict[str, Tree] = {
            "observations": self.envs.observations,
            "actions": np.asarray(decision.points),
            "mask": self._is_playing & ~is_reset,
            "starts": self._starts,
            "dist_inputs": np.asarray(decision.dist_inputs),
            "memory": self._memory,
        }
        outcome = self.envs.step(decision.actions, self._is_playing)
        self._ends, self._memory = outcome.terminated | outcome.truncated, decision.memory
        self._starts = self._ends | is_reset
        return Trajectory(**columns, **outcome._asdict())

    def close(self) -> None:
        """Closes the environments."""
        self.envs.close()

    def _start(self, variables: tl.Variables, random: np.random.Generator) -> None:
        n_envs = len(self.envs)
        self.envs.reset(np.arange(n_envs), random.integers(2**31, size=n_envs))
        self._starts = np.ones_like(self._starts)
        if self._memory is None:
            observations = shapes.zeros(self.envs.observations)
            self._memory = self._actor.blank_memory(variables, observations)


def as_rows(steps: Sequence[Trajectory], n_steps: int) -> Trajectory:
    """Returns steps [B, ...] as rows [B, n_steps, ...], with the padding after the real ones."""

    def stack(*by_time: np.ndarray) -> np.ndarray:
        padding = [np.zeros_like(by_time[0])] * (n_steps - len(by_time))
        return np.array([*by_time, *padding]).swapaxes(0, 1)

    rows: Trajectory = jax.tree.map(stack, *steps)
    if not (rows.mask[:, 1:] > rows.mask[:, :-1]).any():
        return rows
    order = np.arange(len(rows.mask))[:, None], np.argsort(~rows.mask, axis=1, kind="stable")
    return shapes.index(rows, order)
