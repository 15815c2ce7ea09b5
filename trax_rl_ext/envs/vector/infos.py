"""Reads the infos of a vector environment, in each of the forms that they take."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def column(info: Any, key: str, n_envs: int) -> tuple[Any, np.ndarray]:
    """Returns an entry with a first axis of environments, and for which of them it is given.

    `info` is a dictionary of such entries, with their flags under `_KEY`, or a list of infos.
    """
    if isinstance(info, Mapping):
        values, flags = info.get(key), info.get(f"_{key}")
    else:
        rows = [x.get(key) if isinstance(x, Mapping) else None for x in info]
        values, flags = np.fromiter(rows, object, n_envs), None
    if values is None:
        return None, np.zeros(n_envs, bool)
    if isinstance(values, list):
        values = np.fromiter(values, object, len(values))
    if flags is None:
        is_ragged = isinstance(values, np.ndarray) and values.dtype == object
        flags = [x is not None for x in values] if is_ragged else np.ones(n_envs)
    return values, np.asarray(flags, bool)


def row(values: Any, index: int) -> Any:
    """Returns one environment's part of an info, of an entry, or of nested observations."""
    if isinstance(values, tuple):
        return tuple(row(part, index) for part in values)
    if not isinstance(values, Mapping):
        return values[index] if isinstance(values, list) or np.ndim(values) else values
    flag_keys = {f"_{key}" for key in values} & values.keys()
    return {
        key: row(part, index)
        for key, part in values.items()
        if key not in flag_keys and (f"_{key}" not in flag_keys or values[f"_{key}"][index])
    }


def rows(values: Any, indices: np.ndarray) -> Any:
    """Returns some environments' parts of an entry: an array if it is one of numbers, or a list."""
    if isinstance(values, Mapping | tuple):
        return [row(values, index) for index in indices]
    array = np.asarray(values)
    return list(array[indices]) if array.dtype == object else array[indices]
