"""Measures the speed of training alone."""

import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    """Time without that of evaluating and saving."""

    def __init__(self) -> None:
        self._paused_seconds = 0.0

    def read(self) -> float:
        return time.perf_counter() - self._paused_seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._paused_seconds += time.perf_counter() - start


class Speedometer:
    """Interactions per second since the first update, which leaves compilation out."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._start: tuple[int, float] | None = None

    def update(self, count: int) -> float | None:
        if self._start is None:
            self._start = count, self._stopwatch.read()
            return None
        return (count - self._start[0]) / (self._stopwatch.read() - self._start[1])
