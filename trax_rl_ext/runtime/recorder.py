"""`Recorder`: keeps the folders of a population's runs, which it writes in the background."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np

from trax_rl_ext.records.metrics import Report
from trax_rl_ext.runtime.checkpointer import Checkpointer
from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.runtime.population import Population
from trax_rl_ext.runtime.run import Run
from trax_rl_ext.runtime.threads import Writer

_MOST_SYNCED = 32
"""Runs. For more, waiting for the disk would take longer than a short training."""
_MOST_WAITING_PER_RUN = 8


class Recorder:
    """Entering it locks the folders. Runs without one are passed over.

    Of hosts that share a run, all hand over their share of a state, and the first writes.
    """

    def __init__(self, population: Population, runs: Sequence[Run], plans: Sequence[Plan]) -> None:
        self._population, self._runs = population, runs
        self._checkpointers = {i: x.checkpointer for i, x in enumerate(runs) if x.checkpointer}
        for folder in (x.folder for x in self._checkpointers.values()):
            folder.checkpoints.syncs_all = folder.best_policy.syncs_all = len(runs) <= _MOST_SYNCED
        self._is_writer = population.placement.host == 0
        self._writer = Writer(_MOST_WAITING_PER_RUN * len(runs))
        self._running: set[int] = set()
        """The runs whose summaries say so."""
        self._failed: set[int] = set()
        # Before any tracing, since what that changes in the user's objects is no setting.
        text = functools.cache(lambda subject, **plan: subject.config.text({"train_rl": plan}))
        self._configs = {
            i: text(x.subject, **plans[i].numbers) for i, x in self._checkpointers.items()
        }

    def __enter__(self) -> Self:
        _allow_open_files(len(self._checkpointers))
        with contextlib.ExitStack() as locks:
            for checkpointer in self._checkpointers.values() if self._is_writer else ():
                locks.enter_context(checkpointer.locked())
            self._locks = locks.pop_all()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._locks:
            if isinstance(error, Exception):
                self._writer.wait()
            self._writer.close()
            for index in self._running:
                status = "failed" if isinstance(error, Exception) else "interrupted"
                self._checkpointers[index].mark(status)

    def begin(self, index: int) -> None:
        """Starts a run's logs."""
        progress, config = self._runs[index].progress, self._configs.get(index)
        self._write(index, self._begin, index, progress.snapshot(), [*progress.reports], config)

    def append(self, index: int, report: Report) -> None:
        """Logs a report."""
        self._write(index, lambda checkpointer: checkpointer.folder.append(report))

    def keep_episodes(self, index: int, episodes: Mapping[str, np.ndarray]) -> None:
        """Replaces those of the last evaluation."""
        self._write(index, lambda checkpointer: checkpointer.folder.write_episodes(episodes))

    def keep_best(self, evaluated: Iterable[int]) -> None:
        """Saves the policies of those of these runs that have never scored higher."""
        scores = {i: self._runs[i].progress.figures["eval_return"] for i in evaluated}
        own = self._checkpointers if self._is_writer else {}
        if best := [i for i, score in scores.items() if i in own and own[i].is_best(score)]:
            for index, state in zip(best, self._population.fetch(best, whole=False), strict=True):
                progress = self._runs[index].progress.snapshot()
                self._write(index, Checkpointer.save_best, progress, state)
            self._let_go_of_views()

    def save(self, statuses: Mapping[int, str]) -> None:
        """Takes these runs' states to the host together, and writes each to its own folder."""
        if indices := [index for index in statuses if index in self._checkpointers]:
            self.wait()  # So that the host holds one copy of the population at most.
            states = self._population.fetch(indices, whole=True)
            in_force = functools.cache(lambda subject: subject.config.in_force)
            for index, state in zip(indices, states, strict=True):
                progress = self._runs[index].progress.snapshot()
                settings = in_force(self._checkpointers[index].subject)
                self._write(index, self._save, index, (progress, state, settings), statuses[index])
            self._let_go_of_views()

    def mark_finished(self, index: int) -> None:
        """Notes that a run had met its budget before."""
        self._write(index, Checkpointer.mark_finished, self._runs[index].progress.snapshot())

    def mark_failed(self, index: int) -> None:
        """Notes that a run has ended without a save."""
        if self._is_writer and index in self._checkpointers:
            self._writer.submit(None, self._mark_failed, index)

    def take_errors(self) -> dict[int, Exception]:
        """Returns why writing has failed for some runs since this was last asked."""
        errors = {i: x for i, x in self._writer.errors.copy().items() if i not in self._failed}
        self._failed.update(errors)
        return errors

    def wait(self) -> None:
        """Returns once all is written."""
        self._writer.wait()

    def _write(self, index: int, job: Callable[..., None], *arguments: Any) -> None:
        if self._is_writer and index in self._checkpointers:
            self._writer.submit(index, job, self._checkpointers[index], *arguments)

    def _begin(self, checkpointer: Checkpointer, index: int, *arguments: Any) -> None:
        self._running.add(index)
        checkpointer.begin(*arguments)

    def _save(
        self, checkpointer: Checkpointer, index: int, saved: tuple[Any, Any, Any], status: str
    ) -> None:
        checkpointer.save(*saved, status)
        if status != "running":
            self._running.discard(index)

    def _mark_failed(self, index: int) -> None:
        self._checkpointers[index].mark("failed")
        self._running.discard(index)

    def _let_go_of_views(self) -> None:
        """On a CPU the states are not copied, and writing takes the cores that training would."""
        if self._population.placement.is_cpu:
            self.wait()


def _allow_open_files(n_locks: int) -> None:
    """The usual limit of 1,024 is a soft one, which a process may raise."""
    with contextlib.suppress(ImportError, ValueError):  # Windows has none, or the hard one is met.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < 2 * n_locks:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft + n_locks, hard))
