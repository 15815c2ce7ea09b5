"""A trainer's settings: how they are declared, and the types that check their values.

The module is itself the decorator `settings`, so that `@rl.settings` works.

>>> @settings
... class Example:
...     rate: Fraction = 0.5
>>> Example(rate=2)
Traceback (most recent call last):
trax_rl_ext.errors.UsageError: Example.rate must be a number from 0 to 1, but is 2.
"""

import contextlib
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from trax_rl_ext.checks import (
    Count,
    Factory,
    Flag,
    Fraction,
    Location,
    NonNegative,
    Positive,
    Real,
    Seed,
    Size,
    check,
    checked,
    resolved,
)
from trax_rl_ext.core.optimizing import OptimizerSource, ScheduleSource
from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.models.building import LayerSource

__all__ = [
    "Count",
    "Factory",
    "Flag",
    "Fraction",
    "Group",
    "LayerSource",
    "Location",
    "NonNegative",
    "OptimizerSource",
    "Positive",
    "Real",
    "ScheduleSource",
    "Seed",
    "Size",
    "check",
    "checked",
    "settings",
]

_Class = TypeVar("_Class", bound=type)
_Part = TypeVar("_Part")
_KINDS = (
    *(Count, Factory, Flag, Fraction, Location, NonNegative, Positive, Real, Seed, Size),
    *(LayerSource, OptimizerSource, ScheduleSource),
)
_OWN_ARGUMENTS = "_own_arguments"


class Group(Generic[_Part]):
    """Makes the fields of a dataclass settings of the class in whose body this stands.

    Reading the attribute gives that dataclass, filled with the instance's values. So trainers share
    settings, and the methods that use them, without a common base.

    >>> @dataclasses.dataclass
    ... class Steps:
    ...     batch_size: Size = 128
    >>> @settings
    ... class Example:
    ...     value_steps = Group(Steps, prefix="value_", batch_size=64)
    >>> Example().value_batch_size, Example(value_batch_size=32).value_steps
    (64, Steps(batch_size=32))

    Args:
        part: the dataclass.
        prefix: goes before the name of each field, to make that of its setting.
        names: the settings' names for those fields where that does not give them.
        defaults: replace those of the fields.
    """

    def __init__(
        self,
        part: type[_Part],
        prefix: str = "",
        names: Mapping[str, str] | None = None,
        **defaults: Any,
    ) -> None:
        fields = {x.name: x for x in dataclasses.fields(part)}  # type: ignore[arg-type]
        for name in {*defaults, *(names or ())} - fields.keys():
            raise UsageError(f"{part.__name__} has no field {name!r}.{suggestion(name, fields)}")
        self.part = part
        self.names = {name: prefix + name for name in fields} | dict(names or {})
        scope = vars(sys.modules[part.__module__])
        self.declarations = {
            self.names[name]: (resolved(field.type, scope), defaults.get(name, field.default))
            for name, field in fields.items()
        }
        """The type and the default of each setting."""

    def __get__(self, instance: Any, owner: type | None = None) -> _Part:
        if instance is None:
            return self  # type: ignore[return-value]
        return self.part(**{field: getattr(instance, name) for field, name in self.names.items()})


def settings(cls: _Class) -> _Class:
    """Makes a class's annotated attributes, and its `Group`s, checked keyword arguments.

    A subclass inherits its bases' settings, and assigns one to change its default. One of your own
    also inherits what gin has bound for the class that it extends.
    """
    if "__init__" in vars(cls):
        raise UsageError(
            f"@settings writes the constructor of {cls.__name__}, which already has one. Declare "
            "its arguments as annotated attributes instead, and put @gin.configurable above "
            "@settings."
        )
    inherited = {x.name: x for x in dataclasses.fields(cls)} if _has_settings(cls) else {}
    cls.__annotations__ = _declarations(cls, inherited)
    dataclasses.dataclass(kw_only=True, eq=False, repr=False)(cls)
    generated = cls.__init__  # type: ignore[misc]
    fields = {field.name: field for field in dataclasses.fields(cls) if field.init}
    by_position = [name for name, field in fields.items() if not field.kw_only]
    # Gin supplies a base's bindings only to a call of that base's constructor.
    calls_base = bool(inherited) and not cls.__module__.startswith(f"{__package__}.")

    @functools.wraps(generated)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        owner, classes = type(self).__name__, type(self).__mro__
        if len(args) > len(by_position):
            raise UsageError(f"{owner} takes only {' and '.join(by_position)} without a name.")
        aliases = getattr(self, "_aliases", {})
        kwargs = {aliases.get(k, k): v for k, v in kwargs.items()}
        kwargs |= zip(by_position, args, strict=False)
        own = fields.keys() - inherited.keys() if calls_base else fields.keys()
        for holder in (self, *classes[: classes.index(cls) + 1]):
            kwargs = {k: v for k, v in vars(holder).items() if k in own} | kwargs
        for name, value in kwargs.items():
            if name not in fields:
                raise _unknown(type(self), name, fields)
            kwargs[name] = check(f"{owner}.{name}", value, fields[name].type)
        if not calls_base:
            generated(self, **kwargs)
            return
        for name in own:
            setattr(self, name, kwargs.pop(name) if name in kwargs else _made(owner, fields[name]))
        super(cls, self).__init__(**kwargs)  # type: ignore[arg-type]

    __init__.__signature__ = inspect.signature(generated)  # type: ignore[attr-defined]  # for gin
    cls.__init__ = __init__  # type: ignore[misc]
    if not inherited:
        _record_arguments_of_subclasses(cls)
    return cls


def own_arguments(instance: Any) -> dict[type, dict[str, Any]]:
    """Returns what each constructor that a subclass has written by hand was called with."""
    return dict(vars(instance).get(_OWN_ARGUMENTS, {}))


def refuse_undecorated(cls: type) -> None:
    """Raises `UsageError` if a class declares what can only be settings, without `@settings`."""
    for base in cls.__mro__:
        if "__dataclass_fields__" not in vars(base):
            kinds = inspect.get_annotations(base)
            for name, value in vars(base).items():
                if kinds.get(name) in _KINDS or isinstance(value, Group):
                    raise UsageError(
                        f"{base.__name__} declares {name} as a setting. Decorate the class with "
                        "@rl.settings."
                    )


def _has_settings(cls: type) -> bool:
    return dataclasses.is_dataclass(cls)


def _declarations(cls: type, inherited: Mapping[str, dataclasses.Field[Any]]) -> dict[str, Any]:
    """Returns the types of the class's settings, and gives it the defaults of its groups."""
    scope = vars(sys.modules[cls.__module__]) if cls.__module__ in sys.modules else {}
    kinds = {name: inherited[name].type for name in vars(cls) if name in inherited}
    for group in [value for value in vars(cls).values() if isinstance(value, Group)]:
        for name, (kind, default) in group.declarations.items():
            kinds[name] = kind
            if name not in vars(cls):
                setattr(cls, name, default)
    return kinds | {k: resolved(v, scope) for k, v in inspect.get_annotations(cls).items()}


def _made(owner: str, field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is dataclasses.MISSING:
        raise UsageError(f"{owner}.{field.name} has no default. Give it a value.")
    return field.default_factory()


def _unknown(cls: type, name: str, known: Mapping[str, Any]) -> UsageError:
    is_declared = name in inspect.get_annotations(cls) and not name.startswith("_")
    advice = " Decorate the class with @rl.settings." if is_declared else suggestion(name, known)
    return UsageError(f"{cls.__name__} has no setting {name!r}.{advice}")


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


class _Decorator(types.ModuleType):
    __call__ = staticmethod(settings)


sys.modules[__name__].__class__ = _Decorator
