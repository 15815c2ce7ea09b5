"""`Run`: the loop around the engine, which reports, evaluates and saves."""

import contextlib
import dataclasses
import logging
import math
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext.engine import Driver, TrainState
from trax_rl_ext.engine.team import Order
from trax_rl_ext.errors import RunFolderError, TrainingError
from trax_rl_ext.records import provenance
from trax_rl_ext.records.metrics import Report
from trax_rl_ext.trainers.clocks import Speedometer, Stopwatch
from trax_rl_ext.trainers.keeper import Keeper
from trax_rl_ext.trainers.plan import Plan
from trax_rl_ext.trainers.standing import TIMINGS, Standing

EVAL_RETURN = "rl/eval_return"

_logger = logging.getLogger(__name__)


class Score(NamedTuple):
    """The outcome of one of a run's evaluations."""

    eval_return: float
    logs: Mapping[str, float] = {}
    """Further values for the report, by tag."""
    figures: Mapping[str, Any] = {}
    """Further entries of the summary."""
    episodes: Mapping[str, np.ndarray] | None = None
    """To keep in the run folder."""


Course = Generator[Order, tuple[TrainState, int], None]
"""Asks for epochs by yielding, so that the caller can serve several runs at once."""


@dataclasses.dataclass
class Pace:
    """What runs that train side by side have in common."""

    seconds_per_round: float
    must_stop: Callable[[], bool]
    last_round_seconds: float = 1.0
    stopwatch: Stopwatch = dataclasses.field(default_factory=Stopwatch)


@dataclasses.dataclass
class Run:
    """Takes a standing further."""

    driver: Driver
    standing: Standing
    keeper: Keeper | None
    """None if the run has no folder."""
    score: Callable[[], Score] | None
    n_warmup_interactions: int
    seed: int
    _epochs_per_call: int = 1

    def course(self, plan: Plan, pace: Pace) -> Course:
        """Trains up to the plan's totals, and saves before it ends or is stopped."""
        standing, keeper = self.standing, self.keeper
        plan = dataclasses.replace(plan)  # A callback may end this run's, and no other's.
        if len(epochs := np.unique(self.driver.placement.poll([standing.n_epochs]))) > 1:
            raise RunFolderError(
                f"The hosts would go on from different epochs, {epochs.tolist()}. Give all of them "
                "one output_dir that all can read."
            )
        with contextlib.ExitStack() as stack:
            if keeper is not None:
                stack.enter_context(keeper.locked())
            if plan.is_met(standing):
                _logger.info("The budget is already met, at %d steps.", standing.n_interactions)
                if keeper is not None and standing.n_epochs:
                    keeper.mark_finished()
                return
            # A score describes the weights that training is about to change.
            standing.figures = {k: v if k in TIMINGS else None for k, v in standing.figures.items()}
            write: Callable[[Report], None] = lambda report: None  # noqa: E731
            if keeper is not None:
                write = stack.enter_context(keeper.recording(plan.numbers))
            with self._saying_where_it_stopped():
                yield from self._loop(plan, pace, write)
                standing.check_finite()
                with pace.stopwatch.paused():
                    self._save("finished" if plan.is_met(standing) else "interrupted")
            if 0 < standing.n_interactions <= self.n_warmup_interactions:
                _logger.warning("Nothing is learned yet, since n_warmup_interactions is not past.")
            if keeper is not None and not plan.is_met(standing):
                _logger.warning("Saved in %s. Run the same again to resume.", keeper.folder.name)

    def _loop(self, plan: Plan, pace: Pace, write: Callable[[Report], None]) -> Course:
        standing, last_save, speed = self.standing, time.monotonic(), Speedometer(pace.stopwatch)
        must_stop, _ = self._agree(pace.must_stop(), False)
        while not (plan.is_met(standing) or must_stop):
            next_report = _next_multiple(standing.n_interactions, plan.report_every)
            next_eval = _next_multiple(standing.n_interactions, plan.eval_every)
            # Warm-up epochs are so much quicker that they say nothing of the others' speed.
            is_warming_up = standing.n_interactions < self.n_warmup_interactions
            warm = self.n_warmup_interactions if is_warming_up else sys.maxsize
            with self._saving_on_failure():
                yield from self._advance(plan, pace, min(next_report, next_eval, warm))
            standing.state.non_finite.raise_if_found()
            count, is_last = standing.n_interactions, plan.is_met(standing)
            if count >= warm and not is_last:
                speed, self._epochs_per_call = Speedometer(pace.stopwatch), 1
            if (rate := speed.update(count)) is not None:
                standing.figures["interactions_per_second"] = rate

            evaluates = count >= next_eval or (is_last and self.keeper is not None)
            if is_last or evaluates or count >= next_report:
                self._report(evaluates, pace, write)
                if self._is_told_to_end(plan, pace) and not is_last:
                    plan.n_epochs = standing.n_epochs
                    if not evaluates and self.keeper is not None:
                        self._evaluate(pace)
            interval = plan.checkpoint_every_seconds
            is_due = interval is not None and time.monotonic() - last_save >= interval
            must_stop, is_due = self._agree(pace.must_stop(), is_due)
            if is_due:
                with pace.stopwatch.paused():
                    self._save("running")
                last_save = time.monotonic()

    def _advance(self, plan: Plan, pace: Pace, next_stop: int) -> Course:
        standing, n_before = self.standing, self.standing.n_epochs
        n_epochs = min(self._epochs_per_call, (plan.n_epochs or sys.maxsize) - n_before)
        n_interactions = (
            min(next_stop, plan.n_interactions or sys.maxsize) - standing.n_interactions
        )
        standing.advance(*(yield Order(self.driver, standing.state, n_epochs, n_interactions)))
        n_done = standing.n_epochs - n_before
        self._epochs_per_call = math.ceil(n_done * pace.seconds_per_round / pace.last_round_seconds)
        if standing.figures["startup_seconds"] is None:
            standing.figures["startup_seconds"] = provenance.seconds_since_process_start()

    def _agree(self, must_stop: bool, must_save: bool) -> tuple[bool, bool]:
        """Settles all that depends on a host's own clock or signals."""
        votes = self.driver.placement.poll([self._epochs_per_call, must_stop, must_save])
        self._epochs_per_call = int(votes[:, 0].min())
        return bool(votes[:, 1].any()), bool(votes[:, 2].any())

    def _report(self, evaluates: bool, pace: Pace, write: Callable[[Report], None]) -> None:
        self.standing.check_finite()
        means = self.standing.means()
        write(self.standing.report(means | (self._evaluate(pace) if evaluates else {})))

    def _evaluate(self, pace: Pace) -> dict[str, float]:
        """Scores the policy and keeps it if it is the best. Returns the values for a report."""
        if self.score is None:
            return {}
        with pace.stopwatch.paused():
            with self._saving_on_failure():
                values = self._record(self.score())
            if self.keeper is not None:
                self.keeper.keep_if_best(values[EVAL_RETURN])
        return values

    def _is_told_to_end(self, plan: Plan, pace: Pace) -> bool:
        if plan.callback is None:
            return False
        with pace.stopwatch.paused(), self._saving_on_failure():
            answer = plan.callback({**self.standing.reports[-1], "seed": self.seed})
        # A tracker's own function may return any object.
        is_told = isinstance(answer, bool | np.bool_) and bool(answer)
        return bool(self.driver.placement.poll([is_told]).any())

    def _record(self, score: Score) -> dict[str, float]:
        """Keeps an evaluation's figures and episodes, and returns its values for the report."""
        if not math.isfinite(score.eval_return):
            raise TrainingError(
                f"{EVAL_RETURN} is not finite. Check the environment, or adapt in smaller steps."
            )
        self.standing.figures |= {"eval_return": score.eval_return, **score.figures}
        if self.keeper is not None and score.episodes is not None:
            self.keeper.keep_episodes(score.episodes)
        return {EVAL_RETURN: score.eval_return, **score.logs}

    def _save(self, status: str) -> None:
        if self.keeper is not None:
            self.keeper.save(status)

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """Keeps the epochs that are done when an environment raises."""
        try:
            yield
        except Exception:
            arrays = [x for x in jax.tree.leaves(self.standing.state) if isinstance(x, jax.Array)]
            # Saving takes all hosts, and the others know nothing of this failure.
            is_alone = self.driver.placement.n_hosts == 1
            if self.standing.n_epochs and is_alone and not any(x.is_deleted() for x in arrays):
                self._save("failed")
            raise

    @contextlib.contextmanager
    def _saying_where_it_stopped(self) -> Iterator[None]:
        try:
            yield
        except TrainingError as error:
            where = f"Training stopped at {self.standing.n_interactions:,} interactions."
            error.args = (f"{where} {error} Nothing broken was saved.",)
            raise


def _next_multiple(count: int, interval: int | None) -> int:
    return sys.maxsize if interval is None else (count // interval + 1) * interval
