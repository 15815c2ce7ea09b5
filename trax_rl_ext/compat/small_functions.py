"""Functions of Trax's that this package has no use for itself, by the module that had them."""

from collections.abc import Callable
from typing import Any

import gin
import numpy as np
from absl import flags

from trax_rl_ext import distributions, lr_schedules, workflows
from trax_rl_ext.compat import scope
from trax_rl_ext.compat.old_gym import gymnasium_space
from trax_rl_ext.config.config_formats import FORMATS
from trax_rl_ext.trainers import Trainer

_Mean = tuple[Any, Any]
_Moments = tuple[_Mean, _Mean]


def _mean_init(shape: tuple[int, ...], fill_value: float = 0) -> _Mean:
    return np.full(shape, float(fill_value)), np.zeros((), np.int32)


def _mean_update(x: Any, state: _Mean) -> _Mean:
    mean, count = state
    return mean + (x - mean) / (count + 1), count + 1


def _moments_update(x: Any, state: _Moments) -> _Moments:
    """Welford's method."""
    mean = _mean_update(x, state[0])
    return mean, _mean_update((x - state[0][0]) * (x - mean[0]), state[1])


NORMALIZATION = {
    "running_mean_init": _mean_init,
    "running_mean_update": _mean_update,
    "running_mean_get_mean": lambda state: state[0],
    "running_mean_get_count": lambda state: state[1],
    "running_mean_and_variance_init": lambda shape: (_mean_init(shape), _mean_init(shape, 1)),
    "running_mean_and_variance_update": _moments_update,
    "running_mean_and_variance_get_mean": lambda state: state[0][0],
    "running_mean_and_variance_get_count": lambda state: state[0][1],
    "running_mean_and_variance_get_variance": lambda state: state[1][0],
}


def _as_in_2020(make: Callable[..., lr_schedules.Schedule]) -> Callable[..., Any]:
    def with_history(history: Any = None, *args: Any, **kwargs: Any) -> Callable[[Any], Any]:
        schedule = make(*args, **kwargs)
        return lambda step: {"learning_rate": schedule(step)}

    return with_history


SCHEDULES = {
    name: getattr(lr_schedules, name)
    for name in ("constant", "warmup", "warmup_and_rsqrt_decay", "multifactor")
}
SCHEDULES_OF_2020 = {name: _as_in_2020(make) for name, make in SCHEDULES.items()}
SCHEDULES_OF_2020["MultifactorSchedule"] = SCHEDULES_OF_2020.pop("multifactor")


def create_distribution(space: Any) -> distributions.Distribution:
    """The same as this package's, also for a space of the old Gym."""
    return distributions.create_distribution(gymnasium_space(space))


@gin.configurable
def every(n_steps: int) -> Callable[[int], bool]:
    """Returns whether a step is a multiple of `n_steps`."""
    return lambda step: step % n_steps == 0


def train_rl(
    output_dir: str | None,
    n_epochs: int | None = None,
    light_rl: bool = True,
    light_rl_trainer: Callable[..., Trainer] | None = None,
) -> Trainer:
    """Trains what gin is configured for, with Trax's defaults."""
    if not light_rl:
        raise scope.out_of_scope("light_rl = False")
    FORMATS["trax"]().finish()
    given = {"n_epochs": n_epochs, "trainer": light_rl_trainer}
    return workflows.train_rl(output_dir, **{k: v for k, v in given.items() if v is not None})


def ensure_flag(flag_str: str) -> None:
    """Lets a test read absl's flags, which only absl's own runner parses."""
    flags.FLAGS.mark_as_parsed()
