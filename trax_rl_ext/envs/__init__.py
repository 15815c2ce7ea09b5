"""Environments: Gymnasium's, and those written in JAX, which train in one compiled program."""

from trax_rl_ext.envs.atari import atari
from trax_rl_ext.envs.classic_control import (
    Acrobot,
    CartPole,
    MountainCar,
    MountainCarContinuous,
    Pendulum,
)
from trax_rl_ext.envs.goals import BitFlip, goal_outcome
from trax_rl_ext.envs.half_cheetah import half_cheetah_tasks
from trax_rl_ext.envs.jax_env import GymnasiumAdapter, JaxEnv
from trax_rl_ext.envs.navigation import Navigation, SubgoalNavigation, navigation_tasks
from trax_rl_ext.envs.popgym import CountRecall, PositionOnlyCartPole, RepeatFirst, RepeatPrevious
from trax_rl_ext.envs.suites import Gymnax
from trax_rl_ext.envs.tabular import Bandit, TabularMDP, bandit_tasks, tabular_mdp_tasks
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.envs.task_distributions import GymnasiumTasks, JaxTasks

__all__ = [
    "Acrobot",
    "Bandit",
    "BitFlip",
    "CartPole",
    "CountRecall",
    "GymnasiumAdapter",
    "GymnasiumTasks",
    "Gymnax",
    "JaxEnv",
    "JaxTasks",
    "MountainCar",
    "MountainCarContinuous",
    "Navigation",
    "Pendulum",
    "PositionOnlyCartPole",
    "RLTask",
    "RepeatFirst",
    "RepeatPrevious",
    "SubgoalNavigation",
    "TabularMDP",
    "atari",
    "bandit_tasks",
    "goal_outcome",
    "half_cheetah_tasks",
    "navigation_tasks",
    "tabular_mdp_tasks",
]
