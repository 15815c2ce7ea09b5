"""Keeps a single run and several runs out of each other's folders."""

import os
import re

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.mirror import is_remote, open_location


def refuse_another(folder: str | None, has_several: bool) -> None:
    """Raises `RunFolderError` if the folder was started in the other way."""
    if folder is None:
        return
    if _holds_a_run(folder) if has_several else _holds_several(folder):
        raise RunFolderError(
            f"{folder} holds {'a single run' if has_several else 'several seeds or a sweep'}. Give "
            "the --n_seeds and --sweep that it was started with, or a new --output_dir."
        )


def _holds_a_run(folder: str) -> bool:
    return "summary.json" in _names_in(folder)


def _holds_several(folder: str) -> bool:
    below = (f"{folder}/{x}" for x in _names_in(folder) if re.match(r"seed_\d+$|[\w.]+=", x))
    return any(_holds_a_run(x) or _holds_several(x) for x in below)


def _names_in(folder: str) -> list[str]:
    if not is_remote(folder):
        path = os.path.expanduser(folder)
        return os.listdir(path) if os.path.isdir(path) else []
    store, path = open_location(folder)
    return [x.rpartition("/")[2] for x in store.ls(path, detail=False)] if store.isdir(path) else []
