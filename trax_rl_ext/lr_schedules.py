"""Learning-rate schedules. Each returns `schedule(step)`, which also works on a traced step.

Steps count one update's optimiser steps, from 0.
"""

import math
from collections.abc import Callable
from typing import Any

import gin
import jax.numpy as jnp

from trax_rl_ext.checks import Count, NonNegative, Size, checked
from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array

__all__ = [
    "Schedule",
    "constant",
    "linear_decay",
    "multifactor",
    "warmup",
    "warmup_and_rsqrt_decay",
]

Schedule = Callable[[Any], Array]
"""Maps a count of steps, which may be traced, to a value such as a learning rate."""


@gin.configurable
@shipped
@checked
def constant(value: NonNegative) -> Schedule:
    """Always `value`."""
    return lambda step: jnp.asarray(value, float)


@gin.configurable
@shipped
@checked
def linear_decay(max_value: NonNegative, n_steps: Size, final_value: NonNegative = 0.0) -> Schedule:
    """Goes from `max_value` to `final_value` in `n_steps` steps, and stays there.

    The horizon is explicit, so that extending a run's budget does not rewrite its past.
    """
    return lambda step: final_value + (max_value - final_value) * (1 - _progress(step, n_steps))


@gin.configurable
@shipped
@checked
def warmup(n_warmup_steps: Count, max_value: NonNegative) -> Schedule:
    """Rises linearly from 0, and is `max_value` after step `n_warmup_steps`."""
    return lambda step: max_value * _progress(step, n_warmup_steps + 1)


@gin.configurable
@shipped
@checked
def warmup_and_rsqrt_decay(n_warmup_steps: Count, max_value: NonNegative) -> Schedule:
    """Rises as `warmup` does, then falls with the inverse square root of the step."""
    peak = n_warmup_steps + 1
    return lambda step: max_value * _progress(step, peak) * jnp.sqrt(peak / jnp.maximum(step, peak))


@gin.configurable
@shipped
@checked
def multifactor(
    factors: str = "constant * linear_warmup * rsqrt_decay",
    constant: NonNegative = 0.1,
    warmup_steps: Size = 400,
    decay_factor: NonNegative = 0.5,
    steps_per_decay: Size = 20000,
    steps_per_cycle: Size = 100000,
    second_constant: NonNegative = 0.01,
    second_constant_step: Count = 10000,
    minimum: NonNegative = 0,
) -> Schedule:
    """The product of the named factors, and at least `minimum`.

    | Factor | Value at step t |
    |---|---|
    | constant | `constant` |
    | two_constants | `constant` before `second_constant_step`, then `second_constant` |
    | linear_warmup | min(1, t / `warmup_steps`) |
    | rsqrt_decay | 1 / sqrt(max(t, `warmup_steps`)) |
    | rsqrt_normalized_decay | the same, times sqrt(`warmup_steps`) |
    | decay_every | `decay_factor` to the power of floor(t / `steps_per_decay`) |
    | cosine_decay | half a cosine from 1 to 0 in each `steps_per_cycle` after the warm-up |
    """

    def cosine(step: Any) -> Array:
        cycles = (jnp.maximum(step, warmup_steps) - warmup_steps) / steps_per_cycle
        return 0.5 * (1 + jnp.cos(jnp.pi * (cycles % 1)))

    known: dict[str, Callable[[Any], Any]] = {
        "constant": lambda t: constant,
        "two_constants": lambda t: jnp.where(t < second_constant_step, constant, second_constant),
        "linear_warmup": lambda t: _progress(t, warmup_steps),
        "rsqrt_decay": lambda t: jnp.maximum(t, warmup_steps) ** -0.5,
        "rsqrt_normalized_decay": lambda t: jnp.sqrt(warmup_steps / jnp.maximum(t, warmup_steps)),
        "decay_every": lambda t: decay_factor ** (t // steps_per_decay),
        "cosine_decay": cosine,
    }
    names = [name.strip() for name in str(factors).split("*")]
    for name in names:
        if name not in known:
            advice = suggestion(name, known) or f" Choose from {', '.join(known)}."
            raise UsageError(f"multifactor.factors has the unknown factor {name!r}.{advice}")
    return lambda step: jnp.maximum(math.prod(known[name](step) for name in names), minimum)


def _progress(step: Any, n_steps: int) -> Array:
    return jnp.minimum(step / float(n_steps), 1.0)
