"""How far and how fast runs are: a bar on a terminal or in a notebook, or else plain lines."""

import statistics
import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from trax_rl_ext.engine.learning import RETURN
from trax_rl_ext.trainers.plan import Plan
from trax_rl_ext.trainers.standing import Standing

_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Counts the interactions or epochs of all runs together, with their mean return and speed."""

    def __init__(self, runs: Sequence[tuple[Standing, Plan]], is_shown: bool) -> None:
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        has_bar = is_shown and (sys.stderr.isatty() or is_notebook)
        self._standings = [standing for standing, _ in runs]
        self._by_epochs = any(plan.n_interactions is None for _, plan in runs)
        end = sum((x.n_epochs if self._by_epochs else x.n_interactions) or 0 for _, x in runs)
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

    def show(self, sound: Sequence[int], is_last: bool) -> None:
        """Shows the latest figures of the runs with these indices, as far as they are known."""
        is_due = is_last or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES
        if not self._bar.disable:
            self._bar.total = max(self._bar.total or 0, self._count())
            self._bar.set_postfix_str(", ".join(self._figures(sound)), refresh=False)
            self._bar.update(self._count() - self._bar.n)
        elif self._has_lines and is_due:
            line = [self._counter.format(self._count()), *self._figures(sound)]
            print(*line, sep=", ", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()

    def close(self) -> None:
        """Leaves the bar as it stands."""
        self._bar.close()

    def _count(self) -> int:
        return sum(x.n_epochs if self._by_epochs else x.n_interactions for x in self._standings)

    def _figures(self, indices: Sequence[int]) -> list[str]:
        standings = [self._standings[index] for index in indices]
        returns = [value for x in standings if (value := x.latest(RETURN)) is not None]
        speed = sum(x.figures["interactions_per_second"] or 0 for x in standings)
        figures = [f"return {statistics.fmean(returns):.5g}"] if returns else []
        return figures + ([f"{speed:,.0f} steps/s"] if speed else [])
