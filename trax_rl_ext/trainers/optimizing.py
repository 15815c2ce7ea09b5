"""Makes optimisers and schedules from the settings that name them."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import hyperparams, lr_schedules
from trax_rl_ext.core import GradientStep
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.diagnostics import explain
from trax_rl_ext.optimizers import Optimizer

_logger = logging.getLogger(__name__)

OptimizerSource = Optimizer | Callable[[], Optimizer]
ScheduleSource = Callable[..., Any] | None
"""A schedule, a function without arguments that returns one, or None for the optimiser's rate."""


def gradient_step(
    name: str,
    prefix: str,
    optimizer: OptimizerSource,
    schedule: ScheduleSource,
    shared_paths: frozenset[str] = frozenset(),
) -> GradientStep:
    """Returns the rule that the settings `{prefix}optimizer` and `{prefix}lr_schedule` describe."""
    made = optimizer() if takes_nothing(optimizer) else optimizer  # type: ignore[operator]
    if not isinstance(made, Optimizer):
        raise UsageError(
            f"{prefix}optimizer must be one from trax_rl_ext.optimizers, such as Adam (in gin: "
            f"@Adam), but is {optimizer!r}. For one of Optax's, pass Optimizer(optax.lion)."
        )
    if schedule is None:
        schedule = lr_schedules.constant(made.learning_rate)
    elif hyperparams.surely(made.learning_rate != made.default_learning_rate):
        _logger.warning(
            "%slr_schedule replaces the optimiser's learning_rate of %g. Change the schedule's "
            "values instead, or set it to None.",
            prefix,
            made.learning_rate,
        )
    advice = "For a constant rate, set the optimiser's learning_rate."
    rates = make_schedule(f"{prefix}lr_schedule", schedule, advice)
    return GradientStep(name, made, rates, shared_paths)


def make_schedule(setting: str, source: Any, advice: str) -> lr_schedules.Schedule:
    """Returns the schedule that a setting is or makes, after checking that it can be traced."""
    schedule = source() if takes_nothing(source) else source
    if not callable(schedule):
        raise UsageError(
            f"{setting} must be a schedule such as lr_schedules.constant(1e-3), but gives "
            f"{schedule!r}. {advice}"
        )
    try:
        jax.eval_shape(schedule, jnp.zeros((), jnp.int32))
    except Exception as error:
        raise UsageError(f"{setting} failed: {explain(error)}") from error
    return schedule


def takes_nothing(function: Any) -> bool:
    """Whether `function` is to be called without arguments; gin supplies any that it has."""
    if not callable(function):
        return False
    if _is_known_to_gin(inspect.unwrap(getattr(function, "func", function), stop=_is_known_to_gin)):
        return True
    parameters = inspect.signature(function).parameters.values()
    return all(parameter.default is not parameter.empty for parameter in parameters)


def _is_known_to_gin(function: Any) -> bool:
    try:
        gin.get_configurable(function)
    except ValueError:
        return False
    return True
