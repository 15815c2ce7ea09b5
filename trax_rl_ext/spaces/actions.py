"""How actions are stored: as one array, in which choices count from 0.

For a Tuple or Dict that is a vector of all discrete entries, followed by all continuous ones.
"""

import math
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import nests
from trax_rl_ext.spaces.nests import ARRAY_SPACES, Space


def flat_space(space: Space) -> Any:
    """Returns a Tuple or Dict as one MultiDiscrete, one Box, or else a Tuple of the two."""
    if isinstance(space, ARRAY_SPACES):
        return space
    made: list[Space] = []
    if sizes := nests.choice_sizes(space):
        made.append(spaces.MultiDiscrete(sizes))
    if boxes := [leaf for leaf in nests.leaves(space) if isinstance(leaf, spaces.Box)]:
        low = np.concatenate([box.low.ravel() for box in boxes], dtype=np.float64)
        high = np.concatenate([box.high.ravel() for box in boxes], dtype=np.float64)
        made.append(spaces.Box(low, high, dtype=np.float64))
    return made[0] if len(made) == 1 else spaces.Tuple(made)


def action_shape(space: Space) -> tuple[int, ...]:
    """Returns that of one stored action."""
    if isinstance(space, ARRAY_SPACES):
        return space.shape or ()
    return (sum(math.prod(leaf.shape) for leaf in nests.leaves(space)),)


def action_parts(space: Space, actions: Array | np.ndarray) -> Tree:
    """Returns values of `space`, nested as observations are: clips a Box, and adds a `start`."""
    if isinstance(space, ARRAY_SPACES):
        return _within(space, actions)
    values = iter(_values(space, actions))
    return nests.map_leaves(lambda leaf: next(values), space)


def traced_action(space: Space, action: Array) -> Any:
    """Returns a value of `space` for a JAX environment, in the dtypes nearest to its own."""
    pairs = zip(nests.leaves(space), _values(space, action), strict=True)
    values = (x.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) for leaf, x in pairs)
    return nests.put_together(space, values)


def host_actions(space: Space, actions: Any) -> list[Any]:
    """Returns each of a batch of actions as new NumPy values that pass `space.contains`."""
    if isinstance(space, spaces.Discrete):
        return list((np.asarray(actions, np.int64) + space.start).astype(space.dtype))
    # Clipping in float64 keeps bounds that float32 would round outwards.
    values = _values(space, np.asarray(actions, np.float64))
    columns = [_rows(*pair) for pair in zip(nests.leaves(space), values, strict=True)]
    if isinstance(space, ARRAY_SPACES):
        return columns[0]
    return [nests.put_together(space, iter(row)) for row in zip(*columns, strict=True)]


def batched_actions(space: Space, actions: Any) -> Any:
    """Returns a batch of actions as a vector environment takes it: an array for each part."""
    values = _values(space, np.asarray(actions, np.float64))
    pairs = zip(nests.leaves(space), values, strict=True)
    return nests.put_together(space, (x.astype(leaf.dtype) for leaf, x in pairs))


def element_to_action(space: Space, element: Any, any_size: bool = False) -> np.ndarray:
    """Returns one value of `space` as it is stored. With `any_size`, it may pass a Box's bounds."""
    leaves, refusal = nests.leaves(space), f"must be an element of {space}, but is {element!r}"
    try:
        pairs = list(zip(leaves, nests.take_apart(space, element), strict=True))
        pairs = [(leaf, np.asarray(x, leaf.dtype) if _is_box(leaf) else x) for leaf, x in pairs]
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"The action {refusal}.") from error
    if not all((any_size and _is_box(leaf)) or leaf.contains(x) for leaf, x in pairs):
        raise UsageError(f"The action {refusal}.")
    values = [np.asarray(x) - getattr(leaf, "start", 0) for leaf, x in pairs]
    if isinstance(space, ARRAY_SPACES):
        return values[0]
    return np.concatenate([np.ravel(values[index]) for index in _stored_order(leaves)])


def _is_box(leaf: Space) -> bool:
    return isinstance(leaf, spaces.Box)


def _stored_order(leaves: list[Space]) -> list[int]:
    return sorted(range(len(leaves)), key=lambda index: _is_box(leaves[index]))


def _values(space: Space, actions: Any) -> list[Any]:
    """Returns the actions' values for each leaf of the space."""
    if isinstance(space, ARRAY_SPACES):
        return [_within(space, actions)]
    leaves, values, end = nests.leaves(space), {}, 0
    for index in _stored_order(leaves):
        leaf = leaves[index]
        start, end = end, end + math.prod(leaf.shape)
        part = actions[..., start:end].reshape(actions.shape[:-1] + leaf.shape)
        values[index] = _within(leaf, part if _is_box(leaf) else part.astype(int))
    return [values[index] for index in range(len(leaves))]


def _within(leaf: Space, actions: Any) -> Any:
    def like_actions(constant: Any) -> np.ndarray:
        array = np.asarray(constant, actions.dtype)
        return array[(None,) * (actions.ndim - array.ndim)]

    if isinstance(leaf, spaces.Box):
        clipped = actions.clip(like_actions(leaf.low), like_actions(leaf.high))
        return clipped if np.dtype(leaf.dtype).kind == "f" else clipped.round()
    return actions + like_actions(getattr(leaf, "start", 0))


def _rows(leaf: Space, batch: np.ndarray) -> list[Any]:
    rows = list(batch.astype(leaf.dtype))
    return rows if isinstance(leaf, spaces.Discrete) else list(map(np.asarray, rows))
