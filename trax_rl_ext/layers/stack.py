"""Layers that rearrange the data stack, or combine its top items."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from trax_rl_ext.checks import Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Fn, Layer, as_stack, from_stack
from trax_rl_ext.serialization import shipped


@shipped
class Select(Layer):
    """Replaces the top `n_in` items by those at `indices`: it copies, reorders and drops.

    As the first layer of an extra loss or metric, it takes names of fields instead.

    >>> Select([2, 0, 0])(("a", "b", "c"))
    ('c', 'a', 'a')
    """

    def __init__(
        self,
        indices: Sequence[int] | Sequence[str],
        n_in: int | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(indices, str | int) or len({isinstance(x, str) for x in indices}) > 1:
            raise UsageError(
                f"Select takes a list of positions or a list of names, not {indices!r}."
            )
        names = tuple(dict.fromkeys(index for index in indices if isinstance(index, str)))
        self._indices = [names.index(x) if isinstance(x, str) else x for x in indices]
        n_needed = max(self._indices, default=-1) + 1
        if min(self._indices, default=0) < 0 or (n_in is not None and n_in < n_needed):
            raise UsageError(f"Select's indices must be from 0 to n_in - 1, but are {indices!r}.")
        if names and n_in not in (None, n_needed):
            raise UsageError("A Select of names takes just those fields. Leave n_in out.")
        name = name or f"Select[{','.join(map(str, indices))}]"
        super().__init__(n_needed if n_in is None else n_in, len(indices), name)
        self.input_names = names or None

    def forward(self, inputs: Any) -> Any:
        stack = as_stack(inputs)
        return from_stack([stack[index] for index in self._indices])


@shipped
def Dup() -> Layer:
    """Copies the top item."""
    return Select([0, 0], name="Dup")


@shipped
def Drop() -> Layer:
    """Removes the top item."""
    return Select([], n_in=1, name="Drop")


@shipped
def Swap() -> Layer:
    """Exchanges the top two items."""
    return Select([1, 0], name="Swap")


@shipped
class Concatenate(Layer):
    """Joins the top `n_items` arrays along an axis."""

    @checked
    def __init__(self, n_items: Size = 2, axis: int = -1) -> None:
        super().__init__(n_items, 1, "Concatenate" if axis == -1 else f"Concatenate_axis{axis}")
        self._axis = axis

    def forward(self, inputs: Any) -> Any:
        return jnp.concatenate(as_stack(inputs), self._axis)


@shipped
class Split(Layer):
    """Cuts the top array into `n_items` equal parts along an axis."""

    @checked
    def __init__(self, n_items: Size = 2, axis: int = -1) -> None:
        super().__init__(1, n_items)
        self._axis = axis

    def forward(self, inputs: Any) -> Any:
        return from_stack(jnp.split(inputs, self.n_out, self._axis))


@shipped
def Add() -> Layer:
    """Adds the top two items."""
    return Fn("Add", lambda x0, x1: x0 + x1)


@shipped
def SubtractTop() -> Layer:
    """Subtracts the top item from the second."""
    return Fn("SubtractTop", lambda x0, x1: x1 - x0)


@shipped
def Multiply() -> Layer:
    """Multiplies the top two items."""
    return Fn("Multiply", lambda x0, x1: x0 * x1)


@shipped
def Gate() -> Layer:
    """Maps (memory, gate, candidate) to gate * memory + (1 - gate) * candidate."""
    return Fn("Gate", lambda memory, gate, candidate: gate * memory + (1.0 - gate) * candidate)
