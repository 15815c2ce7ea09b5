"""Trains what gin is configured for with several seeds, and at each point of a sweep."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from trax_rl_ext import engine
from trax_rl_ext.checks import Seed, Size, check
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.records.mirror import open_location
from trax_rl_ext.trainers import Trainer, together
from trax_rl_ext.workflows import configs, sweeps
from trax_rl_ext.workflows.points import below, points
from trax_rl_ext.workflows.train import configuration_errors, train_rl

_logger = logging.getLogger(__name__)

Folder = str | os.PathLike[str] | None


def train_seeds(
    output_dir: Folder,
    seed: int = 0,
    n_seeds: int = 1,
    allow_changes: bool = False,
    sweep: Sequence[str] = (),
    dry_run: bool = False,
) -> list[dict[str, Any]]:
    """Trains or resumes each seed at each point, and returns what their summaries say.

    Several seeds go to `seed_K`, and points to folders that are named for their values. A run that
    diverges raises `TrainingError` only after the others have trained.

    Args:
        output_dir: with None, nothing is written.
        seed: the first, which the others follow.
        n_seeds: at each point.
        allow_changes: whether to resume runs that had other settings.
        sweep: bindings to lists, such as "PPOTrainer.epsilon = [0.1, 0.2]", which are crossed.
        dry_run: whether only to check all points.
    """
    check("--seed", seed, Seed)
    check("--n_seeds", n_seeds, Size)
    seeds = range(seed, check("The last seed", seed + n_seeds - 1, Seed) + 1)
    bindings = [sweep] if isinstance(sweep, str) else sweep
    choices = sweeps.choices(list(map(configs.translated, bindings)), n_seeds)
    root = None if output_dir is None else os.fspath(output_dir).rstrip("/") or "/"
    folders = [below(root, choice.folder) for choice in choices]
    if sweep:
        _refuse_other_layouts(root, has_several=True)
    for folder in folders:
        _refuse_other_layouts(folder, has_several=n_seeds > 1)
    if n_seeds == 1 and not (sweep or dry_run):
        with configuration_errors():
            return [_finished(train_rl(root, seed, allow_changes=allow_changes), {})]

    if engine.Placement.current().n_hosts > 1:
        raise UsageError(
            "Several hosts share one run, not seeds or a sweep. For those, start each host by "
            "itself, with its own --seed and --output_dir."
        )
    summaries, failures = [], []
    with configs.variations() as vary:
        groups = together.grouped(list(points(choices, folders, seeds, vary)))
        for group in groups:
            together.refuse_too_many(group)
        for group in [] if dry_run else groups:
            for name, values, trainer, error in together.train_group(group, allow_changes):
                if error is None:
                    summaries.append(_finished(trainer, values))
                else:
                    failures.append(f"{name}: {error}")
    if failures:
        count = f"{len(failures)} of {len(failures) + len(summaries)} runs failed."
        raise TrainingError("\n".join([count, *failures]))
    return summaries


def _refuse_other_layouts(folder: str | None, has_several: bool) -> None:
    if folder is None:
        return
    store, path = open_location(folder)
    if _holds_a_run(store, path) if has_several else _holds_several(store, path):
        raise RunFolderError(
            f"{folder} holds {'a single run' if has_several else 'several seeds or a sweep'}. Give "
            "the --n_seeds and --sweep that it was started with, or a new --output_dir."
        )


def _holds_a_run(store: Any, path: str) -> bool:
    return bool(store.exists(f"{path}/summary.json"))


def _holds_several(store: Any, path: str) -> bool:
    below = store.ls(path, detail=False) if store.isdir(path) else []
    ours = (x for x in below if re.match(r"seed_\d+$|[\w.]+=", x.rpartition("/")[2]))
    return any(_holds_a_run(store, x) or _holds_several(store, x) for x in ours)


def _finished(trainer: Trainer, values: dict[str, str]) -> dict[str, Any]:
    figures = trainer._standing.figures
    score = figures["eval_return"]
    if trainer.output_dir is not None:
        scored = "" if score is None else f" Evaluation return: {score:.5g}."
        _logger.info("Finished: %s.%s", trainer.output_dir, scored)
    counts = {"n_interactions": trainer.n_interactions, "n_epochs": trainer.current_epoch}
    return {
        "output_dir": trainer.output_dir,
        "seed": trainer.seed,
        "values": values,
        **counts,
        **figures,
    }
