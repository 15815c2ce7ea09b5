"""A task on which a search's right answer is known, and which compiles in a second."""

import json
from pathlib import Path

import gin
import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from trax_rl_ext import layers as tl


@gin.configurable
class Far:
    """One step, which costs the squared distance from the action to `target`."""

    observation_space = Box(0, 1, (1,))
    action_space = Box(-np.inf, np.inf, (1,))
    max_steps = 1

    def __init__(self, target=4.0):
        self.target = target

    def reset(self, key):
        return jnp.zeros(()), jnp.ones(1)

    def step(self, state, action, key):
        return state, jnp.ones(1), -jnp.sum((action - self.target) ** 2), True


@gin.configurable
class FarOnHost(gymnasium.Env):
    observation_space, action_space = Far.observation_space, Far.action_space

    def __init__(self, target=4.0):
        self.target = target

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), -np.sum((action - self.target) ** 2), True, False, {}


@gin.configurable
def Position(policy_distribution, n_copies=1):
    """Starts at 0. With several copies it has other shapes, and moves that much faster."""
    zeros = tl.ConstantInitializer()
    copies = tl.Dense(n_copies, kernel_initializer=zeros, use_bias=False)
    return tl.Serial(copies, tl.Sum(-1, keepdims=True))


@gin.configurable
def Pull():
    """Draws the policy's mean to a place, which is its one weight."""
    cost = tl.Fn("Cost", lambda place, dist_inputs: 100 * (dist_inputs[..., 0] - place) ** 2)
    return [tl.Select(["dist_inputs"]), tl.Weights(), cost]


@gin.configurable
def BreaksAbove(value=0.0):
    return tl.Fn("Breaks", lambda log_probs: 0 * log_probs * jnp.sqrt(1.0 - value))


@gin.configurable
def BreaksPast():
    return tl.Fn("Breaks", lambda dist_inputs: 0 * jnp.sqrt(2 - dist_inputs[..., 0]))


FAR = """
import tests.search.samples
train_rl.trainer = @PolicyGradientTrainer
train_rl.n_epochs = 18
RLTask.env = @Far
RLTask.max_steps = 1
PolicyGradientTrainer.model_fn = @Position
PolicyGradientTrainer.optimizer = @Adam
PolicyGradientTrainer.policy_distribution = @create_distribution
PolicyGradientTrainer.n_trajectories_per_epoch = 16
PolicyGradientTrainer.n_eval_episodes = 1
Adam.learning_rate = 1e-3
"""
RATES = "Adam.learning_rate = log_uniform(1e-3, 1)"


def far(*bindings):
    gin.parse_config([FAR, *bindings])


def trials(folder="search"):
    return [json.loads(x) for x in Path(folder, "trials.jsonl").read_text().splitlines()]
