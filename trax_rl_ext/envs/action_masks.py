"""Finds and reads the mask of allowed actions, wherever an environment keeps it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from trax_rl_ext import spaces
from trax_rl_ext.envs.making import Env, reset
from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces import MASK, Masked

METHOD = "action_masks"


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
    return env.get_wrapper_attr(METHOD)() if env.has_wrapper_attr(METHOD) else None


def must_lack_mask(space: spaces.Space, action_space: spaces.Space, use_action_mask: bool) -> bool:
    """Whether a mask in an info would be one that the first reset failed to show."""
    has_choices = bool(spaces.choice_sizes(action_space))
    return use_action_mask and has_choices and not isinstance(space, Masked)


def unsteady_mask(name: str, place: str = f"info[{MASK!r}]") -> UsageError:
    """Returns the error for a mask that comes and goes."""
    return UsageError(
        f"{name} has an action mask in {place} at times, but not always. Give one at every reset "
        "and step, or set RLTask.use_action_mask = False."
    )


def allowed_actions(action_space: spaces.Space, flags: np.ndarray) -> np.ndarray:
    """Returns stored actions, of zeros and the first options that each row of `flags` allows."""
    actions = np.zeros((len(flags), *spaces.action_shape(action_space)))
    if flags.size:
        choices = np.split(flags, np.cumsum(spaces.choice_sizes(action_space))[:-1], axis=1)
        for index, choice in enumerate(choices):
            actions.reshape(len(flags), -1)[:, index] = choice.argmax(axis=1)
    return actions


def allowed_action(space: spaces.Space, env: Env, observation: Any, info: Any) -> Any:
    """Returns an element of the action space that is allowed after this observation."""
    flags = np.zeros(0, bool)
    if isinstance(space, Masked):
        flags = space.flags(read_mask(space, env, info) if space.is_apart else observation[MASK])
    return spaces.host_actions(env.action_space, allowed_actions(env.action_space, flags[None]))[0]
