"""`Standing`: how far a run has come, and all that must be kept for it to go on."""

import dataclasses
from typing import Any

import numpy as np

from trax_rl_ext.engine import Placement, TrainState, non_finite
from trax_rl_ext.records.arrays import named_arrays
from trax_rl_ext.records.metrics import STEP, Report

TIMINGS = ("startup_seconds", "interactions_per_second")
# Other metrics may be undefined on a batch without anything being wrong.
_VITAL_METRICS = ("metrics/policy_loss", "metrics/value_loss", "metrics/joint_loss")


@dataclasses.dataclass
class Standing:
    """The engine's state, and the counts that are too large for it."""

    placement: Placement
    state: TrainState
    n_epochs: int = 0
    n_interactions: int = 0
    n_trajectories: int = 0
    reports: list[Report] = dataclasses.field(default_factory=list)
    figures: dict[str, Any] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(["eval_return", *TIMINGS])
    )
    """Entries of the summary."""

    @property
    def learned(self) -> TrainState:
        """The state without its environments and buffer, on one of this host's devices."""
        return self.placement.local(self.state._replace(envs=(), buffer=()))

    def advance(self, state: TrainState, n_interactions: int) -> None:
        """Takes over the state after some more epochs."""
        self.state, self.n_epochs = state, int(state.epoch)
        self.n_interactions += n_interactions
        self.n_trajectories += (int(state.returns.n_episodes) - self.n_trajectories) % 2**32

    def means(self) -> dict[str, float]:
        """Returns the mean of each tag that has had a value since the last report."""
        totals = {tag: np.asarray(total).tolist() for tag, total in self.state.totals.items()}
        return {tag: total / count for tag, (total, count) in totals.items() if count}

    def report(self, means: dict[str, float]) -> Report:
        """Adds a report with these values, and begins the means of the next."""
        counts = {"rl/n_epochs": self.n_epochs, "rl/n_trajectories": self.n_trajectories}
        report = {STEP: self.n_interactions, **counts, **means}
        if (speed := self.figures["interactions_per_second"]) is not None:
            report["rl/n_interactions_per_second"] = speed
        self.reports.append(report)
        totals = {tag: np.zeros(2, total.dtype) for tag, total in self.state.totals.items()}
        self.state = self.state._replace(totals=self.placement.put_copies(totals))
        return report

    def latest(self, tag: str) -> float | None:
        """Returns the last mean, be it reported or not."""
        total, count = np.asarray(self.state.totals[tag]).tolist()
        if count:
            return total / count
        return next((report[tag] for report in reversed(self.reports) if tag in report), None)

    def check_finite(self) -> None:
        """Raises `TrainingError` for a fault, also one that no step has run into yet."""
        state = self.state
        state.non_finite.raise_if_found()
        learned = {
            "weight": state.variables.weights,
            "target weight": state.target_weights,
            "state": state.variables.state,
            "optimiser slot": state.slots,
        }
        for kind, tree in learned.items():
            for name, array in named_arrays(tree).items():
                if not np.isfinite(np.asarray(array)).all():
                    raise non_finite.in_learning(f"The {kind} {name}")
        for tag, mean in self.means().items():
            if tag in _VITAL_METRICS and not np.isfinite(mean):
                raise non_finite.in_learning(f"After the last step, {tag}")
