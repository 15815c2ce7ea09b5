"""What a vector environment does at the end of an episode, as far as that can be known."""

import logging
import math
from typing import Any

from gymnasium import vector
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from trax_rl_ext.envs.making import chain
from trax_rl_ext.envs.own_rewards import BatchMeter
from trax_rl_ext.envs.time_limits import time_limit
from trax_rl_ext.errors import UsageError

MODE = "autoreset_mode"
# These keep nothing from step to step, so they need not know which episodes were reset.
_STATELESS = (
    vector.VectorWrapper,
    vector.VectorActionWrapper,
    vector.VectorObservationWrapper,
    vector.VectorRewardWrapper,
    BatchMeter,
)

_logger = logging.getLogger(__name__)


def mode_of(env: VectorEnv, name: str) -> AutoresetMode:
    """Returns the mode of autoreset, or raises `UsageError`."""
    core, stated = env.unwrapped, env.metadata.get(MODE)
    if env.metadata is core.metadata:  # That may be a class's, which a later instance has changed.
        stated = getattr(core, MODE, stated)
    if stated is None:
        _logger.warning(
            "%s has no metadata[%r], so it counts as NEXT_STEP, as in Gymnasium.", name, MODE
        )
        return AutoresetMode.NEXT_STEP
    try:
        return AutoresetMode(stated)
    except ValueError as error:
        raise UsageError(
            f"metadata[{MODE!r}] of {name} must be a gymnasium.vector.AutoresetMode, but is "
            f"{stated!r}."
        ) from error


def is_plain_loop(env: VectorEnv) -> bool:
    """Whether it only loops over single environments, each of which `reset_mask` can reset."""
    core: Any = env.unwrapped
    # Without shared memory, a worker would still reset by itself after that.
    is_async = _acts_as(core, AsyncVectorEnv) and core.shared_memory
    return (is_async or _acts_as(core, SyncVectorEnv)) and _has_stateless_wrappers(env)


def can_reset_some(env: VectorEnv, mode: AutoresetMode) -> bool:
    """Whether it honours `reset_mask`. Many that reset by themselves would reset all in silence."""
    is_plain_ale = is_ale(env) and _has_stateless_wrappers(env)
    return mode is AutoresetMode.DISABLED or is_plain_ale or is_plain_loop(env)


def is_ale(env: VectorEnv) -> bool:
    """Whether it is ale-py's own."""
    return any(cls.__module__.startswith("ale_py.") for cls in type(env.unwrapped).__mro__)


def own_limit(env: VectorEnv) -> int | None:
    """Returns the most steps that an episode can have, or None if nothing declares that."""
    core: Any = env.unwrapped
    options = core.spec.kwargs if core.spec else {}
    limits: Any = [getattr(core, "max_episode_steps", options.get("max_episode_steps"))]
    if isinstance(core, SyncVectorEnv):
        limits = [time_limit(x) for x in core.envs]
    elif isinstance(core, AsyncVectorEnv):
        limits = core.get_attr("_max_episode_steps") if each_has(env, "_max_episode_steps") else [0]
    elif is_ale(env):
        limits = [options.get("max_num_frames_per_episode", 0) / options.get("frameskip", 4)]
    return math.ceil(max(limits)) if all(limits) else None


def each_has(env: VectorEnv, attribute: str) -> bool:
    """Whether it consists of single environments, which all have this attribute."""
    core = env.unwrapped
    is_loop = isinstance(core, SyncVectorEnv | AsyncVectorEnv)
    return is_loop and all(core.call("has_wrapper_attr", attribute))  # type: ignore[attr-defined]


def _has_stateless_wrappers(env: VectorEnv) -> bool:
    return all(any(_acts_as(link, cls) for cls in _STATELESS) for link in chain(env)[:-1])


def _acts_as(link: Any, cls: Any) -> bool:
    return type(link).step is cls.step and type(link).reset is cls.reset
