"""Random bandits and tabular MDPs (Duan et al. 2016), as distributions of tasks."""

import dataclasses
from typing import Literal

import gin
import jax
import jax.numpy as jnp
from gymnasium.spaces import Box, Discrete

from trax_rl_ext.checks import Size, checked
from trax_rl_ext.envs.task_distributions import JaxTasks
from trax_rl_ext.shapes import Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Bandit:
    """An episode is one pull. Its reward is Bernoulli, or normal with a σ of 1."""

    means: Array
    is_gaussian: Array | bool = False

    observation_space = Box(0, 1, (1,))
    max_steps = 1

    @property
    def action_space(self) -> Discrete:
        return Discrete(len(self.means))

    def reset(self, key: Array) -> tuple[tuple[()], Array]:
        return (), jnp.ones(1)

    def step(
        self, state: tuple[()], arm: Array, key: Array
    ) -> tuple[tuple[()], Array, Array, bool]:
        mean = jnp.asarray(self.means)[arm]
        noisy, tossed = mean + jax.random.normal(key), jax.random.bernoulli(key, mean)
        return state, jnp.ones(1), jnp.where(self.is_gaussian, noisy, tossed), True


@gin.configurable
@checked
def bandit_tasks(
    n_arms: Size = 10, rewards: Literal["bernoulli", "gaussian"] = "bernoulli"
) -> JaxTasks:
    """Each arm's mean is uniform in [0, 1]."""
    return JaxTasks(
        lambda key: Bandit(jax.random.uniform(key, (n_arms,)), jnp.array(rewards == "gaussian"))
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class TabularMDP:
    """An episode starts in state 0. Each reward has normal noise with a σ of 1."""

    transitions: Array
    """The probabilities, [state, action, next state]."""
    mean_rewards: Array
    """[state, action]."""

    max_steps = 10

    @property
    def observation_space(self) -> Discrete:
        return Discrete(self.mean_rewards.shape[0])

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.mean_rewards.shape[1])

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.int32(0)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, bool]:
        move_key, noise_key = jax.random.split(key)
        chances = jnp.asarray(self.transitions)[state, action]
        successor = jnp.int32(jax.random.choice(move_key, len(chances), p=chances))
        reward = jnp.asarray(self.mean_rewards)[state, action] + jax.random.normal(noise_key)
        return successor, successor, reward, False


@gin.configurable
@checked
def tabular_mdp_tasks(n_states: Size = 10, n_actions: Size = 5) -> JaxTasks:
    """Each row of transitions is uniform on the simplex, and each mean reward is N(1, 1)."""

    def make_env(key: Array) -> TabularMDP:
        transition_key, reward_key = jax.random.split(key)
        shape = (n_states, n_actions)
        # Normalised exponentials are Dirichlet(1), without the rejection loop of gamma variates.
        weights = jax.random.exponential(transition_key, (*shape, n_states))
        transitions = weights / weights.sum(axis=-1, keepdims=True)
        return TabularMDP(transitions, 1 + jax.random.normal(reward_key, shape))

    return JaxTasks(make_env)
