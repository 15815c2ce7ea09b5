"""Makes the trainers of many runs share what they can, and trains them side by side."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, cast

import jax

from trax_rl_ext import engine
from trax_rl_ext.engine.epoch_loop import TracedEpoch
from trax_rl_ext.errors import TrainingError
from trax_rl_ext.trainers.base import Trainer
from trax_rl_ext.trainers.cohort import Member, train_together
from trax_rl_ext.trainers.footprint import refuse_too_much
from trax_rl_ext.trainers.plan import Plan

_FILES_PER_RUN = 2  # Its lock and its events.


class Point(NamedTuple):
    """One choice of settings, and the runs that have it."""

    template: Trainer
    """Made for one device and without a folder. It never trains."""
    plan: Plan
    runs: Sequence[tuple[int, str | None]]
    """The seed and the folder of each."""
    values: dict[str, str]
    """What is swept, in gin's language."""
    epoch: TracedEpoch | None
    """None if its program is not to be shared."""
    apply: Callable[[], Any]
    """Puts its settings in force, for any code of the user's that reads them later."""
    forget: Callable[[], Any]
    """Drops what JAX has traced of that code under other settings."""


class End(NamedTuple):
    """How one run ended."""

    name: str
    values: dict[str, str]
    trainer: Trainer
    error: TrainingError | None


def traced_epoch(template: Trainer) -> TracedEpoch | None:
    """Returns a trainer's epoch as one program, if it is one."""
    driver = template._driver
    return (
        TracedEpoch(driver.loop.epoch, driver.signature)
        if isinstance(driver, engine.CompiledDriver)
        else None
    )


def grouped(points: Sequence[Point]) -> list[list[Point]]:
    """Gives points that differ only in numbers one program, and returns those that share one."""
    groups: dict[Hashable, list[Point]] = {}
    for number, point in enumerate(points):
        groups.setdefault(number if point.epoch is None else point.epoch.outline, []).append(point)
    for group in (group for group in groups.values() if len(group) > 1):
        loop = TracedEpoch.merged([point.epoch for point in group if point.epoch])
        for number, point in enumerate(group):
            driver = cast(engine.CompiledDriver, point.template._driver)
            driver.loop, driver.point = loop, number
    return list(groups.values())


def refuse_too_many(group: Sequence[Point]) -> None:
    """Raises `UsageError` if the group's runs cannot all be in memory."""
    n_runs = sum(len(point.runs) for point in group)
    needs = [x._replace(bytes_each=n_runs * x.bytes_each) for x in group[0].template._footprint]
    refuse_too_much(f"Training {n_runs} runs at once", needs, jax.local_device_count())


def train_group(group: Sequence[Point], allow_changes: bool) -> list[End]:
    """Trains all runs of these points, spread over the devices."""
    ends: list[End] = []
    members, devices = [], engine.Placement.current().devices
    group[0].forget()
    for point in group:
        point.apply()
        for seed, folder in point.runs:
            placement = engine.Placement((devices[len(ends) % len(devices)],))
            trainer = point.template._for_another_run(seed, folder, allow_changes, placement)
            name = folder or f"Seed {seed}{f' at {point.values}' if point.values else ''}"
            ends.append(End(name, point.values, trainer, None))
            members.append(Member(trainer._run, point.plan, name, point.apply))
    _allow_open_files(_FILES_PER_RUN * len(ends))
    try:
        errors = train_together(members, show_progress=True)
    finally:
        for end in ends:
            end.trainer.close()
    return [end._replace(error=error) for end, error in zip(ends, errors, strict=True)]


def _allow_open_files(n_more: int) -> None:
    """The usual limit of 1,024 is a soft one, which a process may raise."""
    with contextlib.suppress(ImportError, ValueError):  # Windows has none, or the hard one is met.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < 2 * n_more:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft + n_more, hard))
