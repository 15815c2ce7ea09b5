"""Steps the host environments of several runs together, so that one call acts for all."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.core.acting import Decision
from trax_rl_ext.core.drivers import HostDriver
from trax_rl_ext.core.host import Situation, as_rows
from trax_rl_ext.shapes import Tree
from trax_rl_ext.trajectory import Trajectory


class Lockstep:
    """Each run has environments of its own, and is known by its row in a stack."""

    def __init__(self, driver: HostDriver, map_runs: Callable[..., Any]) -> None:
        """`map_runs` is a `map`, which may use threads."""
        self._driver = driver
        self._map = map_runs
        self._drivers: dict[int, HostDriver] = {}
        self._blank_variables = shapes.zeros(driver.signature.variables)

    def collect(
        self, keys: Mapping[int, np.ndarray], act: Callable[[Mapping[int, Situation]], Decision]
    ) -> tuple[dict[int, Trajectory], dict[int, Exception]]:
        """Returns an epoch's experience for the rows in `keys`, and what the others raised.

        `act` decides for those that are playing, in arrays on the host that have all rows.
        """
        _, n_steps, whole_episodes = self._driver.shape
        situations: dict[int, Iterator[Situation]] = {}
        for row, key in keys.items():
            if row not in self._drivers:
                self._drivers[row] = self._driver.for_another_run(self._driver.placement)
            rollout = self._drivers[row].rollout
            situations[row] = rollout.situations(
                self._blank_variables, key, n_steps, whole_episodes
            )
        steps: dict[int, list[Trajectory]] = {row: [] for row in keys}
        errors: dict[int, Exception] = {}

        def go_on(row: int, decisions: Decision | None) -> Situation | None:
            try:
                if decisions is not None:
                    steps[row].append(self._drivers[row].rollout.take(shapes.index(decisions, row)))
                return next(situations[row], None)
            except Exception as error:  # The other runs go on.
                errors[row] = error
                return None

        rows, decisions = list(keys), None
        while rows:
            following = zip(rows, self._map(go_on, rows, [decisions] * len(rows)), strict=True)
            playing = {row: situation for row, situation in following if situation is not None}
            rows, decisions = list(playing), act(playing) if playing else None
        return {row: as_rows(steps[row], n_steps) for row in keys if row not in errors}, errors

    def close(self) -> None:
        """Closes the environments."""
        for driver in self._drivers.values():
            driver.close()


def stacked(rows: Mapping[int, Tree], n_rows: int) -> Tree:
    """Returns trees on the host as one with a first axis. Missing rows are copies of another."""

    def stack(*arrays: Any) -> Any:
        return (jnp if shapes.is_key(arrays[0]) else np).stack(arrays)

    filler = next(iter(rows.values()))
    return jax.tree.map(stack, *(rows.get(index, filler) for index in range(n_rows)))
