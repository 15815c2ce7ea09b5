"""Environments with the old Gym's interface, seen through Gymnasium's and the other way round."""

import inspect
import logging
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import step_api_compatibility as step_api

from trax_rl_ext.envs.making import Env
from trax_rl_ext.errors import UsageError

_SPACES = {
    "Box": lambda old: spaces.Box(old.low, old.high, old.shape, old.dtype),
    "Discrete": lambda old: spaces.Discrete(old.n, start=getattr(old, "start", 0)),
    "MultiDiscrete": lambda old: spaces.MultiDiscrete(old.nvec),
    "MultiBinary": lambda old: spaces.MultiBinary(old.n),
    "Tuple": lambda old: spaces.Tuple(map(gymnasium_space, old.spaces)),
    "Dict": lambda old: spaces.Dict({k: gymnasium_space(v) for k, v in old.spaces.items()}),
}

_logger = logging.getLogger(__name__)


def gymnasium_space(space: Any) -> spaces.Space[Any]:
    """Returns Gymnasium's form of a space."""
    if isinstance(space, spaces.Space):
        return space
    for cls in type(space).__mro__:
        if cls.__name__ in _SPACES:
            return _SPACES[cls.__name__](space)
    raise UsageError(f"{space!r} is no space. Use one of {', '.join(_SPACES)}.")


def is_old(env: Any) -> bool:
    """Whether this is an environment that needs `from_old_gym`."""
    if inspect.isclass(env) or not (hasattr(env, "step") and hasattr(env, "reset")):
        return False
    if isinstance(env, gymnasium.Env):
        return not _takes_seed(env.unwrapped)
    parameters = inspect.signature(env.step).parameters.values()
    return sum(x.default is x.empty for x in parameters) == 1  # A JAX environment's has three.


def from_old_gym(env: Any) -> Env:
    """Returns a Gymnasium environment, given one whose `step` returns (obs, reward, done, info).

    An episode that ends with "TimeLimit.truncated" in its info is truncated, and any other is
    terminated. It is seeded through its method `seed`, if it has one.
    """
    limit = getattr(env, "_max_episode_steps", None)
    adapted = _Adapter(env)
    return gymnasium.wrappers.TimeLimit(adapted, limit) if limit else adapted


def make_registered_with_gym(env_id: str, **kwargs: Any) -> Env:
    """Makes what the old Gym has registered, without the wrappers that insist on its last API."""
    registration = sys.modules["gym"].envs.registration
    spec = registration.spec(env_id)
    make = spec.entry_point if callable(spec.entry_point) else registration.load(spec.entry_point)
    env, limit = from_old_gym(make(**{**spec.kwargs, **kwargs})), spec.max_episode_steps
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class _Adapter(gymnasium.Env[Any, Any]):
    """Shimmy's needs the old Gym itself, and a method `seed` that its last release has dropped."""

    _has_noted_masks = False

    def __init__(self, env: Any) -> None:
        self.old = env
        self.observation_space = gymnasium_space(env.observation_space)
        self.action_space = gymnasium_space(env.action_space)
        self.spec = gymnasium.envs.registration.EnvSpec(
            type(getattr(env, "unwrapped", env)).__name__
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if _takes_seed(getattr(self.old, "unwrapped", self.old)):
            result = self.old.reset(seed=seed)
            is_pair = isinstance(result, tuple) and len(result) == 2
            return result if is_pair and isinstance(result[1], dict) else (result, {})
        if seed is not None and callable(getattr(self.old, "seed", None)):
            self.old.seed(seed)
        return self.old.reset(), {}

    def step(self, action: Any) -> Any:
        *result, info = self.old.step(action)
        if isinstance(info, Mapping) and not np.all(info.get("discount_mask", 1)):
            self._note_masks()
        with_info: Any = (*result, dict(info or {}))
        return step_api.convert_to_terminated_truncated_step_api(with_info)

    def action_masks(self) -> Any:
        return self.old.action_masks() if hasattr(self.old, "action_masks") else None

    def close(self) -> None:
        getattr(self.old, "close", lambda: None)()

    def _note_masks(self) -> None:
        if not _Adapter._has_noted_masks:  # Once, not for each copy.
            _Adapter._has_noted_masks = True
            _logger.warning(
                "The info's discount_mask has no effect here: every step is discounted."
            )


class OldInterface:
    """A Gymnasium environment for code that was written for the old Gym."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self) -> Any:
        """Returns the first observation."""
        return self.env.reset()[0]

    def step(self, action: Any) -> Any:
        """Returns (observation, reward, done, info)."""
        return step_api.convert_to_done_step_api(self.env.step(action))


def _takes_seed(env: Any) -> bool:
    parameters = inspect.signature(env.reset).parameters
    return "seed" in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())
