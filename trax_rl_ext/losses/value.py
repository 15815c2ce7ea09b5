"""The critic's loss."""

import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, checked
from trax_rl_ext.shapes import Array


@checked
def ValueLoss(clip: Positive | None = None) -> tl.Layer:
    """Maps (values, returns, mask) to ⟨(V − G)²⟩.

    With `clip`, in the units of the returns, it maps (values, returns, old_values, mask) to
    ⟨max((V − G)², (V_c − G)²)⟩, where V_c is V limited to V_old ± clip.
    """
    if clip is None:
        return tl.Serial(tl.L2Loss(), name="ValueLoss")

    def clipped_error(values: Array, returns: Array, old_values: Array) -> Array:
        clipped = old_values + jnp.clip(values - old_values, -clip, clip)
        return jnp.maximum((values - returns) ** 2, (clipped - returns) ** 2)

    return tl.Serial(
        tl.ClearPadding(4, same_shape=True),
        tl.Fn("ClippedSquaredError", clipped_error),
        tl.MaskedMean(),
        name="ValueLoss",
    )
