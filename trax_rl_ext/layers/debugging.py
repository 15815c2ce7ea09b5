"""A layer that stops in the debugger."""

import sys
from typing import Any

import jax
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.checks import Size, checked
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.frame import running_frame
from trax_rl_ext.serialization import shipped


@shipped
class BreakOnNonFinite(Layer):
    """Passes `n_in` items on, and calls `breakpoint()` if they hold a NaN or an infinity.

    It works in compiled code, and there the debugger has them as the NumPy arrays `inputs`. Each
    call goes to the host, so training slows down.
    """

    @checked
    def __init__(self, n_in: Size = 1) -> None:
        super().__init__(n_in, n_in)

    def forward(self, inputs: Any) -> Any:
        frame = running_frame()
        place = f"{frame.paths[self]}, created in {self.creation_site}"

        def inspect(inputs: Any) -> None:
            inputs = jax.tree.map(np.asarray, inputs)
            if not all(np.isfinite(array).all() for array in jax.tree.leaves(inputs)):
                print(f"Not finite: inputs {shapes.describe(inputs)} of {place}.", file=sys.stderr)
                breakpoint()

        if frame.initialized is None:  # The zeros that initialise a layer are nobody's data.
            jax.debug.callback(inspect, inputs)
        return inputs
