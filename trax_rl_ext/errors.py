"""The exceptions of this package. The command line prints them without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

__all__ = [
    "Error",
    "LayerError",
    "MissingHookError",
    "RunFolderError",
    "TrainingError",
    "UsageError",
    "WorkerError",
]


class Error(Exception):
    """A failure whose message names the cause and the fix."""


class UsageError(Error, ValueError):
    """An argument, binding, environment or layer that cannot be used as given."""


class LayerError(UsageError):
    """A failure inside a layer, with where the layer was created and what it received."""


class MissingHookError(UsageError, NotImplementedError):
    """A trainer that lacks a loss which its base leaves to subclasses."""


class RunFolderError(Error):
    """A run folder that cannot be read, written or resumed."""


class TrainingError(Error):
    """Training that cannot go on."""


class WorkerError(Error):
    """A subprocess that has died, or whose environment has raised."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" for the known names nearest to `name`, or an empty string."""
    nearest = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def import_extra(module: str, needed_by: str, package: str | None = None) -> ModuleType:
    """Imports an optional dependency, or raises `UsageError` with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{needed_by} needs a package that is not installed. Run: pip install "
            f"{package or module.partition('.')[0]}"
        ) from error
