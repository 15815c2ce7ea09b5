"""TensorBoard's event files. They are written at once, so a checkpoint can say where they end."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_NAME = "events.out.tfevents.{}.trax_rl_ext"


def sizes(folder: Path) -> dict[str, int]:
    """Returns the length of each of a run's event files."""
    return {path.name: path.stat().st_size for path in folder.glob(_NAME.format("*"))}


def cut_back(folder: Path, kept: Mapping[str, int]) -> None:
    """Removes all that was written since the files had these sizes."""
    for name, size in sizes(folder).items():
        if name not in kept:
            (folder / name).unlink()
        elif size > kept[name]:
            os.truncate(folder / name, kept[name])


class EventWriter:
    """Writes a new file of events, which follow those up to `step`."""

    def __init__(self, folder: Path, step: int, config: str) -> None:
        import tensorboardX  # A run without a folder never needs it.

        self._protos, self._summary = tensorboardX.proto.event_pb2, tensorboardX.summary
        path = folder.absolute() / _NAME.format(time.time_ns())
        self._records = tensorboardX.record_writer.RecordWriter(str(path))
        self._write(0, file_version="brain.Event:2")
        # A TensorBoard that is running then drops what it has read beyond that step.
        log = self._protos.SessionLog
        self._write(step + 1, session_log=log(status=log.START))
        # Indented, so that Markdown shows the user's text as it is.
        indented = "".join(f"    {line}" for line in config.splitlines(keepends=True))
        self._write(step, summary=self._summary.text("gin_config", indented))
        self._records.flush()

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        """Appends a value for each tag."""
        for tag, value in scalars.items():
            self._write(step, summary=self._summary.scalar(tag, value))
        self._records.flush()

    def close(self) -> None:
        """Closes the file."""
        self._records.close()

    def _write(self, step: int, **contents: Any) -> None:
        event = self._protos.Event(wall_time=time.time(), step=step, **contents)
        self._records.write(event.SerializeToString())
