"""Keeps the rewards that an environment pays beneath a task's wrappers."""

import itertools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from trax_rl_ext.envs.making import Env, chain
from trax_rl_ext.spaces.fitting import as_number, as_numbers


class _Tally:
    """A `step` that adds its rewards up, since a wrapper above may take several steps for one."""

    def __init__(self, step: Callable[[Any], Any]) -> None:
        self._step = step
        self.total: float | None = 0.0
        """None once a reward has come in parts."""

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        reward = as_number(result[1]) if isinstance(result, tuple | list) else None
        self.total = None if reward is None or self.total is None else self.total + reward
        return result


class RewardMeter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Reads the rewards here, or if they come in parts, where a wrapper first makes them one."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._tallies = [_Tally(super().step)]

    def step(self, action: Any) -> Any:
        return self._tallies[0](action)

    def watch_up_to(self, outermost: Env) -> None:
        """Also reads each wrapper above. A meter between two would hide one from the other."""
        above = itertools.takewhile(lambda link: link is not self, chain(outermost))
        for wrapper in reversed(list(above)):
            vars(wrapper)["step"] = tally = _Tally(wrapper.step)
            self._tallies.append(tally)

    def take(self) -> float:
        """Returns the sum since the last call."""
        total = float("nan")
        for tally in reversed(self._tallies):
            total, tally.total = total if tally.total is None else tally.total, 0.0
        return total


class BatchMeter(gymnasium.vector.VectorWrapper):
    """Adds up the rewards of a vector environment."""

    _total: np.ndarray | None = None

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        rewards = as_numbers(result[1])
        if rewards is not None and rewards.size == self.num_envs:
            earlier = 0 if self._total is None else self._total
            self._total = rewards.ravel().astype(np.float32) + earlier
        return result

    def take(self) -> np.ndarray | None:
        """Returns the sums since the last call, or None if the rewards came in parts."""
        total, self._total = self._total, None
        return total


def meter_of(env: Env) -> RewardMeter | None:
    """Returns the outermost meter among the wrappers of `env`."""
    return next((link for link in chain(env) if isinstance(link, RewardMeter)), None)
