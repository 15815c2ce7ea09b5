"""2D navigation (Finn et al. 2017): a point must reach a goal that only the rewards reveal."""

import dataclasses
from typing import Literal

import gin
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax.typing import ArrayLike

from trax_rl_ext.checks import checked
from trax_rl_ext.envs.classic_control import symmetric_box
from trax_rl_ext.envs.task_distributions import JaxTasks
from trax_rl_ext.shapes import Array

_STRIDE, _TOLERANCE, _ARENA = 0.1, 0.01, 1.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Navigation:
    """The observation is the position, and the reward is minus the distance after the move."""

    goal: ArrayLike

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-_STRIDE, _STRIDE, (2,))
    max_steps = 100

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.zeros(2), jnp.zeros(2)

    def step(self, position: Array, action: Array, key: Array) -> tuple[Array, ...]:
        position += jnp.clip(action, -_STRIDE, _STRIDE)
        errors = jnp.abs(position - jnp.asarray(self.goal))
        return position, position, -jnp.linalg.norm(errors), jnp.all(errors < _TOLERANCE)


@gin.configurable
@checked
def navigation_tasks(goals: Literal["uniform", "two_clusters"] = "uniform") -> JaxTasks:
    """Goals are uniform in [−0.5, 0.5]², or in one of [−0.6, −0.4]² and [0.4, 0.6]²."""

    def make_env(key: Array) -> Navigation:
        offset_key, side_key = jax.random.split(key)
        offset = jax.random.uniform(offset_key, (2,), minval=-1, maxval=1)
        if goals == "uniform":
            return Navigation(0.5 * offset)
        return Navigation(0.5 * jax.random.rademacher(side_key, ()) + 0.1 * offset)

    return JaxTasks(make_env)


@gin.configurable
class SubgoalNavigation:
    """Trains a low-level policy for `Navigation`: to go to a point that it is shown, and stay.

    The observation is the position and then that point. Both start uniform in [−1, 1]².
    """

    observation_space = symmetric_box(np.inf, np.inf, _ARENA, _ARENA)
    action_space = Navigation.action_space
    max_steps = 30

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), minval=-_ARENA, maxval=_ARENA)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, bool]:
        position, _, reward, _ = Navigation(state[2:]).step(state[:2], action, key)
        state = state.at[:2].set(position)
        return state, state, reward, False
