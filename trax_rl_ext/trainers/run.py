"""`Run`: the loop around the engine, which reports, evaluates, saves and resumes."""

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
from trax_rl_ext.engine import Driver, TrainState
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.records import provenance
from trax_rl_ext.records.checkpoints import fill
from trax_rl_ext.records.config_text import RunConfig
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.metrics import STEP, Report, read_reports
from trax_rl_ext.shapes import Tree
from trax_rl_ext.trainers.progress import Progress, Speedometer
from trax_rl_ext.trainers.signals import deferred_signals

EVAL_RETURN = "rl/eval_return"
# A compiled call cannot be interrupted, so each is sized to last about this long.
_SECONDS_PER_CALL = 1.0
# Other metrics may be undefined on a batch without anything being wrong.
_VITAL_METRICS = ("metrics/policy_loss", "metrics/value_loss", "metrics/joint_loss")
_TIMINGS = ("startup_seconds", "interactions_per_second")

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


@dataclasses.dataclass(frozen=True)
class Subject:
    """What a `Run` needs to know about the trainer that it serves."""

    identity: dict[str, Any]
    """What a run folder must agree with to be resumed."""
    config: RunConfig
    backend: str
    policy_update: str
    n_warmup_interactions: int
    stored_policy: Callable[[], tuple[dict[str, Any], Tree]]
    score: Callable[[], Score] | None


class Run:
    """The state of training and its record. It resumes what is in `folder`."""

    def __init__(self, driver: Driver, subject: Subject, folder: RunFolder | None) -> None:
        self._driver = driver
        self._subject = subject
        self._folder = folder
        self.state: TrainState = driver.init(subject.identity["seed"])
        self.n_epochs = 0
        self.n_interactions = 0
        self.reports: list[Report] = []
        self._epochs_per_call = 1
        self._figures: dict[str, Any] = dict.fromkeys(["eval_return", *_TIMINGS])
        self._saved_epoch: int | None = None
        if folder is not None:
            folder.check_is_ours()
            if folder.checkpoints.latest() is not None:
                self._restore(folder)

    def train(self, plan: Plan, show_progress: bool) -> None:
        """Trains up to the plan's totals, and saves before it returns or is interrupted."""
        self._check_no_other_writer()
        if self._is_finished(plan):
            _logger.info("The budget is already met, at %d interactions.", self.n_interactions)
            if self._folder is not None and self.n_epochs:
                self._folder.write_summary(self._folder.read_summary() | self._summary("finished"))
            return
        # A score describes the weights that training is about to change.
        self._figures = dict.fromkeys(self._figures) | {k: self._figures[k] for k in _TIMINGS}
        with deferred_signals() as signals, contextlib.ExitStack() as stack:
            write: Callable[[Report], None] = lambda report: None  # noqa: E731
            if self._folder is not None:
                config = self._subject.config.text({"train_rl": dataclasses.asdict(plan)})
                recording = self._folder.recording(self._summary("running"), config, self.reports)
                write = stack.enter_context(recording).write
            by_epochs = plan.n_interactions is None
            progress = Progress(
                self.n_epochs if by_epochs else self.n_interactions,
                plan.n_interactions or plan.n_epochs or 0,
                "epochs" if by_epochs else "steps",
                show_progress,
            )
            try:
                with contextlib.closing(progress):
                    self._loop(plan, write, progress, signals)
                self._save("finished" if self._is_finished(plan) else "interrupted")
            except BaseException as error:
                self._mark("failed" if isinstance(error, Exception) else "interrupted")
                raise
            if 0 < self.n_interactions <= self._subject.n_warmup_interactions:
                _logger.warning("Nothing is learned yet, since n_warmup_interactions is not past.")
            if signals and self._folder is not None:
                _logger.warning("Saved in %s. Run the same again to resume.", self._folder.path)

    def _loop(
        self, plan: Plan, write: Callable[[Report], None], progress: Progress, signals: list[int]
    ) -> None:
        last_save = time.monotonic()
        speed = Speedometer()
        while not (self._is_finished(plan) or signals):
            next_report = _next_multiple(self.n_interactions, plan.report_every)
            next_eval = _next_multiple(self.n_interactions, plan.eval_every)
            # Warm-up epochs are so much quicker that they say nothing of the others' speed.
            is_warming_up = self.n_interactions < self._subject.n_warmup_interactions
            warm = self._subject.n_warmup_interactions if is_warming_up else sys.maxsize
            with self._saving_on_failure():
                self._advance(plan, min(next_report, next_eval, warm))
            if is_warming_up and self.n_interactions >= warm and not self._is_finished(plan):
                speed, self._epochs_per_call = Speedometer(), 1
            if (rate := speed.update(self.n_interactions)) is not None:
                self._figures["interactions_per_second"] = rate
            means = self._check_and_average()

            is_last = self._is_finished(plan)
            evaluates = self.n_interactions >= next_eval or (is_last and self._folder is not None)
            if evaluates and self._subject.score is not None:
                with speed.paused(), self._saving_on_failure():
                    means |= self._record(self._subject.score())
            if is_last or evaluates or self.n_interactions >= next_report:
                write(self._report(means))
            progress.show(
                self.n_epochs if plan.n_interactions is None else self.n_interactions,
                means.get("rl/avg_return", self._latest("rl/avg_return")),
                self._figures["interactions_per_second"],
                is_last,
            )
            interval = plan.checkpoint_every_seconds
            if interval is not None and time.monotonic() - last_save >= interval:
                with speed.paused():
                    self._save("running")
                last_save = time.monotonic()

    def _record(self, score: Score) -> dict[str, float]:
        """Keeps an evaluation's figures and episodes, and returns its values for the report."""
        self._figures |= {"eval_return": score.eval_return, **score.figures}
        if self._folder is not None and score.episodes is not None:
            self._folder.write_episodes(score.episodes)
        return {EVAL_RETURN: score.eval_return, **score.logs}

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """Keeps the epochs that are done when an environment raises."""
        try:
            yield
        except Exception:
            is_used_up = any(array.is_deleted() for array in jax.tree.leaves(self.state))
            if self.n_epochs and not is_used_up:
                self._save("failed")
            raise

    def _check_no_other_writer(self) -> None:
        if self._folder is not None and self._folder.checkpoints.latest() != self._saved_epoch:
            raise RunFolderError(
                f"The checkpoints in {self._folder.path} have changed since this trainer read "
                "them. Make a new trainer to go on from there, or give each its own output_dir."
            )

    def _advance(self, plan: Plan, next_stop: int) -> None:
        n_epochs = min(self._epochs_per_call, (plan.n_epochs or sys.maxsize) - self.n_epochs)
        n_interactions = min(next_stop, plan.n_interactions or sys.maxsize) - self.n_interactions
        start = time.monotonic()
        self.state, n_taken = self._driver.advance(self.state, n_epochs, n_interactions)
        seconds = time.monotonic() - start
        n_done = int(self.state.epoch) - self.n_epochs
        self.n_epochs += n_done
        self.n_interactions += n_taken
        self._epochs_per_call = max(1, int(n_done * _SECONDS_PER_CALL / max(seconds, 1e-6)))
        if self._figures["startup_seconds"] is None:
            self._figures["startup_seconds"] = provenance.seconds_since_process_start()

    def _check_and_average(self) -> dict[str, float]:
        """Returns the mean of each tag that has had a value since the last report."""
        totals = {tag: np.asarray(total).tolist() for tag, total in self.state.totals.items()}
        means = {tag: total / count for tag, (total, count) in totals.items() if count}
        broken = [tag for tag, mean in means.items() if not math.isfinite(mean)]
        if any(tag in _VITAL_METRICS or not tag.startswith("metrics/") for tag in broken):
            raise TrainingError(
                f"Training stopped at {self.n_interactions:,} interactions, since these are not "
                f"finite: {', '.join(broken)}. Check the environment's observations and rewards "
                "and your own losses, or lower the learning rate. Nothing broken was saved."
            )
        return means

    def _report(self, means: dict[str, float]) -> Report:
        report = {
            STEP: self.n_interactions,
            "rl/n_epochs": self.n_epochs,
            "rl/n_trajectories": int(self.state.returns.n_episodes),
            **means,
        }
        if (speed := self._figures["interactions_per_second"]) is not None:
            report["rl/n_interactions_per_second"] = speed
        self.reports.append(report)
        totals = {tag: np.zeros(2, total.dtype) for tag, total in self.state.totals.items()}
        self.state = self.state._replace(totals=jax.device_put(totals))
        return report

    def _latest(self, tag: str) -> float | None:
        return next((report[tag] for report in reversed(self.reports) if tag in report), None)

    def _is_finished(self, plan: Plan) -> bool:
        budgets = ((plan.n_epochs, self.n_epochs), (plan.n_interactions, self.n_interactions))
        return any(budget is not None and done >= budget for budget, done in budgets)

    def _summary(self, status: str) -> dict[str, Any]:
        return {
            "status": status,
            **self._subject.identity,
            "backend": self._subject.backend,
            "n_interactions": self.n_interactions,
            "n_epochs": self.n_epochs,
            "n_updates": int(self.state.n_steps[self._subject.policy_update]),
            **self._figures,
            "weights_sha256": provenance.sha256(self.state.variables.weights),
            **provenance.provenance(),
        }

    def _mark(self, status: str) -> None:
        """Changes only the status, since the rest of the summary describes the last checkpoint."""
        if self._folder is not None:
            with contextlib.suppress(RunFolderError):  # The error under way says more.
                self._folder.write_summary(self._folder.read_summary() | {"status": status})

    def _save(self, status: str) -> None:
        if self._folder is None:
            return
        if self._saved_epoch != self.n_epochs:
            description, variables = self._subject.stored_policy()
            facts = {
                "identity": self._subject.identity,
                "n_interactions": self.n_interactions,
                "figures": self._figures,
                "totals": {tag: total.tolist() for tag, total in self.state.totals.items()},
                "policy": description,
            }
            self._folder.checkpoints.save(
                self.n_epochs,
                facts,
                state=self.state._replace(totals={}),
                policy=variables,
            )
            self._saved_epoch = self.n_epochs
        self._folder.write_summary(self._summary(status))

    def _restore(self, folder: RunFolder) -> None:
        advice = "Resume it with its own config.gin and seed, or give a new output_dir."
        facts, arrays = folder.checkpoints.load("state")
        for name, value in self._subject.identity.items():
            if facts["identity"][name] != value:
                raise RunFolderError(
                    f"{folder.path} holds a run whose {name} is {facts['identity'][name]}, "
                    f"not {value}. {advice}"
                )
        if changes := self._subject.config.changes_from(folder.read_config()):
            _logger.warning(
                "The run in %s had other settings: %s.", folder.path, "; ".join(changes)
            )
        # Totals are kept apart, so that a resumed run may have other metrics.
        totals = {
            tag: np.array(facts["totals"].get(tag, (0, 0)), total.dtype)
            for tag, total in self.state.totals.items()
        }
        state = fill(self.state._replace(totals={}), arrays, advice)
        self.state = jax.device_put(state._replace(totals=totals))
        self.n_epochs = self._saved_epoch = int(self.state.epoch)
        self.n_interactions = facts["n_interactions"]
        self.reports = read_reports(folder.path, self.n_interactions)
        self._figures = facts["figures"]
        _logger.info("Resuming %s at %d interactions.", folder.path, self.n_interactions)


def _next_multiple(count: int, interval: int | None) -> int:
    return sys.maxsize if interval is None else (count // interval + 1) * interval
