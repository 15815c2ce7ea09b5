"""How observations are stored: an array for each part, in nested dictionaries."""

import reprlib
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from trax_rl_ext import shapes
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import ShapeDtype, Tree
from trax_rl_ext.spaces import fitting, nests
from trax_rl_ext.spaces.masks import MASK, Masked, unmasked
from trax_rl_ext.spaces.nests import Space


def observation_signature(space: Space) -> Tree:
    """Returns the signature of one stored observation."""
    signature = nests.map_leaves(_signature, unmasked(space))
    if isinstance(space, Masked) and space.is_apart:
        return {MASK: ShapeDtype((sum(space.sizes),), bool), "observation": signature}
    return signature


def blank_observations(space: Space, *batch_shape: int) -> Tree:
    """Returns stored observations of zeros."""
    signature = observation_signature(space)
    return shapes.zeros(jax.tree.map(lambda x: x.replace(shape=batch_shape + x.shape), signature))


def observation_leaves(space: Space, observation: Any, mask: Any = None) -> list[Any]:
    """Returns a raw observation's value for each leaf of the signature. No mask allows all."""
    flags = [space.flags(mask)] if isinstance(space, Masked) and space.is_apart else []
    try:
        return flags + nests.take_apart(unmasked(space), observation)
    except (TypeError, KeyError, IndexError) as error:
        raise _not_an_element(space, error) from error


def stack_observations(space: Space, observations: Iterable[Any], mask: Any = None) -> Tree:
    """Returns raw observations, which all have this mask, as one batch in their stored layout."""
    signatures, layout = jax.tree.flatten(observation_signature(space))
    rows = [observation_leaves(space, observation, mask) for observation in observations]
    own, columns = nests.leaves(unmasked(space)), []
    for index, like in enumerate(signatures):
        values = [row[index] for row in rows]
        if (column := fitting.as_numbers(values)) is None:
            raise _not_an_element(space, TypeError(f"{reprlib.repr(values[0])} is no array"))
        is_mask = index < len(signatures) - len(own)
        if not is_mask and (fault := _fault(own[index - len(signatures)], column)):
            raise UsageError(
                f"An observation must be an element of {unmasked(space)}, but {fault}."
            )
        columns.append(column.astype(like.dtype))
    return jax.tree.unflatten(layout, columns)


def _signature(leaf: Space) -> ShapeDtype:
    return ShapeDtype(leaf.shape or (), fitting.stored_dtype(leaf))


def _fault(leaf: Space, column: np.ndarray) -> str | None:
    if column.shape[1:] != leaf.shape:
        is_one = column.shape == leaf.shape
        return f"has shape {column.shape[1:]}" + ". Give a list of observations" * is_one
    with np.errstate(over="ignore"):
        is_wrong = ~np.isfinite(column.astype(np.float32))
    is_wrong |= fitting.changed_by_storing(leaf, column)
    if not isinstance(leaf, spaces.Box):
        is_wrong |= fitting.lost_by_encoding(leaf, column)
    return f"is {column[is_wrong][0]}" if is_wrong.any() else None


def _not_an_element(space: Space, error: Exception) -> UsageError:
    return UsageError(
        f"An observation must be an element of {unmasked(space)} ({error!r}). Note that "
        "env.reset() returns (observation, info)."
    )
