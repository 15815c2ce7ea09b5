"""`Team`: advances several runs at once, with the programs that they share."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.engine.drivers import CompiledDriver, Driver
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
        self._widths: dict[Placement, int] = {}
        # What a `with` block of JAX's has set, such as debug_nans, holds in this thread alone.
        theirs = self._threads.submit(lambda: jax.config.values).result()
        self._map: Any = self._threads.map if theirs == jax.config.values else map

    def advance(self, orders: Sequence[Order]) -> list[Outcome]:
        """Returns the outcome of each order. All must have the same program."""
        if self._is_in_turn or orders[0].driver.steps_in_python:
            return list(map(_alone, orders))
        driver = orders[0].driver
        if not (isinstance(driver, CompiledDriver) and stacks_runs(*driver.placement.devices)):
            return list(self._map(_alone, orders))
        stacks: dict[Placement, list[Order]] = {}
        for order in orders:
            stacks.setdefault(order.driver.placement, []).append(order)
        widths = [self._widths.setdefault(place, len(stack)) for place, stack in stacks.items()]
        outcomes = dict(zip(stacks, self._map(_stacked, stacks.values(), widths), strict=True))
        return [outcomes[order.driver.placement].pop() for order in reversed(orders)][::-1]

    def close(self) -> None:
        """Drops the orders that have not begun."""
        self._threads.shutdown(wait=False, cancel_futures=True)


def _alone(order: Order) -> Outcome:
    try:
        return order.driver.advance(order.state, order.max_epochs, order.max_interactions)
    except Exception as error:  # Each run decides what to save, and whether the others go on.
        return error


def _stacked(orders: Sequence[Any], width: int) -> list[Outcome]:
    """Stacks on the host, where taking thousands of states apart again costs next to nothing."""
    rows = [(state, *driver.arguments(*limits)) for driver, state, *limits in orders]
    rows += rows[:1] * (width - len(rows))  # In place of runs that have ended, to keep the shapes.
    driver = orders[0].driver
    try:
        stack = driver.placement.put_copies(jax.tree.map(lambda *arrays: np.stack(arrays), *rows))
        states, counts = jax.device_get(driver.loop.stacked(*stack))
    except Exception as error:
        return [error] * len(orders)
    return [(shapes.index(states, np.s_[i, ...]), int(counts[i, 1])) for i in range(len(orders))]
