"""Descriptions of shipped layers and distributions as JSON, from which they are rebuilt.

A description can name only what is marked `@shipped`, so rebuilding one runs no foreign code.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from trax_rl_ext.errors import UsageError

_Builder = TypeVar("_Builder", bound=Callable[..., Any])

BUILDERS: dict[str, Callable[..., Any]] = {}
"""Every class and function marked `@shipped`, by name."""


class NotShippedError(UsageError):
    """An object that has no description, because the user's own code made it."""


class _Recipe(NamedTuple):
    builder: str
    arguments: dict[str, Any]


def shipped(builder: _Builder) -> _Builder:
    """Marks a class or function whose products remember the call that made them."""
    is_class = isinstance(builder, type)
    function = builder.__init__ if isinstance(builder, type) else builder  # type: ignore[misc]
    signature = inspect.signature(function)

    @functools.wraps(function)
    def recording(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        product = args[0] if is_class else result
        # A user's subclass may compute something else; a product that already has a recipe is
        # described more directly by that.
        if (type(product) is builder or not is_class) and not hasattr(product, "_recipe"):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            # Stored weights replace whatever an initialiser would draw.
            arguments = {
                name: value
                for name, value in bound.arguments.items()
                if name != "self" and not name.endswith("initializer")
            }
            product._recipe = _Recipe(builder.__name__, arguments)
        return result

    recording.__signature__ = signature  # type: ignore[attr-defined]  # gin ignores __wrapped__
    if is_class:
        builder.__init__ = recording  # type: ignore[misc]
    BUILDERS[builder.__name__] = builder if is_class else recording
    return cast(_Builder, BUILDERS[builder.__name__])


def describe(obj: Any) -> Any:
    """Returns the description of `obj`, or raises `NotShippedError` naming a part without one."""
    numbers: dict[int, int] = {}

    def encode(value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [encode(item) for item in value]}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, np.ndarray | jax.Array):
            return {"array": value.tolist(), "dtype": str(value.dtype)}
        if id(value) in numbers:
            return {"same_as": numbers[id(value)]}
        if not hasattr(value, "_recipe"):
            raise NotShippedError(getattr(value, "name", type(value).__name__))
        numbers[id(value)] = len(numbers)
        arguments = {name: encode(item) for name, item in value._recipe.arguments.items()}
        return {
            "build": value._recipe.builder,
            "id": numbers[id(value)],
            "with": [*arguments.items()],
        }

    return encode(obj)


def rebuild(description: Any) -> Any:
    """Returns a new object as described. Parts that were shared are shared again."""
    built: dict[int, Any] = {}

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "tuple" in value:
            return tuple(decode(value["tuple"]))
        if "array" in value:
            return np.array(value["array"], value["dtype"])
        if "same_as" in value:
            return built[value["same_as"]]
        if value["build"] not in BUILDERS:
            raise UsageError(
                f"The stored model uses {value['build']!r}, which this release lacks. "
                "Load it with the release that saved it, or a later one."
            )
        builder = BUILDERS[value["build"]]
        bound = inspect.signature(builder).bind_partial()
        bound.arguments.update({name: decode(item) for name, item in value["with"]})
        built[value["id"]] = builder(*bound.args, **bound.kwargs)
        return built[value["id"]]

    return decode(description)
