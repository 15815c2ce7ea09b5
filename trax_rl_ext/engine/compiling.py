"""How the engine's programs are compiled."""

from collections.abc import Callable
from typing import Any

import jax


def jit_in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function that uses up its first argument, unless a NaN would have it run again."""
    return jax.jit(function, donate_argnums=() if jax.debug_nans.value else 0)
