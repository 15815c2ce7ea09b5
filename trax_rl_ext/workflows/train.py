"""Trains, or checks, what gin is configured for."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gin

from trax_rl_ext.checks import Factory, check
from trax_rl_ext.config import validation
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.runtime import stages
from trax_rl_ext.runtime.plan import Callback, Plan
from trax_rl_ext.trackers.choosing import TrackerChoice, chosen
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows import idle_bindings


# A run's config.gin must not be able to choose a tracker.
@gin.configurable(denylist=["output_dir", "seed", "allow_changes", "dry_run", "tracker"])
def train_rl(
    output_dir: str | Path | None,
    seed: int = 0,
    trainer: Callable[..., Trainer] | None = None,
    n_epochs: int | None = None,
    n_interactions: int | None = None,
    report_every: int = Plan.report_every,
    eval_every: int | None = Plan.eval_every,
    checkpoint_every_seconds: float | None = Plan.checkpoint_every_seconds,
    callback: Callback | None = None,
    init_from: str | Path | None = None,
    task: Callable[[], RLTask] | None = None,
    allow_changes: bool = False,
    dry_run: bool = False,
    tracker: TrackerChoice = None,
) -> Trainer:
    """Trains `trainer` on the configured `RLTask`, or resumes what is in `output_dir`.

    `task` is a function to call instead of `RLTask`. With `dry_run` it only makes the trainer.
    The other arguments are the trainer's, and those of `run_until`.
    """
    if trainer is None:
        raise UsageError(
            "No trainer is configured. Give --config_file, or bind one as in "
            "train_rl.trainer = @PPOTrainer."
        )
    intervals = report_every, eval_every, checkpoint_every_seconds
    plan = Plan(n_epochs, n_interactions, *intervals, callback)
    trackers = chosen(tracker)
    make = check("train_rl.trainer", trainer, Factory)
    validation.check_macros()
    try:
        # A subclass with an __init__ of its own need not know these arguments.
        options = {"allow_changes": allow_changes, "init_from": init_from}
        given = {name: value for name, value in options.items() if value}
        made = stages.make_trainer(make, task or RLTask, output_dir=output_dir, seed=seed, **given)
    except (TypeError, RunFolderError):
        validation.check_scopes()  # A misspelt one would explain a missing or changed value.
        raise
    idle_bindings.refuse_dropped(validation.check_scopes(), made, callback)
    if trackers:
        _check_takes_tracker(made)
    if not dry_run:
        with contextlib.closing(made):
            # Nor need its own run_until know these.
            extras: dict[str, Any] = {"callback": callback, "tracker": trackers}
            made.run_until(**plan.numbers, **{name: x for name, x in extras.items() if x})
    return made


def _check_takes_tracker(trainer: Trainer) -> None:
    try:
        inspect.signature(trainer.run_until).bind_partial(tracker=None)
    except TypeError:
        raise UsageError(
            f"{type(trainer).__name__}.run_until takes no tracker. Give it **options, and pass "
            "those on to super().run_until."
        ) from None


def check_config() -> str:
    """Validates the configuration, and returns a description of what it would train."""
    with configuration_errors():
        return train_rl(None, dry_run=True).describe()


@contextlib.contextmanager
def configuration_errors() -> Iterator[None]:
    """Rewords Python's errors for a call that gin could not complete."""
    validation.check_macros()  # Gin fills in those of `train_rl` before that can check them.
    try:
        yield
    except TypeError as error:
        message = str(error)
        if found := re.search(
            r"(?s)No values supplied .*?\['(\w+)'.*?configurable '(\w+)'", message
        ):
            parameter, owner = found.groups()
            raise UsageError(
                f"{owner}.{parameter} has no value. Bind it in gin. If you wrote @{owner}() where "
                "a function is wanted, leave the brackets out."
            ) from error
        raise
