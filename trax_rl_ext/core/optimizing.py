"""Makes optimisers and schedules from the settings that name them."""

import logging
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import hyperparams, lr_schedules
from trax_rl_ext.checks import check
from trax_rl_ext.core.step_rules import GradientStep
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.diagnostics import explain
from trax_rl_ext.models.building import takes_nothing
from trax_rl_ext.optimizers import Optimizer, from_optax

_logger = logging.getLogger(__name__)

OptimizerSource: TypeAlias = Optimizer | optax.GradientTransformation | Callable[[], Any]
"""An optimiser of this package or of Optax, or a function without arguments that makes one."""
ScheduleSource = Callable[..., Any] | None
"""A schedule, a function without arguments that returns one, or None for the optimiser's rate."""


def gradient_step(
    name: str,
    optimizer: OptimizerSource,
    schedule: ScheduleSource = None,
    *,
    shared_paths: frozenset[str] = frozenset(),
    prefix: str | None = None,
) -> GradientStep:
    """Returns the step rule of an optimiser and a schedule, each as a setting may give it.

    Args:
        name: of the optimiser's state, which is usually that of its update.
        optimizer: one from `rl.optimizers` or Optax, or a function that makes one.
        schedule: of the learning rate, over the update's steps. None means the optimiser's rate.
        shared_paths: layers for which all rules that list them keep one state.
        prefix: of the settings `optimizer` and `lr_schedule` in errors, if it is not `name_`.
    """
    prefix = f"{name}_" if prefix is None else prefix
    made = optimizer() if takes_nothing(optimizer) else optimizer  # type: ignore[operator]
    if isinstance(made, optax.GradientTransformation):
        if schedule is not None:
            raise UsageError(
                f"{prefix}optimizer is one of Optax, which has its rate inside. Give it the "
                f"schedule too, as in optax.adam(schedule), and set {prefix}lr_schedule to None."
            )
        made = from_optax(made)
    if not isinstance(made, Optimizer):
        raise UsageError(
            f"{prefix}optimizer must be one from trax_rl_ext.optimizers, such as Adam (in gin: "
            f"@Adam), or one of Optax such as optax.lion(1e-4), but is {optimizer!r}."
        )
    if is_constant := schedule is None:
        schedule = lr_schedules.constant(made.learning_rate)
    elif hyperparams.surely(made.learning_rate != made.default_learning_rate):
        _logger.warning(
            "%slr_schedule replaces the optimiser's learning_rate. Change the schedule's "
            "values instead, or set it to None.",
            prefix,
        )
    advice = "For a constant rate, set the optimiser's learning_rate."
    rates = make_schedule(f"{prefix}lr_schedule", schedule, advice)
    return GradientStep(name, made, rates, shared_paths, is_constant)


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


def as_schedule(
    setting: str, source: ScheduleSource | float, kind: object
) -> lr_schedules.Schedule:
    """Returns the schedule of a setting that may be a number, whose values are of this `kind`."""
    if not callable(source):
        return lr_schedules.constant(check(setting, source, kind))
    schedule = make_schedule(setting, source, "A number works too.")
    if not hyperparams.is_traced(start := schedule(0)):
        check(f"At the start, {setting}", float(start), kind)
    return schedule
