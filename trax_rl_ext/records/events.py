"""TensorBoard's event files. They are written at once, so a checkpoint can say where they end."""

import fnmatch
import os
import re
import struct
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c

_NAME = "events.out.tfevents.{}.trax_rl_ext"
_NOT_IN_TAGS = re.compile(r"[^-/\w.]")


def sizes(folder: Path) -> dict[str, int]:
    """Returns the length of each of a run's event files."""
    names = fnmatch.filter(os.listdir(folder), _NAME.format("*"))
    return {name: (folder / name).stat().st_size for name in names}


def cut_back(folder: Path, kept: Mapping[str, int]) -> None:
    """Removes all that was written since the files had these sizes."""
    for name, size in sizes(folder).items():
        if name not in kept:
            (folder / name).unlink()
        elif size > kept[name]:
            os.truncate(folder / name, kept[name])


class EventWriter:
    """Writes a new file of events, which follow those up to `step`. It keeps no file open."""

    def __init__(self, folder: Path, step: int, config: str) -> None:
        import tensorboardX  # A run without a folder never needs it.

        self._protos = tensorboardX.proto.event_pb2
        self._path = folder.absolute() / _NAME.format(time.time_ns())
        log = self._protos.SessionLog
        # Indented, so that Markdown shows the user's text as it is.
        indented = "".join(f"    {line}" for line in config.splitlines(keepends=True))
        self._append(
            self._record(0, file_version="brain.Event:2"),
            # A TensorBoard that is running then drops what it has read beyond that step.
            self._record(step + 1, session_log=log(status=log.START)),
            self._record(step, summary=tensorboardX.summary.text("gin_config", indented)),
        )

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        """Appends a value for each tag."""
        values = [{"tag": _NOT_IN_TAGS.sub("_", k), "simple_value": v} for k, v in scalars.items()]
        self._append(self._record(step, summary={"value": values}))

    def _append(self, *records: bytes) -> None:
        with self._path.open("ab") as file:
            file.writelines(records)

    def _record(self, step: int, **contents: Any) -> bytes:
        """Frames an event as a TFRecord. tensorboardX would compute its checksums in Python."""
        data = self._protos.Event(wall_time=time.time(), step=step, **contents).SerializeToString()
        length = struct.pack("<Q", len(data))
        return b"".join([length, _checksum(length), data, _checksum(data)])


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
