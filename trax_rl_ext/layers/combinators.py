"""Layers that wire other layers together over the data stack."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer, as_stack, from_stack
from trax_rl_ext.layers.foreign import wrap_module
from trax_rl_ext.layers.frame import entered, running_frame
from trax_rl_ext.layers.stack import Add, Select
from trax_rl_ext.serialization import shipped

Layers = Layer | Sequence["Layers"] | None
"""A layer, or a list that stands for a `Serial`. None and [] pass one item through."""


@shipped
class Serial(Layer):
    """Applies layers in turn. Each pops its inputs off the stack and pushes its outputs.

    Nested lists are flattened. Without sublayers it passes one item through.
    """

    _passes_extra_inputs = True

    def __init__(
        self,
        *sublayers: Layers,
        name: str | None = None,
        sublayers_to_print: Sequence[Layer] | None = None,
    ) -> None:
        layers = list(_flatten(sublayers))
        n_in = depth = 0
        for layer in layers:
            n_in = max(n_in, depth + layer.n_in)
            depth += layer.n_in - layer.n_out
        n_in = n_in if layers else 1
        super().__init__(n_in, n_in - depth, name, sublayers_to_print)
        self._sublayers = layers
        if layers and layers[0].n_in == n_in:
            self.input_names = layers[0].input_names

    def forward(self, inputs: Any) -> Any:
        stack = as_stack(inputs)
        for layer in self.sublayers:
            stack = _apply(layer, stack[: layer.n_in]) + stack[layer.n_in :]
        return from_stack(stack)


@shipped
class Parallel(Layer):
    """Applies each layer to its own stretch of the stack, the first layer to the top."""

    def __init__(self, *sublayers: Layers, name: str | None = None) -> None:
        if len(sublayers) < 2:
            raise UsageError(
                f"Parallel needs at least two sublayers, but got {len(sublayers)}. Pass them as "
                "separate arguments, with [] for an item that is passed through."
            )
        layers = [as_layer(sublayer) for sublayer in sublayers]
        super().__init__(sum(x.n_in for x in layers), sum(x.n_out for x in layers), name)
        self._sublayers = layers

    def forward(self, inputs: Any) -> Any:
        stack = as_stack(inputs)
        outputs: tuple[Any, ...] = ()
        for layer in self.sublayers:
            outputs += _apply(layer, stack[: layer.n_in])
            stack = stack[layer.n_in :]
        return from_stack(outputs)


@shipped
def Branch(*layers: Layers, name: str = "Branch") -> Layer:
    """Applies each layer to its own copy of the top of the stack, and stacks all the outputs."""
    branches = [as_layer(layer) for layer in layers]
    if len(branches) == 1:
        return branches[0]
    copies = [index for branch in branches for index in range(branch.n_in)]
    return Serial(Select(copies), Parallel(*branches), name=name, sublayers_to_print=branches)


@shipped
def Residual(*layers: Layers, shortcut: Layers = None) -> Layer:
    """Adds the input, or `shortcut` of it, to the top output of `layers`."""
    return Serial(Branch(shortcut, Serial(*layers)), Add(), name="Residual")


@shipped
def SerialWithSideOutputs(
    layers: Sequence[Layer], n_side_outputs: int | Sequence[int] = 1
) -> Layer:
    """Applies layers in turn, and moves the last outputs of each to the bottom of the stack."""
    counts = [n_side_outputs] * len(layers) if isinstance(n_side_outputs, int) else n_side_outputs
    n_in = depth = 0
    for layer, n_side in zip(layers, counts, strict=True):
        n_in = max(n_in, depth + layer.n_in)
        depth += layer.n_in - (layer.n_out - n_side)
    rest, size = list[Layer](), n_in
    for layer, n_side in zip(layers, counts, strict=True):
        size, n_main = size + layer.n_out - layer.n_in, layer.n_out - n_side
        rest += [
            layer,
            Select([*range(n_main), *range(layer.n_out, size), *range(n_main, layer.n_out)]),
        ]
    return Serial(rest, name="SerialWithSideOutputs")


@shipped
class Cond(Layer):
    """Applies `cond` to the top of the stack, and by its result `true` or `false` to what is below.

    Without `false`, those items pass unchanged. Only the state of the chosen layer changes.
    """

    def __init__(
        self, cond: Layer, true: Layer, false: Layer | None = None, name: str | None = None
    ) -> None:
        other = false or Select(range(true.n_in), name="Identity")
        if cond.n_out != 1 or (true.n_in, true.n_out) != (other.n_in, other.n_out):
            raise UsageError(
                "Cond needs a condition with one output, and two layers that agree in n_in and "
                f"n_out, but has {cond.name} with {cond.n_out}, {true.name} with {true.n_in} and "
                f"{true.n_out}, and {other.name} with {other.n_in} and {other.n_out}."
            )
        super().__init__(cond.n_in + true.n_in, true.n_out, name)
        self._sublayers = [cond, true, *([false] if false else [])]

    def forward(self, inputs: Any) -> Any:
        (cond, *branches), outer = self.sublayers, running_frame()
        if len(as_stack(inputs)) != self.n_in:
            raise UsageError(f"it takes {self.n_in} inputs, but got {len(as_stack(inputs))}.")
        (flag,) = _apply(cond, as_stack(inputs)[: cond.n_in])
        items = as_stack(inputs)[cond.n_in :]
        if outer.initialized is not None:
            for branch in branches:  # Variables created inside lax.cond could not leave it.
                _apply(branch, items)

        def run(index: int) -> tuple[Any, Any]:
            frame = dataclasses.replace(outer.fork(), initialized=None, next_memory={}, exposed={})
            with entered(frame):
                outputs = _apply(branches[index], items) if index < len(branches) else items
            if frame.next_memory and outer.steps is not None:
                raise UsageError("its branches cannot have memory. Move that layer before it.")
            return outputs, frame.state

        outputs, state = jax.lax.cond(flag, lambda: run(0), lambda: run(1))
        if outer.initialized is None:
            outer.state.update(state)
        return from_stack(outputs)


def as_layer(layers: Layers) -> Layer:
    """Returns a layer as it is, and anything else as a `Serial`."""
    return layers if isinstance(layers, Layer) else Serial(layers)


def _apply(layer: Layer, items: tuple[Any, ...]) -> tuple[Any, ...]:
    outputs = layer(from_stack(items))
    if layer.n_out == 1:
        return (outputs,)
    stack = () if outputs is None else as_stack(outputs)
    if len(stack) != layer.n_out:
        raise UsageError(
            f"its sublayer {layer.name} (created at {layer.creation_site}) returned {len(stack)} "
            f"values, but has n_out={layer.n_out}."
        )
    return stack


def _flatten(layers: Any) -> Iterator[Layer]:
    if isinstance(layers := wrap_module(layers), Layer):
        yield layers
    elif isinstance(layers, list | tuple):
        for item in layers:
            yield from _flatten(item)
    elif layers is not None:
        fix = "Call it to make the layer, or wrap a function of arrays in Fn."
        raise UsageError(f"{layers!r} is not a layer. {fix if callable(layers) else ''}".strip())
