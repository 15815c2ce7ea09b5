"""Reports, and their lines in `metrics.jsonl`."""

import json
import math
from pathlib import Path
from typing import Any

from trax_rl_ext.errors import RunFolderError

STEP = "rl/n_interactions"

Report = dict[str, Any]
"""A number for each tag, `STEP` among them."""


def read_reports(folder: Path, n_interactions: int) -> list[Report]:
    """Returns the reports up to that count. A last line that a crash cut short is left out."""
    path = folder / "metrics.jsonl"
    lines = path.read_text("utf-8-sig").split("\n")[:-1] if path.exists() else []
    try:
        reports = [json.loads(line) for line in lines if line.strip()]
        kept = (report for report in reports if report[STEP] <= n_interactions)
        return [{tag: math.nan if x is None else x for tag, x in line.items()} for line in kept]
    except (ValueError, KeyError, TypeError) as error:
        raise RunFolderError(
            f"{path} has a line that is no report ({error!r}). Remove that line, or the file."
        ) from error


def to_line(report: Report) -> str:
    """Returns one line of strict JSON, in which a number that is not finite is null."""
    finite = {k: v if math.isfinite(v) else None for k, v in report.items()}
    return json.dumps(finite) + "\n"
