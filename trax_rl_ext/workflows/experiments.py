"""Trains what gin is configured for with several seeds, and at each point of a sweep."""

import dataclasses
import functools
import inspect
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gin
import jax

from trax_rl_ext import engine
from trax_rl_ext.checks import Seed, Size, check
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.records.config_text import is_shipped
from trax_rl_ext.records.mirror import open_location
from trax_rl_ext.trainers import Trainer, together
from trax_rl_ext.trainers.plan import Plan
from trax_rl_ext.workflows import configs, strictness, sweeps
from trax_rl_ext.workflows.train import configuration_errors, train_rl

_logger = logging.getLogger(__name__)

Folder = str | os.PathLike[str] | None


def train_seeds(
    output_dir: Folder,
    first_seed: int = 0,
    n_seeds: int = 1,
    allow_changes: bool = False,
    sweep: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Trains or resumes each seed at each point, and returns what their summaries say.

    Several seeds go to `seed_K`, and points to folders that are named for their values. A run that
    diverges raises `TrainingError` only after the others have trained.

    Args:
        output_dir: with None, nothing is written.
        first_seed: the others follow it.
        n_seeds: at each point.
        allow_changes: whether to resume runs that had other settings.
        sweep: bindings to lists, such as "PPOTrainer.epsilon = [0.1, 0.2]", which are crossed.
    """
    check("--seed", first_seed, Seed)
    check("--n_seeds", n_seeds, Size)
    seeds = range(first_seed, check("The last seed", first_seed + n_seeds - 1, Seed) + 1)
    choices = sweeps.choices([sweep] if isinstance(sweep, str) else sweep, n_seeds)
    root = None if output_dir is None else os.fspath(output_dir).rstrip("/") or "/"
    folders = [_below(root, choice.folder) for choice in choices]
    if sweep:
        _refuse_other_layouts(root, has_several=True)
    for folder in folders:
        _refuse_other_layouts(folder, has_several=n_seeds > 1)
    if n_seeds == 1 and not sweep:
        with configuration_errors():
            return [_finished(train_rl(root, first_seed, allow_changes=allow_changes))]

    summaries, failures = [], []
    with configs.variations() as vary:
        points = list(_points(choices, folders, seeds, vary))
        groups = together.grouped(points)
        for group in groups:
            together.refuse_too_many(group)
        for group in groups:
            for trainer, error in together.train_group(group, allow_changes):
                if error is None:
                    summaries.append(_finished(trainer))
                else:
                    failures.append(f"{trainer.output_dir or f'Seed {trainer.seed}'}: {error}")
    if failures:
        count = f"{len(failures)} of {len(failures) + len(summaries)} runs failed."
        raise TrainingError("\n".join([count, *failures]))
    return summaries


def _points(
    choices: Sequence[sweeps.Choice],
    folders: Sequence[str | None],
    seeds: range,
    vary: Callable[[Sequence[str]], None],
) -> Iterator[together.Point]:
    """Checks every choice before any trains. With several hosts, each takes its share of runs."""
    everywhere = engine.Placement.current()
    unused = set(filter(is_shipped, choices[0].values))  # The user's own may be read much later.
    for number, (choice, folder) in enumerate(zip(choices, folders, strict=True)):
        apply = functools.partial(vary, choice.bindings)
        apply()
        runs = [
            (seed, _below(folder, f"seed_{seed}" if len(seeds) > 1 else ""))
            for place, seed in enumerate(seeds, start=number * len(seeds))
            if place % everywhere.n_hosts == everywhere.host
        ]
        bound = gin.get_bindings(train_rl)
        shares = [runs] if _treats_seeds_alike(bound.get("trainer")) else [[run] for run in runs]
        for share in filter(None, shares):
            with jax.default_device(everywhere.local_devices[0]), configuration_errors():
                template = train_rl(None, share[0][0], dry_run=True)
            template._config  # noqa: B018  # What gin has supplied is known only now.
            unused = {key for key in unused if strictness.is_idle(key)}
            own = {x.name: bound[x.name] for x in dataclasses.fields(Plan) if x.name in bound}
            plan = Plan(**own)
            yield together.Point(template, plan, share, apply)
    if unused and everywhere.n_hosts == 1:
        raise UsageError(
            f"No run uses {' or '.join(sorted(unused))}, so all points of that sweep would be the "
            "same. Sweep a setting of the trainer in use."
        )


def _treats_seeds_alike(make: Any) -> bool:
    """Whether one trainer can stand for all. A function of the user's may look at the seed."""
    if not inspect.isclass(make):
        return False
    owners = (cls for cls in make.__mro__ if "__init__" in vars(cls))
    return "__dataclass_fields__" in vars(next(owners))


def _below(folder: str | None, name: str) -> str | None:
    return f"{folder}/{name}" if folder and name else folder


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


def _finished(trainer: Trainer) -> dict[str, Any]:
    figures = trainer._standing.figures
    score = figures["eval_return"]
    if trainer.output_dir is not None:
        scored = "" if score is None else f" Evaluation return: {score:.5g}."
        _logger.info("Finished: %s.%s", trainer.output_dir, scored)
    counts = {"n_interactions": trainer.n_interactions, "n_epochs": trainer.current_epoch}
    return {"output_dir": trainer.output_dir, "seed": trainer.seed, **counts, **figures}
