"""`Memoroid`: memory whose update is associative, so that a whole tape takes one parallel scan.

See Morad et al. 2024, "Recurrent Reinforcement Learning with Memoroids".
"""

import jax
import jax.numpy as jnp

from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer, as_stack, from_stack
from trax_rl_ext.layers.combinators import Layers, as_layer
from trax_rl_ext.layers.episode_scan import Operator, scan_episodes
from trax_rl_ext.layers.frame import episode_starts
from trax_rl_ext.shapes import Array, Tree


class Memoroid(Layer):
    """Maps [B, T, features] to y_t = readout(h_t, x_t), where h_t = f(x_0) • ... • f(x_t).

    Memory is reset at each episode's start. A trainer or policy hands h from one call to the next;
    a plain call starts from the identity.

    Args:
        operator: the associative •, on one array or a tuple of arrays, each [B, T, ...].
        identity: the element that • ignores: a number, or one step's array, for each of those.
        input_map: f, with an output for each of those arrays.
        readout: takes h's arrays and then, if it has one more input, x. None gives h itself.
        name: shown in `repr` and in paths.

    >>> from trax_rl_ext import layers as tl
    >>> greatest_so_far = tl.Memoroid(jnp.maximum, -jnp.inf, tl.Relu())
    >>> greatest_so_far(jnp.array([[[1.0], [3.0], [2.0]]])).ravel().tolist()
    [1.0, 3.0, 3.0]
    """

    def __init__(
        self,
        operator: Operator,
        identity: Tree,
        input_map: Layers,
        readout: Layers = None,
        name: str | None = None,
    ) -> None:
        input_map, readout = as_layer(input_map), as_layer(readout)
        n_parts = len(as_stack(identity))
        if (input_map.n_in, input_map.n_out) != (1, n_parts):
            raise UsageError(
                f"A Memoroid whose identity has {n_parts} parts needs an input_map with 1 input "
                f"and {n_parts} outputs, but it has {input_map.n_in} and {input_map.n_out}."
            )
        if readout.n_in not in (n_parts, n_parts + 1) or readout.n_out != 1:
            raise UsageError(
                f"A Memoroid whose identity has {n_parts} parts needs a readout with {n_parts} or "
                f"{n_parts + 1} inputs and 1 output, but it has {readout.n_in} and {readout.n_out}."
            )
        super().__init__(name=name)
        self._sublayers = [input_map, readout]
        self._operator = operator
        self._identity = from_stack(as_stack(identity))

    def forward(self, inputs: Array) -> Array:
        input_map, readout = self.sublayers
        starts = episode_starts(inputs)
        elements = input_map(inputs)
        if (carried := self.memory) is not None:
            elements = jax.tree.map(lambda h, x: jnp.hstack([h[:, None], x]), carried, elements)
            starts = jnp.pad(starts, ((0, 0), (1, 0)))
        states = scan_episodes(self._operator, self._identity, elements, starts)
        states = jax.tree.map(lambda x: x[:, -inputs.shape[1] :], states)
        self.memory = jax.tree.map(lambda x: x[:, -1], states)
        return readout(from_stack((*as_stack(states), inputs)[: readout.n_in]))
