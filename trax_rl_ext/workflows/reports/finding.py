"""Finds the run folders below some directories or URLs."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.records.mirror import is_remote, open_location

Folders = str | Path | Iterable[str | Path]

CHECKPOINT_FOLDERS = frozenset({"checkpoints", "best_policy", "set_aside"})


class Found(NamedTuple):
    """A run folder."""

    name: str
    """Its path, by way of the folder that was given."""
    identity: str
    """The same by whichever way it is reached."""
    files: Iterable[str]
    read: Callable[[str], bytes]


def find_runs(folders: Folders) -> list[Found]:
    """Returns each run at or below the folders once. Every folder must lead to one at least."""
    given = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not given:
        raise UsageError("A report needs a folder of runs, as in: trax-rl report runs --out=r.html")
    runs: dict[str, Found] = {}
    for folder in given:
        below = list(_in_store(str(folder)) if is_remote(folder) else _on_disk(Path(folder)))
        if not below:
            raise UsageError(
                f"There is no run in or below {folder}: nothing there has a metrics.jsonl. Give "
                "the output_dir of a training run, or a folder above it."
            )
        for run in below:
            runs.setdefault(run.identity, run)
    return list(runs.values())


def is_run(files: Iterable[str]) -> bool:
    """Whether a folder with these files is a run's, even one that has not reported yet."""
    names = set(files)
    return "metrics.jsonl" in names or {"config.gin", "summary.json"} <= names


def _on_disk(top: Path) -> Iterator[Found]:
    top = top.expanduser()
    if not os.path.isdir(top):
        problem = "is a file" if os.path.exists(top) else "does not exist"
        raise UsageError(f"{top} {problem}. Give a run's folder, or a folder above it.")
    visited = set()
    for folder, subfolders, files in os.walk(top, onerror=_refuse_unlisted, followlinks=True):
        identity = os.path.realpath(folder)
        if identity in visited:  # Links can form a cycle.
            subfolders.clear()
            continue
        visited.add(identity)
        if is_run(files):
            subfolders[:] = set(subfolders) - CHECKPOINT_FOLDERS
            yield Found(folder, identity, files, _reader(_read_file, folder))
        subfolders.sort()


def _in_store(url: str) -> Iterator[Found]:
    store, root = open_location(url)
    files: dict[str, list[str]] = {}
    try:
        store.invalidate_cache()
        paths = store.find(root)
    except Exception as error:  # Each store has exceptions of its own.
        raise RunFolderError(
            f"Cannot read {url}: {error}. Check the connection and your credentials."
        ) from error
    for path in sorted(paths):
        folder, _, name = path.rpartition("/")
        files.setdefault(folder, []).append(name)
    for folder, names in files.items():
        if is_run(names):
            name = url.rstrip("/") + folder.removeprefix(root.rstrip("/"))
            yield Found(name, name, names, _reader(store.cat_file, folder))


def _reader(read: Callable[[str], bytes], folder: str) -> Callable[[str], bytes]:
    return lambda name: read(f"{folder}/{name}")


def _read_file(path: str) -> bytes:
    return Path(path).read_bytes()


def _refuse_unlisted(error: OSError) -> None:
    """Runs that went missing in silence would change the result."""
    if not isinstance(error, FileNotFoundError):  # A live run removes folders as it goes.
        raise RunFolderError(
            f"Cannot look into {error.filename}: {error.strerror}. Make it readable, or give the "
            "folders beside it one by one."
        ) from error
