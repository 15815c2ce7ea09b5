"""Reads the `.wandb` files in which Weights & Biases keeps runs, for which it has no function.

They are LevelDB's logs of protocol buffers, after a header of 7 bytes.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BLOCK = 32_768
_FILE_HEADER = 7
_CHUNK_HEADER = struct.Struct("<IHB")  # A checksum, the length and the kind.
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def last_step(folder: Path, run_id: str, project: str) -> int:
    """Returns the highest step that a run has logged in a `wandb` folder, or else -1."""
    last = -1
    for path in folder.glob(f"*run-*/run-{run_id}.wandb"):
        for record in records(path):
            if record.HasField("run") and record.run.project not in ("", project):
                break
            if record.HasField("history"):
                last = max(last, record.history.step.num)
    return last


def records(path: Path) -> Iterator[Any]:
    """Yields those that are whole. The last may not be, if its process was killed."""
    from google.protobuf.message import DecodeError
    from wandb.proto.wandb_internal_pb2 import Record

    data, place, pieces = path.read_bytes(), _FILE_HEADER, b""
    while place + _CHUNK_HEADER.size <= len(data):
        if (left := -place % _BLOCK) < _CHUNK_HEADER.size and left:
            place += left
            continue
        _, length, kind = _CHUNK_HEADER.unpack_from(data, place)
        place += _CHUNK_HEADER.size + length
        if place > len(data) or not _WHOLE <= kind <= _LAST:
            return
        pieces = (pieces if kind in (_MIDDLE, _LAST) else b"") + data[place - length : place]
        if kind in (_WHOLE, _LAST):
            try:
                yield Record.FromString(pieces)
            except DecodeError:
                return
