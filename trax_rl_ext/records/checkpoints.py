"""Checkpoints: named arrays and JSON, written atomically. Nothing is pickled.

A checkpoint is a folder. `facts.json` lists each item's arrays with their dtypes and shapes, and
`ITEM.bin` has their bytes, one after another. That is so quick to write that each of thousands
of runs can have checkpoints of its own.
"""

import contextlib
import hashlib
import json
import logging
import math
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import format_1
from trax_rl_ext.records.arrays import Arrays, bytes_of, plain_arrays, sha256
from trax_rl_ext.shapes import Tree

FORMAT_VERSION = 2
FACTS = "facts.json"
_UNFINISHED = ".tmp"

_logger = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """What was read of one, and has passed its checksums."""

    number: int
    facts: dict[str, Any]
    items: dict[str, Arrays]


class Checkpoints:
    """A folder with the latest `n_kept` checkpoints, each in a subfolder named for its number.

    A checkpoint has `facts` in JSON and several items of arrays, which can be read separately.
    """

    def __init__(self, path: Path, run_name: str, n_kept: int) -> None:
        self.path = path
        self._run_name = run_name
        self._name = f"{run_name}/{path.name}"
        self._n_kept = n_kept
        self.syncs_all = True
        """Whether each one waits for the disk, or only one that replaces another."""

    def numbers(self) -> list[int]:
        """Returns those of the complete checkpoints, newest first."""
        return sorted((int(name) for name in self._entries() if name.isdecimal()), reverse=True)

    def save(self, number: int, facts: dict[str, Any], **items: Tree) -> None:
        """Writes a checkpoint. The oldest goes only once the new one is known to be on the disk."""
        draft = self.path / f"{number}{_UNFINISHED}"
        try:
            self._remove_unfinished()
            outdated = self.numbers()[self._n_kept - 1 :]
            syncs = self.syncs_all or bool(outdated)
            draft.mkdir(parents=True)
            contents = {
                item: _write_arrays(draft / f"{item}.bin", plain_arrays(tree), syncs)
                for item, tree in items.items()
            }
            facts = {"format_version": FORMAT_VERSION, **facts, "items": contents}
            text = json.dumps(facts)
            text = f'{{"sha256": "{_digest(text)}", "facts": {text}}}'
            _write(draft / FACTS, [text.encode()], syncs)
            draft.rename(self.path / str(number))
            if syncs:
                _sync_names(self.path / str(number), self.path)
            for old in outdated:
                (self.path / str(old)).rename(self.path / f"{old}{_UNFINISHED}")
        except OSError as error:
            raise RunFolderError(
                f"Cannot write a checkpoint in {self.path}: {error.strerror}.\nFree some space or "
                "fix the permissions, and run the same again. Earlier checkpoints are whole."
            ) from error
        finally:
            self._remove_unfinished()

    def load(self, *items: str) -> Checkpoint:
        """Returns these items of the newest checkpoint in which they are whole."""
        damage: list[str] = []
        for number in self.numbers():
            try:
                checkpoint = self._read(number, items)
            except (RunFolderError, MemoryError):
                raise
            except Exception as error:  # Damaged bytes can fail a reader in any way.
                damage.append(f"{self._name}/{number} is damaged ({_brief(error)}).")
            else:
                if damage:
                    _logger.warning("%s Using the earlier checkpoint %d.", " ".join(damage), number)
                return checkpoint
        if damage:
            raise RunFolderError(
                "\n".join([*damage, "None is left. Restore a copy, or give a new output_dir."])
            )
        raise RunFolderError(
            f"There is no checkpoint in {self._run_name}. Give the output_dir of a run that has "
            "saved one (with several seeds, one of its seed_K folders)."
        )

    def _read(self, number: int, items: tuple[str, ...]) -> Checkpoint:
        folder = self.path / str(number)
        if (folder / format_1.FACTS).exists():
            return Checkpoint(number, *format_1.read(folder, items))
        stored = json.loads((folder / FACTS).read_bytes())
        facts = stored["facts"]
        if facts["format_version"] > FORMAT_VERSION:
            raise RunFolderError(
                f"The checkpoints in {self._name} have format {facts['format_version']}, but this "
                f"release reads up to {FORMAT_VERSION}. Upgrade trax_rl_ext."
            )
        if stored["sha256"] != _digest(json.dumps(facts)):
            raise ValueError("its facts do not match their checksum")
        read = {item: _read_arrays(folder / f"{item}.bin", facts["items"][item]) for item in items}
        return Checkpoint(number, facts, read)

    def _entries(self) -> list[str]:
        return os.listdir(self.path) if self.path.is_dir() else []

    def _remove_unfinished(self) -> None:
        for name in self._entries():
            if name.partition(".")[0].isdecimal() and name.endswith("tmp"):
                shutil.rmtree(self.path / name, ignore_errors=True)


def _write_arrays(path: Path, arrays: Arrays, syncs: bool) -> dict[str, Any]:
    _write(path, [bytes_of(array) for array in arrays.values()], syncs)
    index = [(name, _dtype_name(array.dtype), array.shape) for name, array in arrays.items()]
    return {"arrays": index, "sha256": sha256(arrays)}


def _read_arrays(path: Path, contents: dict[str, Any]) -> Arrays:
    data, arrays, start = np.fromfile(path, np.uint8), {}, 0
    for name, dtype, shape in contents["arrays"]:
        end = start + math.prod(shape) * jnp.dtype(dtype).itemsize
        arrays[name], start = data[start:end].view(jnp.dtype(dtype)).reshape(shape), end
    if sha256(arrays) != contents["sha256"]:
        raise ValueError(f"its {path.stem} does not match its checksum")
    return arrays


def _dtype_name(dtype: np.dtype) -> str:
    """NumPy's code has the byte order, but does not tell bfloat16 and its like apart."""
    return dtype.str if dtype.isbuiltin == 1 else dtype.name


def _write(path: Path, pieces: list[Any], syncs: bool) -> None:
    with path.open("wb") as file:
        file.writelines(pieces)
        if syncs:
            file.flush()
            os.fsync(file.fileno())


def _sync_names(*folders: Path) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):  # Windows and some file systems cannot.
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _brief(error: Exception) -> str:
    """TensorStore appends its source locations, and the reason comes after a long path."""
    text = str(error).partition(" [")[0].partition("\n")[0]
    return text if len(text) <= 200 else f"{text[:60]} … {text[-130:]}"
