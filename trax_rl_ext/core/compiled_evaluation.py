"""Plays the greedy episodes of `evaluate` on the device, for a task that is written in JAX."""

import functools
import threading
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core import evaluation
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.rollout import Episodes, EpochShape, Rollout
from trax_rl_ext.envs import JaxEnv, RLTask
from trax_rl_ext.shapes import Array, Tree


class Starts(NamedTuple):
    """How some episodes begin. Every array is [episodes, ...]."""

    seeds: np.ndarray
    originals: Tree
    """For a twin of classic control, the (states, observations) of its original's resets."""


class CompiledEvaluation:
    """All episodes run side by side, in one call that also works under `vmap`."""

    def __init__(self, task: RLTask, env: JaxEnv, actor: Actor, n_episodes: int) -> None:
        shape = EpochShape(n_episodes, task.max_steps or evaluation.MAX_EPISODE_STEPS, True)
        self._task = task
        self._rollout = Rollout(env, task.max_steps, actor, shape)
        self._lock = threading.Lock()  # Any thread may ask for starts, and all reset one original.

    def starts(self, seed: int) -> Starts:
        """Returns the beginnings that `evaluate` has with this seed."""
        n_episodes = self._rollout.shape.n_envs
        n_envs = min(n_episodes, self._task.n_envs)
        rounds = [np.random.default_rng([seed, k]) for k in range(-(-n_episodes // n_envs))]
        seeds = np.ravel([x.integers(2**31, size=n_envs) for x in rounds])[:n_episodes].tolist()
        if (original := self._original) is None:
            drawn = [np.random.default_rng(x).integers(2**32, dtype=np.uint32) for x in seeds]
            return Starts(np.array(drawn), ())
        with self._lock:
            resets = [(original.reset(seed=x)[0], original.state) for x in seeds]
        observations, states = zip(*resets, strict=True)
        both = np.array(states, np.float32), np.array(observations)
        return Starts(np.array(seeds, np.uint32), both)

    def play(self, variables: tl.Variables, starts: Starts) -> tuple[Array, Array]:
        """Returns each episode's return, and whether it ended by itself.

        An observation that is not finite, or that its space cannot hold, makes the return NaN.
        """
        rollout, actor = self._rollout, self._rollout.actor
        n_episodes, limit, _ = rollout.shape
        keys = jax.vmap(jax.random.PRNGKey)(starts.seeds)
        states, observations = starts.originals or jax.vmap(rollout.reset)(keys)[:2]
        no_noise = jnp.zeros_like(actor.distribution.noise(keys[0], (n_episodes,)))

        def step(carry: tuple[Episodes, Array, Array]) -> tuple[Episodes, Array, Array]:
            now, returns, has_ended = carry
            is_first = jnp.full(n_episodes, now.n_steps == 0)
            decision = actor.act(variables, now.memory, now.observations, is_first, no_noise)
            step_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, now.n_steps)
            states, observations, rewards, terminated, misfits, _ = jax.vmap(rollout.step)(
                now.states, decision.actions, step_keys
            )
            is_sound = _is_finite((now.observations, observations))
            is_sound &= True if misfits is None else ~misfits.any(axis=1)
            rewards = jnp.where(is_sound, rewards, jnp.nan)
            returns += jnp.where(has_ended, 0, rewards)
            has_ended |= terminated
            # An environment need not bear being stepped on and on after its end.
            kept = shapes.select(has_ended, now[:2], (states, observations))
            return Episodes._make((*kept, now.n_steps + 1, decision.memory)), returns, has_ended

        memory = actor.blank_memory(variables, observations)
        first = Episodes(states, observations, jnp.zeros((), jnp.int32), memory)
        _, returns, has_ended = jax.lax.while_loop(
            lambda carry: (carry[0].n_steps < limit) & ~carry[2].all(),
            step,
            (first, jnp.zeros(n_episodes), jnp.zeros(n_episodes, bool)),
        )
        return returns, has_ended

    def returns(self, played: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Returns the returns in a result of `play`, and warns of episodes that were cut off."""
        evaluation.warn_if_cut_off(self._task, has_ended=played[1])
        return played[0].astype(float)

    @functools.cached_property
    def _original(self) -> Any:
        env = self._task.make_env().unwrapped
        return env if type(env).__module__.startswith("gymnasium.envs.classic_control.") else None


def _is_finite(rows: Tree) -> Array:
    each = [jnp.isfinite(x).all(axis=range(1, x.ndim)) for x in jax.tree.leaves(rows)]
    return jnp.stack(each).all(axis=0)
