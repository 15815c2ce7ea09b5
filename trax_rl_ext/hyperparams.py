"""Settings that are only numbers, which a sweep passes to a trainer as traced arrays.

Each point of a sweep is first made with plain numbers, which checks them. So code that gets a
traced one may skip its checks and its shortcuts, and must only compute with it.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

__all__ = ["is_traced", "log", "surely"]


def is_traced(value: Any) -> bool:
    """Whether a value is known only when the compiled program runs."""
    return isinstance(value, jax.core.Tracer)


def surely(condition: Any) -> bool:
    """Whether a condition on settings is known to hold. One on a traced setting is not.

    >>> surely(0.1 > 0), bool(jax.jit(lambda rate: surely(rate > 0))(0.1))
    (True, False)
    """
    return not is_traced(condition) and bool(condition)


def log(value: Any) -> Any:
    """Returns the natural logarithm of a setting, as a plain number unless it is traced."""
    return jnp.log(value) if is_traced(value) else math.log(value)
