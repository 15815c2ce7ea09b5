"""Error messages that say which layer failed, where it was created and what it received."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

import jax

from trax_rl_ext import shapes
from trax_rl_ext.errors import LayerError, UsageError

if TYPE_CHECKING:
    from trax_rl_ext.layers.base import Layer

_TRACING_ERRORS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)
_PLUMBING = ("trax_rl_ext.layers", "trax_rl_ext.serialization", "trax_rl_ext.checks", "gin.")


def creation_site() -> str:
    """Returns the file and line of the code that is creating a layer.

    For a layer that another part of this package creates, that is the user's call of that part,
    if there is one.
    """
    nearest = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_PLUMBING):
            site = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            if not module.startswith("trax_rl_ext."):
                return site
            nearest = nearest or site
            if module.startswith(("trax_rl_ext.trainers", "trax_rl_ext.core")):
                break
        frame = frame.f_back
    return nearest or "an unknown place"


@contextlib.contextmanager
def blamed_on(layer: Layer, inputs: Any) -> Iterator[None]:
    """Turns an exception into a `LayerError` that names `layer`."""
    try:
        yield
    except LayerError as error:
        site = os.path.basename(layer.creation_site)
        error.args = (f"{error}\n  inside {layer.name}, created at {site}",)
        raise
    except FloatingPointError:  # jax_debug_nans catches this one to find the operation at fault.
        raise
    except Exception as error:
        raise LayerError(
            f"Layer {layer.name} failed: {_cause(layer, error)}\n"
            f"  created at {layer.creation_site}\n"
            f"  given {shapes.describe(inputs)}"
        ) from error


def explain(error: Exception) -> str:
    """Returns what went wrong in a user's traced code, with advice if it was host code."""
    if isinstance(error, UsageError):
        return str(error)
    if not isinstance(error, _TRACING_ERRORS):
        return f"{type(error).__name__}: {error}"
    return (
        f"it runs host code on a traced array ({type(error).__name__}). Use jax.numpy instead of "
        "numpy, jnp.where instead of `if` or a boolean index, and no float() or .item()."
    )


def _cause(layer: Layer, error: Exception) -> str:
    if layer.lacks_variables():
        return (
            f"it has no weights or state yet ({error}). Call init(signature) on the outermost "
            "layer. A layer called from another one must be listed in that one's self._sublayers."
        )
    return explain(error)
