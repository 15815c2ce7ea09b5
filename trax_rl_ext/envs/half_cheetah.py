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

    def make_env(rng: np.random.Generator) -> Env:
        if goal == "direction":
            sign = rng.choice([-1, 1])
            return _Cheetah(lambda velocity: sign * velocity)
        target = rng.uniform(0, 2)
        return _Cheetah(lambda velocity: -abs(velocity - target))

    return GymnasiumTasks(make_env)


class _Cheetah(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Rewards the forward velocity by `worth`, and shows the torso's position too."""

    def __init__(self, worth: Callable[[float], float]) -> None:
        options = {"max_episode_steps": _HORIZON, "ctrl_cost_weight": _CONTROL_COST}
        super().__init__(make_registered("HalfCheetah-v5", **options))
        self._worth = worth
        size = gymnasium.spaces.flatdim(self.env.observation_space) + 3
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        torso = self.unwrapped.get_body_com("torso")  # type: ignore[attr-defined]
        return np.concatenate([observation, torso])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, _, terminated, truncated, info = super().step(action)
        reward = self._worth(info["x_velocity"]) + info["reward_ctrl"]
        return observation, reward, terminated, truncated, info
