"""Layers of the real Trax as layers here."""

import copy
import inspect
import sys
from collections.abc import Sequence
from typing import Any

import jax

from trax_rl_ext import layers as tl
from trax_rl_ext.compat.importing import is_installed
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Tree


def from_trax(layer: Any, fields: Sequence[str] | None = None) -> tl.Layer:
    """Returns a copy of a layer of the real `trax.layers` as one of this package's.

    It starts from the weights that it has, if any, and stays in the mode that it was made in.

    Args:
        layer: one layer, or a list that stands for a `Serial`.
        fields: what it reads as a loss or metric. By default, the argument names of a leading `Fn`.
    """
    if is_installed():
        raise UsageError(
            "from_trax needs the real Trax, but rl.compat.install() or a gin file that imports "
            "trax has made `import trax` mean trax_rl_ext in this process. Use one or the other: "
            "after install(), trax.layers makes this package's layers, which need no conversion."
        )
    trax = sys.modules.get("trax")
    if trax is not None and isinstance(layer, list | tuple):
        layer = trax.layers.Serial(*layer)
    if trax is None or not isinstance(layer, trax.layers.Layer):
        raise UsageError(
            f"from_trax takes a layer of the real trax.layers, not {layer!r}. In a clone, install "
            "that with: pip install '.[trax]'"
        )
    if fields is not None and len(fields) != layer.n_in:
        raise UsageError(f"{layer.name} takes {layer.n_in} inputs, but fields names {len(fields)}.")
    return _TraxLayer(layer, fields or _argument_names(layer))


class _TraxLayer(tl.Layer):
    """Weights and state: the original's arrays, depth first."""

    def __init__(self, layer: Any, input_names: Sequence[str] | None) -> None:
        super().__init__(layer.n_in, layer.n_out, f"Trax{layer.name}")
        self.input_names = None if input_names is None else tuple(input_names)
        self._original = copy.deepcopy(layer)
        # Trax wants a tree with a place for every sublayer, even where that has no arrays.
        self._layouts = _layouts(layer)

    def init_weights_and_state(self, input_signature: Tree) -> None:
        layer = copy.deepcopy(self._original)  # Trax would keep traced arrays in it.
        if not jax.tree.leaves(layer.weights):
            theirs = sys.modules["trax"].shapes.ShapeDtype
            layer.init(jax.tree.map(lambda x: theirs(x.shape, x.dtype), input_signature), self.rng)
        self._layouts = _layouts(layer)
        self.weights, self.state = jax.tree.leaves(layer.weights), jax.tree.leaves(layer.state)

    def lacks_variables(self) -> bool:
        return False  # It may need none, and Trax's own error says more.

    def forward(self, inputs: Any) -> Any:
        weights, state = map(jax.tree.unflatten, self._layouts, (self.weights, self.state))
        outputs, state = copy.deepcopy(self._original).pure_fn(inputs, weights, state, self.rng)
        self.state = jax.tree.leaves(state)
        return outputs


def _layouts(layer: Any) -> list[Any]:
    return [jax.tree.structure(layer.weights), jax.tree.structure(layer.state)]


def _argument_names(layer: Any) -> list[str] | None:
    """Trax's `Fn` keeps its function only in a closure."""
    first = layer
    while type(first).__name__ == "Serial" and first.sublayers:
        first = first.sublayers[0]
    if first.n_in != layer.n_in or not inspect.isfunction(getattr(first, "_forward_fn", None)):
        return None
    function = inspect.getclosurevars(first._forward_fn).nonlocals.get("f")
    return None if function is None else list(inspect.signature(function).parameters)
