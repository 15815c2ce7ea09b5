"""How a trainer's arguments are declared and checked."""

import dataclasses
import functools
import inspect
from typing import Any, TypeVar, dataclass_transform

from trax_rl_ext.checks import check
from trax_rl_ext.errors import UsageError, suggestion

_Class = TypeVar("_Class", bound=type)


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
    return cls
