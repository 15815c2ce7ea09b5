"""What every search ends with: its config, and that beside the starting one on fresh seeds."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import gin

from trax_rl_ext.checks import Seed, Size, check
from trax_rl_ext.config import gin_tables, validation
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.records.config_text import required, without_idle_macros
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.search_folder import BEST_CONFIG, VARIANTS, SearchFolder
from trax_rl_ext.workflows import idle_bindings, sweeps
from trax_rl_ext.workflows.experiments import train_seeds
from trax_rl_ext.workflows.points import below, make_member
from trax_rl_ext.workflows.reports.searches import Comparison
from trax_rl_ext.workflows.search.arena import Vary
from trax_rl_ext.workflows.sweeps import MOST_RUNS, Choice

_FIRST_OWN_SEED = 10 * MOST_RUNS
"""A search trains with seeds from so far past `--seed` that any which a user takes is fresh."""


class SearchResult(NamedTuple):
    """What `tune` or `discover` has found. Printing it gives the figures."""

    best_config: Path
    """`best.gin`, which `train` takes."""
    bindings: dict[str, str]
    """What that has in place of the starting config's values, by key and in gin's language."""
    comparisons: Sequence[Comparison]
    """For each task, the final returns of both configs on the fresh seeds."""

    def __str__(self) -> str:
        short = {key: x if len(x) < 200 else "[...]" for key, x in self.bindings.items()}
        lines = [f"Wrote {self.best_config}, with:", *(f"  {x}" for x in Choice(short).bindings)]
        return "\n".join([*lines, *map(str, self.comparisons)])


def own_seeds(seed: int, n_own: int, n_fresh: int) -> range:
    """Returns those that a search trains with, after checking the counts."""
    if not 2 <= check("--n_fresh_seeds", n_fresh, Size) <= MOST_RUNS:
        raise UsageError(f"--n_fresh_seeds must be from 2 to {MOST_RUNS:,}, but is {n_fresh}.")
    first = check("--seed", seed, Seed) + _FIRST_OWN_SEED
    return range(first, check("The search's last seed", first + n_own - 1, Seed) + 1)


def conclude(
    folder: SearchFolder,
    vary: Vary,
    start: Choice,
    best: Choice,
    seeds: range,
    sweep: Sequence[str] = (),
) -> SearchResult:
    """Writes `best.gin`, and trains it and the start as ordinary runs, on each point of `sweep`."""
    tasks = sweeps.choices(sweep, len(seeds))
    vary([])
    bound = gin_tables.bound()  # What only the tasks bind may be needed, as an environment is.
    lacking = {k: v for k, v in tasks[0].values.items() if not _is_among(k, bound)}
    folder.write(BEST_CONFIG, config_text(vary, Choice(lacking | best.values)))
    returns: dict[str, list[list[float | None]]] = {}
    for name, variant in zip(VARIANTS, (start, best), strict=True):
        vary(variant.bindings)
        with contextlib.suppress(TrainingError):  # A run that diverges is a result too.
            train_seeds(place := folder.path / name, seeds[0], len(seeds), sweep=sweep)
        folders = (below(str(place), task.folder) for task in tasks)
        returns[name] = [[_final_return(f"{x}/seed_{seed}") for seed in seeds] for x in folders]
    names = (", ".join(task.bindings) for task in tasks)
    comparisons = list(map(Comparison, names, *returns.values()))
    folder.note(bindings=best.values, comparisons=comparisons)
    return SearchResult(folder.path / BEST_CONFIG, best.values, comparisons)


def config_text(vary: Vary, found: Choice) -> str:
    """Returns the configuration with these values as one file, without bindings that are idle."""
    vary(found.bindings)
    gin_tables.forget_supplied()
    trainer = make_member(0, [])
    callback = gin.get_bindings("train_rl").get("callback")
    idle = idle_bindings.without_effect(validation.check_scopes(), trainer, callback)
    bound = {key: x for key, x in gin_tables.bound().items() if key not in idle}
    texts = gin_tables.texts(bound)
    texts |= {key: required(bound[key]) for key in bound.keys() - texts.keys()}
    kept = {key: texts[key] for key in without_idle_macros(texts)}
    own = {key: text for key, text in found.values.items() if _is_among(key, kept)}
    rest = {key: text for key, text in sorted(kept.items()) if not _is_among(key, own)}
    sections = [
        gin_tables.imports(),
        ["# From the config that the search started with.", *Choice(rest).bindings],
        ["# What the search found.", *Choice(own).bindings],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def _is_among(key: str, keys: Iterable[str]) -> bool:
    return any(validation.are_same(key, other) for other in keys)


def _final_return(run: str) -> float | None:
    summary = RunFolder(run).read_summary()
    return summary["eval_return"] if summary["status"] == "finished" else None
