"""Combinators that run a layer along the axes of its inputs."""

import copy
import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp

from trax_rl_ext.checks import Count, Flag, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer, as_stack, from_stack
from trax_rl_ext.layers.frame import Steps, entered, running_frame
from trax_rl_ext.layers.stack import Concatenate
from trax_rl_ext.serialization import shipped

ScanMode = Literal["train", "eval", "collect"]
"""Trax's modes in which a scan behaves alike. For its "predict", use a `Network`'s memory."""


@shipped
class Scan(Layer):
    """Applies a layer step by step along an axis, passing a carry from each step to the next.

    The layer maps (inputs..., carries...) to (outputs..., carries...), with `n_carry` carries.
    The scan takes and returns the same, with `axis` added to inputs and outputs. State is passed
    on too, and each step has its own random key. `remat` recomputes steps in the backward pass
    to save memory. `mode` changes nothing: sublayers follow the mode of the call.
    """

    @checked
    def __init__(
        self,
        layer: Layer,
        axis: int = 0,
        n_carry: Count = 1,
        remat: bool = False,
        mode: ScanMode = "train",
    ) -> None:
        if n_carry >= layer.n_in or n_carry > layer.n_out:
            raise UsageError(
                f"Scan with n_carry={n_carry} needs a layer with more inputs than that and at "
                f"least as many outputs, but {layer.name} has {layer.n_in} and {layer.n_out}."
            )
        super().__init__(layer.n_in, layer.n_out)
        self._sublayers = [layer]
        self._axis = axis
        self._n_carry = n_carry
        self._remat = remat

    def forward(self, inputs: Any) -> Any:
        (layer,) = self.sublayers
        outer = running_frame()
        stack = as_stack(inputs)
        n_inputs, n_outputs = self.n_in - self._n_carry, self.n_out - self._n_carry
        sequences = tuple(jnp.moveaxis(x, self._axis, 0) for x in stack[:n_inputs])
        inside = dataclasses.replace(outer, steps=None, memory={}, next_memory={}, exposed={})
        if outer.initialized is not None:
            # Variables created inside lax.scan could not leave it.
            with entered(inside):
                layer(from_stack((*(x[0] for x in sequences), *stack[n_inputs:])))

        def step(carry: Any, items: Any) -> tuple[Any, Any]:
            (carries, state), (key, *step_inputs) = carry, items
            frame = dataclasses.replace(inside, state=dict(state), key=key, initialized=None)
            with entered(frame):
                outputs = as_stack(layer(from_stack((*step_inputs, *carries))))
            return (outputs[n_outputs:], frame.state), outputs[:n_outputs]

        (carries, state), outputs = jax.lax.scan(
            jax.checkpoint(step) if self._remat else step,
            (stack[n_inputs:], outer.state),
            (jax.random.split(self.rng, len(sequences[0])), *sequences),
        )
        if outer.initialized is None:
            outer.state.update(state)
        return from_stack((*(jnp.moveaxis(y, 0, self._axis) for y in outputs), *carries))


@shipped
class BatchLeadingAxes(Layer):
    """Merges all but the last axes into one batch axis for `layer`, and restores them after."""

    @checked
    def __init__(self, layer: Layer, n_last_axes_to_keep: Count = 1) -> None:
        super().__init__(layer.n_in, layer.n_out)
        self._sublayers = [layer]
        self._n_kept = n_last_axes_to_keep

    def forward(self, inputs: Any) -> Any:
        stack = as_stack(inputs)
        leading = stack[0].shape[: max(stack[0].ndim - self._n_kept, 0)]

        def merge(x: Any) -> Any:
            return jnp.reshape(x, (math.prod(leading), *x.shape[len(leading) :]))

        frame = running_frame()
        steps = frame.steps
        if steps is not None and steps.mask.shape == leading:
            steps = Steps(*map(merge, steps))
        with entered(dataclasses.replace(frame, steps=steps)):
            outputs = self.sublayers[0](from_stack([merge(x) for x in stack]))
        return from_stack([jnp.reshape(y, (*leading, *y.shape[1:])) for y in as_stack(outputs)])


@shipped
class Chunk(Layer):
    """Applies `layer` to `chunk_size` rows at a time, to save memory. 0 means all at once.

    Rows that do not divide into chunks pass at once too, or without `pass_unchunkable` are refused.
    """

    @checked
    def __init__(self, layer: Layer, chunk_size: Count, pass_unchunkable: Flag = True) -> None:
        super().__init__(layer.n_in, layer.n_out)
        self._sublayers = [Scan(layer, n_carry=0, remat=True)]
        self._size, self._passes_unchunkable = chunk_size, pass_unchunkable

    def forward(self, inputs: Any) -> Any:
        (scan,), stack = self.sublayers, as_stack(inputs)
        size = self._size or len(stack[0])
        if len(stack[0]) % size:
            if not self._passes_unchunkable:
                raise UsageError(f"{len(stack[0])} rows do not divide into chunks of {size}.")
            size = len(stack[0])
        outputs = scan(from_stack([jnp.reshape(x, (-1, size, *x.shape[1:])) for x in stack]))
        return jax.tree.map(lambda y: jax.lax.collapse(y, 0, 2), outputs)


@shipped
class Bidirectional(Layer):
    """Runs a layer along an axis and a copy of it against that axis, and merges their outputs.

    `merge_layer` is `Concatenate` by default. It sees later steps, so no policy can act with it.
    """

    def __init__(
        self, forward_layer: Layer, axis: int = 1, merge_layer: Layer | None = None
    ) -> None:
        super().__init__()
        backward_layer = copy.deepcopy(forward_layer)
        self._sublayers = [forward_layer, backward_layer, merge_layer or Concatenate()]
        self._axis = axis

    def forward(self, inputs: Any) -> Any:
        if running_frame().steps is not None:
            raise UsageError("it reads later steps, which a policy has not seen when it acts.")
        forwards, backwards, merge = self.sublayers
        reversed_outputs = backwards(jnp.flip(inputs, self._axis))
        return merge((forwards(inputs), jnp.flip(reversed_outputs, self._axis)))
