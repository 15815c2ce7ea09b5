"""Which values a space can hold: those that neither storing nor encoding changes.

Rounding a float to fewer bits is no change, and a Box's bounds play no part.
"""

import numbers
from typing import Any

import numpy as np
from gymnasium import spaces

from trax_rl_ext.spaces.nests import Space

_EXACT_IN_FLOAT32 = 2**24


def stored_dtype(leaf: Space) -> np.dtype[Any]:
    """Returns the dtype in which the values of an array space are kept."""
    dtype = np.dtype(leaf.dtype)
    if dtype.itemsize > 4:  # JAX computes in 32 bits. A Box may be too wide for such integers.
        return np.dtype(np.float32 if isinstance(leaf, spaces.Box) else np.int32)
    return dtype


def as_numbers(value: Any) -> np.ndarray | None:
    """Returns an array of real numbers, or None for what NumPy would parse, drop or refuse."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        return None
    if array.dtype == object and all(map(_is_real, array.flat)):
        return array.astype(np.float64)
    return array if np.can_cast(array.dtype, np.float64, "same_kind") else None


def as_number(value: Any) -> float | None:
    """Returns the one real number that `value` is or holds, or None."""
    if isinstance(value, float):
        return value
    array = as_numbers(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def changed_by_storing(leaf: Space, values: Any) -> Any:
    """Returns where NumPy or JAX values would change, or False if their dtype rules it out."""
    dtype = stored_dtype(leaf)
    if dtype.kind == "f" or np.can_cast(values.dtype, dtype):
        return False
    with np.errstate(invalid="ignore"):
        return values.astype(dtype) != values


def is_encoded_whole(leaf: Space) -> bool:
    """Whether the encoder keeps every stored value apart from the others."""
    if isinstance(leaf, spaces.Box):
        dtype = np.dtype(leaf.dtype)
        return dtype.kind == "f" or dtype.itemsize < 4
    return isinstance(leaf, spaces.MultiBinary)


def lost_by_encoding(leaf: Any, values: Any) -> Any:
    """Returns where a choice has no place in a one-hot vector, or an integer none in a float."""
    if is_encoded_whole(leaf):
        return False
    if isinstance(leaf, spaces.Box):
        is_rounded = values.astype(np.float32).astype(values.dtype) != values
        return is_rounded & (abs(values.astype(np.float32)) >= _EXACT_IN_FLOAT32)
    first, last = (x[(None,) * (values.ndim - x.ndim)] for x in safe_range(leaf))
    return (values < first) | (values > last)


def safe_range(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends of the integers that a space of integers surely stores and encodes."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        first = np.asarray(leaf.start, np.int64)
        sizes = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        return first, np.asarray(first + np.asarray(sizes, np.int64) - 1)
    last = 1 if is_encoded_whole(leaf) else _EXACT_IN_FLOAT32
    return np.asarray(-last if np.dtype(leaf.dtype).kind == "i" else 0), np.asarray(last)


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.bool_) and not isinstance(value, complex)
