"""Errors that name the function of an algorithm which failed, or returned the wrong thing."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

from trax_rl_ext import shapes
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.diagnostics import explain


def name_of(function: Any) -> str:
    """Returns what an error calls a function, or an object that is called as one."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


@contextlib.contextmanager
def blaming(culprit: Any) -> Iterator[None]:
    """Turns an exception into a `UsageError` that names this function, or has this label."""
    try:
        yield
    except (UsageError, FloatingPointError):  # jax_debug_nans catches the second.
        raise
    except Exception as error:
        label = culprit if isinstance(culprit, str) else name_of(culprit)
        raise UsageError(f"{label} failed: {explain(error)}") from error


def refuse_other_state(function: Any, before: TrainState, after: Any) -> TrainState:
    """Returns `after`, or raises `UsageError` if it could not take the place of `before`."""
    if not isinstance(after, TrainState):
        raise UsageError(
            f"{name_of(function)} must return the state, but returns a {type(after).__name__}."
        )
    for part in ("extras", "buffer"):
        old, new = (jax.tree.map(jax.numpy.asarray, getattr(x, part)) for x in (before, after))
        if shapes.signature(old) != shapes.signature(new):
            raise UsageError(
                f"{name_of(function)} changes state.{part} from {shapes.describe(old)} to "
                f"{shapes.describe(new)}. Each array must keep the shape and dtype that it has at "
                "the start."
            )
    return after
