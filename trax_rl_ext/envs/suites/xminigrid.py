"""`XMiniGrid`: the grid worlds of XLand-MiniGrid (Nikulin et al. 2023), as `JaxEnv`s."""

import types
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from trax_rl_ext.envs.suites import common
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree


class XMiniGrid:
    """One of its worlds, by its id and the parameters that differ from their defaults.

    An observation has the number of the tile and that of its colour, for each cell in view.
    """

    def __init__(self, name: str, changes: Mapping[str, Any]) -> None:
        library = common.import_suite("xminigrid", "xminigrid")
        common.refuse_unknown(
            name, library.registered_environments(), "xminigrid has no environment"
        )
        self._env, defaults = library.make(name)
        if hasattr(defaults, "ruleset") and "ruleset" not in changes:
            raise UsageError(
                f"Without rules, {name} has no goal and never pays. Give RLTask.env_kwargs a "
                "'ruleset', such as xminigrid.load_benchmark('trivial-1m').get_ruleset(0)."
            )
        self._params = params = common.changed(defaults, changes, name)
        constants = library.core.constants
        sizes = [constants.NUM_TILES, constants.NUM_COLORS]
        self.spec = types.SimpleNamespace(id=f"xminigrid/{name}")
        self.observation_space: spaces.Space[Any] = spaces.MultiDiscrete(
            np.broadcast_to(sizes, self._env.observation_shape(params)), np.uint8
        )
        self.action_space: spaces.Space[Any] = spaces.Discrete(self._env.num_actions(params))
        self.max_steps: int | None = int(params.max_steps)

    def reset(self, key: Array) -> tuple[Tree, Any]:
        with common.blaming_versions("xminigrid"):
            first = self._env.reset(self._params, key)
        return jax.tree.map(jnp.asarray, first), first.observation

    def step(self, state: Tree, action: Array, key: Array) -> tuple[Any, ...]:
        with common.blaming_versions("xminigrid"):
            new = self._env.step(self._params, state, action)
        return new, new.observation, new.reward, new.discount == 0
