"""`Team`: advances several runs at once, with the programs that they share."""

import functools
import os
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.engine.drivers import CompiledDriver, Driver
from trax_rl_ext.engine.epoch_loop import EpochLoop
from trax_rl_ext.engine.placement import Placement
from trax_rl_ext.engine.state import TrainState

Outcome = tuple[TrainState, int] | Exception
"""What `Driver.advance` returned or raised."""


class Order(NamedTuple):
    """A call of `Driver.advance`."""

    driver: Driver
    state: TrainState
    max_epochs: int
    max_interactions: int


def stacks_runs(device: Any) -> bool:
    """Whether runs on this device go under `vmap`.

    An accelerator needs that to be busy. A CPU's cores are kept as busy by threads, in which each
    run is bit for bit what it would be alone.
    """
    return bool(device.platform != "cpu")


class Team:
    """Gives runs threads where their work is outside Python: compiled, in envpool or in workers."""

    def __init__(self, n_runs: int) -> None:
        self._is_in_turn = n_runs == 1 or jax.config.values["jax_disable_jit"]
        # More than the cores, so that three runs keep two busy.
        self._threads = ThreadPoolExecutor(max(2 * (os.cpu_count() or 1), jax.local_device_count()))
        self._widths: dict[Hashable, int] = {}
        # What a `with` block of JAX's has set, such as debug_nans, holds in this thread alone.
        theirs = self._threads.submit(lambda: jax.config.values).result()
        self._map: Any = self._threads.map if theirs == jax.config.values else map

    def advance(self, orders: Sequence[Order]) -> list[Outcome]:
        """Returns the outcome of each order."""
        if self._is_in_turn or orders[0].driver.steps_in_python:
            return [_attempt(_alone, [order])[0] for order in orders]
        groups: dict[Hashable, list[int]] = {}
        for index, (driver, *_) in enumerate(orders):
            is_stacked = isinstance(driver, CompiledDriver) and stacks_runs(
                *driver.placement.devices
            )
            groups.setdefault(_stack_of(driver) if is_stacked else index, []).append(index)

        def advance_group(name: Hashable) -> list[Outcome]:
            members = [orders[index] for index in groups[name]]
            if isinstance(name, int):
                return _attempt(_alone, members)
            width = self._widths.setdefault(name, len(members))
            return _attempt(functools.partial(_stacked, width), members)

        outcomes: dict[int, Outcome] = {}
        for name, found in zip(groups, self._map(advance_group, groups), strict=True):
            outcomes.update(zip(groups[name], found, strict=True))
        return [outcomes[index] for index in range(len(orders))]

    def close(self) -> None:
        """Drops the orders that have not begun."""
        self._threads.shutdown(wait=False, cancel_futures=True)


def _stack_of(driver: Any) -> tuple[EpochLoop, Placement]:
    return driver.loop, driver.placement


def _attempt(advance: Callable[[Any], list[Any]], orders: Sequence[Order]) -> list[Outcome]:
    try:
        return advance(orders)
    except Exception as error:  # Each run decides what to save, and whether the others go on.
        return [error] * len(orders)


def _alone(orders: Sequence[Order]) -> list[tuple[TrainState, int]]:
    return [driver.advance(*arguments) for driver, *arguments in orders]  # type: ignore[arg-type]


def _stacked(width: int, orders: Sequence[Any]) -> list[tuple[TrainState, int]]:
    """Stacks on the host, where taking thousands of states apart again costs next to nothing."""
    rows = [(state, *driver.arguments(*limits)) for driver, state, *limits in orders]
    rows += rows[:1] * (width - len(rows))  # In place of runs that have ended, to keep the shapes.
    loop, placement = _stack_of(orders[0].driver)
    stack = placement.put_copies(jax.tree.map(lambda *arrays: np.stack(arrays), *rows))
    states, counts = jax.device_get(loop.stacked(*stack))
    return [(shapes.index(states, np.s_[i, ...]), int(counts[i, 1])) for i in range(len(orders))]
