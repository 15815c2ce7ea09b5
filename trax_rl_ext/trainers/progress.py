"""How far and how fast a run is: a bar on a terminal or in a notebook, or else plain lines."""

import contextlib
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Counts interactions or epochs from `start` to `end`, with the return and the speed."""

    def __init__(self, start: int, end: int, unit: str, is_shown: bool) -> None:
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        has_bar = is_shown and (sys.stderr.isatty() or is_notebook)
        self._has_lines = is_shown and not has_bar
        self._counter = f"{{:,}}/{end:,} {unit}"
        self._last_line = time.monotonic()
        self._bar = tqdm(
            initial=start,
            total=end,
            disable=not has_bar,
            dynamic_ncols=True,
            bar_format=f"{{percentage:3.0f}}%|{{bar}}| {{n:,}}/{{total:,}} {unit} "
            "[{elapsed}<{remaining}{postfix}]",
        )

    def show(
        self, count: int, avg_return: float | None, speed: float | None, is_last: bool
    ) -> None:
        """Shows the latest figures. Those that are not known yet are left out."""
        figures = [] if avg_return is None else [f"return {avg_return:.5g}"]
        figures += [] if speed is None else [f"{speed:,.0f} steps/s"]
        if not self._bar.disable:
            self._bar.total = max(self._bar.total or 0, count)
            self._bar.set_postfix_str(", ".join(figures), refresh=False)
            self._bar.update(count - self._bar.n)
        is_due = is_last or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES
        if self._has_lines and is_due:
            print(self._counter.format(count), *figures, sep=", ", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()

    def close(self) -> None:
        """Leaves the bar as it stands."""
        self._bar.close()


class Speedometer:
    """Interactions per second since the first update, which leaves compilation out."""

    def __init__(self) -> None:
        self._start_time = 0.0
        self._start_count: int | None = None

    def update(self, count: int) -> float | None:
        if self._start_count is None:
            self._start_time, self._start_count = time.perf_counter(), count
            return None
        return (count - self._start_count) / (time.perf_counter() - self._start_time)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._start_time += time.perf_counter() - start
