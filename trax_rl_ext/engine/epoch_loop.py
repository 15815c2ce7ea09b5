"""`EpochLoop`: many epochs in one compiled call, for one run or for a stack of runs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext.engine import merging
from trax_rl_ext.engine.compiling import jit_in_place
from trax_rl_ext.engine.state import TrainState
from trax_rl_ext.shapes import Array

Epoch = Callable[[TrainState, Array], tuple[TrainState, Array]]
"""Maps (state, the point of a sweep) to (the next state, how many interactions that took)."""


class EpochLoop:
    """Both methods map (state, point, limits) to (state, counts), and use the old state up.

    Limits and counts are of [epochs, interactions]. A call ends as soon as a limit is reached, or a
    fault is found.
    """

    def __init__(self, epoch: Epoch) -> None:
        self.epoch = epoch
        self.alone = jit_in_place(_repeated(epoch))
        # With the loop inside `vmap`, each epoch would copy every buffer.
        self.stacked = jit_in_place(_repeated(jax.vmap(epoch)))
        """All arrays have a first axis of runs, which stop together."""


class TracedEpoch:
    """An epoch as a program, with its settings as numbers in it."""

    def __init__(self, epoch: Epoch, example: TrainState) -> None:
        self._program, outputs = jax.make_jaxpr(epoch, return_shape=True)(example, 0)
        self._layout = jax.tree.structure(outputs)
        self.outline: Hashable = (self._layout, merging.outline(self._program))

    @staticmethod
    def merged(points: Sequence["TracedEpoch"]) -> EpochLoop:
        """Returns the loop that can run any of these epochs, which have one outline."""
        programs = [point._program for point in points]

        def epoch(state: TrainState, point: Array) -> Any:
            outputs = merging.run_merged(programs, point, *jax.tree.leaves(state), point)
            return jax.tree.unflatten(points[0]._layout, outputs)

        return EpochLoop(epoch)


def _repeated(epoch: Epoch) -> Callable[..., tuple[TrainState, Array]]:
    def epochs(state: TrainState, point: Array, limits: Array) -> tuple[TrainState, Array]:
        def step(carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, n_taken = epoch(carry[0], point)
            return state, carry[1] + jnp.stack([jnp.ones_like(n_taken), n_taken], -1, dtype="int32")

        def goes_on(carry: tuple[TrainState, Array]) -> Array:
            state, counts = carry
            return jnp.all(counts < limits) & ~state.non_finite.is_found.any()

        return jax.lax.while_loop(goes_on, step, (state, jnp.zeros_like(limits)))

    return epochs
