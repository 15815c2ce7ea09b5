"""The runs as one pandas frame, with a row for each report."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from trax_rl_ext.errors import UsageError, import_extra, suggestion
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.workflows.reports.finding import Folders
from trax_rl_ext.workflows.reports.runs import read_runs
from trax_rl_ext.workflows.reports.variants import Variant, group_runs

if TYPE_CHECKING:
    from pandas import DataFrame

_IDENTITY = ("run", "variant", "trainer", "environment", "seed", "status")


def load_runs(folders: Folders) -> DataFrame:
    """Returns a row for each report of each run at or below one folder, or several.

    The columns are `run`, `variant`, `trainer`, `environment`, `seed` and `status`, then the
    settings that make the variants, `rl/n_interactions`, and every tag. A run that has not reported
    yet has one row, at 0 interactions. Nothing from a folder is imported or run.
    """
    return to_frame(group_runs(read_runs(folders)))


def to_frame(variants: Sequence[Variant]) -> DataFrame:
    """Returns the frame that `load_runs` describes."""
    keys, tags = _varied_keys(variants), tag_columns(variants)
    rows = []
    for variant in variants:
        for run in variant.runs:
            identity = run.name, variant.label, run.trainer, run.environment, run.seed, run.status
            first = [*identity, *map(run.settings.get, keys)]
            for report in run.reports or [{STEP: 0}]:
                rows.append([*first, report[STEP], *map(report.get, tags)])
    pandas = import_for_report("pandas")
    frame = pandas.DataFrame(rows, columns=[*_IDENTITY, *keys, STEP, *tags.values()])
    for key in keys:
        with contextlib.suppress(ValueError):
            frame[key] = pandas.to_numeric(frame[key])
    return frame.astype({"seed": "Int64", **dict.fromkeys(tags.values(), float)})


def tag_columns(variants: Sequence[Variant]) -> dict[str, str]:
    """Returns the column of each tag, which is the tag itself unless that name is taken."""
    runs = [run for variant in variants for run in variant.runs]
    tags = {tag for run in runs for report in run.reports for tag in report} - {STEP}
    taken = {*_IDENTITY, *_varied_keys(variants)}
    return {tag: f"{tag} (logged)" if tag in taken else tag for tag in sorted(tags)}


def check_frame(runs: DataFrame, tag: str) -> None:
    """Raises `UsageError` unless `runs` is a frame of `load_runs` with values of this tag."""
    needed = ["run", "variant", "environment", "status", STEP]
    if not set(needed) <= set(getattr(runs, "columns", ())):
        raise UsageError(
            f"runs must be a frame with the columns {', '.join(needed)}. Pass what "
            "load_runs(folders) returns, or some of its rows."
        )
    logged = [str(name) for name in runs.select_dtypes("number") if runs[name].notna().any()]
    if tag not in logged:
        advice = suggestion(tag, logged) or " See the frame's columns for the tags."
        raise UsageError(f"None of these runs has logged {tag!r}.{advice}")


def import_for_report(module: str) -> ModuleType:
    """Imports a package of the extra `report`."""
    return import_extra(module, needed_by="A report", package="'trax_rl_ext[report]'")


def _varied_keys(variants: Sequence[Variant]) -> list[str]:
    return list(dict.fromkeys(key for variant in variants for key in variant.choices))
