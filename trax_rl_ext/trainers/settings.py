"""How a trainer's arguments are declared and checked."""

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

from trax_rl_ext.checks import check
from trax_rl_ext.errors import UsageError, suggestion

_Class = TypeVar("_Class", bound=type)
_OWN_ARGUMENTS = "_own_arguments"


@dataclass_transform(kw_only_default=True, field_specifiers=(dataclasses.field,))
def settings(cls: _Class) -> _Class:
    """Makes a class's annotated attributes its keyword arguments, and checks their values.

    A subclass inherits its bases' settings, and declares or assigns one to change its default.
    """
    dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)
    generated = cls.__init__  # type: ignore[misc]
    annotations = {field.name: field.type for field in dataclasses.fields(cls) if field.init}
    by_position = [x.name for x in dataclasses.fields(cls) if x.init and not x.kw_only]

    @functools.wraps(generated)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        owner = type(self).__name__
        classes = type(self).__mro__
        if len(args) > len(by_position):
            raise UsageError(f"{owner} takes only {' and '.join(by_position)} without a name.")
        kwargs = {self._aliases.get(k, k): v for k, v in kwargs.items()}
        kwargs |= zip(by_position, args, strict=False)
        for holder in (self, *classes[: classes.index(cls) + 1]):
            kwargs = {k: v for k, v in vars(holder).items() if k in annotations} | kwargs
        for name, value in kwargs.items():
            if name not in annotations:
                raise UsageError(f"{owner} has no setting {name!r}.{suggestion(name, annotations)}")
            kwargs[name] = check(f"{owner}.{name}", value, annotations[name])
        generated(self, **kwargs)

    __init__.__signature__ = inspect.signature(generated)  # type: ignore[attr-defined]  # for gin
    cls.__init__ = __init__  # type: ignore[misc]
    if not any(dataclasses.is_dataclass(base) for base in cls.__mro__[1:]):
        _record_arguments_of_subclasses(cls)
    return cls


def own_arguments(instance: Any) -> dict[type, dict[str, Any]]:
    """Returns what each constructor that a subclass has written by hand was called with."""
    return dict(vars(instance).get(_OWN_ARGUMENTS, {}))


def _record_arguments_of_subclasses(root: Any) -> None:
    def __init_subclass__(cls: Any, **options: Any) -> None:
        super(root, cls).__init_subclass__(**options)
        author = next(base for base in cls.__mro__ if "__init__" in vars(base))
        is_mixin = not (issubclass(author, root) or dataclasses.is_dataclass(author))
        if author is cls or is_mixin:
            cls.__init__ = _recording(cls, cls.__init__)

    root.__init_subclass__ = classmethod(__init_subclass__)


def _recording(cls: type, constructor: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(constructor)
    _, *parameters = signature.parameters.values()
    names = [x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]

    @functools.wraps(constructor)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        with contextlib.suppress(TypeError):  # The call itself says better what is wrong.
            call = signature.bind(self, *args, **kwargs)
            call.apply_defaults()
            given = {name: call.arguments[name] for name in names}
            vars(self).setdefault(_OWN_ARGUMENTS, {})[cls] = given
        constructor(self, *args, **kwargs)

    __init__.__signature__ = signature  # type: ignore[attr-defined]  # for gin
    return __init__
