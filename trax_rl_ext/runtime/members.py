"""A trainer as one member of a population."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

from trax_rl_ext.runtime.population import Population
from trax_rl_ext.runtime.run import Run

# Not an argument, since a user's subclass or function would have to pass it on.
_ARE_BEING_MADE = contextvars.ContextVar("members_are_being_made", default=False)


class Seat(NamedTuple):
    """Where a trainer finds its run."""

    run: Run
    population: Population
    row: int


@contextlib.contextmanager
def being_made() -> Iterator[None]:
    """Trainers that are made here are for one device, and trace nothing until they are checked."""
    token = _ARE_BEING_MADE.set(True)
    try:
        yield
    finally:
        _ARE_BEING_MADE.reset(token)


def are_being_made() -> bool:
    """Whether this is inside `being_made`."""
    return _ARE_BEING_MADE.get()
