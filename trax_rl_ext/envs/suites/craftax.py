"""`Craftax`: the open-ended worlds of Matthews et al. (2024), as `JaxEnv`s."""

import functools
import types
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext.envs.suites import common
from trax_rl_ext.shapes import Array, Tree

_IDS = [f"Craftax-{game}{view}-v1" for game in ("", "Classic-") for view in ("Symbolic", "Pixels")]


class Craftax:
    """One of its four games, by its id and the parameters that differ from their defaults."""

    is_reset_costly = True

    def __init__(self, name: str, changes: Mapping[str, Any]) -> None:
        library = common.import_suite("craftax.craftax_env", "craftax")
        common.refuse_unknown(name, _IDS, "craftax has no environment")
        with common.blaming_versions("craftax"):
            self._env = env = library.make_craftax_env_from_name(name, auto_reset=False)
        self._params = params = common.changed(env.default_params, changes, name)
        self.spec = types.SimpleNamespace(id=f"craftax/{name}")
        self.observation_space = common.from_gymnax(env.observation_space(params))
        self.action_space = common.from_gymnax(env.action_space(params))
        self.max_steps: int | None = int(params.max_timesteps)

    # Tracing the game takes seconds, and `jit` keeps the result.
    @functools.partial(jax.jit, static_argnums=0)
    def reset(self, key: Array) -> tuple[Tree, Any]:
        with common.blaming_versions("craftax"):
            observation, state = self._env.reset_env(key, self._params)
        return jax.tree.map(jnp.asarray, state), observation

    @functools.partial(jax.jit, static_argnums=0)
    def step(self, state: Tree, action: Array, key: Array) -> tuple[Any, ...]:
        with common.blaming_versions("craftax"):
            observation, new, reward, _, info = self._env.step_env(key, state, action, self._params)
        # Its own flag is also set by the time limit.
        terminated = self._env.is_terminal(new.replace(timestep=0), self._params)
        return new, observation, reward, terminated, info
