"""Distributions over environments that share their spaces, for meta-learning."""

import abc
from collections.abc import Iterable
from typing import Any

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from trax_rl_ext.checks import Factory, checked
from trax_rl_ext.envs.jax_env import JaxEnv, is_jax_env
from trax_rl_ext.envs.making import Env
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.diagnostics import explain


def task_keys(seed: int, indices: Iterable[int]) -> np.ndarray:
    """Returns the keys of held-out tasks. Those of training are 64 random bits instead."""
    return np.array([[seed, index] for index in indices], np.uint32)


class TaskDistribution(abc.ABC):
    """A function from randomness to an environment. A task is known by its key."""

    @checked
    def __init__(self, make_env: Factory) -> None:
        self.make_env = make_env

    @abc.abstractmethod
    def draw(self, key: ArrayLike) -> Any:
        """Returns a new environment of the task with this key."""

    def example(self) -> Any:
        """Returns one environment, after checking the function."""
        return self.draw(task_keys(0, [0])[0])


@gin.configurable
class JaxTasks(TaskDistribution):
    """Tasks from `make_env(key)`, a pure function from a JAX random key to a `JaxEnv`.

    It is traced, so all tasks run side by side in one program.
    """

    def draw(self, key: ArrayLike) -> JaxEnv:
        env = self.make_env(jnp.asarray(key))
        if not is_jax_env(env):
            raise UsageError(
                "The function in JaxTasks must return a JAX environment (with observation_space, "
                f"action_space, max_steps, reset and step), but returns {env!r}. For one of "
                "Gymnasium's, use GymnasiumTasks."
            )
        return env

    def example(self) -> JaxEnv:
        def play(key: jax.Array) -> None:
            env = self.draw(key)
            env.step(env.reset(key)[0], jax.tree.map(np.asarray, env.action_space.sample()), key)

        try:
            jax.eval_shape(play, jax.random.PRNGKey(0))
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"The function in JaxTasks, or its environment, cannot be traced: {explain(error)}"
                "\nIt gets a JAX random key, and what it draws must stay JAX arrays."
            ) from error
        return super().example()


@gin.configurable
class GymnasiumTasks(TaskDistribution):
    """Tasks from `make_env(rng)`, which maps a NumPy generator to a new Gymnasium environment.

    The task must depend on `rng` alone, since a generator in the same state makes its copies.
    """

    def draw(self, key: ArrayLike) -> Env:
        env = self.make_env(np.random.default_rng(np.asarray(key)))
        if not isinstance(env, gymnasium.Env):
            raise UsageError(
                "The function in GymnasiumTasks must return a Gymnasium environment, but returns "
                f"{env!r}. For one written in JAX, use JaxTasks."
            )
        return env
