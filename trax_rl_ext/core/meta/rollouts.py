"""Plays whole episodes of many tasks side by side, each with its own weights."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

from trax_rl_ext import layers as tl
from trax_rl_ext.core.acting import Actor, Decision
from trax_rl_ext.core.compiling import jit_stage
from trax_rl_ext.core.host import HostRollout
from trax_rl_ext.core.host_envs import HostEnvs
from trax_rl_ext.core.rollout import EpochShape, Rollout
from trax_rl_ext.envs import RLTask, pools
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

Play = Callable[[tl.Variables, Array], Trajectory]
"""Maps (variables [tasks, ...], a key) to episodes [tasks, B, T, ...], padded with zeros."""


class TaskRollouts:
    """Plays `n_episodes` of each task, on either environment path.

    An episode lasts at most as long as its task says, or else `horizon` steps.
    """

    def __init__(self, actor: Actor, n_episodes: int, horizon: int) -> None:
        self._actor = actor
        self._host_actor = _PerTask(actor.network, actor.distribution, one=actor)
        self._n_episodes = n_episodes
        self._horizon = horizon
        self._play_compiled = jit_stage(self._play_traced, static_argnums=(0, 1))

    @contextlib.contextmanager
    def on(self, task: RLTask, task_keys: ArrayLike) -> Iterator[Play]:
        """Yields the function that plays the tasks with these keys."""
        horizon = task.max_steps or self._horizon
        if task.jax_envs is not None:
            yield functools.partial(
                self._play_compiled, horizon, task.infos, task.jax_envs, task_keys
            )
            return
        # Copies are costly to make, so there are only enough to fill `n_envs`, in equal rounds.
        keys, n_episodes = np.asarray(task_keys), self._n_episodes
        n_wanted = math.ceil(task.n_envs / len(keys))
        n_copies = max(n for n in range(1, n_wanted + 1) if n_episodes % n == 0)
        envs = [task.make_env(key) for key in keys for _ in range(n_copies)]
        shape = EpochShape(len(envs), horizon, whole_episodes=True)

        def play(variables: tl.Variables, key: Array) -> Trajectory:
            round_keys = jax.random.split(key, n_episodes // n_copies)
            rounds = [rollout.collect(variables, key, shape) for key in round_keys]
            by_task = jax.tree.map(lambda x: x.reshape(len(keys), n_copies, *x.shape[1:]), rounds)
            steps = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *by_task)
            return _for_adapting(task.infos, steps)

        rollout = HostRollout(self._host_actor, HostEnvs(task, pools.Loop(task, envs)))
        with contextlib.closing(rollout):
            yield play

    def _play_traced(
        self,
        horizon: int,
        infos: InfoLayout,
        env_of: Partial,
        task_keys: Array,
        variables: tl.Variables,
        key: Array,
    ) -> Trajectory:
        shape = EpochShape(self._n_episodes, horizon, whole_episodes=True)

        def play(task_key: Array, variables: tl.Variables, key: Array) -> Trajectory:
            rollout = Rollout(env_of(task_key), horizon, self._actor, shape, infos)
            _, steps = rollout.collect(variables, rollout.start(variables, key), key)
            return _for_adapting(infos, steps)

        return jax.vmap(play)(task_keys, variables, jax.random.split(key, len(task_keys)))


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _for_adapting(infos: InfoLayout, steps: Trajectory) -> Trajectory:
    """An inner step learns before `Algorithm.learn` would make fields of the infos."""
    return infos.with_fields(steps).cleared()


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class _PerTask(Actor):
    """Acts as `one` does, with variables for each of the equal groups that a batch consists of."""

    one: Actor

    def blank_memory(self, variables: tl.Variables, observations: Array) -> Tree:
        return self.one.blank_memory(jax.tree.map(lambda x: x[0], variables), observations)

    def act(
        self,
        variables: tl.Variables,
        memory: Tree,
        observations: Array,
        starts: Array,
        noise: Array,
        is_random: Array | None = None,
    ) -> Decision:
        n_tasks = len(jax.tree.leaves(variables)[0])
        groups = jax.tree.map(
            lambda x: jnp.reshape(x, (n_tasks, -1, *x.shape[1:])),
            (memory, observations, starts, noise),
        )
        decisions = jax.vmap(self.one.act)(variables, *groups)
        return jax.tree.map(lambda x: x.reshape(len(starts), *x.shape[2:]), decisions)
