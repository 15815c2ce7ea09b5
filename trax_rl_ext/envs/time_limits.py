"""Finds the limit on an environment's episodes, and replaces it."""

import math
import sys
from typing import Any

from gymnasium import wrappers

from trax_rl_ext.envs.making import Env, chain

_ALES_LIMIT = "max_num_frames_per_episode"


def time_limit(env: Env) -> int | None:
    """Returns the most steps that an episode can have, or None if nothing declares that."""
    limits = [x._max_episode_steps for x in chain(env) if isinstance(x, wrappers.TimeLimit)]
    if type(env.unwrapped).__module__.startswith("popgym."):  # These count their own steps.
        limits.append(getattr(env.unwrapped, "max_episode_length", 0))
    return min(filter(None, [*limits, emulators_limit(env)]), default=None)


def with_time_limit(env: Env, limit: int) -> Env:
    """Returns the environment with this limit in place of its own."""
    for link in chain(env):
        if isinstance(link, wrappers.TimeLimit):  # One deep in the chain cannot be taken out.
            link._max_episode_steps = sys.maxsize
    if 0 < emulators_limit(env) < limit:
        game: Any = env.unwrapped
        game.ale.setInt(_ALES_LIMIT, 0)
        game.load_game()  # The emulator reads its settings only then.
    return wrappers.TimeLimit(env, limit)


def emulators_limit(env: Env) -> int:
    """Returns the steps that fit into the frames which ALE allows, or 0 if it sets no limit."""
    game: Any = env.unwrapped
    if not any(cls.__module__.startswith("ale_py.") for cls in type(game).__mro__):
        return 0
    skips = [min(game._frameskip) if isinstance(game._frameskip, tuple) else game._frameskip]
    skips += [x.frame_skip for x in chain(env) if isinstance(x, wrappers.AtariPreprocessing)]
    return math.ceil(game.ale.getInt(_ALES_LIMIT) / math.prod(skips))
