"""Makes the trainers of many runs share what they can, and trains them side by side."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax

from trax_rl_ext import engine
from trax_rl_ext.engine.epoch_loop import TracedEpoch
from trax_rl_ext.errors import TrainingError
from trax_rl_ext.trainers.base import Trainer
from trax_rl_ext.trainers.cohort import Member, train_together
from trax_rl_ext.trainers.footprint import refuse_too_much
from trax_rl_ext.trainers.plan import Plan


class Point(NamedTuple):
    """One choice of settings, and the runs that have it."""

    template: Trainer
    """Made for one device and without a folder. It never trains."""
    plan: Plan
    runs: Sequence[tuple[int, str | None]]
    """The seed and the folder of each."""
    apply: Callable[[], Any]
    """Puts its settings in force, for any code of the user's that reads them later."""


def grouped(points: Sequence[Point]) -> list[list[Point]]:
    """Gives points that differ only in numbers one program, and returns those that share one."""
    groups: dict[Hashable, list[tuple[Point, Any]]] = {}
    for number, point in enumerate(points):
        driver, epoch = point.template._driver, None
        if len(points) > 1 and isinstance(driver, engine.CompiledDriver):
            point.apply()
            epoch = TracedEpoch(driver.loop.epoch, driver.signature)
        groups.setdefault(number if epoch is None else epoch.outline, []).append((point, epoch))
    for group in groups.values():
        if len(group) > 1:
            loop = TracedEpoch.merged([epoch for _, epoch in group])
            for number, (point, _) in enumerate(group):
                vars(point.template._driver).update(loop=loop, point=number)
    return [[point for point, _ in group] for group in groups.values()]


def refuse_too_many(group: Sequence[Point]) -> None:
    """Raises `UsageError` if the group's runs cannot all be in memory."""
    n_runs = sum(len(point.runs) for point in group)
    needs = [x._replace(bytes_each=n_runs * x.bytes_each) for x in group[0].template._footprint]
    refuse_too_much(f"Training {n_runs} runs at once", needs, jax.local_device_count())


def train_group(
    group: Sequence[Point], allow_changes: bool
) -> list[tuple[Trainer, TrainingError | None]]:
    """Trains all runs of these points, spread over this host's devices, and says how each ended."""
    trainers: list[Trainer] = []
    members, devices = [], engine.Placement.current().local_devices
    for point in group:
        point.apply()
        for seed, folder in point.runs:
            placement = engine.Placement((devices[len(trainers) % len(devices)],))
            trainers.append(point.template._for_another_run(seed, folder, allow_changes, placement))
            members.append(Member(trainers[-1]._run, point.plan, point.apply))
    try:
        return list(zip(trainers, train_together(members, show_progress=True), strict=True))
    finally:
        for trainer in trainers:
            trainer.close()
