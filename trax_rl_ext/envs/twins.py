"""Which Gymnasium ids have a twin in JAX. The time limit is always taken from the original."""

import inspect
from collections.abc import Callable
from functools import partial

from gymnasium import wrappers

from trax_rl_ext.envs import classic_control
from trax_rl_ext.envs.jax_env import JaxEnv
from trax_rl_ext.envs.making import Env, chain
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

_CLASSES = {"MountainCarContinuous": "Continuous_MountainCarEnv"}
_ADDED_BY_MAKE = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit)


def is_original(env: Env, env_id: str) -> bool:
    """Whether what an id has made is still what its twin imitates. It may be registered anew."""
    *around, core = chain(env)
    cls, spec = type(core), core.spec
    library, _, name = env_id.rpartition("-")[0].rpartition("-")
    package = "popgym.envs." if library else "gymnasium.envs.classic_control."
    class_name = name if library else _CLASSES.get(name, f"{name}Env")
    if spec is None or not (cls.__module__.startswith(package) and cls.__name__ == class_name):
        return False
    methods = filter(inspect.isfunction, vars(cls).values())
    return (
        (spec.entry_point is cls or str(spec.entry_point).endswith(f":{class_name}"))
        and not spec.kwargs.keys() - {"render_mode"}
        and all(type(wrapper) in _ADDED_BY_MAKE for wrapper in around)
        and all(method.__globals__["__name__"] == cls.__module__ for method in methods)
    )
