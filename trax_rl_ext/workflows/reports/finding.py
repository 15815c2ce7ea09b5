"""Finds the folders of runs and searches below some directories or URLs."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.records.mirror import is_remote, open_location
from trax_rl_ext.records.search_folder import BEST_CONFIG, RECORD

Folders = str | Path | Iterable[str | Path]
_Test = Callable[[Iterable[str]], bool]

CHECKPOINT_FOLDERS = frozenset({"checkpoints", "best_policy", "set_aside"})


class Found(NamedTuple):
    """The folder of a run or of a search."""

    name: str
    """Its path, by way of the folder that was given."""
    identity: str
    """The same by whichever way it is reached."""
    files: Iterable[str]
    read: Callable[[str], bytes]


def listed(folders: Folders) -> list[str | Path]:
    """Returns one folder, or several, as a list."""
    given = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    if not given:
        raise UsageError("A report needs a folder of runs, as in: trax-rl report runs --out=r.html")
    return given


def find_runs(folders: Folders) -> list[Found]:
    """Returns each run at or below the folders once. Every folder must lead to one at least."""
    runs: dict[str, Found] = {}
    for folder in listed(folders):
        if not (below := find_below(folder, is_run)):
            raise UsageError(
                f"There is no run in or below {folder}: nothing there has a metrics.jsonl. Give "
                "the output_dir of a training run, or a folder above it."
            )
        for run in below:
            runs.setdefault(run.identity, run)
    return list(runs.values())


def find_below(folder: str | Path, is_wanted: _Test) -> list[Found]:
    """Returns the folders at or below one whose files pass a test."""
    if is_remote(folder):
        return list(_in_store(str(folder), is_wanted))
    return list(_on_disk(Path(folder), is_wanted))


def is_search(files: Iterable[str]) -> bool:
    """Whether a folder with these files is one of `tune` or `discover`. Both lock theirs."""
    names = set(files)
    return RECORD in names and not names.isdisjoint({".lock", BEST_CONFIG, "trials.jsonl"})


def is_run(files: Iterable[str]) -> bool:
    """Whether a folder with these files is a run's, even one that has not reported yet."""
    names = set(files)
    return "metrics.jsonl" in names or {"config.gin", "summary.json"} <= names


def _on_disk(top: Path, is_wanted: _Test) -> Iterator[Found]:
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
        if is_wanted(files):
            yield Found(folder, identity, files, _reader(_read_file, folder))
        subfolders.sort()


def _in_store(url: str, is_wanted: _Test) -> Iterator[Found]:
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
        if is_wanted(names):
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
