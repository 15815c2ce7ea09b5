"""`Playground`: the physics tasks of MuJoCo Playground (Zakka et al. 2025), as `JaxEnv`s."""

import functools
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from trax_rl_ext.envs.suites import common
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree


class Playground:
    """One of its tasks, by its name and the entries of its config that differ.

    Its physics is MJX's in JAX, unless `impl` says otherwise. Where a task also observes a
    privileged state for critics, the observation is the other one, which a robot would have.
    """

    is_reset_costly = True

    def __init__(self, name: str, changes: Mapping[str, Any]) -> None:
        registry = common.import_suite("mujoco_playground", "playground").registry
        common.refuse_unknown(name, registry.ALL_ENVS, "playground has no environment")
        config = registry.get_default_config(name)
        for key in changes:
            common.refuse_unknown(key.partition(".")[0], config.keys(), f"{name} has no parameter")
        if changes.get("vision"):
            raise UsageError("Playground renders only whole batches, so vision must stay False.")
        with common.blaming_versions("playground"):
            self._env = registry.load(name, config, {"impl": "jax", **changes})
            example = jax.eval_shape(self.reset, jax.random.PRNGKey(0))[1]
        self._n_repeats = config.get("action_repeat", 1)
        self.spec = types.SimpleNamespace(id=f"playground/{name}")
        self.observation_space: spaces.Space[Any] = spaces.Box(-np.inf, np.inf, example.shape)
        self.action_space: spaces.Space[Any] = spaces.Box(-1, 1, (self._env.action_size,))
        self.max_steps: int | None = -(-config.episode_length // self._n_repeats)

    # Tracing the physics takes seconds, and `jit` keeps the result.
    @functools.partial(jax.jit, static_argnums=0)
    def reset(self, key: Array) -> tuple[Tree, Any]:
        state = self._env.reset(key)
        return state, _observation(state)

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, state: Tree, action: Array, key: Array) -> tuple[Any, ...]:
        """A task keeps its own key in the state."""

        def once(state: Tree, _: None) -> tuple[Tree, tuple[Array, Array]]:
            state = self._env.step(state, action)
            return state, (state.reward, state.done)

        with common.blaming_versions("playground"):
            state, (rewards, dones) = jax.lax.scan(once, state, length=self._n_repeats)
        return state, _observation(state), rewards.sum(), dones.any(), dict(state.metrics)


def _observation(state: Any) -> Array:
    return state.obs["state"] if isinstance(state.obs, Mapping) else state.obs
