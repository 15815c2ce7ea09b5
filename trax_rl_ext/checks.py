"""Types for settings that carry their own valid range, and the check that enforces it.

>>> check("gamma", 1.5, Fraction)
Traceback (most recent call last):
trax_rl_ext.errors.UsageError: gamma must be a number from 0 to 1, but is 1.5.
"""

import functools
import inspect
import math
import numbers
import os
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeVar, cast

from trax_rl_ext import hyperparams
from trax_rl_ext.errors import UsageError

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value


def _number(
    kind: type, description: str, accepts: Callable[[Any], bool], is_seed: bool = False
) -> _Rule:
    def is_valid(value: Any) -> bool:
        if hyperparams.is_traced(value):  # Any other whole number may decide a shape.
            return value.shape == () and (kind is float or is_seed)
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return False
        # People write budgets as 1e6, so a whole float counts as an integer.
        return math.isfinite(value) and (kind is float or value % 1 == 0) and accepts(value)

    return _Rule(description, is_valid, kind)


def _one_of(choices: tuple[Any, ...]) -> _Rule:
    return _Rule(
        f"one of {', '.join(map(repr, choices))}",
        lambda value: any(isinstance(value, type(x)) and value == x for x in choices),
    )


Size = Annotated[int, _number(int, "a whole number of at least 1", lambda x: x >= 1)]
"""A whole number of at least 1."""
Count = Annotated[int, _number(int, "a whole number of at least 0", lambda x: x >= 0)]
"""A whole number of at least 0."""
Seed = Annotated[
    int, _number(int, "a whole number from 0 to 2**32 - 1", lambda x: 0 <= x < 2**32, is_seed=True)
]
"""A whole number from 0 to 2³² − 1."""
Real = Annotated[float, _number(float, "a number", lambda x: True)]
"""A finite number."""
Positive = Annotated[float, _number(float, "a number above 0", lambda x: x > 0)]
"""A finite number above 0."""
NonNegative = Annotated[float, _number(float, "a number of at least 0", lambda x: x >= 0)]
"""A finite number of at least 0."""
Fraction = Annotated[float, _number(float, "a number from 0 to 1", lambda x: 0 <= x <= 1)]
"""A number from 0 to 1."""
Flag = Annotated[bool, _Rule("True or False", lambda value: isinstance(value, bool))]
"""True or False."""
Location = Annotated[
    Any,
    # A path becomes text, so that config.gin can hold it. Any other value may be the thing itself.
    _Rule("", lambda value: True, lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x),
]
"""A path or a name, or the thing that it would stand for."""
Factory = Annotated[
    Callable[..., Any], _Rule("a function or class (in gin: @name, without brackets)", callable)
]
"""A function or a class."""


def check(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` as the type that `annotation` declares, or raises `UsageError`.

    The annotation is one of this module's types, alone or joined with None, or a `Literal`.
    Under any other annotation every value passes.
    """
    options = typing.get_args(annotation) if typing.get_origin(annotation) is typing.Union else ()
    is_optional = len(options) == 2 and type(None) in options
    if is_optional:
        if value is None:
            return None
        (annotation,) = (option for option in options if option is not type(None))
    if typing.get_origin(annotation) is typing.Literal:
        rule = _one_of(typing.get_args(annotation))
    elif typing.get_origin(annotation) is Annotated:
        rule = annotation.__metadata__[0]
    else:
        return value
    if not isinstance(rule, _Rule):
        return value
    if not rule.accepts(value):
        wanted = f"{rule.description}, or None" if is_optional else rule.description
        raise UsageError(f"{name} must be {wanted}, but is {value!r}.")
    return value if hyperparams.is_traced(value) else rule.convert(value)


def resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    """`from __future__ import annotations` leaves strings, which must not switch checks off."""
    try:
        return eval(annotation, scope) if isinstance(annotation, str) else annotation
    except NameError:  # Imported for the type checker only.
        return Any


def checked(function: _Function) -> _Function:
    """Decorates a function or method so that `check` is applied to each of its arguments."""
    signature = inspect.signature(function)
    owner = function.__qualname__.removesuffix(".__init__").rpartition(".")[2]

    @functools.cache
    def annotation_of(name: str) -> Any:
        return resolved(signature.parameters[name].annotation, inspect.unwrap(function).__globals__)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{owner}(): {error}") from None
        for name, value in bound.arguments.items():
            bound.arguments[name] = check(f"{owner}.{name}", value, annotation_of(name))
        return function(*bound.args, **bound.kwargs)

    wrapper.__signature__ = signature  # type: ignore[attr-defined]  # gin ignores __wrapped__
    return cast(_Function, wrapper)
