"""Finds and reads the mask of allowed actions, wherever an environment keeps it."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Dict

from trax_rl_ext import spaces
from trax_rl_ext.envs.making import Env, reset
from trax_rl_ext.spaces import MASK, Masked

_METHOD = "action_masks"


def observed_space(env: Env, name: str, is_compiled: bool) -> spaces.Space:
    """Returns the observation space, as `Masked` if there is a mask. It may reset `env` to see.

    A compiled environment can have one only in its observations.
    """
    space, sizes = env.observation_space, spaces.choice_sizes(env.action_space)
    if sizes and isinstance(space, Dict) and MASK in space.spaces:
        masked = Masked(space, sizes, "observation")
        masked.flags(space[MASK].sample())
        return masked
    if not sizes or is_compiled:
        return space
    _, info = reset(env, name, seed=0)
    for masked in (Masked(space, sizes, "info"), Masked(space, sizes, "method")):
        if (mask := read_mask(masked, env, info)) is not None:
            masked.flags(mask)
            return masked
    return space


def read_mask(space: Masked, env: Env, info: Any) -> Any:
    """Returns the mask that came beside the latest observation, or None."""
    if space.source == "info":
        return info.get(MASK) if isinstance(info, Mapping) else None
    return env.get_wrapper_attr(_METHOD)() if env.has_wrapper_attr(_METHOD) else None
