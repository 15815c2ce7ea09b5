"""Layers that wire other layers together over the data stack."""

from collections.abc import Iterator, Sequence
from typing import Any

from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer, as_stack, from_stack
from trax_rl_ext.layers.stack import Add, Select
from trax_rl_ext.recipes import shipped

Layers = Layer | Sequence["Layers"] | None
"""A layer, or a list that stands for a `Serial`. None and [] pass one item through."""


@shipped
class Serial(Layer):
    """Applies layers in turn. Each pops its inputs off the stack and pushes its outputs.

    Nested lists are flattened. Without sublayers it passes one item through.
    """

    _passes_extra_inputs = True

    def __init__(self, *sublayers: Layers, name: str | None = None) -> None:
        layers = list(_flatten(sublayers))
        n_in = depth = 0
        for layer in layers:
            n_in = max(n_in, depth + layer.n_in)
            depth += layer.n_in - layer.n_out
        n_in = n_in if layers else 1
        super().__init__(n_in, n_in - depth, name)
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
    return Serial(Select(copies), Parallel(*branches), name=name)


@shipped
def Residual(*layers: Layers, shortcut: Layers = None) -> Layer:
    """Adds the input, or `shortcut` of it, to the top output of `layers`."""
    return Serial(Branch(shortcut, Serial(*layers)), Add(), name="Residual")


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
    if isinstance(layers, Layer):
        yield layers
    elif isinstance(layers, list | tuple):
        for item in layers:
            yield from _flatten(item)
    elif layers is not None:
        fix = "Call it to make the layer, or wrap a function of arrays in Fn."
        raise UsageError(f"{layers!r} is not a layer. {fix if callable(layers) else ''}".strip())
