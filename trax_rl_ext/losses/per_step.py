"""Makes a loss from its formula for one step."""

from collections.abc import Callable

from trax_rl_ext import layers as tl
from trax_rl_ext.shapes import Array


def mean_of(name: str, cost: Callable[..., Array], same_shape: bool = True) -> tl.Layer:
    """Returns ⟨cost⟩, as a layer that reads the fields which `cost` names, and then `mask`."""
    formula = tl.Fn("Cost", cost)
    names = [*(formula.input_names or ()), "mask"]
    return tl.Serial(
        tl.Select(names),
        tl.ClearPadding(len(names), same_shape),
        formula,
        tl.MaskedMean(),
        name=name,
    )
