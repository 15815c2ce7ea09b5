"""`RunFolder`: all that one run writes."""

import contextlib
import io
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import events
from trax_rl_ext.records.checkpoints import Checkpoints
from trax_rl_ext.records.metrics import STEP, Report, to_line
from trax_rl_ext.records.mirror import Mirror, is_remote

_OWN_FILES = ("config.gin", "metrics.jsonl", "checkpoints", "best_policy", "summary.json")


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
        if self.checkpoints.numbers() or not (taken := self._records()):
            return
        summary = self.read_summary()
        if not {"status", "trainer", "n_epochs", "weights_sha256"} <= summary.keys():
            raise RunFolderError(
                f"{self.name} is not a run folder, and training would overwrite its "
                f"{' and '.join(taken)}. Give a new output_dir."
            )
        if summary["n_epochs"]:
            raise RunFolderError(
                f"{self.name} holds the records of a run, but its checkpoints are gone, so it "
                "cannot be resumed. Put them back, or give a new output_dir."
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

    def rewind(self, epoch: int, event_sizes: Mapping[str, int]) -> None:
        """Goes back to the checkpoint that is resumed. Any later ones are damaged."""
        with self._writing("set_aside") as aside:
            for number in self.checkpoints.numbers():
                if number > epoch:
                    aside.mkdir(exist_ok=True)
                    name = f"checkpoints_{number}_{time.time_ns()}"
                    (self.checkpoints.path / str(number)).rename(aside / name)
            events.cut_back(self.path, event_sizes)

    def make_room(self) -> None:
        """Sets aside what an attempt left that ended before its first checkpoint."""
        if names := self._records():
            with self._writing(f"set_aside/attempt_{time.time_ns()}") as aside:
                aside.mkdir(parents=True)
                # The summary goes last, since it shows whose the other files are.
                for name in [*events.sizes(self.path), *names]:
                    (self.path / name).rename(aside / name)

    def keep_config(self, text: str, n_interactions: int) -> None:
        """Keeps the settings that held so far, before others replace them."""
        self.write(f"config.until_{n_interactions}.gin", text)

    def start_logs(self, summary: dict[str, Any], config: str, reports: list[Report]) -> None:
        """Writes these, and removes any later reports."""
        self.write_summary(summary)
        self.write("config.gin", config)
        self.write("metrics.jsonl", "".join(map(to_line, reports)))
        with self._writing(""):
            self._events = events.EventWriter(self.path, summary["n_interactions"], config)

    def append(self, report: Report) -> None:
        """Adds a report to the logs that have been started."""
        with self._writing("metrics.jsonl") as path, path.open("a", encoding="utf-8") as lines:
            lines.write(to_line(report))
            self._events.write(report[STEP], report)
        if self._mirror is not None:
            self._mirror.push_now_and_then()

    def read_summary(self) -> dict[str, Any]:
        """Returns the contents of `summary.json`, or nothing if there is no such summary."""
        try:
            return dict(json.loads((self.path / "summary.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Replaces `summary.json`, and brings a remote folder up to date."""
        self.write("summary.json", json.dumps(summary, indent=2) + "\n")
        if self._mirror is not None:
            self._mirror.push()

    def write_episodes(self, arrays: Mapping[str, Any]) -> None:
        """Replaces `eval_episodes.npz`."""
        archive = io.BytesIO()
        np.savez_compressed(archive, **arrays)
        self.write("eval_episodes.npz", archive.getvalue())

    def write(self, name: str, contents: str | bytes) -> None:
        """Replaces a file in one step, so that a crash leaves the old one or the new."""
        with self._writing(name) as path:
            draft = self.path / f".{name}.draft"
            draft.write_bytes(contents.encode() if isinstance(contents, str) else contents)
            draft.replace(path)

    def _records(self) -> list[str]:
        """Returns the names in the folder that a run writes to."""
        present = os.listdir(self.path) if self.path.is_dir() else []
        return [name for name in _OWN_FILES if name in present]

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except OSError as error:
            raise RunFolderError(
                f"Cannot write {self.path / name}: {error.strerror}. Free some space, or give an "
                "output_dir that you can write to. Earlier checkpoints are whole."
            ) from error
