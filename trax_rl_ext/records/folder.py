"""`RunFolder`: all that one run writes."""

import contextlib
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.checkpoints import Checkpoints
from trax_rl_ext.records.metrics import MetricsWriter, Report, to_line

_OWN_FILES = ("config.gin", "metrics.jsonl", "checkpoints")


class RunFolder:
    """A run's directory. Nothing is written before `recording`."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    def check_is_ours(self) -> None:
        """Raises `RunFolderError` if a run here would overwrite files that no run wrote."""
        if self.path.exists() and not self.path.is_dir():
            raise RunFolderError(f"output_dir {self.path} is a file. Give a directory.")
        if self.checkpoints.latest() is not None or "status" in self.read_summary():
            return
        taken = [name for name in (*_OWN_FILES, "summary.json") if (self.path / name).exists()]
        if taken:
            raise RunFolderError(
                f"{self.path} is not a run folder, and training would overwrite its "
                f"{' and '.join(taken)}. Give a new output_dir."
            )

    @contextlib.contextmanager
    def recording(
        self, summary: dict[str, Any], config: str, reports: list[Report]
    ) -> Iterator[MetricsWriter]:
        """Starts a stretch of training that follows `reports`; any later ones are removed."""
        self.write_summary(summary)
        self._write("config.gin", config)
        self._write("metrics.jsonl", "".join(map(to_line, reports)))
        writer = MetricsWriter(self.path, summary["n_interactions"], config)
        with contextlib.closing(writer):
            yield writer

    def read_config(self) -> str:
        """Returns the text of `config.gin`, or nothing if it cannot be read."""
        try:
            return (self.path / "config.gin").read_text("utf-8-sig")
        except (OSError, ValueError):
            return ""

    def read_summary(self) -> dict[str, Any]:
        """Returns the contents of `summary.json`, or nothing if there is no such summary."""
        try:
            return dict(json.loads((self.path / "summary.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Replaces `summary.json`."""
        self._write("summary.json", json.dumps(summary, indent=2) + "\n")

    def write_episodes(self, arrays: Mapping[str, Any]) -> None:
        """Replaces `eval_episodes.npz`."""
        archive = io.BytesIO()
        np.savez_compressed(archive, **arrays)
        self._write("eval_episodes.npz", archive.getvalue())

    def _write(self, name: str, contents: str | bytes) -> None:
        """Replaces a file in one step, so that a crash leaves the old one or the new."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            draft = self.path / f".{name}.draft"
            draft.write_bytes(contents.encode() if isinstance(contents, str) else contents)
            draft.replace(self.path / name)
        except OSError as error:
            raise RunFolderError(
                f"Cannot write {self.path / name}: {error.strerror}. Free some space, or give an "
                "output_dir that you can write to."
            ) from error
