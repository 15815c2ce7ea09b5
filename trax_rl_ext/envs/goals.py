"""Tasks with goals, in Gymnasium's convention, and one such task."""

import functools
from collections.abc import Callable
from typing import Any

import gin
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiBinary

from trax_rl_ext import shapes, spaces
from trax_rl_ext.checks import Size, checked
from trax_rl_ext.envs import making
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree

_CONVENTION = (
    "Hindsight needs Dict observations with 'achieved_goal' and 'desired_goal', and a method "
    "compute_reward(achieved_goal, desired_goal, info) that takes batches"
)


@gin.configurable
class BitFlip:
    """Each action flips one of `n_bits`. A step costs 1 unless they then match a random goal."""

    @checked
    def __init__(self, n_bits: Size = 15) -> None:
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict({name: MultiBinary(n_bits) for name in names})
        self.action_space = Discrete(n_bits)
        self.max_steps: int | None = n_bits
        self._n_bits = n_bits

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        bits, goal = jax.random.bernoulli(key, shape=(2, self._n_bits))
        return (bits, goal), _observation(bits, goal)

    def step(self, state: Tree, action: Array, key: Array) -> tuple[Any, ...]:
        bits, goal = state[0] ^ (jnp.arange(self._n_bits) == action), state[1]
        is_met = self.compute_terminated(bits, goal, None)
        return (bits, goal), _observation(bits, goal), is_met - 1.0, is_met

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """Returns 0 where the goal is met, and −1 elsewhere."""
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """Returns where the goal is met."""
        return (achieved_goal == desired_goal).all(axis=-1)


def _observation(bits: Array, goal: Array) -> Tree:
    return {"observation": bits, "achieved_goal": bits, "desired_goal": goal}


def goal_outcome(task: RLTask) -> Callable[[Tree, Tree], tuple[Array, Array | None]]:
    """Returns a traceable function from batches of (achieved, desired) to (rewards, terminated).

    Without a method `compute_terminated`, the second is None.
    """
    if task.vector_source is not None:
        raise UsageError(
            "hindsight calls the compute_reward of a single environment. As RLTask.env, pass one "
            "in place of the vector environment."
        )
    env, stored = task.make_env(), spaces.observation_signature(task.observed_space)
    compiled = task.own_jax_env
    methods: list[Any] = [
        getattr(compiled, name, None) if compiled else _method_of(env, name)
        for name in ("compute_reward", "compute_terminated")
    ]
    has_goals = isinstance(stored, dict) and {"achieved_goal", "desired_goal"} <= stored.keys()
    if not (has_goals and methods[0]):
        raise UsageError(f"{_CONVENTION}, which {task.env_name} lacks. Leave hindsight out.")
    _refuse_other_rewards(env, methods[0], task.env_name)
    call = _traced if compiled else _on_host

    def outcome(achieved: Tree, desired: Tree) -> tuple[Array, Array | None]:
        rewards = call(methods[0], np.float32, achieved, desired)
        return rewards, methods[1] and call(methods[1], np.bool_, achieved, desired)

    return outcome


def _method_of(env: making.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _traced(method: Callable[..., Any], dtype: Any, achieved: Tree, desired: Tree) -> Array:
    return jnp.broadcast_to(method(achieved, desired, {}), shapes.n_rows(achieved)).astype(dtype)


def _on_host(method: Callable[..., Any], dtype: Any, achieved: Tree, desired: Tree) -> Array:
    result = jax.ShapeDtypeStruct((shapes.n_rows(achieved),), dtype)
    function = functools.partial(_batched, method, dtype)
    return jax.pure_callback(function, result, achieved, desired, vmap_method="sequential")


def _batched(method: Callable[..., Any], dtype: Any, *goals: Tree) -> np.ndarray:
    n_rows = shapes.n_rows(goals)
    infos = np.array([{} for _ in range(n_rows)])  # None are stored.
    return np.broadcast_to(method(*jax.tree.map(np.asarray, goals), infos), n_rows).astype(dtype)


def _refuse_other_rewards(env: making.Env, compute_reward: Callable[..., Any], name: str) -> None:
    """Relabelled steps get `compute_reward`'s, so real ones must have had those too."""
    with env, jax.ensure_compile_time_eval():
        making.reset(env, name, seed=0)
        env.action_space.seed(0)
        observation, reward, *_ = making.step(env, name, env.action_space.sample())
        # Twice, since a method that takes no batches would fail or mix the two.
        goals = [
            jax.tree.map(lambda x: np.stack([x, x]), observation[key])
            for key in ("achieved_goal", "desired_goal")
        ]
        try:
            computed = np.asarray(compute_reward(*goals, np.array([{}, {}])))
        except Exception as error:
            raise UsageError(f"{_CONVENTION}, with empty infos. It raises {error!r}.") from error
    if computed.shape != (2,) or not np.allclose(computed, reward, rtol=1e-4, atol=1e-6):
        raise UsageError(
            f"A step of {name} paid {reward}, but compute_reward gives {computed} for a batch of "
            "two such steps. Let it give each one's reward, with the changes of any wrappers."
        )
