"""Environments with awkward spaces, masks and numbers."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog

CHOICES = Dict(
    [
        ("z", Discrete(3, start=-7)),
        ("a", Tuple([MultiDiscrete([[2, 3]], np.int8, start=[[4, -1]]), MultiBinary([2, 1])])),
    ]
)
BOUNDED = Dict(
    [
        ("z", Box(-1, 2, ())),
        ("a", Tuple([Box(np.float32([[0, -5]]), np.float32([[1, 30]])), Box(0, 0.1, (1,), float)])),
    ]
)
MIXED = Tuple([BOUNDED, CHOICES, Box(np.float32([5, -np.inf]), np.float32([np.inf, -3]))])
IMAGE = Box(0, 255, (16, 18), np.uint8)


def widest_actions(cls):
    return CHOICES if cls in catalog.Q_NETWORKS else BOUNDED if cls in catalog.CONTINUOUS else MIXED


class Strict(gymnasium.Env):
    """Shows random observations, and accepts only actions within its space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 1.0, False, False, {}


class JaxOrders:
    """One step, which pays up to 1 for each of three orders that the action follows."""

    observation_space = Dict(
        [("side", Discrete(2, start=3)), ("goal", Tuple([Box(-1, 1, ()), MultiBinary(2)]))]
    )
    action_space = Tuple(
        [Dict(aim=Box(4, 8, (1,), np.float64), lamps=MultiBinary(2)), Discrete(2, start=-1)]
    )
    max_steps = 1

    def reset(self, key):
        bits = jax.random.bernoulli(key, shape=(4,)).astype(int)
        orders = {"side": 3 + bits[0], "goal": (2.0 * bits[1] - 1, bits[2:])}
        return orders, orders

    def step(self, orders, action, key):
        return orders, orders, self.reward(orders, action), True

    @staticmethod
    def reward(orders, action):
        (parts, side), (aim, lamps) = action, orders["goal"]
        return (
            (side + 4 == orders["side"])
            + (parts["lamps"] == lamps).mean()
            + (1 - abs(parts["aim"][0] - 6 - aim))
        )


class Orders(Strict):
    """The same in plain Python."""

    def __init__(self):
        super().__init__(JaxOrders.observation_space, JaxOrders.action_space)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        bits = self.np_random.integers(2, size=4)
        self.orders = {"goal": (2.0 * bits[1] - 1, bits[2:]), "side": 3 + bits[0]}
        return self.orders, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.orders, JaxOrders.reward(self.orders, action), True, False, {}


DOORS = Discrete(3, start=1)
MASKS = np.int8([[1, 1, 0], [0, 1, 1], [0, 0, 0]])
DOOR_REWARDS = np.float32([[0, 1, 0], [0, 0, 1]])
"""Each room has a best door, and one that is locked. An episode visits both rooms."""


class Doors(gymnasium.Env):
    """Gives its mask in one of three ways, and raises on a locked door."""

    action_space = DOORS

    def __init__(self, source):
        self.source, self.observation_space = source, Discrete(3)
        if source == "observation":
            self.observation_space = Dict(room=Discrete(3), action_mask=MultiBinary(3))
        if source == "method":
            self.action_masks = lambda: MASKS[self.room] == 1

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return self._shown()

    def step(self, action):
        assert MASKS[self.room, action - 1], "the door is locked"
        reward, self.room = DOOR_REWARDS[self.room, action - 1], self.room + 1
        observation, info = self._shown()
        return observation, reward, self.room == 2, False, info

    def _shown(self):
        masked = {"action_mask": MASKS[self.room]}
        if self.source == "observation":
            return masked | {"room": self.room}, {}
        return self.room, masked if self.source == "info" else {}


class JaxDoors:
    """The same in JAX, where a locked door pays NaN, which stops the run."""

    observation_space, action_space, max_steps = Doors("observation").observation_space, DOORS, 2

    def reset(self, key):
        return jnp.int32(0), {"room": jnp.int32(0), "action_mask": MASKS[0]}

    def step(self, room, action, key):
        masks, rewards = jnp.asarray(MASKS), jnp.asarray(DOOR_REWARDS)
        reward = jnp.where(masks[room, action - 1], rewards[room, action - 1], jnp.nan)
        return room + 1, {"room": room + 1, "action_mask": masks[room + 1]}, reward, room == 1


def doors_task(source):
    env = JaxDoors() if source == "jax" else lambda: Doors(source)
    return rl.RLTask(env, gamma=probes.GAMMA, max_steps=2, n_envs=4)


class Poisoned:
    """Counts steps. On the third of an episode, one field is `value`."""

    observation_space = Dict(count=Box(0, 9, ()), level=Box(-np.inf, np.inf, (2,)))
    max_steps = 4

    def __init__(self, action_space, field, value):
        self.action_space, self.field, self.value = action_space, field, value

    def reset(self, key):
        return jnp.zeros(()), {"count": jnp.zeros(()), "level": jnp.zeros(2)}

    def step(self, count, action, key):
        def of(field):
            return jnp.where((count == 2) & (field == self.field), self.value, 0.0)

        observation = {"count": count + 1, "level": jnp.stack([0.0, of("observations")])}
        return count + 1, observation, of("rewards"), False
