"""`Feeder`: brings one tracker up to date with runs, on a thread of its own.

Nothing is queued. The tracker is asked for its last step and gets all reports after that, which
serves a new run, a resumed one and one that follows an outage alike.
"""

import dataclasses
import logging
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from trax_rl_ext.records.metrics import STEP, Report
from trax_rl_ext.trackers.protocols import RunCard, Status, Tracker, TrackerRun

_SECONDS_BEFORE_RETRY = 60.0
_SECONDS_OF_PATIENCE = 300.0
"""How long the end of training waits for a tracker at which nothing succeeds."""

_logger = logging.getLogger(__name__)


class Ending(NamedTuple):
    """How a run has ended."""

    status: Status
    write_policy: Callable[[Path], None] | None = None


@dataclasses.dataclass
class Source:
    """A run as trackers see it. Training adds to its reports, and at last sets its ending."""

    card: RunCard
    reports: list[Report]
    ending: Ending | None = None


@dataclasses.dataclass(eq=False)
class _Feed:
    source: Source
    run: TrackerRun | None = None
    n_seen: int = 0
    last_step: int | None = None
    """None while only the tracker knows."""
    retry_at: float = 0.0


class Feeder:
    """No failure or delay of the tracker reaches training."""

    def __init__(self, tracker: Tracker, sources: Sequence[Source]) -> None:
        self._tracker, self._name = tracker, type(tracker).__name__
        self._open = [_Feed(source) for source in sources]
        self._failed: dict[_Feed, Exception] = {}
        """Those that have ended without all having been sent."""
        self._has_news = threading.Event()
        self._has_warned = self._is_abandoned = False
        self._last_success = time.monotonic()
        # A daemon, so that a call that hangs cannot keep the process alive.
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """Says that the sources have changed."""
        self._has_news.set()

    def close(self, waits: bool) -> None:
        """Waits for the sources, which have all ended, and warns of any that were not sent."""
        self._last_success = time.monotonic()
        self.wake()
        try:
            while waits and self._thread.is_alive() and (left := self._patience_left()) > 0:
                self._thread.join(left)
        finally:
            self._is_abandoned = True
        if lacking := [*self._failed, *self._open]:
            cause = self._failed.get(lacking[0])
            _logger.warning(
                "%s lacks part of %s%s: %s. A run with a folder has all of it, and sends the rest "
                "when you run the same again.",
                self._name,
                lacking[0].source.card.name,
                f" and of {len(lacking) - 1:,} more" * (len(lacking) > 1),
                _brief(cause) if cause else "it has not answered in time",
            )

    def _patience_left(self) -> float:
        return self._last_success + _SECONDS_OF_PATIENCE - time.monotonic()

    def _serve(self) -> None:
        while self._open:
            self._has_news.wait()
            self._has_news.clear()
            for feed in list(self._open):
                if self._is_abandoned:
                    return
                # Read first, since no report follows an ending.
                if ending := feed.source.ending:
                    self._end(feed, ending)
                    self._open.remove(feed)
                elif time.monotonic() >= feed.retry_at:
                    self._keep_up(feed)

    def _keep_up(self, feed: _Feed) -> None:
        try:
            self._send_reports(feed)
        except Exception as error:
            feed.retry_at = time.monotonic() + _SECONDS_BEFORE_RETRY
            if not self._has_warned:
                self._has_warned = True
                message = "%s has failed: %s. Training goes on, and it is tried again later."
                _logger.warning(message, self._name, _brief(error))

    def _end(self, feed: _Feed, ending: Ending) -> None:
        try:
            try:
                run = self._send_reports(feed)
                if ending.write_policy is not None:
                    with tempfile.TemporaryDirectory() as folder:
                        ending.write_policy(Path(folder))
                        run.log_policy(Path(folder))
            finally:
                if feed.run is not None:
                    feed.run.close(ending.status)
            self._last_success = time.monotonic()
        except Exception as error:
            self._failed[feed] = error

    def _send_reports(self, feed: _Feed) -> TrackerRun:
        if feed.run is None:
            feed.run = self._tracker.open_run(feed.source.card)
            self._last_success = time.monotonic()
        # After a failure it is asked again, since it may have taken some.
        last, feed.last_step = feed.last_step, None
        last = feed.run.last_step() if last is None else last
        unseen = feed.source.reports[feed.n_seen :]
        if new := [report for report in unseen if report[STEP] > last]:
            feed.run.log(new)
            last, self._last_success = new[-1][STEP], time.monotonic()
        feed.n_seen, feed.last_step = feed.n_seen + len(unseen), last
        return feed.run


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0][:300].rstrip(".")
