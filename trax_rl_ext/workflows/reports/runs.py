"""`Run`: what a report knows of one folder. Damage there is noted, and does not stop it."""

import collections
import dataclasses
import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trax_rl_ext.core import algorithm
from trax_rl_ext.records.metrics import STEP, Report
from trax_rl_ext.runtime.run import EVAL_RETURN
from trax_rl_ext.workflows.reports.finding import Folders, Found, find_runs
from trax_rl_ext.workflows.reports.settings import ENVIRONMENT, TRAINER, Behind, Config, read_config

AVG_RETURN = algorithm.RETURN

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(eq=False)
class Run:
    """A run as far as it has come."""

    name: str
    trainer: str
    environment: str
    settings: dict[str, str]
    seed: int | None
    status: str
    reports: list[Report]
    """In the order of their steps, with finite numbers only."""
    notes: list[str]
    versions: Mapping[str, Behind] = dataclasses.field(default_factory=dict)
    is_repeat: bool = False
    """Whether another run has all of this one's results, so that it is no further sample."""

    @property
    def n_interactions(self) -> int:
        return self.reports[-1][STEP] if self.reports else 0


def read_runs(folders: Folders) -> list[Run]:
    """Returns the runs at or below the folders, and logs their notes as warnings."""
    runs = sorted(map(_read_run, find_runs(folders)), key=lambda run: in_natural_order(run.name))
    _mark_versions(runs)
    _mark_repeats(runs)
    for run in runs:
        for note in run.notes:
            _logger.warning("%s: %s", run.name, note)
    return runs


def in_natural_order(text: str) -> list[tuple[str, float]]:
    """A key for sorting, by which seed_2 comes before seed_10, and 3e-05 before 0.001."""
    parts = [*re.split(r"((?:(?<==)-)?\d+(?:\.\d+)?(?:e[-+]?\d+)?)", text), "-inf"]
    return list(zip(parts[::2], map(float, parts[1::2]), strict=True))


def _read_run(folder: Found) -> Run:
    notes: list[str] = []
    summary = _read_summary(folder, notes)
    reports = _read_reports(folder, notes)
    try:
        config = read_config(_read_text(folder, "config.gin"))
    except ValueError as error:
        notes.append(f"Its settings are unknown, since config.gin cannot be read ({error}).")
        # Nothing says that it is like any other run, except the seeds beside it.
        config = Config("unknown settings of " + re.sub(r".seed_\d+$", "", folder.name), None, {})
    if any(re.fullmatch(r"config\.until_\d+\.gin", name) for name in folder.files):
        notes.append("Its settings changed on the way. It is grouped by the last ones.")
    status, seed = summary.get("status"), summary.get("seed")
    if status == "finished" and reports and _is_finite(summary.get("eval_return")):
        reports[-1].setdefault(EVAL_RETURN, summary["eval_return"])
    return Run(
        name=_encodable(folder.name),
        trainer=_encodable(config.trainer or summary.get("trainer") or "unknown trainer"),
        environment=_encodable(config.environment or summary.get("env") or "unknown environment"),
        settings={_encodable(key): value for key, value in config.settings.items()},
        seed=seed if type(seed) is int and abs(seed) < 2**63 else None,
        status=_encodable(status or "unknown"),
        reports=reports,
        notes=notes,
        versions=config.versions,
    )


def _read_text(folder: Found, name: str) -> str:
    try:
        return folder.read(name).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise ValueError(error.strerror or type(error).__name__) from error


def _read_summary(folder: Found, notes: list[str]) -> dict[str, Any]:
    try:
        return dict(json.loads(_read_text(folder, "summary.json")))
    except (ValueError, TypeError) as error:
        notes.append(f"Its status is unknown, since summary.json cannot be read ({error}).")
        return {}


def _read_reports(folder: Found, notes: list[str]) -> list[Report]:
    try:
        lines = _read_text(folder, "metrics.jsonl").split("\n")
    except ValueError as error:
        notes.append(f"It has no results, since metrics.jsonl cannot be read ({error}).")
        return []
    by_step: dict[int, Report] = {}
    damaged, not_finite = [], set()
    for number, line in enumerate(lines, start=1):
        if (report := _parse_report(line)) is not None:
            finite = {_encodable(tag): x for tag, x in report.items() if _is_finite(x)}
            not_finite |= {_encodable(tag) for tag, x in report.items() if not _is_finite(x)}
            by_step.setdefault(int(report[STEP]), {}).update(finite)
        elif line.strip() and number < len(lines):  # The last may still be under way.
            damaged.append(number)
    if damaged:
        notes.append(f"Lines of metrics.jsonl that are no reports are skipped: {_some(damaged)}.")
    if not_finite:
        notes.append(f"Values that are not finite are skipped in {_some(sorted(not_finite))}.")
    return [by_step[step] | {STEP: step} for step in sorted(by_step)]


def _parse_report(line: str) -> Report | None:
    try:
        report = json.loads(line)
    except ValueError:
        return None
    has_step = isinstance(report, dict) and _is_finite(report.get(STEP))
    return report if has_step and 0 <= report[STEP] < 2**63 else None


def _mark_versions(runs: Sequence[Run]) -> None:
    """Adds a digest to each setting that stands for other code in some of the runs."""
    digests = collections.defaultdict(set)
    for run in runs:
        for key, (text, version) in run.versions.items():
            digests[key, text, version.python].add(version.digest)
    edited = {(key, text) for (key, text, _), found in digests.items() if len(found) > 1}
    for run in runs:
        for key, (text, version) in run.versions.items():
            mark = f" #{version.digest}" if (key, text) in edited else ""
            if key in run.settings:
                run.settings[key] += mark
            elif key == TRAINER:
                run.trainer += mark
            elif key == ENVIRONMENT:
                run.environment += mark


def _mark_repeats(runs: Sequence[Run]) -> None:
    """Counting a copy, or the same seed with a smaller budget, would narrow the intervals."""
    earlier: dict[Any, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (-run.n_interactions, run.status != "finished")):
        key = run.trainer, run.environment, run.seed, frozenset(run.settings.items())
        alike = earlier.setdefault(key, []) if run.seed is not None else []
        if original := next((other for other in alike if _repeats(run, other)), None):
            run.is_repeat = True
            run.notes.append(f"It is left out, since it repeats {original.name}.")
            continue
        if alike:
            run.notes.append(
                f"It has the settings and the seed of {alike[0].name}, and is pooled with it. "
                "Either they are not independent, or they differ in what no config shows."
            )
        alike.append(run)


def _repeats(run: Run, longer: Run) -> bool:
    own, others = (
        [(report[STEP], report[AVG_RETURN]) for report in x.reports if AVG_RETURN in report]
        for x in (run, longer)
    )
    # A run's last report falls where it ends, which need not be where a longer one reports.
    settled = own[:-1] if run.n_interactions < longer.n_interactions else own
    return bool(settled) and settled == others[: len(settled)]


def _is_finite(value: Any) -> bool:
    return (
        math.isfinite(value) if type(value) is float else type(value) is int and abs(value) < 1e308
    )


def _encodable(name: Any) -> str:
    """A path or a JSON string can hold lone surrogates, which no file could be written with."""
    return str(name).encode(errors="backslashreplace").decode()


def _some(items: Sequence[Any], most: int = 3) -> str:
    listed = ", ".join(map(str, items[:most]))
    return listed if len(items) <= most else f"{listed} and {len(items) - most} more"
