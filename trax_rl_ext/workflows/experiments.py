"""Trains what gin is configured for with several seeds, and at each point of a sweep."""

import contextlib
import gc
import itertools
import logging
import os
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trax_rl_ext import core
from trax_rl_ext.checks import Seed, Size, check
from trax_rl_ext.config import loading
from trax_rl_ext.errors import TrainingError
from trax_rl_ext.records import layouts
from trax_rl_ext.runtime import loop, parts
from trax_rl_ext.runtime.members import Seat
from trax_rl_ext.runtime.opening import open_run
from trax_rl_ext.trackers.choosing import TrackerChoice, chosen
from trax_rl_ext.trackers.protocols import Tracker
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows import sweeps
from trax_rl_ext.workflows.groups import Group, Member, grouped
from trax_rl_ext.workflows.points import (
    below,
    forget_traces,
    points,
    refuse_idle_sweeps,
    saying_each_thing_once,
)
from trax_rl_ext.workflows.train import configuration_errors, train_rl

_MOST_NAMED = 20

_logger = logging.getLogger(__name__)

Folder = str | os.PathLike[str] | None
_Run = tuple[Member, int, str | None]
"""Its point, its seed and its folder."""


def train_seeds(
    output_dir: Folder,
    seed: int = 0,
    n_seeds: int = 1,
    allow_changes: bool = False,
    sweep: Sequence[str] = (),
    dry_run: bool = False,
    tracker: TrackerChoice = None,
) -> list[dict[str, Any]]:
    """Trains or resumes each seed at each point, and returns what their summaries say.

    Several seeds go to `seed_K`, and points to folders that are named for their values. A run that
    diverges raises `TrainingError` only after the others have trained. Hosts that have joined each
    train, and return, a share of the runs.

    Args:
        output_dir: with None, nothing is written.
        seed: the first, which the others follow.
        n_seeds: at each point.
        allow_changes: whether to resume runs that had other settings.
        sweep: bindings to lists, such as "PPOTrainer.epsilon = [0.1, 0.2]", which are crossed.
        dry_run: whether only to check all points.
        tracker: as `Trainer.run_until` takes it. Each seed at each point is a run of its own there.
    """
    trackers = chosen(tracker)
    check("--seed", seed, Seed)
    check("--n_seeds", n_seeds, Size)
    seeds = range(seed, check("The last seed", seed + n_seeds - 1, Seed) + 1)
    bindings = [sweep] if isinstance(sweep, str) else sweep
    choices = sweeps.choices(list(map(loading.translated, bindings)), n_seeds)
    root = None if output_dir is None else os.fspath(output_dir).rstrip("/") or "/"
    folders = [below(root, choice.folder) for choice in choices]
    if sweep:
        layouts.refuse_another(root, has_several=True)
    for folder in folders:
        layouts.refuse_another(folder, has_several=n_seeds > 1)
    if n_seeds == 1 and not (sweep or dry_run):
        with configuration_errors():
            trainer = train_rl(root, seed, allow_changes=allow_changes, tracker=trackers)
            summary = _summary(trainer, {})
        _say_finished([summary])
        return [summary]

    ends: list[_End] = []
    with loading.variations() as vary, saying_each_thing_once():
        refuse_idle_sweeps(made := list(points(choices, folders, seeds, vary, bool(trackers))))
        groups = grouped(made)
        placement = core.Placement.current()
        hosts = itertools.cycle(range(placement.n_hosts))
        for group in [] if dry_run else groups:
            runs = ((member, *run) for member in group.members for run in member.point.runs)
            share = [run for run in runs if next(hosts) == placement.host]
            if len(groups) > 1:
                forget_traces(list(choices[0].values))
            ends += _train(group, share, allow_changes, trackers) if share else ()
    order = {choice.folder: place for place, choice in enumerate(choices)}
    ends.sort(key=lambda end: (order[end.choice.folder], end.summary["seed"]))
    summaries = [end.summary for end in ends if end.failure is None]
    _say_finished(summaries)
    if failures := [end.failure for end in ends if end.failure is not None]:
        raise TrainingError("\n".join([f"{len(failures)} of {len(ends)} runs failed.", *failures]))
    return summaries


class _End(NamedTuple):
    choice: sweeps.Choice
    summary: dict[str, Any]
    failure: str | None


def _train(
    group: Group, share: Sequence[_Run], allow_changes: bool, trackers: Sequence[Tracker]
) -> Iterator[_End]:
    """Trains this host's share of a group's runs, in as many parts as its memory needs."""
    size, make_population = group.divide(len(share))
    for start in range(0, len(share), size):
        part = share[start : start + size]
        yield from _train_part(part, group.driver, make_population, allow_changes, trackers)
        if start + size < len(share):
            gc.collect()  # Trainers and runs refer to each other, and to the part's arrays.


def _train_part(
    part: Sequence[_Run],
    driver: core.Driver,
    make_population: parts.Make,
    allow_changes: bool,
    trackers: Sequence[Tracker],
) -> list[_End]:
    trainers, runs, starts = [], [], []
    for (point, numbers), seed, folder in part:
        trainers.append(point.trainer._for_another_run(seed, folder, allow_changes))
        run, start = open_run(trainers[-1], driver.signature, numbers)
        run.name += f" at {point.choice.values}" if point.choice.values and not folder else ""
        run.group = folder.removesuffix(f"/seed_{seed}") if folder else point.choice.folder
        run.configure = point.configure
        runs.append(run)
        starts.append(start)
    with contextlib.closing(make_population(starts)) as population:
        starts.clear()  # They hold the checkpoints that were read.
        for index, trainer in enumerate(trainers):
            trainer._seat = Seat(runs[index], population, index)
        plans = [member.point.plan for member, _, _ in part]
        errors = loop.train(population, runs, plans, show_progress=True, trackers=trackers)
    choices = [member.point.choice for member, _, _ in part]
    return [
        _End(choice, _summary(trainer, choice.values), f"{run.name}: {error}" if error else None)
        for choice, trainer, run, error in zip(choices, trainers, runs, errors, strict=True)
    ]


def _summary(trainer: Trainer, values: dict[str, str]) -> dict[str, Any]:
    return {
        "output_dir": trainer.output_dir,
        "seed": trainer.seed,
        "values": values,
        "n_interactions": trainer.n_interactions,
        "n_epochs": trainer.current_epoch,
        **trainer._progress.figures,
    }


def _say_finished(summaries: Sequence[dict[str, Any]]) -> None:
    saved = [(x["output_dir"], x["eval_return"]) for x in summaries if x["output_dir"] is not None]
    if len(saved) > _MOST_NAMED:
        scores = [score for _, score in saved if score is not None]
        median = f" Median evaluation return: {statistics.median(scores):.5g}." if scores else ""
        _logger.info("Finished %d runs, from %s on.%s", len(saved), saved[0][0], median)
        return
    for folder, score in saved:
        scored = "" if score is None else f" Evaluation return: {score:.5g}."
        _logger.info("Finished: %s.%s", folder, scored)
