"""Small environments that the tests of tasks and of JAX environments have in common."""

import contextlib
import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from trax_rl_ext.envs import pools


def first_step_of_pool(task):
    """Returns what training would see of one copy's first step."""
    with contextlib.closing(pools.in_this_process(task, 1)) as pool:
        pool.reset(np.arange(1), np.arange(1))
        return pool.step(np.arange(1), np.zeros(1, int))


class Counter(gymnasium.Env):
    """Counts in strides, and never ends."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self, stride=1):
        self.stride = stride
        self.count = 0
        self.is_closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += self.stride
        return np.float32([self.count]), 1.0, False, False, {}

    def close(self):
        self.is_closed = True


@dataclasses.dataclass
class Walk:
    """Moves by its action and some noise, and ends past `goal`. Like many, it is unhashable."""

    goal: float = 3
    max_steps: int | None = 5
    observation_space = Box(-np.inf, np.inf, (1,), np.float64)
    action_space = Discrete(2)

    def reset(self, key):
        position = 0.01 * jax.random.uniform(key, (1,))
        return {"position": position}, position

    def step(self, state, action, key):
        position = state["position"] + action + 0.01 * jax.random.uniform(key, (1,))
        return {"position": position}, position, 2 * jnp.float32(action), position[0] > self.goal
