"""`Gymnax`: the environments of gymnax, as `JaxEnv`s."""

import types
from collections.abc import Mapping
from typing import Any

import gin
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from trax_rl_ext.errors import UsageError, import_extra, suggestion
from trax_rl_ext.shapes import Array, Tree


@gin.configurable
class Gymnax:
    """An environment of gymnax 1.0 or later, which tells a time limit from a termination.

    Args:
        env: an id such as 'Breakout-MinAtar', or an environment.
        params: its parameters, or a dictionary of those that differ from its defaults.
    """

    def __init__(self, env: Any, params: Any = None) -> None:
        library = import_extra("gymnax", needed_by="Gymnax")
        if isinstance(env, str) and env not in library.registered_envs:
            advice = suggestion(env, library.registered_envs)
            raise UsageError(f"gymnax has no environment {env!r}.{advice}")
        self._env = library.make(env)[0] if isinstance(env, str) else env
        if not hasattr(self._env, "is_truncated"):
            raise UsageError(
                f"Gymnax needs an id, or an environment of gymnax 1.0 or later, but has {env!r}. "
                "Run: pip install --upgrade gymnax"
            )
        if isinstance(params, Mapping | None):
            params = _changed(self._env.default_params, params or {})
        self._params = params
        self.spec = types.SimpleNamespace(id=f"gymnax/{self._env.name}")
        self.observation_space = _space(self._env.observation_space(params))
        self.action_space = _space(self._env.action_space(params))
        self.max_steps: int | None = int(params.max_steps_in_episode)

    def reset(self, key: Array) -> tuple[Tree, Any]:
        observation, state = self._env.reset_env(key, self._params)
        return jax.tree.map(jnp.asarray, state), observation

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        observation, new, reward, terminated, info = self._env.step_env(
            key, state, action, self._params
        )
        return new, observation, jnp.squeeze(reward), jnp.squeeze(terminated), info


def _changed(defaults: Any, changes: Mapping[str, Any]) -> Any:
    for name in changes.keys() - vars(defaults).keys():
        raise UsageError(f"Gymnax.params has no {name!r}.{suggestion(name, vars(defaults))}")
    return defaults.replace(**changes)


def _space(space: Any) -> spaces.Space[Any]:
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "low"):
        shape = np.shape(np.empty(space.shape))  # Some give a number for it.
        low, high = (np.broadcast_to(np.float32(x), shape) for x in (space.low, space.high))
        return spaces.Box(low, high)
    if isinstance(space.spaces, Mapping):
        return spaces.Dict({key: _space(part) for key, part in space.spaces.items()})
    return spaces.Tuple(map(_space, space.spaces))
