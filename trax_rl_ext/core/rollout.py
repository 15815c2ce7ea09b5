"""Collects an epoch's experience from environments written in JAX."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.compiling import scan_unrolled
from trax_rl_ext.envs import JaxEnv
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.envs.jax_env import started, stepped
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import fitting
from trax_rl_ext.trajectory import Trajectory

_N_RESET_ROUNDS = 16
"""Costly resets are made for so small a share of the environments at a time."""
_LARGEST_CHEAP_RESET = 512
"""Bytes of a state and its observation. A CPU is slowed by storing larger ones for every step."""


class EpochShape(NamedTuple):
    """An epoch collects `n_steps` steps from each of `n_envs` environments."""

    n_envs: int
    n_steps: int
    whole_episodes: bool
    """Whether each environment plays one new episode, and the rest of its row is padding."""

    @classmethod
    def of_steps(cls, n_envs: int, n_interactions: int) -> "EpochShape":
        """Returns the least epoch with that many steps, and as many in each environment."""
        return cls(n_envs, -(-n_interactions // n_envs), whole_episodes=False)


class Episodes(NamedTuple):
    """One episode under way in each environment. Every array is [B, ...]."""

    states: Tree
    """With prior infos, these are pairs of the environment's own and its latest infos."""
    observations: Tree
    n_steps: Array
    memory: Tree


@dataclasses.dataclass(frozen=True)
class Rollout:
    """Runs copies of `env` side by side, with their time limit and resets."""

    env: JaxEnv
    max_steps: int | None
    actor: Actor
    shape: EpochShape
    infos: InfoLayout = dataclasses.field(default_factory=InfoLayout)

    def start(self, variables: tl.Variables, key: Array) -> Episodes:
        """Returns new episodes."""
        states, observations, _ = jax.vmap(self.reset)(jax.random.split(key, self.shape.n_envs))
        n_steps = jnp.zeros(self.shape.n_envs, jnp.int32)
        memory = self.actor.blank_memory(variables, observations)
        return Episodes(states, observations, n_steps, memory)

    def collect(
        self,
        variables: tl.Variables,
        episodes: Episodes,
        key: Array,
        is_random: Array | None = None,
    ) -> tuple[Episodes, Trajectory]:
        """Returns the episodes to go on with, and the steps taken."""
        n_envs, n_steps, whole_episodes = self.shape
        noise_key, reset_key, step_key, start_key = jax.random.split(key, 4)
        is_lazy = self._is_reset_costly(episodes)
        if whole_episodes:
            episodes = self.start(variables, start_key)

        def step(now: Episodes, inputs: tuple[Array, Tree, Array]) -> tuple[Episodes, Trajectory]:
            noise, resets, keys = inputs
            starts = now.n_steps == 0
            decision = self.actor.act(
                variables, now.memory, now.observations, starts, noise, is_random
            )
            states, observations, rewards, terminated, misfits, infos = jax.vmap(self.step)(
                now.states, decision.actions, keys
            )
            count = now.n_steps + 1
            truncated = count >= self.max_steps if self.max_steps else jnp.zeros(n_envs, bool)
            ends = terminated | truncated
            if is_lazy:
                *following, misfits_of_reset = self._restarted(ends, resets, states, observations)
            else:
                *fresh, misfits_of_reset = resets
                following = shapes.select(ends, fresh, [states, observations])
            count = jnp.where(ends, 0, count)
            return Episodes._make((*following, count, decision.memory)), Trajectory(
                observations=now.observations,
                actions=decision.points,
                rewards=rewards,
                terminated=terminated,
                truncated=truncated,
                next_observations=observations,
                mask=starts,  # Set below.
                starts=starts,
                dist_inputs=decision.dist_inputs,
                memory=now.memory,
                infos=infos,
                prior_infos=now.states[1] if self.infos.prior_keys else (),
                misfits=_either(misfits, misfits_of_reset),
            )

        # Random numbers drawn in bulk cost a fraction of those drawn step by step.
        noise = self.actor.distribution.noise(noise_key, (n_steps, n_envs))
        reset_keys = jax.random.split(reset_key, (n_steps, n_envs))
        resets = reset_keys if is_lazy else jax.vmap(jax.vmap(self.reset))(reset_keys)
        keys = jax.random.split(step_key, (n_steps, n_envs))
        episodes, by_time = scan_unrolled(step, episodes, (noise, resets, keys))
        rows: Trajectory = jax.tree.map(lambda x: x.swapaxes(0, 1), by_time)
        mask = rows.starts.cumsum(axis=1) == 1 if whole_episodes else jnp.ones_like(rows.starts)
        return episodes, rows._replace(mask=mask)

    def reset(self, key: Array) -> tuple[Tree, Tree, Tree]:
        """Returns one environment's (state, observation as it is stored, misfits or None)."""
        state, observation, info = started(self.env, key)
        if self.infos.prior_keys:
            state = state, self.infos.traced(self.env, info, is_reset=True)
        return state, self._stored(observation), self._misfits(observation, False)

    def step(self, state: Tree, action: Array, key: Array) -> tuple[Tree, ...]:
        """Returns its (state, observation, reward, terminated, misfits or None, infos)."""
        element = spaces.traced_action(self.env.action_space, action)
        state = state[0] if self.infos.prior_keys else state
        state, observation, reward, terminated, info = stepped(self.env, state, element, key)
        infos = self.infos.traced(self.env, info, is_reset=False)
        state = (state, infos) if self.infos.prior_keys else state
        results = self._stored(observation), jnp.float32(reward), jnp.bool_(terminated)
        return state, *results, self._misfits(observation, terminated), infos

    def _is_reset_costly(self, episodes: Episodes) -> bool:
        arrays = jax.tree.leaves((episodes.states, episodes.observations))
        is_large = sum(map(shapes.n_bytes, arrays)) > _LARGEST_CHEAP_RESET * self.shape.n_envs
        return getattr(self.env, "is_reset_costly", is_large and jax.default_backend() == "cpu")

    def _restarted(self, ends: Array, keys: Array, states: Tree, observations: Tree) -> Tree:
        """Returns (states, observations, misfits), of which only those that ended are reset."""
        n_envs = len(ends)

        def restart_some(carry: tuple[Array, Tree]) -> tuple[Array, Tree]:
            waiting, old = carry
            (rows,) = jnp.nonzero(waiting, size=-(-n_envs // _N_RESET_ROUNDS), fill_value=n_envs)
            fresh = jax.vmap(self.reset)(keys.at[rows].get(mode="clip"))
            new = jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), old, fresh)
            return waiting.at[rows].set(False, mode="drop"), new

        no_misfits = shapes.zeros(jax.eval_shape(jax.vmap(self.reset), keys)[2])
        carry = ends, (states, observations, no_misfits)
        return jax.lax.while_loop(lambda carry: carry[0].any(), restart_some, carry)[1]

    def _misfits(self, observation: Tree, terminated: Any) -> Tree:
        """Flags each array of the observation, then `terminated`, unless dtypes rule all out."""
        space, is_final = self.env.observation_space, jnp.bool_(terminated)
        parts = map(jnp.asarray, spaces.observation_leaves(space, observation))
        pairs = [
            (fitting.changed_by_storing(leaf, x), fitting.lost_by_encoding(leaf, x))
            for leaf, x in zip(spaces.leaves(space), parts, strict=True)
        ]
        is_flag = jnp.result_type(terminated) == jnp.bool_
        if is_flag and all(x is False for pair in pairs for x in pair):
            return None
        flags = [jnp.any(changed) | (jnp.any(lost) & ~is_final) for changed, lost in pairs]
        return jnp.stack([*flags, is_final != terminated])

    def _stored(self, observation: Tree) -> Tree:
        space = self.env.observation_space
        signatures, layout = jax.tree.flatten(spaces.observation_signature(space))
        parts = zip(spaces.observation_leaves(space, observation), signatures, strict=True)
        return jax.tree.unflatten(layout, [jnp.asarray(part, like.dtype) for part, like in parts])


def _either(*flags: Array | None) -> Tree:
    given = [x for x in flags if x is not None]
    return jnp.stack(given).any(axis=0) if given else ()
