"""HalfCheetah with a hidden direction or speed (Finn et al. 2017), on Gymnasium's MuJoCo."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import gymnasium
import numpy as np

from trax_rl_ext.checks import checked
from trax_rl_ext.envs.making import Env, make_registered
from trax_rl_ext.envs.task_distributions import GymnasiumTasks

_CONTROL_COST, _HORIZON = 0.05, 200


@gin.configurable
@checked
def half_cheetah_tasks(goal: Literal["direction", "velocity"] = "direction") -> GymnasiumTasks:
    """The reward is ±v, or −|v − v*| with v* uniform in [0, 2], minus 0.05·‖action‖²."""
    # Tasks change in every epoch, and a simulator is slow to make, so closed ones are used again.
    idle: list[Env] = []

    def make_env(rng: np.random.Generator) -> Env:
        if goal == "direction":
            sign = rng.choice([-1, 1])
            env = HalfCheetahTask(lambda velocity: sign * velocity, idle)
        else:
            target = rng.uniform(0, 2)
            env = HalfCheetahTask(lambda velocity: -abs(velocity - target), idle)
        return gymnasium.wrappers.TimeLimit(env, _HORIZON)

    return GymnasiumTasks(make_env)


class HalfCheetahTask(gymnasium.Env[Any, Any]):
    """Rewards the forward velocity by `worth`, and shows the torso's position too.

    It borrows a simulator from `idle`, if there is one, until it is closed.
    """

    def __init__(self, worth: Callable[[float], float], idle: list[Env]) -> None:
        self._worth, self._idle = worth, idle
        self._simulator: Any = idle.pop() if idle else make_registered("HalfCheetah-v5").unwrapped
        self.action_space = self._simulator.action_space
        size = gymnasium.spaces.flatdim(self._simulator.observation_space) + 3
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator.np_random = self.np_random
        observation, info = self._simulator.reset()
        return self._with_torso(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, *_, info = self._simulator.step(action)
        reward = self._worth(info["x_velocity"]) - _CONTROL_COST * np.sum(np.square(action))
        return self._with_torso(observation), float(reward), False, False, info

    def close(self) -> None:
        if self._simulator is not None:
            self._idle.append(self._simulator)
            self._simulator = None

    def _with_torso(self, observation: np.ndarray) -> np.ndarray:
        return np.concatenate([observation, self._simulator.get_body_com("torso")])
