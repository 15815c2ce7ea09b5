"""Wires the inputs of losses by name, since a wrong position computes something else in silence."""

from collections.abc import Callable, Sequence

from trax_rl_ext import layers as tl
from trax_rl_ext.shapes import Array

GIVEN_LOG_PROBS = ("log_probs", "advantages", "old_log_probs", "mask")


def reading(*names: str, same_shape: bool = True) -> list[tl.Layer]:
    """Returns the first layers of a loss on these fields, of which the last is the mask."""
    return [tl.Select(names), tl.ClearPadding(len(names), same_shape)]


def Pick(stack: Sequence[str], *names: str) -> tl.Layer:
    """Replaces the items that `stack` names by these of them."""
    return tl.Select([stack.index(name) for name in names], len(stack), f"Pick[{','.join(names)}]")


def mean_of(name: str, cost: Callable[..., Array], same_shape: bool = True) -> tl.Layer:
    """Returns ⟨cost⟩, as a layer that reads the fields which `cost` names, and then `mask`."""
    formula = tl.Fn("Cost", cost)
    first = reading(*(formula.input_names or ()), "mask", same_shape=same_shape)
    return tl.Serial(first, formula, tl.MaskedMean(), name=name)
