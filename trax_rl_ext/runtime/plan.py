"""`Plan`: a run's budget and intervals."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

from trax_rl_ext.checks import Count, Factory, NonNegative, Size, check
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime.run_progress import RunProgress

Callback = Callable[[dict[str, Any]], Any]


@dataclasses.dataclass
class Plan:
    """When a run ends, and how often it does what never changes its learning."""

    n_epochs: Count | None = None
    n_interactions: Count | None = None
    report_every: Size = 5000
    eval_every: Size | None = None
    checkpoint_every_seconds: NonNegative | None = 300.0
    callback: Factory | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            setattr(self, field.name, check(field.name, getattr(self, field.name), field.type))
        if self.n_epochs is None and self.n_interactions is None:
            raise UsageError(
                "Training needs a budget. Give n_interactions or n_epochs (in gin: "
                "train_rl.n_interactions = 100_000)."
            )

    @property
    def numbers(self) -> dict[str, Any]:
        """What a run's config records."""
        return {name: value for name, value in vars(self).items() if name != "callback"}

    def is_met(self, progress: RunProgress) -> bool:
        """Whether either budget is used up."""
        budgets = (self.n_epochs, progress.n_epochs), (self.n_interactions, progress.n_interactions)
        return any(budget is not None and count >= budget for budget, count in budgets)

    def next_report(self, n_interactions: int) -> int:
        """Returns the count at or past which the report after this count is due."""
        return _next_multiple(n_interactions, self.report_every)

    def next_evaluation(self, n_interactions: int) -> int:
        """Returns the count at or past which the evaluation after this count is due."""
        return _next_multiple(n_interactions, self.eval_every)

    def is_time_to_save(self, seconds_since_last: float) -> bool:
        """Whether a checkpoint is due."""
        interval = self.checkpoint_every_seconds
        return interval is not None and seconds_since_last >= interval


def _next_multiple(count: int, interval: int | None) -> int:
    return sys.maxsize if interval is None else (count // interval + 1) * interval
