"""Environments: Gymnasium's, and those written in JAX, which train in one compiled program."""

from trax_rl_ext.envs.classic_control import (
    Acrobot,
    CartPole,
    MountainCar,
    MountainCarContinuous,
    Pendulum,
)
from trax_rl_ext.envs.jax_env import GymnasiumAdapter, JaxEnv
from trax_rl_ext.envs.popgym import CountRecall, PositionOnlyCartPole, RepeatFirst, RepeatPrevious
from trax_rl_ext.envs.task import RLTask

__all__ = [
    "Acrobot",
    "CartPole",
    "CountRecall",
    "GymnasiumAdapter",
    "JaxEnv",
    "MountainCar",
    "MountainCarContinuous",
    "Pendulum",
    "PositionOnlyCartPole",
    "RLTask",
    "RepeatFirst",
    "RepeatPrevious",
]
