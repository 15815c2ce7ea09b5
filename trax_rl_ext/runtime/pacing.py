"""`Pacer`: sizes the compiled calls, and measures the speed of training alone."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator, Mapping

from trax_rl_ext.core import Driver
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records import provenance
from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.runtime.population import Limits
from trax_rl_ext.runtime.run_progress import RunProgress

# A compiled call cannot be interrupted, so a round of them is sized to last about this long,
_SECONDS_PER_ROUND = 1.0
# or longer, if the host's work between two rounds would otherwise count.
_SECONDS_PER_RUN = 0.005
_MOST_STEPS = 2**31 - 1


class Pacer:
    """Its clock stands still while runs are evaluated and saved."""

    def __init__(self, driver: Driver, n_runs: int) -> None:
        self._placement, self._n_warmup = driver.placement, driver.learner.n_warmup_interactions
        self._steps_per_epoch = math.ceil(max(1, *(x.n_steps for x in driver.learner.updates)))
        self._seconds_per_round = max(_SECONDS_PER_ROUND, _SECONDS_PER_RUN * n_runs)
        self._epochs_per_call = 1
        self._paused_seconds = 0.0
        self._firsts: dict[int, tuple[int, float]] = {}
        """Each run's count and the time after its first call, which leaves compiling out."""

    def limits(self, progress: RunProgress, plan: Plan) -> Limits:
        """Returns how far a run may go in the next call."""
        count = progress.n_interactions
        n_epochs = min((plan.n_epochs or sys.maxsize) - progress.n_epochs, self._room(progress))
        stops = [plan.n_interactions, plan.next_report(count), plan.next_evaluation(count)]
        # Warm-up epochs are so much quicker that they say nothing of the others' speed.
        next_stop = min(stop for stop in (*stops, self._n_warmup) if stop and stop > count)
        return Limits(min(self._epochs_per_call, n_epochs), next_stop - count)

    def check_counters(self, progress: RunProgress) -> None:
        """Raises `UsageError` if another epoch could make a count of optimiser steps overflow."""
        if self._room(progress) <= 0:
            raise UsageError(
                f"A run takes at most {_MOST_STEPS:,} optimiser steps, and this one has come to "
                "that. It is saved. To go on, start a new run with init_from."
            )

    @contextlib.contextmanager
    def timing(self, runs: Mapping[int, RunProgress]) -> Iterator[None]:
        """Goes around a call that advances these runs, and notes their speed."""
        start, before = self._now(), [(x.n_epochs, x.n_interactions) for x in runs.values()]
        yield
        now, age, n_done, has_warmed_up = self._now(), None, 0, False
        for (index, progress), (n_epochs, count) in zip(runs.items(), before, strict=True):
            n_done, figures = max(n_done, progress.n_epochs - n_epochs), progress.figures
            if figures["startup_seconds"] is None:
                figures["startup_seconds"] = age = age or provenance.seconds_since_process_start()
            first_count, then = self._firsts.setdefault(index, (progress.n_interactions, now))
            if now > then:
                speed = (progress.n_interactions - first_count) / (now - then)
                figures["interactions_per_second"] = speed
            if count < self._n_warmup <= progress.n_interactions:
                has_warmed_up = True
                del self._firsts[index]
        epochs_per_round = n_done * self._seconds_per_round / max(now - start, 1e-6)
        self._epochs_per_call = 1 if has_warmed_up else max(math.ceil(epochs_per_round), 1)

    def agree(self, must_stop: bool, must_save: bool) -> tuple[bool, bool]:
        """Settles, among hosts that share a run, all that depends on their clocks or signals."""
        votes = self._placement.poll(
            [min(self._epochs_per_call, _MOST_STEPS), must_stop, must_save]
        )
        self._epochs_per_call = int(votes[:, 0].min())
        return bool(votes[:, 1].any()), bool(votes[:, 2].any())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stops the clock."""
        start = time.perf_counter()
        yield
        self._paused_seconds += time.perf_counter() - start

    def _room(self, progress: RunProgress) -> int:
        """Returns how many more epochs the counters can take."""
        n_counted = max(progress.n_optimizer_steps, progress.n_epochs)
        return (_MOST_STEPS - n_counted) // self._steps_per_epoch

    def _now(self) -> float:
        return time.perf_counter() - self._paused_seconds
