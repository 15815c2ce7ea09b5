"""Reports, written to `metrics.jsonl` and as TensorBoard events."""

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
        return [report for report in reports if report[STEP] <= n_interactions]
    except (ValueError, KeyError, TypeError) as error:
        raise RunFolderError(
            f"{path} has a line that is no report ({error!r}). Remove that line, or the file."
        ) from error


def to_line(report: Report) -> str:
    """Returns one line of strict JSON, in which a number that is not finite is null."""
    finite = {k: v if v is not None and math.isfinite(v) else None for k, v in report.items()}
    return json.dumps(finite) + "\n"


class MetricsWriter:
    """Appends reports to a folder that holds those up to `n_interactions`."""

    def __init__(self, folder: Path, n_interactions: int, config: str) -> None:
        import tensorboardX  # A run without a folder never needs it.

        self._lines = (folder / "metrics.jsonl").open("a", encoding="utf-8")
        # Names differ only by the second, so a quick second run needs a suffix of its own.
        suffix = f".{len(list(folder.glob('events.out.tfevents.*'))):04d}"
        # TensorBoard then drops what a killed run logged after its last checkpoint.
        self._events = tensorboardX.SummaryWriter(
            str(folder), purge_step=n_interactions + 1, flush_secs=5, filename_suffix=suffix
        )
        # Indented, so that Markdown shows the user's text as it is.
        indented = "".join(f"    {line}" for line in config.splitlines(keepends=True))
        self._events.add_text("gin_config", indented, n_interactions)

    def write(self, report: Report) -> None:
        """Appends one report."""
        self._lines.write(to_line(report))
        self._lines.flush()
        for tag, value in report.items():
            self._events.add_scalar(tag, value, report[STEP])

    def close(self) -> None:
        """Flushes and closes the files."""
        self._lines.close()
        self._events.close()
