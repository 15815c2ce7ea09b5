"""Small distributions of tasks, and a small trainer for them."""

import functools
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

import trax_rl_ext as rl
from trax_rl_ext import layers as tl

HORIZON, GAMMA = 4, 0.9


class Wander(NamedTuple):
    """Rewards the nearness of a goal. An episode ends by chance or at the time limit."""

    goal: jax.Array

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-1, 1, (2,))
    max_steps = HORIZON

    def reset(self, key):
        position = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return position, position

    def step(self, position, action, key):
        position += action / 2
        distance = jnp.linalg.norm(position - self.goal)
        return position, position, -distance, jax.random.bernoulli(key, 0.25)


class JaxAim(NamedTuple):
    """Each of two steps costs the squared distance of the action from a hidden target."""

    target: jax.Array

    observation_space = Box(0, 1, (1,))
    action_space = Box(-1, 1, (1,))
    max_steps = 2

    def reset(self, key):
        return (), jnp.ones(1)

    def step(self, state, action, key):
        return state, jnp.ones(1), -jnp.sum((action - self.target) ** 2), False


class PlainAim(gymnasium.Env):
    """The same, but it never ends by itself."""

    observation_space = Box(-5, 5, (1,), np.float64)
    action_space = JaxAim.action_space

    def __init__(self, target):
        self.target = target

    def reset(self, *, seed=None, options=None):
        return np.ones(1), {}

    def step(self, action):
        return np.ones(1), -float(np.sum((action - self.target) ** 2)), False, False, {}


def wander_task(backend="jax"):
    tasks = rl.envs.JaxTasks(lambda key: Wander(jax.random.normal(key, (2,))))
    return rl.RLTask(tasks, gamma=GAMMA, backend=backend, n_envs=4)


def aim_task(backend="jax"):
    """The target is 0.5 or −0.5."""
    if backend == "jax":
        return rl.RLTask(rl.envs.JaxTasks(lambda key: JaxAim(0.5 * jax.random.rademacher(key, ()))))
    tasks = rl.envs.GymnasiumTasks(lambda rng: PlainAim(rng.choice([-0.5, 0.5])))
    return rl.RLTask(tasks, max_steps=JaxAim.max_steps)


def hidden_layer():
    return [tl.Dense(3), tl.Tanh()]


def make(task, body=hidden_layer, **settings):
    """Makes a trainer with three hidden units, and few tasks and episodes."""
    # Far outside its bounds every action is clipped alike, and shows no way back.
    small = {
        "policy_model": functools.partial(rl.models.Policy, body=body, head_init_range=0.3),
        "n_tasks_per_epoch": 2,
        "n_trajectories_per_task": 6,
        "n_eval_tasks": 2,
        "n_eval_episodes": 6,
    }
    if "critic" in settings.get("baseline", ""):
        small["value_model"] = functools.partial(rl.models.Value, body=body)
    return rl.trainers.MAMLTrainer(task, **small | settings)
