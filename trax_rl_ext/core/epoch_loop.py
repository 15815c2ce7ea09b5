"""Many epochs in one compiled call, for one run or for a stack of runs."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.core.state import TrainState
from trax_rl_ext.shapes import Array

Epoch = Callable[[TrainState], tuple[TrainState, Array]]
"""Maps a state to (the next one, how many interactions that took)."""

# One call counts its interactions in 32 bits. The caller's total is a Python integer.
_MOST_PER_CALL = 2**30


def as_limits(limits: Sequence[int] | Sequence[Sequence[int]]) -> np.ndarray:
    """Returns [epochs, interactions], or a row of them for each run, as `repeated` takes them."""
    return np.minimum(limits, _MOST_PER_CALL).astype(np.int32)


def repeated(
    epoch: Epoch, keep: Callable[[TrainState], TrainState] = lambda state: state
) -> Callable[[TrainState, Array], tuple[TrainState, Array]]:
    """Returns the function from (state, limits) to (state, each run's new interactions).

    It ends as soon as a run reaches a limit, or finds a number that is not finite. For a stack,
    pass `vmap(epoch)`: with the loop inside `vmap`, each epoch would copy every buffer. Runs whose
    limits are 0 are inactive. They are computed along, since holding them still would cost such a
    copy too, but they end no call. `keep` holds the last state to its layout on the devices.
    """

    def epochs(state: TrainState, limits: Array) -> tuple[TrainState, Array]:
        is_active = limits[..., 0] > 0

        def step(carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, n_taken = epoch(carry[0])
            return state, carry[1] + jnp.stack([jnp.ones_like(n_taken), n_taken], -1, dtype="int32")

        def goes_on(carry: tuple[TrainState, Array]) -> Array:
            state, counts = carry
            has_stopped = (counts >= limits).any(axis=-1) | state.non_finite.is_found
            return is_active.any() & ~(is_active & has_stopped).any()

        state, counts = jax.lax.while_loop(goes_on, step, (state, jnp.zeros_like(limits)))
        return keep(state), counts[..., 1]

    return epochs
