"""How far and how fast runs are: a bar on a terminal or in a notebook, or else plain lines."""

import statistics
import sys
import time
from collections.abc import Collection, Sequence

from tqdm import tqdm

from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.runtime.run_progress import RunProgress

_SECONDS_BETWEEN_LINES = 5.0


class ProgressBar:
    """Counts the interactions or epochs of all runs together, with their mean return and speed."""

    def __init__(self, runs: Sequence[RunProgress], plans: Sequence[Plan], is_shown: bool) -> None:
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        has_bar = is_shown and (sys.stderr.isatty() or is_notebook)
        self._runs = runs
        self._by_epochs = any(plan.n_interactions is None for plan in plans)
        end = sum((x.n_epochs if self._by_epochs else x.n_interactions) or 0 for x in plans)
        unit = "epochs" if self._by_epochs else "steps"
        unit += f" of {len(runs)} runs" if len(runs) > 1 else ""
        self._has_lines = is_shown and not has_bar
        self._counter = f"{{:,}}/{end:,} {unit}"
        self._last_line = time.monotonic()
        self._bar = tqdm(
            initial=self._count(),
            total=end,
            disable=not has_bar,
            dynamic_ncols=True,
            bar_format=f"{{percentage:3.0f}}%|{{bar}}| {{n:,}}/{{total:,}} {unit} "
            "[{elapsed}<{remaining}{postfix}]",
        )

    def show(self, failed: Collection[int], is_last: bool) -> None:
        """Shows the latest figures of the runs that have not failed, as far as they are known."""
        if len(failed) == len(self._runs):
            return
        is_due = is_last or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES
        if not self._bar.disable:
            self._bar.total = max(self._bar.total or 0, self._count())
            self._bar.set_postfix_str(", ".join(self._figures(failed)), refresh=False)
            self._bar.update(self._count() - self._bar.n)
        elif self._has_lines and is_due:
            line = [self._counter.format(self._count()), *self._figures(failed)]
            print(*line, sep=", ", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()

    def close(self) -> None:
        """Leaves the bar as it stands."""
        self._bar.close()

    def _count(self) -> int:
        return sum(x.n_epochs if self._by_epochs else x.n_interactions for x in self._runs)

    def _figures(self, failed: Collection[int]) -> list[str]:
        sound = [run for index, run in enumerate(self._runs) if index not in failed]
        returns = [run.latest_return for run in sound if run.latest_return is not None]
        speed = sum(run.figures["interactions_per_second"] or 0 for run in sound)
        figures = [f"return {statistics.fmean(returns):.5g}"] if returns else []
        return figures + ([f"{speed:,.0f} steps/s"] if speed else [])
