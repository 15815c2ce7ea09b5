"""`RunProgress`: how far a run has come, in counts that are too large for the device."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from trax_rl_ext.core import TrainState
from trax_rl_ext.core.algorithm import RETURN
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.core.state import mean_of
from trax_rl_ext.records.metrics import STEP, Report

TIMINGS = ("startup_seconds", "interactions_per_second")


class Counts(NamedTuple):
    """The few numbers that the host reads after each call."""

    n_new_interactions: Any
    n_epochs: Any
    n_episodes: Any
    """Modulo 2³²."""
    returns: Any
    """Their total since the last report."""
    n_steps: Mapping[str, Any]
    non_finite: NonFinite

    @classmethod
    def of(cls, state: TrainState, n_new_interactions: Any) -> "Counts":
        """Picks them from a state, or from a stack of states."""
        n_episodes, returns = state.returns.n_episodes, state.totals[RETURN]
        return cls(
            n_new_interactions, state.epoch, n_episodes, returns, state.n_steps, state.non_finite
        )


@dataclasses.dataclass
class RunProgress:
    """A run's counts, reports and figures."""

    n_epochs: int = 0
    n_interactions: int = 0
    n_trajectories: int = 0
    reports: list[Report] = dataclasses.field(default_factory=list)
    figures: dict[str, Any] = dataclasses.field(
        default_factory=lambda: dict.fromkeys(["eval_return", *TIMINGS])
    )
    """Entries of the summary."""
    latest_return: float | None = None
    """The last mean, be it reported or not."""
    n_optimizer_steps: int = 0
    """Of the update that has taken most."""

    def advance(self, counts: Counts) -> None:
        """Takes in some more epochs."""
        self.n_epochs = int(counts.n_epochs)
        self.n_interactions += int(counts.n_new_interactions)
        self.n_trajectories += (int(counts.n_episodes) - self.n_trajectories) % 2**32
        self.count_steps(counts.n_steps)
        if (mean := mean_of(counts.returns)) is not None:
            self.latest_return = mean

    def count_steps(self, n_steps: Mapping[str, Any]) -> None:
        """Takes in a state's counts of optimiser steps."""
        self.n_optimizer_steps = max(int(count) % 2**32 for count in n_steps.values())

    def report(self, means: dict[str, float]) -> Report:
        """Adds a report with these values."""
        counts = {"rl/n_epochs": self.n_epochs, "rl/n_trajectories": self.n_trajectories}
        report = {STEP: self.n_interactions, **counts, **means}
        if (speed := self.figures["interactions_per_second"]) is not None:
            report["rl/n_interactions_per_second"] = speed
        self.reports.append(report)
        return report

    def snapshot(self) -> Self:
        """Returns the counts and figures as they are now, for a thread that writes them later."""
        return dataclasses.replace(self, reports=[], figures=dict(self.figures))
