"""Takes gin's configuration to another process. Its own text would have only the literals."""

import importlib
import io
import pickle
import sys
from typing import Any

import cloudpickle
import gin

from trax_rl_ext.config import gin_tables
from trax_rl_ext.errors import UsageError


class Pickler(cloudpickle.Pickler):
    """Also pickles gin's references, and the configurables that no module has."""

    @classmethod
    def dumps(cls, value: Any) -> bytes:
        """Returns what `pickle.loads` takes."""
        with io.BytesIO() as file:
            cls(file).dump(value)
            return file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gin_tables.Reference):
            target = value.configurable
            if target.selector == gin_tables.CONSTANT:  # Gin passes those without a copy.
                self.dumps(gin_tables.constants()["/".join(value.scopes)])
            selector = "/".join([*value.scopes, target.selector])
            return _reference, (target.wrapper, selector, value.evaluate)
        if callable(value) and (known := _unimportable_configurable(value)):
            lists = (known.allowlist, known.denylist)
            return gin.external_configurable, (known.wrapped, known.name, known.module, *lists)
        return super().reducer_override(value)


class Parcel:
    """A value that may fail to arrive, which matters only if the other process uses it."""

    def __init__(self, name: str, value: Any, pickler: type[Pickler], advice: str) -> None:
        self._name, self._advice, self._data, self._failure = name, advice, b"", ""
        try:
            self._data = pickler.dumps(value)
        except Exception as error:
            self._failure = str(error)

    def open(self) -> Any:
        """Returns the value, or else itself."""
        try:
            return pickle.loads(self._data)
        except Exception as error:
            self._failure = self._failure or str(error)
            return self

    def __deepcopy__(self, memo: Any) -> None:
        """Gin copies each bound value as it passes it."""
        raise UsageError(f"Cannot send {self._name} to a worker ({self._failure}). {self._advice}")


class Configuration:
    """Gin's bindings and constants as they are now, in a form that plain `pickle` takes."""

    def __init__(self, pickler: type[Pickler], advice: str) -> None:
        self._bindings = {
            key: {
                name: Parcel(f"{key[1]}.{name}", x, pickler, advice) for name, x in values.items()
            }
            for key, values in gin_tables.snapshot().items()
        }
        self._constants = {
            name: Parcel(name, value, pickler, advice)
            for name, value in gin_tables.constants().items()
            if name != "gin.REQUIRED"  # It is known by its identity.
        }
        registry = gin_tables.registry()
        self._modules = {registry[selector].wrapped.__module__ for _, selector in self._bindings}

    def import_modules(self) -> None:
        """Call this before anything is unpickled, since importing may bind and register."""
        for module in self._modules - {"__main__", None}:
            importlib.import_module(module)

    def put_in_force(self) -> None:
        """Replaces this process's configuration."""
        for name, parcel in self._constants.items():
            gin_tables.constants()[name] = parcel.open()
        parcels = self._bindings.items()
        gin_tables.restore(
            {key: {k: x.open() for k, x in values.items()} for key, values in parcels}
        )


def _unimportable_configurable(value: Any) -> Any:
    """Returns gin's entry for a wrapper that would be pickled with a copy of gin's own state."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(str(module)), name, None) is value:
        return None
    entries = (entry for _, entry in gin_tables.registry().items())
    return next((x for x in entries if x.wrapper is value and x.wrapped is not value), None)


def _reference(imported: Any, selector: str, evaluate: bool) -> Any:
    """Unpickling the first argument has registered what the selector names."""
    return gin_tables.Reference(selector, evaluate)
