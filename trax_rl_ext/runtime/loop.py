"""The one training loop: advance, report, evaluate, save. Each run has its own folder and fate."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from trax_rl_ext.core import Score
from trax_rl_ext.errors import RunFolderError, TrainingError
from trax_rl_ext.runtime.pacing import Pacer
from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.runtime.population import Population
from trax_rl_ext.runtime.progress_bar import ProgressBar
from trax_rl_ext.runtime.recorder import Recorder
from trax_rl_ext.runtime.run import EVAL_RETURN, Run
from trax_rl_ext.runtime.run_progress import TIMINGS
from trax_rl_ext.runtime.signals import deferred_signals
from trax_rl_ext.runtime.tracking import Tracking
from trax_rl_ext.trackers.protocols import Tracker

_logger = logging.getLogger(__name__)


def train(
    population: Population,
    runs: Sequence[Run],
    plans: Sequence[Plan],
    show_progress: bool,
    trackers: Sequence[Tracker] = (),
    on_finish: Callable[[list[int]], None] = lambda indices: None,
) -> list[TrainingError | None]:
    """Trains each run up to its plan's totals, and returns why it diverged, if it did.

    A signal, or a failure of any other kind, has all runs save and stop, and is then raised.
    `on_finish` gets the runs that have just met their plans, while their states are still there.
    """
    tracking = Tracking(population, runs, plans, trackers)
    # In this order, the folders are whole and unlocked before any tracker is waited for.
    with deferred_signals() as signals, tracking, Recorder(population, runs, plans) as recorder:
        loop = _Loop(population, runs, plans, recorder, tracking)
        on_finish([index for index in range(len(runs)) if index not in loop.active])
        is_shown = show_progress and bool(loop.active) and population.placement.host == 0
        with contextlib.closing(ProgressBar([x.progress for x in runs], plans, is_shown)) as bar:
            while loop.active:
                due, evaluated = loop.advance()
                loop.report(due, evaluated)
                on_finish(loop.save(must_stop=bool(signals)))
                bar.show(failed=loop.errors.keys(), is_last=not loop.active)
        loop.finish()
    return [loop.errors.get(index) for index in range(len(runs))]  # type: ignore[misc]


class _Loop:
    """The steps of `train`. Runs are known by their indices."""

    def __init__(
        self,
        population: Population,
        runs: Sequence[Run],
        plans: Sequence[Plan],
        recorder: Recorder,
        tracking: Tracking,
    ) -> None:
        self._population, self._runs, self._plans = population, runs, plans
        self._recorder, self._tracking = recorder, tracking
        self._pacer = Pacer(population.driver, len(runs))
        self._told_to_end: set[int] = set()
        self._means: dict[int, dict[str, float]] = {}
        """Of the runs that have been found finite since they last advanced."""
        self.errors: dict[int, Exception] = {}
        self._check_hosts_agree()
        self.active = {i: run for i, run in enumerate(runs) if not plans[i].is_met(run.progress)}
        for run in self.active.values():
            self._pacer.check_counters(run.progress)
        _say_where_they_stand(runs, self.active.keys())
        if self.active:
            scored = (i for i, run in self.active.items() if run.score is not None)
            population.compile(any(runs[i].checkpointer or plans[i].eval_every for i in scored))
        # Only now, so that the writing shares Python with no tracing.
        for index, run in enumerate(runs):
            if index in self.active:
                # A score describes the weights that training is about to change.
                figures = run.progress.figures
                figures |= dict.fromkeys(figures.keys() - TIMINGS)
                recorder.begin(index)
            elif run.progress.n_epochs:
                recorder.mark_finished(index)
        tracking.begin()
        tracking.end({i: "finished" for i in range(len(runs)) if i not in self.active})
        self._last_save = time.monotonic()

    def advance(self) -> tuple[list[int], list[int]]:
        """Trains for about a second. Returns who is due to report, and who also to be evaluated."""
        before = {index: run.progress.n_interactions for index, run in self.active.items()}
        limits = {i: self._pacer.limits(x.progress, self._plans[i]) for i, x in self.active.items()}
        self._means.clear()
        next(iter(self.active.values())).configure()
        with self._pacer.timing({index: run.progress for index, run in self.active.items()}):
            for index, outcome in self._population.advance(limits).items():
                if isinstance(outcome, Exception):
                    self._fail(index, outcome, keeps_epochs=True)
                    continue
                self._runs[index].progress.advance(outcome)
                with self._attempt(index, keeps_epochs=False):
                    outcome.non_finite.raise_if_found()
        due, evaluated = [], []
        for index, run in self.active.items():
            plan, is_last = self._plans[index], self._is_finished(index)
            if run.progress.n_interactions >= plan.next_evaluation(before[index]) or (
                is_last and run.checkpointer is not None
            ):
                evaluated.append(index)
            elif not is_last and run.progress.n_interactions < plan.next_report(before[index]):
                continue
            due.append(index)
        return due, evaluated

    def report(self, due: list[int], evaluated: list[int]) -> None:
        """Logs these runs' means, and shows them to the callbacks."""
        self._check_finite(due)
        scores = self._evaluate(evaluated)
        if not (due := self._still_active(due)):
            return
        for index in due:
            report = self._runs[index].progress.report(self._means[index] | scores.get(index, {}))
            self._recorder.append(index, report)
        self._tracking.send_reports()
        self._population.clear_totals(due)
        ending = [i for i in due if self._callback_ends(i) and not self._is_finished(i)]
        self._told_to_end.update(ending)
        self._evaluate([i for i in ending if i not in scores and self._runs[i].checkpointer])

    def save(self, must_stop: bool) -> list[int]:
        """Ends runs that are finished or must stop, saves others if due, and returns the first."""
        self._take_write_errors()
        waited = time.monotonic() - self._last_save
        is_due = any(self._plans[index].is_time_to_save(waited) for index in self.active)
        must_stop, is_due = self._pacer.agree(must_stop or bool(self._grave_errors), is_due)
        others = "interrupted" if must_stop else "running" if is_due else None
        statuses = {i: "finished" if self._is_finished(i) else others for i in self.active}
        saved = [index for index, status in statuses.items() if status]
        self._check_finite(saved)
        with self._pacer.paused():
            self._recorder.save(
                {index: str(statuses[index]) for index in self._still_active(saved)}
            )
            # Now, since a stack goes on computing with the runs that have ended.
            finished = [index for index in self.active if statuses[index] == "finished"]
            self._tracking.end(dict.fromkeys(finished, "finished"))
        if is_due:
            self._last_save = time.monotonic()
        self.active = {i: run for i, run in self.active.items() if statuses[i] in (None, "running")}
        for index, run in list(self.active.items()):
            with self._attempt(index, keeps_epochs=True):
                self._pacer.check_counters(run.progress)
        return finished

    def finish(self) -> None:
        """Waits for the folders, and raises any failure that is not a run's divergence."""
        self._recorder.wait()
        self._take_write_errors()
        for error in self._grave_errors:
            raise error
        sound = {i: run for i, run in enumerate(self._runs) if i not in self.errors}
        n_warmup = self._population.driver.learner.n_warmup_interactions
        if any(0 < run.progress.n_interactions <= n_warmup for run in sound.values()):
            _logger.warning("Nothing is learned yet, since n_warmup_interactions is not past.")
        if names := [
            x.name for i, x in sound.items() if x.checkpointer and not self._is_finished(i)
        ]:
            _logger.warning("Saved in %s. Run the same again to resume.", _some(names))

    def _evaluate(self, indices: Iterable[int]) -> dict[int, dict[str, float]]:
        """Scores these runs and keeps the best policies. Returns the values for their reports."""
        indices = [i for i in self._still_active(indices) if self._runs[i].score is not None]
        values: dict[int, dict[str, float]] = {}
        with self._pacer.paused():
            batched: dict[int, Score] = {}
            if indices and self._population.can_evaluate:
                try:
                    batched = dict(zip(indices, self._population.evaluate(indices), strict=True))
                except Exception as error:
                    for index in indices:
                        self._fail(index, error, keeps_epochs=True)
            for index in self._still_active(indices):
                with self._attempt(index, keeps_epochs=True):
                    score = batched.get(index) or self._score_alone(self._runs[index])
                    values[index] = self._record(index, score)
            self._recorder.keep_best(values.keys())
        return values

    def _score_alone(self, run: Run) -> Score:
        assert run.score is not None
        run.configure()
        return run.score()

    def _record(self, index: int, score: Score) -> dict[str, float]:
        if not math.isfinite(score.eval_return):
            raise TrainingError(
                f"{EVAL_RETURN} is not finite. Check the environment, or adapt in smaller steps."
            )
        self._runs[index].progress.figures |= {"eval_return": score.eval_return, **score.figures}
        if score.episodes is not None:
            self._recorder.keep_episodes(index, score.episodes)
        return {EVAL_RETURN: score.eval_return, **score.logs}

    def _callback_ends(self, index: int) -> bool:
        run, callback, answer = self._runs[index], self._plans[index].callback, None
        if callback is None:
            return False
        with self._pacer.paused(), self._attempt(index, keeps_epochs=True):
            self._recorder.wait()  # It may look into the folder.
            run.configure()
            answer = callback({**run.progress.reports[-1], "seed": run.seed})
        # A tracker's own function may return any object.
        is_told = isinstance(answer, bool | np.bool_) and bool(answer)
        return index in self.active and bool(self._population.placement.poll([is_told]).any())

    def _check_finite(self, indices: Iterable[int]) -> None:
        """Fails the runs that hold a number which is not finite, and notes the others' means."""
        if unknown := [index for index in indices if index not in self._means]:
            for index, survey in zip(unknown, self._population.survey(unknown), strict=True):
                with self._attempt(index, keeps_epochs=False):
                    self._means[index] = survey.means(self._population.driver.signature)

    @contextlib.contextmanager
    def _attempt(self, index: int, keeps_epochs: bool) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(index, error, keeps_epochs)

    def _fail(self, index: int, error: Exception, keeps_epochs: bool) -> None:
        """Ends one run. With `keeps_epochs`, those that are done are saved if they are sound."""
        run, population = self._runs[index], self._population
        # Saving takes all hosts, and the others know nothing of this failure.
        can_save = population.placement.n_hosts == 1 and population.is_intact(index)
        if saves := keeps_epochs and can_save and run.progress.n_epochs > 0:
            self._check_finite([index])
            if index in self.errors:  # That explains this error too.
                return
        if isinstance(error, TrainingError):
            where = f"Training stopped at {run.progress.n_interactions:,} interactions."
            error.args = (f"{where} {error} Nothing broken was saved.",)
            if len(self._runs) > 1:
                _logger.warning("%s failed: %s", run.name, error)
        self.errors[index] = error
        self.active.pop(index, None)
        self._tracking.end({index: "failed"})
        if saves:
            self._recorder.save({index: "failed"})
        else:
            self._recorder.mark_failed(index)
        if population.placement.n_hosts > 1 and not isinstance(error, TrainingError):
            self._recorder.wait()
            raise error

    def _take_write_errors(self) -> None:
        for index, error in self._recorder.take_errors().items():
            self._fail(index, error, keeps_epochs=False)

    def _check_hosts_agree(self) -> None:
        epochs = np.unique(self._population.placement.poll([self._runs[0].progress.n_epochs]))
        if len(epochs) > 1:
            raise RunFolderError(
                f"The hosts would go on from different epochs, {epochs.tolist()}. Give all of them "
                "one output_dir that all can read."
            )

    def _is_finished(self, index: int) -> bool:
        return index in self._told_to_end or self._plans[index].is_met(self._runs[index].progress)

    def _still_active(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if index in self.active]

    @property
    def _grave_errors(self) -> list[Exception]:
        return [error for error in self.errors.values() if not isinstance(error, TrainingError)]


def _say_where_they_stand(runs: Sequence[Run], active: Iterable[int]) -> None:
    going_on = [runs[index] for index in active]
    if resumed := [x for x in going_on if x.checkpointer and x.checkpointer.is_resuming]:
        names, count = _some([x.name for x in resumed]), resumed[0].progress.n_interactions
        _logger.info("Resuming %s at %d interactions.", names, count)
    if not going_on:
        _logger.info("The budget is already met, at %d steps.", runs[0].progress.n_interactions)


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
