"""`Run`: the loop around the engine, which reports, evaluates and saves."""

import contextlib
import dataclasses
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext.checks import Count, NonNegative, Size, check
from trax_rl_ext.engine import Driver
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.records import provenance
from trax_rl_ext.records.metrics import Report
from trax_rl_ext.trainers.keeper import Keeper
from trax_rl_ext.trainers.progress import Progress, Speedometer
from trax_rl_ext.trainers.signals import deferred_signals
from trax_rl_ext.trainers.standing import TIMINGS, Standing

EVAL_RETURN = "rl/eval_return"
# A compiled call cannot be interrupted, so each is sized to last about this long.
_SECONDS_PER_CALL = 1.0

_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Plan:
    """When a run ends, and how often it does what never changes its learning."""

    n_epochs: Count | None
    n_interactions: Count | None
    report_every: Size = 5000
    eval_every: Size | None = None
    checkpoint_every_seconds: NonNegative | None = 300.0

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            setattr(self, field.name, check(field.name, getattr(self, field.name), field.type))
        if self.n_epochs is None and self.n_interactions is None:
            raise UsageError(
                "Training needs a budget. Give n_interactions or n_epochs (in gin: "
                "train_rl.n_interactions = 100_000)."
            )


class Score(NamedTuple):
    """The outcome of one of a run's evaluations."""

    eval_return: float
    logs: Mapping[str, float] = {}
    """Further values for the report, by tag."""
    figures: Mapping[str, Any] = {}
    """Further entries of the summary."""
    episodes: Mapping[str, np.ndarray] | None = None
    """To keep in the run folder."""


@dataclasses.dataclass
class Run:
    """Takes a standing further."""

    driver: Driver
    standing: Standing
    keeper: Keeper | None
    """None if the run has no folder."""
    score: Callable[[], Score] | None
    n_warmup_interactions: int
    _epochs_per_call: int = 1

    def train(self, plan: Plan, show_progress: bool) -> None:
        """Trains up to the plan's totals, and saves before it returns or is interrupted."""
        standing, keeper = self.standing, self.keeper
        with deferred_signals() as signals, contextlib.ExitStack() as stack:
            if keeper is not None:
                stack.enter_context(keeper.locked())
            if self._is_finished(plan):
                _logger.info("The budget is already met, at %d steps.", standing.n_interactions)
                if keeper is not None and standing.n_epochs:
                    keeper.mark_finished()
                return
            # A score describes the weights that training is about to change.
            standing.figures = {k: v if k in TIMINGS else None for k, v in standing.figures.items()}
            write: Callable[[Report], None] = lambda report: None  # noqa: E731
            if keeper is not None:
                write = stack.enter_context(keeper.recording(dataclasses.asdict(plan)))
            total = plan.n_interactions or plan.n_epochs or 0
            unit = "epochs" if plan.n_interactions is None else "steps"
            progress = Progress(self._count(plan), total, unit, show_progress)
            with contextlib.closing(progress), self._saying_where_it_stopped():
                self._loop(plan, write, progress, signals)
                standing.check_finite()
                self._save("finished" if self._is_finished(plan) else "interrupted")
            if 0 < standing.n_interactions <= self.n_warmup_interactions:
                _logger.warning("Nothing is learned yet, since n_warmup_interactions is not past.")
            if signals and keeper is not None:
                _logger.warning("Saved in %s. Run the same again to resume.", keeper.folder.path)

    def _loop(
        self, plan: Plan, write: Callable[[Report], None], progress: Progress, signals: list[int]
    ) -> None:
        standing, last_save, speed = self.standing, time.monotonic(), Speedometer()
        while not (self._is_finished(plan) or signals):
            next_report = _next_multiple(standing.n_interactions, plan.report_every)
            next_eval = _next_multiple(standing.n_interactions, plan.eval_every)
            # Warm-up epochs are so much quicker that they say nothing of the others' speed.
            is_warming_up = standing.n_interactions < self.n_warmup_interactions
            warm = self.n_warmup_interactions if is_warming_up else sys.maxsize
            with self._saving_on_failure():
                self._advance(plan, min(next_report, next_eval, warm))
            standing.state.fault.raise_if_found()
            count, is_last = standing.n_interactions, self._is_finished(plan)
            if count >= warm and not is_last:
                speed, self._epochs_per_call = Speedometer(), 1
            if (rate := speed.update(count)) is not None:
                standing.figures["interactions_per_second"] = rate

            means = standing.means()
            evaluates = count >= next_eval or (is_last and self.keeper is not None)
            if is_last or evaluates or count >= next_report:
                standing.check_finite()
                if evaluates and self.score is not None:
                    with speed.paused(), self._saving_on_failure():
                        means |= self._record(self.score())
                write(standing.report(means))
            if EVAL_RETURN in means and self.keeper is not None:
                with speed.paused():
                    self.keeper.keep_if_best(means[EVAL_RETURN])
            avg_return = means.get("rl/avg_return", standing.latest("rl/avg_return"))
            progress.show(
                self._count(plan), avg_return, standing.figures["interactions_per_second"], is_last
            )
            interval = plan.checkpoint_every_seconds
            if interval is not None and time.monotonic() - last_save >= interval:
                with speed.paused():
                    self._save("running")
                last_save = time.monotonic()

    def _advance(self, plan: Plan, next_stop: int) -> None:
        standing, n_before = self.standing, self.standing.n_epochs
        n_epochs = min(self._epochs_per_call, (plan.n_epochs or sys.maxsize) - n_before)
        n_interactions = (
            min(next_stop, plan.n_interactions or sys.maxsize) - standing.n_interactions
        )
        start = time.monotonic()
        standing.advance(*self.driver.advance(standing.state, n_epochs, n_interactions))
        seconds = max(time.monotonic() - start, 1e-6)
        n_done = standing.n_epochs - n_before
        self._epochs_per_call = max(1, int(n_done * _SECONDS_PER_CALL / seconds))
        if standing.figures["startup_seconds"] is None:
            standing.figures["startup_seconds"] = provenance.seconds_since_process_start()

    def _record(self, score: Score) -> dict[str, float]:
        """Keeps an evaluation's figures and episodes, and returns its values for the report."""
        if not math.isfinite(score.eval_return):
            raise TrainingError(
                f"{EVAL_RETURN} is not finite. Check the environment, or adapt in smaller steps."
            )
        self.standing.figures |= {"eval_return": score.eval_return, **score.figures}
        if self.keeper is not None and score.episodes is not None:
            self.keeper.folder.write_episodes(score.episodes)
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
            is_used_up = any(array.is_deleted() for array in jax.tree.leaves(self.standing.state))
            if self.standing.n_epochs and not is_used_up:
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

    def _count(self, plan: Plan) -> int:
        by_epochs = plan.n_interactions is None
        return self.standing.n_epochs if by_epochs else self.standing.n_interactions

    def _is_finished(self, plan: Plan) -> bool:
        done = self.standing.n_epochs, self.standing.n_interactions
        budgets = zip((plan.n_epochs, plan.n_interactions), done, strict=True)
        return any(budget is not None and count >= budget for budget, count in budgets)


def _next_multiple(count: int, interval: int | None) -> int:
    return sys.maxsize if interval is None else (count // interval + 1) * interval
