"""Small environments whose values and best actions are known, in JAX and in plain Python."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trax_rl_ext as rl

GAMMA = 0.9
TIME_LIMIT = 5
TWO_ACTIONS, BLEND = Discrete(2), Box(0, 1, (1,))

on_both_paths = pytest.mark.parametrize("backend", ["jax", "gymnasium"])


class Room(NamedTuple):
    rewards: tuple[float, float]
    """For each action."""
    successor: str | None
    """None terminates."""
    value: float
    """Under the best policy."""
    is_entrance: bool = False


ROOMS = {
    "one_step": Room((1, 1), None, 1, is_entrance=True),
    # Only the time limit ends this. A value of 10 needs the true last observation.
    "endless": Room((1, 1), "endless", 10, is_entrance=True),
    # This terminates on the very step of the time limit, which must not bootstrap.
    "corridor_0": Room((0, 0), "corridor_1", 2 * GAMMA**4, is_entrance=True),
    "corridor_1": Room((0, 0), "corridor_2", 2 * GAMMA**3),
    "corridor_2": Room((0, 0), "corridor_3", 2 * GAMMA**2),
    "corridor_3": Room((0, 0), "corridor_4", 2 * GAMMA),
    "corridor_4": Room((2, 2), None, 2),
    "pick_0": Room((1, -1), None, 1, is_entrance=True),
    "pick_1": Room((-1, 1), None, 1, is_entrance=True),
}
_NAMES = list(ROOMS)
_REWARDS = np.array([room.rewards for room in ROOMS.values()], np.float32)
_IS_FINAL = np.array([room.successor is None for room in ROOMS.values()])
_SUCCESSORS = np.array([_NAMES.index(room.successor or "endless") for room in ROOMS.values()])
_ENTRANCES = np.flatnonzero([room.is_entrance for room in ROOMS.values()])


def room(name):
    """Returns a room's observation."""
    return _NAMES.index(name)


def _reward(rewards, action):
    """A continuous action, from 0 to 1, blends the two discrete ones."""
    return rewards[0] + (rewards[1] - rewards[0]) * action.sum()


class JaxRooms:
    """Each episode starts in a random entrance. A final step shows the most valuable room."""

    observation_space = Discrete(len(ROOMS))
    max_steps = TIME_LIMIT

    def __init__(self, action_space=TWO_ACTIONS):
        self.action_space = action_space

    def reset(self, key):
        state = jax.random.choice(key, _ENTRANCES)
        return state, state

    def step(self, state, action, key):
        successor = jnp.asarray(_SUCCESSORS)[state]
        return (
            successor,
            successor,
            _reward(jnp.asarray(_REWARDS)[state], action),
            jnp.asarray(_IS_FINAL)[state],
        )


class Rooms(gymnasium.Env):
    """`JaxRooms` in plain Python, without the time limit."""

    observation_space = Discrete(len(ROOMS))

    def __init__(self, action_space=TWO_ACTIONS):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room = self.np_random.choice(_ENTRANCES)
        return self.room, {}

    def step(self, action):
        left, self.room = self.room, _SUCCESSORS[self.room]
        return self.room, _reward(_REWARDS[left], action), _IS_FINAL[left], False, {}


class JaxAim:
    """One step, which costs the squared distance from the action to the observation."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(-2, 2, (1,))
    max_steps = 1

    def reset(self, key):
        target = jax.random.rademacher(key, (1,), jnp.float32)
        return target, target

    def step(self, target, action, key):
        return target, target, -jnp.sum((action - target) ** 2), True


class Aim(gymnasium.Env):
    """`JaxAim` in plain Python. It accepts only actions within its space."""

    observation_space = JaxAim.observation_space
    action_space = JaxAim.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.choice(np.float32([-1, 1]), 1)
        return self.target, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.target, -np.sum((action - self.target) ** 2), True, False, {}


class Recall:
    """Shows a cue, then nothing for two steps. The last action earns 1 − its distance from it."""

    observation_space = Discrete(3)
    max_steps = 3

    def __init__(self, action_space=TWO_ACTIONS):
        self.action_space = action_space

    def reset(self, key):
        cue = jax.random.randint(key, (), 0, 2)
        return (cue, jnp.zeros((), jnp.int32)), cue

    def step(self, state, action, key):
        cue, time = state
        return (cue, time + 1), 2, (time == 2) * (1 - jnp.abs(action.sum() - cue)), time == 2


class OneState:
    """Pays `reward` for each step, and terminates at once or never."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)
    max_steps = TIME_LIMIT

    def __init__(self, reward=1.0, terminates=False, observation=0.0):
        self.reward, self.terminates, self.observation = reward, terminates, observation

    def reset(self, key):
        return (), jnp.full(1, self.observation)

    def step(self, state, action, key):
        return (), jnp.full(1, self.observation), self.reward, self.terminates


def rooms_task(backend="jax", action_space=TWO_ACTIONS, **settings):
    env = JaxRooms(action_space) if backend == "jax" else lambda: Rooms(action_space)
    return rl.RLTask(env, gamma=GAMMA, max_steps=TIME_LIMIT, backend=backend, **settings)


def aim_task(backend="jax", **settings):
    env = JaxAim() if backend == "jax" else Aim
    return rl.RLTask(env, gamma=GAMMA, backend=backend, **settings)
