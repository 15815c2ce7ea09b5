"""Tuples and Dicts of spaces. A Dict's parts always count in the sorted order of their keys."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from trax_rl_ext.shapes import Tree

Space = spaces.Space[Any]
"""Any of Gymnasium's spaces."""

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
"""The spaces whose elements are single arrays."""


def parts(space: Any) -> dict[Any, Space]:
    """Returns those of a Dict by key, or those of a Tuple by position."""
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return {key: space[key] for key in sorted(space)}


def map_leaves(function: Callable[[Any], Any], space: Space) -> Tree:
    """Returns nested dictionaries. A tuple would count as several items on a layer's stack."""
    if isinstance(space, ARRAY_SPACES):
        return function(space)
    return {key: map_leaves(function, part) for key, part in parts(space).items()}


def leaves(space: Space) -> list[Any]:
    """Returns the array spaces in `space`."""
    if isinstance(space, ARRAY_SPACES):
        return [space]
    return [leaf for part in parts(space).values() for leaf in leaves(part)]


def named_leaves(space: Space, path: str = "") -> list[tuple[str, Any]]:
    """Returns `leaves(space)`, each after the subscripts that lead to it."""
    if isinstance(space, ARRAY_SPACES):
        return [(path, space)]
    return [x for key, part in parts(space).items() for x in named_leaves(part, f"{path}[{key!r}]")]


def take_apart(space: Space, element: Any) -> list[Any]:
    """Returns an element's value for each of `leaves(space)`."""
    if isinstance(space, ARRAY_SPACES):
        return [element]
    return [x for key, part in parts(space).items() for x in take_apart(part, element[key])]


def put_together(space: Any, values: Iterator[Any]) -> Any:
    """Undoes `take_apart`."""
    if isinstance(space, ARRAY_SPACES):
        return next(values)
    made = {key: put_together(part, values) for key, part in parts(space).items()}
    return tuple(made.values()) if isinstance(space, spaces.Tuple) else {k: made[k] for k in space}


def choice_sizes(space: Space) -> list[int]:
    """Returns the number of options of each discrete entry of an element."""

    def of_leaf(leaf: Any) -> list[int]:
        if isinstance(leaf, spaces.Box):
            return []
        sizes = leaf.n if isinstance(leaf, spaces.Discrete) else getattr(leaf, "nvec", 2)
        return np.full(leaf.shape or (), sizes).ravel().tolist()

    return [size for leaf in leaves(space) for size in of_leaf(leaf)]
