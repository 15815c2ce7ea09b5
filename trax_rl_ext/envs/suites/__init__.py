"""Suites of JAX environments, each behind one adapter. The trainer resets and limits episodes."""

from collections.abc import Callable, Mapping
from typing import Any

from trax_rl_ext.envs.jax_env import JaxEnv
from trax_rl_ext.envs.suites.craftax import Craftax
from trax_rl_ext.envs.suites.gymnax import Gymnax
from trax_rl_ext.envs.suites.playground import Playground
from trax_rl_ext.envs.suites.xminigrid import XMiniGrid

SUITES: Mapping[str, Callable[[str, Mapping[str, Any]], JaxEnv]] = {
    "craftax": Craftax,
    "gymnax": Gymnax,
    "playground": Playground,
    "xminigrid": XMiniGrid,
}
"""By what precedes the slash in an id, the adapter that takes the rest and `RLTask.env_kwargs`."""
