"""Descriptions of shipped layers and distributions as JSON, from which they are rebuilt.

A description can name only what is marked `@shipped`, so rebuilding one runs no foreign code.
"""

import enum
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np

from trax_rl_ext.errors import UsageError

_Builder = TypeVar("_Builder", bound=Callable[..., Any])

BUILDERS: dict[str, Callable[..., Any]] = {}
"""Every class and function marked `@shipped`, by name."""

Coder = Callable[[Any, Callable[[Any], Any]], Any]
"""Encodes or decodes what has no recipe, given the function that does so for its parts."""

_MOST_NUMBERS = 10_000
"""In an array beside the user's own code."""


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
        if is_class and type(product) is not builder:  # A subclass may compute something else.
            return result
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        # Stored weights replace whatever an initialiser would draw.
        arguments = {
            name: _snapshot(value)
            for name, value in bound.arguments.items()
            if name != "self" and not name.endswith("initializer")
        }
        # A function that hands back one of its arguments has not made it.
        if not any(product is leaf for leaf in jax.tree.leaves(arguments)):
            recipe = _Recipe(builder.__name__, arguments)
            product._recipes = (*getattr(product, "_recipes", ()), recipe)
        return result

    recording.__signature__ = signature  # type: ignore[attr-defined]  # gin ignores __wrapped__
    if is_class:
        builder.__init__ = recording  # type: ignore[method-assign]
    BUILDERS[builder.__name__] = builder if is_class else recording
    return cast(_Builder, BUILDERS[builder.__name__])


def describe(obj: Any, encode_own: Coder | None = None) -> Any:
    """Returns the description of `obj`, or raises `NotShippedError` naming a part without one."""
    numbers: dict[int, int] = {}
    under_way: list[int] = []
    seen: list[Any] = []  # Keeps temporary objects alive, so that no id is used twice.

    def encode(value: Any) -> Any:
        if encode_own and isinstance(value, enum.Enum):  # It may be a number or a text too.
            return encode_product(value)
        if isinstance(value, np.generic):
            return encode(value.item())
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}  # JSON has no infinity.
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range):
            return [encode(item) for item in value]
        if type(value) is tuple or (isinstance(value, tuple) and not encode_own):
            return {"tuple": [encode(item) for item in value]}
        if isinstance(value, np.ndarray | jax.Array):
            if encode_own and (value.size > _MOST_NUMBERS or value.dtype.kind not in "biuf"):
                raise NotShippedError("an array")
            return {"array": encode(value.tolist()), "dtype": str(value.dtype)} | (
                {"is_jax": True} if encode_own and isinstance(value, jax.Array) else {}
            )
        if id(value) in under_way:
            raise NotShippedError("an object that holds itself")
        if id(value) in numbers:
            return {"same_as": numbers[id(value)]}
        return encode_product(value)

    def encode_product(product: Any) -> Any:
        # The innermost call comes first, because it shows which parts are shared with others.
        # An outer one, such as L2Loss(), serves when those parts include a plain function.
        errors = []
        number = len(numbers)
        for recipe in getattr(product, "_recipes", ()):
            numbers[id(product)] = number
            try:
                arguments = [[name, encode(item)] for name, item in recipe.arguments.items()]
            except NotShippedError as error:
                errors.append(error)
                while len(numbers) > number:
                    numbers.popitem()
            else:
                return {"build": recipe.builder, "id": number, "with": arguments}
        if encode_own and not errors:
            numbers[id(product)] = number
            under_way.append(id(product))
            seen.append(product)
            try:
                return {"own": encode_own(product, encode), "id": number}
            finally:
                under_way.pop()
        name = getattr(product, "name", type(product).__name__)
        raise errors[0] if errors else NotShippedError(name)

    return encode(obj)


def call_of(obj: Any, with_defaults: bool = False) -> tuple[str, dict[str, Any]] | None:
    """Returns the shipped builder that was asked for `obj`, and its arguments."""
    if not (made := getattr(obj, "_recipes", ())):
        return None
    builder, arguments = made[-1]
    if with_defaults:
        return builder, arguments
    defaults = {k: v.default for k, v in inspect.signature(BUILDERS[builder]).parameters.items()}
    return builder, {k: v for k, v in arguments.items() if repr(v) != repr(defaults[k])}


def rebuild(description: Any, decode_own: Coder | None = None) -> Any:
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
            array = np.array(decode(value["array"]), value["dtype"])
            return jax.numpy.asarray(array) if "is_jax" in value else array
        if "float" in value:
            return float(value["float"])
        if "same_as" in value:
            return built[value["same_as"]]
        if decode_own and "own" in value:
            built[value["id"]] = decode_own(value["own"], decode)
            return built[value["id"]]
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


def _snapshot(value: Any) -> Any:
    """Copies nested lists, which their owner may go on to change."""
    return type(value)(map(_snapshot, value)) if type(value) in (list, tuple) else value
