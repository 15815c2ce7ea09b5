"""The bindings that would make a trainer again."""

import dataclasses
from typing import TYPE_CHECKING

from trax_rl_ext.distributions import Gaussian
from trax_rl_ext.records.config_text import RunConfig

if TYPE_CHECKING:
    from trax_rl_ext.trainers.base import Trainer

# These come from `train_rl` and the flags.
_NOT_BOUND = ("task", "output_dir", "allow_changes", "init_from", "seed")


def config_of(trainer: "Trainer") -> RunConfig:
    """Returns the values in force, which are the trainer's and those that gin has supplied."""
    classes = type(trainer).__mro__
    # A subclass with its own __init__ passes its settings on to the class that declares them.
    declaring = next(cls for cls in classes if "__dataclass_fields__" in vars(cls))
    names = [field.name for field in dataclasses.fields(trainer) if field.init]
    own = {name: getattr(trainer, name) for name in names if name not in _NOT_BOUND}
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
    subclasses = [cls for cls in classes if declaring in cls.__mro__[1:]]
    shadows = {f"{cls.__name__}.{name}" for cls in subclasses for name in own}
    return RunConfig(in_force, shadows, trainer._config_imports, trainer._inputs)
