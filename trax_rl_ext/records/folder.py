"""`RunFolder`: all that one run writes."""

import contextlib
import io
import json
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import events
from trax_rl_ext.records.checkpoints import Checkpoints
from trax_rl_ext.records.metrics import STEP, Report, to_line
from trax_rl_ext.records.mirror import Mirror, is_remote

_OWN_FILES = ("config.gin", "metrics.jsonl", "summary.json", "checkpoints", "best_policy")


class RunFolder:
    """A run's directory, or URL. Nothing is written but while it is `locked`."""

    def __init__(self, location: str | Path, only_policy: bool = False) -> None:
        self.name = str(location)
        self._mirror = Mirror(self.name, only_policy) if is_remote(location) else None
        self.path = self._mirror.path if self._mirror else Path(location).expanduser()
        self.checkpoints = Checkpoints(self.path / "checkpoints", self.name, n_kept=2)
        self.best_policy = Checkpoints(self.path / "best_policy", self.name, n_kept=1)

    def check_is_ours(self) -> None:
        """Raises `RunFolderError` if a run here would overwrite files that no run wrote."""
        if self.path.exists() and not self.path.is_dir():
            raise RunFolderError(f"output_dir {self.path} is a file. Give a directory.")
        if self.checkpoints.numbers() or "status" in self.read_summary():
            return
        if taken := [name for name in _OWN_FILES if (self.path / name).exists()]:
            raise RunFolderError(
                f"{self.name} is not a run folder, and training would overwrite its "
                f"{' and '.join(taken)}. Give a new output_dir."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system lets go of the lock however this process ends."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with self._writing(""):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunFolderError(
                    f"Another run is writing to {self.path}. Wait for it or stop it, or give each "
                    "run its own output_dir."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def rewind(self, epoch: int | None, event_sizes: Mapping[str, int]) -> None:
        """Goes back to the checkpoint that is resumed, or with None to the start.

        Later checkpoints are damaged, and without one the best policy may be another config's.
        """
        kind = self.best_policy if epoch is None else self.checkpoints
        with self._writing("set_aside") as aside:
            for number in kind.numbers():
                if epoch is None or number > epoch:
                    aside.mkdir(exist_ok=True)
                    name = f"{kind.path.name}_{number}_{time.time_ns()}"
                    (kind.path / str(number)).rename(aside / name)
            events.cut_back(self.path, event_sizes)

    def keep_config(self, text: str, n_interactions: int) -> None:
        """Keeps the settings that held so far, before others replace them."""
        self._write(f"config.until_{n_interactions}.gin", text)

    @contextlib.contextmanager
    def recording(
        self, summary: dict[str, Any], config: str, reports: list[Report]
    ) -> Iterator[Callable[[Report], None]]:
        """Yields the function that appends a report to `reports`; any later ones are removed."""
        self.write_summary(summary)
        self._write("config.gin", config)
        self._write("metrics.jsonl", "".join(map(to_line, reports)))
        with self._writing(""):
            event_writer = events.EventWriter(self.path, summary["n_interactions"], config)

        def append(report: Report) -> None:
            with self._writing("metrics.jsonl") as path, path.open("a", encoding="utf-8") as lines:
                lines.write(to_line(report))
                event_writer.write(report[STEP], report)
            if self._mirror is not None:
                self._mirror.push_now_and_then()

        try:
            yield append
        finally:
            with contextlib.suppress(OSError):  # Only what has failed before can be unwritten.
                event_writer.close()

    def read_summary(self) -> dict[str, Any]:
        """Returns the contents of `summary.json`, or nothing if there is no such summary."""
        try:
            return dict(json.loads((self.path / "summary.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Replaces `summary.json`, and brings a remote folder up to date."""
        self._write("summary.json", json.dumps(summary, indent=2) + "\n")
        if self._mirror is not None:
            self._mirror.push()

    def write_episodes(self, arrays: Mapping[str, Any]) -> None:
        """Replaces `eval_episodes.npz`."""
        archive = io.BytesIO()
        np.savez_compressed(archive, **arrays)
        self._write("eval_episodes.npz", archive.getvalue())

    def _write(self, name: str, contents: str | bytes) -> None:
        """Replaces a file in one step, so that a crash leaves the old one or the new."""
        with self._writing(name) as path:
            draft = self.path / f".{name}.draft"
            draft.write_bytes(contents.encode() if isinstance(contents, str) else contents)
            draft.replace(path)

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except OSError as error:
            raise RunFolderError(
                f"Cannot write {self.path / name}: {error.strerror}. Free some space, or give an "
                "output_dir that you can write to. Earlier checkpoints are whole."
            ) from error
