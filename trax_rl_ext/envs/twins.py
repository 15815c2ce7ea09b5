"""Which Gymnasium ids have a twin in JAX. The time limit is always taken from the original."""

from collections.abc import Callable
from functools import partial

from trax_rl_ext.envs import classic_control
from trax_rl_ext.envs.jax_env import JaxEnv
from trax_rl_ext.envs.popgym import CountRecall, PositionOnlyCartPole, RepeatFirst, RepeatPrevious

TWINS: dict[str, Callable[[], JaxEnv]] = {
    "CartPole-v0": classic_control.CartPole,
    "CartPole-v1": classic_control.CartPole,
    "Acrobot-v1": classic_control.Acrobot,
    "Pendulum-v1": classic_control.Pendulum,
    "MountainCar-v0": classic_control.MountainCar,
    "MountainCarContinuous-v0": classic_control.MountainCarContinuous,
    # Every argument is given, so that no gin binding can make a twin differ from its original.
    "popgym-RepeatFirstEasy-v0": partial(RepeatFirst, 1),
    "popgym-RepeatFirstMedium-v0": partial(RepeatFirst, 8),
    "popgym-RepeatFirstHard-v0": partial(RepeatFirst, 16),
    "popgym-RepeatPreviousEasy-v0": partial(RepeatPrevious, 1, 4),
    "popgym-RepeatPreviousMedium-v0": partial(RepeatPrevious, 2, 32),
    "popgym-RepeatPreviousHard-v0": partial(RepeatPrevious, 3, 64),
    "popgym-CountRecallEasy-v0": partial(CountRecall, 1, 2),
    "popgym-CountRecallMedium-v0": partial(CountRecall, 2, 4),
    "popgym-CountRecallHard-v0": partial(CountRecall, 4, 13),
    "popgym-PositionOnlyCartPoleEasy-v0": partial(PositionOnlyCartPole, 200),
    "popgym-PositionOnlyCartPoleMedium-v0": partial(PositionOnlyCartPole, 400),
    "popgym-PositionOnlyCartPoleHard-v0": partial(PositionOnlyCartPole, 600),
}
