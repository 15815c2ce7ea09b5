"""Short texts for Python objects that gin cannot name, as `config.gin` and messages show them."""

import functools
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import serialization
from trax_rl_ext.records import members


def label(value: Any) -> str:
    """Returns a text that is the same in every process that makes the value in the same way.

    A shipped part shows its call. The user's own code shows only its name and the floats that it
    holds or mentions. Checkpoints of format 1 have no fingerprints and are compared by these texts,
    so they must stay as they are.
    """
    if isinstance(value, None | bool | int | float | str | np.generic):
        return str(value)
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return f"[{', '.join(map(label, value))}]"
    if isinstance(value, Mapping):
        return _call("", {str(key): value[key] for key in sorted(value, key=str)})
    if isinstance(value, functools.partial):
        return _call(label([value.func, *value.args]), value.keywords)
    if call := serialization.call_of(value):
        return _call(*call)
    if isinstance(value, tl.Layer):
        floats = [x for held in vars(value).values() for x in _floats(held, set())]
        return value.name + label([*floats, *value.sublayers])
    name = getattr(value, "__name__", type(value).__name__)
    return name + (label(floats) if (floats := list(_floats(value, set()))) else "")


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={label(value)}' for key, value in arguments.items())})"


def _floats(value: Any, seen: set[int]) -> Iterator[float]:
    if isinstance(value, float):
        yield float(value)
    inner: list[Any] = []
    if isinstance(value, types.CodeType):
        inner = list(value.co_consts)
    elif inspect.isfunction(value) and id(value) not in seen:
        seen.add(id(value))
        inner = [*(value.__defaults__ or ()), *members.closure(value).values()]
        if str(value.__module__).startswith("trax_rl_ext."):  # Its numbers are no settings.
            inner = list(filter(inspect.isfunction, inner))
        else:
            named = [value.__globals__.get(name) for name in value.__code__.co_names]
            inner += [value.__code__, *(x for x in named if isinstance(x, float))]
    for item in inner:
        yield from _floats(item, seen)
