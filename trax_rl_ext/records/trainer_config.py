"""The bindings that would make a trainer again."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trax_rl_ext.config import gin_tables
from trax_rl_ext.distributions import Gaussian
from trax_rl_ext.envs import RLTask
from trax_rl_ext.records import fingerprints
from trax_rl_ext.records.config_text import RunConfig, Settings
from trax_rl_ext.records.own_code import is_own

if TYPE_CHECKING:
    from trax_rl_ext.trainer import Trainer

_Arguments = Mapping[type, dict[str, Any]]

NOT_BOUND = {
    "task": "Bind RLTask's parameters, or train_rl.task",
    "output_dir": "Give --output_dir",
    "allow_changes": "Give --allow_changes",
    "init_from": "Bind train_rl.init_from",
    "seed": "Give --seed",
}
"""The arguments that a trainer gets from `train_rl` and the flags, with how to set each."""


def config_of(trainer: "Trainer", arguments: _Arguments, inputs: Mapping[str, str]) -> RunConfig:
    """Returns the values in force, which are the trainer's and those that gin has supplied.

    `arguments` are those of any constructors written by hand, and `inputs` describe any data.
    """
    classes = type(trainer).__mro__
    # A subclass with its own __init__ passes its settings on to the class that declares them.
    declaring = next(cls for cls in classes if "__dataclass_fields__" in vars(cls))
    names = [field.name for field in dataclasses.fields(trainer) if field.init]
    own = {name: getattr(trainer, name) for name in names if name not in NOT_BOUND}
    in_force = trainer.task.in_force() | {declaring: own}
    in_force["train_rl"] = {
        "trainer": type(trainer),
        "init_from": trainer.init_from,
        **in_force.get("train_rl", {}),
    }
    continuous = getattr(trainer._policy_dist, "continuous", trainer._policy_dist)
    if "policy_distribution" in own and type(continuous) is Gaussian:
        in_force[Gaussian] = continuous.options
    # Gin takes a subclass's inherited arguments for its own, and records their defaults too.
    # So it does with those of a base whose constructor a user's class with settings has called.
    others = [cls for cls in classes if declaring in cls.__mro__[1:] or is_own(declaring)]
    shadows = {f"{cls.__name__}.{name}" for cls in others if cls is not declaring for name in own}
    if is_own(declaring):
        shadows |= {f"{cls.__name__}.{name}" for cls in classes for name in NOT_BOUND}
    shadows |= {f"{cls.__name__}.{name}" for cls, x in arguments.items() for name in x}
    made = {"train_rl.trainer": type(trainer), "train_rl.task": type(trainer.task)}
    own_classes = {key: cls for key, cls in made.items() if is_own(cls)}
    imports, own_settings = trainer._config_imports, _own_settings(trainer, arguments)
    root = next(cls for cls in classes[::-1] if "declare" in vars(cls))

    def is_of_another(key: str) -> bool:
        owner = gin_tables.owner_of(key)
        is_trainer = inspect.isclass(owner) and issubclass(owner, root)
        return is_trainer and not isinstance(trainer, owner)

    return RunConfig(in_force, shadows, imports, inputs, own_settings, own_classes, is_of_another)


def _own_settings(trainer: "Trainer", arguments: _Arguments) -> Settings:
    """Returns the arguments of the user's constructors, without those that are logs or counts."""
    if not (arguments := {k: v for k, v in arguments.items() if is_own(k)}):
        return {}
    mutated = fingerprints.reach(type(trainer)).usage.mutated

    def is_setting(cls: Any, name: str, value: Any) -> bool:
        default = inspect.signature(cls.__init__).parameters[name].default
        is_state = isinstance(value, list | dict | set) and f".{name}" in mutated
        # Such a default is part of the class's code, and needs no binding.
        is_in_code = value is default and not gin_tables.is_literal(value)
        return not (name in NOT_BOUND or isinstance(value, RLTask) or is_state or is_in_code)

    return {
        cls: {name: value for name, value in given.items() if is_setting(cls, name, value)}
        for cls, given in arguments.items()
    }
