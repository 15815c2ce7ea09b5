"""Holds back Ctrl-C and SIGTERM until training is at a point where it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields the list of signals received. The first is raised again when the block ends.

    A second signal acts at once, for when the block hangs.
    """
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    # Only the main thread may set handlers, and one that Python did not set cannot be put back.
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
    handlers = {k: v for k, v in handlers.items() if v not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, frame: Any) -> None:
        received.append(number)
        restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield received
    finally:
        restore()
    if received:
        signal.raise_signal(received[0])
