"""Chooses how many runs train at once, and in which kind of population."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from trax_rl_ext import shapes
from trax_rl_ext.core import Driver, Evaluation, Placement
from trax_rl_ext.envs.vector.leases import only_one
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime import memory_estimate
from trax_rl_ext.runtime.population import Population, Start
from trax_rl_ext.runtime.separate import SeparatePrograms, SeparateRuns
from trax_rl_ext.runtime.stack import Stack, StackPrograms, can_stack

_CHOICE = "TRAX_RL_EXT_STACK_RUNS"
_USABLE_SHARE = 0.8
"""Of a device's memory. The rest is for evaluations, and for gaps between the arrays."""

_logger = logging.getLogger(__name__)


Make = Callable[[Sequence[Start]], Population]


class Parts(NamedTuple):
    """How some runs are divided. All parts have the same programs."""

    size: int
    make: Make


def stacks_runs(driver: Driver, n_runs: int) -> bool:
    """Whether so many runs become a `Stack`. An accelerator needs that to be busy."""
    if (choice := os.getenv(_CHOICE, "")) not in ("", "0", "1"):
        raise UsageError(f"{_CHOICE} must be 1, 0 or unset, but is {choice!r}.")
    is_wanted = choice == "1" if choice else not driver.placement.is_cpu
    return is_wanted and n_runs > 1 and can_stack(driver)


def divide(driver: Driver, evaluation: Evaluation | None, n_runs: int, bytes_each: int) -> Parts:
    """Returns the largest parts that fit in memory. `bytes_each` is a lower bound for one run."""
    if n_runs > 1 and (source := driver.task.vector_source) and source.is_only_one:
        raise only_one(source.name, f"each of {n_runs} runs needs its own")
    devices = Placement.local_devices()[:n_runs]
    bytes_each = max(bytes_each, shapes.n_bytes(driver.signature))
    is_stacked = stacks_runs(driver, n_runs)
    # As a stack resumes, the host holds its checkpoints, new states, and the two joined.
    on_host = memory_estimate.of_host() // (3 if is_stacked else 1)
    most = int(_USABLE_SHARE * min(memory_estimate.available(len(devices)), on_host) / bytes_each)
    if is_stacked:
        programs = _widest(driver, evaluation, Placement(devices), n_runs, most)
        parts = Parts(programs.width, lambda starts: Stack(programs, starts))
    else:
        parts = Parts(_even(n_runs, most), _separately(driver, evaluation, devices))
    if parts.size < n_runs:
        _logger.warning(
            "%d runs do not fit in memory together, so they train in %d parts of at most %d.",
            n_runs,
            math.ceil(n_runs / parts.size),
            parts.size,
        )
    return parts


def _separately(
    driver: Driver, evaluation: Evaluation | None, devices: Sequence[jax.Device]
) -> Make:
    programs, places = SeparatePrograms(driver, evaluation), [Placement((x,)) for x in devices]

    def make(starts: Sequence[Start]) -> Population:
        drivers = [driver.for_another_run(places[i % len(places)]) for i in range(len(starts))]
        return SeparateRuns(programs, starts, drivers)

    return make


def _widest(
    driver: Driver, evaluation: Evaluation | None, placement: Placement, n_runs: int, most: int
) -> StackPrograms:
    """Narrows the stack until the compiler's own figure for it fits."""
    n_devices = len(placement.devices)
    room = _USABLE_SHARE * memory_estimate.available(n_devices) / n_devices
    n_each, most_each = math.ceil(n_runs / n_devices), most // n_devices
    while True:
        width = _even(n_each, most_each)
        programs = StackPrograms(driver, evaluation, placement, width * n_devices)
        if width == 1 or (needed := programs.peak_bytes()) is None or needed <= room:
            return programs
        most_each = int(width * room / needed)


def _even(n_runs: int, most: int) -> int:
    """Returns the size of the fewest equal parts that have at most `most` runs, or one."""
    return math.ceil(n_runs / math.ceil(n_runs / max(most, 1)))
