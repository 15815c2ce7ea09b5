"""What the training loop asks of a tracker."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from trax_rl_ext.records.flat_settings import FlatSettings
from trax_rl_ext.records.metrics import Report

Status = Literal["finished", "interrupted", "failed"]


class RunCard(NamedTuple):
    """What a tracker is told of a run before its reports."""

    key: str
    """Hexadecimal digits, which are the same whenever the run is resumed."""
    name: str
    group: str | None
    """The seeds of one choice of settings share it. None for a run that trains alone."""
    settings: FlatSettings


class TrackerRun(Protocol):
    """A tracker's record of one run. Any call may raise."""

    def last_step(self) -> int:
        """Returns the count of interactions in the last report that it holds, or else -1."""

    def log(self, reports: Sequence[Report]) -> None:
        """Adds reports that come after that."""

    def log_policy(self, folder: Path) -> None:
        """Keeps a copy of a folder that `load_policy` reads."""

    def close(self, status: Status) -> None:
        """Ends it, until it is opened again."""


@runtime_checkable
class Tracker(Protocol):
    """A place where runs are recorded."""

    def prepare(self) -> None:
        """Raises `UsageError` if it cannot work as it is set up. It may prompt for a login."""

    def open_run(self, card: RunCard) -> TrackerRun:
        """Returns the record with this card's key, which is made if there is none."""
