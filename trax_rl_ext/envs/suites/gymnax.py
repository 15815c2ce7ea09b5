"""`Gymnax`: the environments of gymnax, as `JaxEnv`s."""

import types
from collections.abc import Mapping
from typing import Any

import gin
import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

from trax_rl_ext.envs.suites import common
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree


@gin.configurable
class Gymnax:
    """An environment of gymnax 1.0 or later, which tells a time limit from a termination.

    Args:
        env: an id such as 'Breakout-MinAtar', or an environment.
        params: its parameters, or a dictionary of those that differ from its defaults.
    """

    def __init__(self, env: Any, params: Any = None) -> None:
        self.arguments = env, params
        library = common.import_suite("gymnax", "gymnax")
        if isinstance(env, str):
            common.refuse_unknown(env, library.registered_envs, "gymnax has no environment")
        self._env = library.make(env)[0] if isinstance(env, str) else env
        if not hasattr(self._env, "is_truncated"):
            raise UsageError(
                f"Gymnax needs an id, or an environment of gymnax 1.0 or later, but has {env!r}. "
                "Run: pip install --upgrade gymnax"
            )
        if isinstance(params, Mapping | None):
            params = common.changed(self._env.default_params, params or {}, self._env.name)
        self._params = params
        self.spec = types.SimpleNamespace(id=f"gymnax/{self._env.name}")
        self.observation_space = common.from_gymnax(self._env.observation_space(params))
        # MinAtar's planes are flags. As gymnax's floats they would take four times the memory.
        self._has_flags = type(self._env).__module__.startswith("gymnax.environments.minatar.")
        if self._has_flags:
            self.observation_space = Box(0, 1, self.observation_space.shape, bool)
        self.action_space = common.from_gymnax(self._env.action_space(params))
        self.max_steps: int | None = int(params.max_steps_in_episode)

    def reset(self, key: Array) -> tuple[Tree, Any]:
        with common.blaming_versions("gymnax"):
            observation, state = self._env.reset_env(key, self._params)
        return jax.tree.map(jnp.asarray, state), self._stored(observation)

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        with common.blaming_versions("gymnax"):
            observation, new, reward, terminated, info = self._env.step_env(
                key, state, action, self._params
            )
        return new, self._stored(observation), jnp.squeeze(reward), jnp.squeeze(terminated), info

    def _stored(self, observation: Any) -> Any:
        return observation.astype(bool) if self._has_flags else observation
