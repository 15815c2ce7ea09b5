"""The threads on which programs are compiled, runs are advanced and files are written."""

import collections
import functools
import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from trax_rl_ext.core import compiling

_T = TypeVar("_T")


def compile_meanwhile(
    traced: Any, options: Callable[[Any], compiling.Options]
) -> Callable[..., Any]:
    """Returns a traced function, whose first call waits for it to be compiled on another thread.

    XLA leaves Python free to trace the next one meanwhile.
    """
    compiled = _pool().submit(traced.lower().compile, options(traced))

    def call(*arguments: Any) -> Any:
        with jax.disable_jit(False):  # It has been traced, so there is nothing left to debug.
            return compiled.result()(*arguments)

    return call


def threaded_map() -> Callable[..., Any]:
    """Returns a `map` that uses all cores, unless that would change what it computes."""
    return _pool().map if _others_compute_alike() else map


def meanwhile(job: Callable[[], _T]) -> Callable[[], _T]:
    """Begins a job on another thread, if that computes alike. Calling the result waits for it."""
    return _pool().submit(job).result if _others_compute_alike() else functools.cache(job)


def _others_compute_alike() -> bool:
    # What a `with` block of JAX's has set, such as debug_nans, holds in this thread alone.
    ours, theirs = jax.config.values, _pool().submit(lambda: jax.config.values).result()
    return bool(ours == theirs and not ours["jax_disable_jit"])


@functools.cache
def _pool() -> ThreadPoolExecutor:
    # More than the cores, so that three runs keep two busy.
    return ThreadPoolExecutor(max(2 * (os.cpu_count() or 1), jax.local_device_count()))


class Writer:
    """Does jobs in the background, in order. After one fails, its owner's others are dropped."""

    def __init__(self, most_waiting: int) -> None:
        self.errors: dict[Any, Exception] = {}
        """By owner."""
        self._most_waiting = most_waiting
        self._thread = ThreadPoolExecutor(1)
        self._waiting: collections.deque[Future[None]] = collections.deque()

    def submit(self, owner: Hashable, job: Callable[..., None], *arguments: Any) -> None:
        """Adds a job. It returns at once, unless the disk has fallen far behind."""

        def attempt() -> None:
            if owner not in self.errors:
                try:
                    job(*arguments)
                except Exception as error:
                    self.errors[owner] = error

        self._waiting.append(self._thread.submit(attempt))
        if len(self._waiting) > self._most_waiting:
            self._waiting.popleft().result()

    def wait(self) -> None:
        """Returns once all jobs are done."""
        if self._waiting:
            self._waiting[-1].result()
        self._waiting.clear()

    def close(self) -> None:
        """Finishes the job under way, and drops the rest."""
        self._thread.shutdown(cancel_futures=True)
