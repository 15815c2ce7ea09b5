"""A trainer as one member of a population."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trax_rl_ext.runtime.population import Population
from trax_rl_ext.runtime.run import Run

# Not an argument, since a user's subclass or function would have to pass it on.
_FOLDERS = contextvars.ContextVar[Sequence[str | None] | None]("members_folders", default=None)


class Seat(NamedTuple):
    """Where a trainer finds its run."""

    run: Run
    population: Population
    row: int


@contextlib.contextmanager
def being_made(folders: Sequence[str | None]) -> Iterator[None]:
    """Trainers that are made here are for one device, and trace nothing until they are checked.

    Each stands for the runs in these folders.
    """
    token = _FOLDERS.set(folders)
    try:
        yield
    finally:
        _FOLDERS.reset(token)


def are_being_made() -> bool:
    """Whether this is inside `being_made`."""
    return _FOLDERS.get() is not None


def folders() -> Sequence[str | None]:
    """Returns those of `being_made`, or outside it none."""
    return _FOLDERS.get() or ()
