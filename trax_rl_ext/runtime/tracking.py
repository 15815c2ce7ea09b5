"""`Tracking`: gives trackers the settings, the reports and the final policies of a population."""

import functools
import hashlib
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import jax
import numpy as np

from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.runtime.feeding import Ending, Feeder, Source
from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.runtime.population import Population
from trax_rl_ext.runtime.run import Run
from trax_rl_ext.trackers.protocols import RunCard, Status, Tracker

_logger = logging.getLogger(__name__)


class Tracking:
    """Making one checks the trackers, and leaving it waits for them. With none it does nothing."""

    def __init__(
        self,
        population: Population,
        runs: Sequence[Run],
        plans: Sequence[Plan],
        trackers: Sequence[Tracker],
    ) -> None:
        self._population, self._runs = population, runs
        self._trackers = trackers if population.placement.host == 0 else ()
        self._sources: dict[int, Source] = {}
        self._feeders: list[Feeder] = []
        if not self._trackers:
            return
        _refuse_working_inside(runs)
        for tracker in self._trackers:
            _prepare(tracker)
        self._sources = {i: Source(_card(x), x.progress.reports) for i, x in enumerate(runs)}
        text = functools.cache(lambda subject, **plan: subject.config.text({"train_rl": plan}))
        self._configs = [text(x.subject(), **y.numbers) for x, y in zip(runs, plans, strict=True)]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        status: Status = "failed" if isinstance(error, Exception) else "interrupted"
        self.end(dict.fromkeys(self._sources, status))
        for feeder in self._feeders:  # After a second Ctrl-C, nobody wants to wait.
            feeder.close(waits=isinstance(error, Exception | None))

    def begin(self) -> None:
        """Opens the trackers' runs. Call it once the folders are locked."""
        self._feeders = [Feeder(x, list(self._sources.values())) for x in self._trackers]
        self.send_reports()

    def send_reports(self) -> None:
        """Has the new ones sent, in the background."""
        for feeder in self._feeders:
            feeder.wake()

    def end(self, statuses: Mapping[int, Status]) -> None:
        """Ends these runs, unless they have ended. Those that are finished send their policies."""
        open_ones = [i for i in statuses if i in self._sources and not self._sources[i].ending]
        finished = [index for index in open_ones if statuses[index] == "finished"]
        policies = self._policies(finished) if finished else {}
        for index in open_ones:
            self._sources[index].ending = Ending(statuses[index], policies.get(index))
        if open_ones:
            self.send_reports()

    def _policies(self, indices: list[int]) -> dict[int, Any]:
        """Takes them from the population, so that no file of a run folder is ever sent."""
        policies = {}
        for index, state in zip(indices, self._population.fetch(indices, whole=False), strict=True):
            subject, progress = self._runs[index].subject(), self._runs[index].progress
            facts = {
                "n_interactions": progress.n_interactions,
                "policy": subject.policy_description,
            }
            # Copies, since on a CPU these are views of arrays that training may use again.
            arrays = jax.tree.map(np.array, subject.policy_arrays(state))
            parts = progress.n_epochs, facts, arrays, self._configs[index]
            policies[index] = functools.partial(_write_policy, *parts)
        return policies


def _prepare(tracker: Tracker) -> None:
    try:
        tracker.prepare()
    except UsageError:
        raise
    except Exception as error:  # It may be an outage. If it lasts, the feeder says so.
        _logger.debug("%s is not ready: %s", type(tracker).__name__, error)


def _refuse_working_inside(runs: Sequence[Run]) -> None:
    here = Path.cwd()
    for folder in (run.checkpointer.folder for run in runs if run.checkpointer):
        if here.is_relative_to(folder.path.resolve()):
            raise UsageError(
                f"The working directory is inside the run folder {folder.name}, whose files could "
                "then tell a tracker where to send data. Run this from outside that folder."
            )


def _card(run: Run) -> RunCard:
    # A digest, so that a stranger's folder cannot name some other run of the user's.
    key = hashlib.sha256(f"tracker {run.run_id}".encode()).hexdigest()[:24]
    settings = run.subject().flat_settings(run.seed)
    about = "" if run.checkpointer else f"{settings['trainer']} on {settings['env']}: "
    group = None if run.group is None else _without_password(about + run.group).rstrip(": ")
    return RunCard(key, _without_password(about + run.name), group, settings)


def _without_password(name: str) -> str:
    return re.sub(r"://[^/]*:[^/]*@", "://", name)


def _write_policy(epoch: int, facts: dict[str, Any], arrays: Any, config: str, path: Path) -> None:
    """Writes what `load_policy`, `evaluate` and `export` read of a run folder."""
    RunFolder(path).checkpoints.save(epoch, facts, policy=arrays)
    (path / "config.gin").write_text(config, encoding="utf-8")
