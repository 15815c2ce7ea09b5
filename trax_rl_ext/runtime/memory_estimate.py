"""Refuses sizes that cannot fit in memory, before anything is allocated.

Lower bounds catch the worst before anything is compiled. The compiler's figure catches the rest.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import psutil

from trax_rl_ext import core, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.core.pieces import MOST_STEPS_UNCHECKED
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import n_bytes

MOST_STEPS = 2**31 - 1
"""In one buffer or batch, whose indices have 32 bits."""
_CONTAINER_LIMITS = [
    Path("/sys/fs/cgroup", x) for x in ("memory.max", "memory/memory.limit_in_bytes")
]
_PRODUCTS = ("dot_general", "conv_general_dilated", "_cpu_matmul", "_gpu_matmul")
"""Primitives, and the jitted functions that may compute a product without them."""


class Need(NamedTuple):
    """Steps, or other things, that a setting makes a run hold at once."""

    setting: str
    n_held: int
    bytes_each: int


class Sizes(NamedTuple):
    """The least bytes that an algorithm needs."""

    weights: int
    observation: int
    step: int
    """Of collected experience."""
    activations: int
    """That one step leaves in the acting network, for its gradient."""

    @classmethod
    def of(cls, actor: core.Actor, space: spaces.Space) -> "Sizes":
        """Traces one step."""

        def one_step() -> tuple[tl.Variables, Any]:
            observations = spaces.blank_observations(space, 1)
            variables = actor.init(jax.random.PRNGKey(0), observations)
            return variables, actor.blank_rows(variables, observations, n_steps=1)

        def forward(variables: tl.Variables, row: Any) -> Any:
            return actor.network.apply(variables, row.observations, steps=row.steps).outputs

        variables, row = jax.eval_shape(one_step)
        outputs = list(_products(jax.make_jaxpr(forward)(variables, row)))
        return cls(*map(n_bytes, (variables.weights, row.observations, row, outputs)))


def of_batches(trainer: Any, sizes: Sizes, length: int, n_in_all: int) -> list[Need]:
    """Returns the needs of the largest batch, and of the indices that an epoch draws in advance.

    A batch size counts rows of `length` steps, and None means `n_in_all` steps.
    """
    batches, passes, plans = [], [], []
    for prefix in ("", "policy_", "value_"):
        if hasattr(trainer, name := f"{prefix}batch_size"):
            n_rows, steps = getattr(trainer, name) or 0, f"{prefix}train_steps_per_epoch"
            n_steps = n_rows * length or n_in_all
            batches.append(Need(name, n_steps, sizes.observation))
            passes.append(Need(name, min(n_steps, MOST_STEPS_UNCHECKED), sizes.activations))
            plans.append(
                Need(f"{steps} or {name}", n_rows * (getattr(trainer, steps, None) or 0), 4)
            )
    return [max(needs, key=lambda need: need.n_held) for needs in (batches, passes, plans) if needs]


def available(n_devices: int) -> int:
    """Returns the bytes of so many devices' memory, which for a CPU is the machine's."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return int(limit * n_devices)
    return of_host() * math.ceil(n_devices / jax.local_device_count())


def of_host() -> int:
    """Returns the bytes of this machine's memory, or of its container's if that has a limit."""
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdecimal, limits))])


def refuse_too_much(owner: str, needs: Sequence[Need], n_devices: int) -> None:
    """Raises `UsageError` if these lower bounds already exceed the memory."""
    total = sum(need.n_held * need.bytes_each for need in needs)
    greatest = max(needs, key=lambda need: need.n_held * need.bytes_each)
    if total > (limit := available(n_devices)):
        raise UsageError(
            f"{owner} needs at least {total / 1e9:,.1f} GB of memory, but there are "
            f"{limit / 1e9:,.1f} GB. Lower {greatest.setting}, which takes "
            f"{greatest.n_held * greatest.bytes_each / 1e9:,.1f} GB."
        )
    for need in needs:
        if need.n_held > MOST_STEPS:
            raise UsageError(
                f"{owner} would hold {need.n_held:,} steps at once, but the limit is "
                f"{MOST_STEPS:,}. Lower {need.setting}."
            )


def peak_bytes(program: jax.stages.Compiled) -> int | None:
    """Returns what a call needs on each device, if XLA can tell."""
    sizes: Any = program.memory_analysis()
    if sizes is None:
        return None
    new = sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return int(sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + new)


def refuse_too_large(program: jax.stages.Compiled, placement: core.Placement) -> None:
    """Raises `UsageError` if one run's program would not fit on these devices."""
    n_devices = len(placement.devices)
    if (needed := (peak_bytes(program) or 0) * n_devices) > (limit := available(n_devices)):
        raise UsageError(
            f"An epoch of this run needs {needed / 1e9:,.1f} GB of memory, but there are "
            f"{limit / 1e9:,.1f} GB. Lower the batch sizes, the size of an epoch or of the buffer, "
            "RLTask.n_envs, or the size of the networks."
        )


def _products(program: Any) -> Iterator[Any]:
    """Yields the signature of each product's result. Most lie inside a custom rule."""
    for equation in program.eqns:
        if equation.params.get("name", equation.primitive.name) in _PRODUCTS:
            yield equation.outvars[0].aval
        elif equation.primitive.name == "custom_jvp_call":
            yield from _products(equation.params["call_jaxpr"])
