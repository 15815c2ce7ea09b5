"""Where the user's modules are looked for: never in a run folder, which may be a stranger's."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from trax_rl_ext.config import gin_tables
from trax_rl_ext.errors import UsageError

_OF_A_RUN = ("checkpoints", "best_policy", "summary.json", "metrics.jsonl")


class _NamedOnly(importlib.abc.MetaPathFinder):
    """Finds chosen modules in a folder. On `sys.path`, it would answer any library's imports."""

    def __init__(self) -> None:
        self.folders: dict[str, list[str]] = {}

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.PathFinder.find_spec(name, self.folders.get(name, []))


_named_only = _NamedOnly()


def is_stored_config(path: Path) -> bool:
    """Whether a file is one that a run has written into its folder."""
    has_the_name = re.fullmatch(r"config(\.until_\d+)?\.gin", path.name) is not None
    return has_the_name and any((path.parent / name).exists() for name in _OF_A_RUN)


def make_importable(
    modules: Collection[str], folders: Iterable[Path], runs: Iterable[str | Path]
) -> None:
    """Lets imports search these folders. Within one of `runs`, they find only `modules`."""
    packages = {module.partition(".")[0] for module in modules}
    closed = [Path(run).expanduser().resolve() for run in runs]
    _named_only.folders = {package: [] for package in packages}
    for folder in (folder.resolve() for folder in folders):
        if any(folder.is_relative_to(run) for run in closed):
            for package in packages:
                _named_only.folders[package].append(str(folder))
        elif str(folder) not in sys.path:
            sys.path.append(str(folder))
    if _named_only not in sys.meta_path:
        sys.meta_path.append(_named_only)
    # A folder is itself a package to whoever searches the one above it.
    for run in closed:
        if run.name not in packages and _is_found_as_package(run):
            sys.modules[run.name] = None  # type: ignore[assignment]


def import_named(modules: Sequence[str], runs: Iterable[str | Path]) -> None:
    """Imports what the user has named with `--import`, also from the working directory."""
    if isinstance(modules, str):
        raise UsageError(f"imports must be a list of modules' names, as in [{modules!r}].")
    if modules:
        make_importable(modules, [Path.cwd()], runs)
    for module in modules:
        if not re.fullmatch(r"\w[\w.-]*", module) or module.endswith(".py"):
            raise UsageError(
                f"--import takes a module's name, not {module!r}. Give "
                f"--import={Path(module).stem}, and add its folder to PYTHONPATH."
            )
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(
                f"Cannot use --import={module}: {error}. Install it, or add its folder to "
                "PYTHONPATH. A run folder is not searched."
            ) from error


def modules_of_ids(values: Iterable[Any]) -> set[str]:
    """Returns what Gymnasium would import for any text in these values, as in 'module:Env-v0'."""
    texts = (x for value in values for x in gin_tables.leaves(value) if isinstance(x, str))
    return {text.partition(":")[0] for text in texts if ":" in text[1:]}


def can_be_imported(module: str) -> bool:
    """Whether there is a package for this name. Looking runs none of its code."""
    try:
        return importlib.util.find_spec(module.partition(".")[0]) is not None
    except (ImportError, ValueError):
        return False


def _is_found_as_package(folder: Path) -> bool:
    if not folder.name.isidentifier() or folder.name in sys.modules:
        return False
    # Without Python files it is harmless, and the name stays free for the user.
    spec = importlib.util.find_spec(folder.name)
    places = map(Path, (spec and spec.submodule_search_locations) or ())
    has_code = (x for x in folder.rglob("*") if x.suffix in (".py", ".pyc", ".so", ".pyd"))
    return any(place.resolve() == folder for place in places) and any(has_code)
