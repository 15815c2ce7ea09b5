"""Trains one run, or several side by side, each with its own reports, checkpoints and fate."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trax_rl_ext.engine.team import Order, Outcome, Team
from trax_rl_ext.errors import TrainingError
from trax_rl_ext.trainers.plan import Plan
from trax_rl_ext.trainers.progress import Progress
from trax_rl_ext.trainers.run import Course, Pace, Run
from trax_rl_ext.trainers.signals import deferred_signals

# A compiled call cannot be interrupted, so a round of them is sized to last about this long,
_SECONDS_PER_ROUND = 1.0
# or longer, if the host's work between two rounds would otherwise count.
_SECONDS_PER_RUN = 0.02

_logger = logging.getLogger(__name__)


class Member(NamedTuple):
    """A run, and how far it is to go."""

    run: Run
    plan: Plan
    name: str = ""
    prepare: Callable[[], Any] = lambda: None
    """Called before each stretch of its work on the host, such as an evaluation."""


def train_together(members: Sequence[Member], show_progress: bool) -> list[TrainingError | None]:
    """Returns why each run diverged, if it did. Any other failure has all of them save and stop."""
    errors: dict[int, Exception] = {}
    with deferred_signals() as signals, contextlib.ExitStack() as stack:

        def grave_errors() -> list[Exception]:
            return [error for error in errors.values() if not isinstance(error, TrainingError)]

        seconds = max(_SECONDS_PER_ROUND, _SECONDS_PER_RUN * len(members))
        pace = Pace(seconds, lambda: bool(signals or grave_errors()))
        team = stack.enter_context(contextlib.closing(Team(len(members))))
        courses = [
            stack.enter_context(contextlib.closing(x.run.course(x.plan, pace))) for x in members
        ]

        def go_on(outcomes: dict[int, Outcome | None]) -> dict[int, Order]:
            orders = {}
            for index, outcome in outcomes.items():
                members[index].prepare()
                try:
                    orders[index] = _resume(courses[index], outcome)
                except StopIteration:
                    pass
                except Exception as error:
                    errors[index] = error
                    if len(members) > 1 and isinstance(error, TrainingError):
                        _logger.warning("%s failed: %s", members[index].name, error)
            return orders

        orders = go_on(dict.fromkeys(range(len(members))))
        standings = [(x.run.standing, x.plan) for x in members]
        is_shown = show_progress and bool(orders) and members[0].run.driver.placement.host == 0
        progress = stack.enter_context(contextlib.closing(Progress(standings, is_shown)))
        while orders:
            start = time.monotonic()
            outcomes = team.advance(list(orders.values()))
            pace.last_round_seconds = max(time.monotonic() - start, 1e-6)
            orders = go_on(dict(zip(orders, outcomes, strict=True)))
            if len(errors) < len(members):
                progress.show([i for i in range(len(members)) if i not in errors], not orders)
        for error in grave_errors():
            raise error
    return [errors.get(index) for index in range(len(members))]  # type: ignore[misc]


def _resume(course: Course, outcome: Outcome | None) -> Order:
    if outcome is None:
        return next(course)
    return course.throw(outcome) if isinstance(outcome, Exception) else course.send(outcome)
