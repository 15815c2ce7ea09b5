"""Keeps the rewards that an environment pays beneath a task's wrappers."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from trax_rl_ext.envs.making import Env


class RewardMeter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds rewards up, since a wrapper above may take several steps for one."""

    _total = 0.0

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._total += float(np.sum(np.asarray(result[1])))
        return result

    def take(self) -> float:
        """Returns the sum since the last call."""
        total, self._total = self._total, 0.0
        return total


def meter_of(env: Env) -> RewardMeter | None:
    """Returns the outermost meter among the wrappers of `env`."""
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, RewardMeter):
        env = env.env
    return env if isinstance(env, RewardMeter) else None
