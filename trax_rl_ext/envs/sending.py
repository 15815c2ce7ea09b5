"""Takes a task to another process, with the bindings and ids that its environment depends on."""

import contextlib
import importlib
import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
import gin
import gymnasium

from trax_rl_ext.envs import copying
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import UsageError

_ADVICE = "Make it in a function that a module defines, or set RLTask.n_workers = 0."


def pack(task: RLTask) -> bytes:
    """Returns what `unpack` needs. Gin's own text would leave out all values but literals."""
    bindings = {
        key: {name: _Parcel(f"{key[1]}.{name}", value) for name, value in values.items()}
        for key, values in gin.config._CONFIG.items()
    }
    constants = {name: _Parcel(name, value) for name, value in gin.config._CONSTANTS.items()}
    modules = {gin.config._REGISTRY[selector].wrapped.__module__ for _, selector in bindings}
    specs = [
        _Parcel(name, spec)
        for name, spec in gymnasium.registry.items()
        if getattr(spec.entry_point, "__module__", None) == "__main__"
    ]
    try:
        recipe = _dumps((task.recipe(), gymnasium.registry.get(task.env_name)))
    except Exception as error:
        raise UsageError(
            f"Cannot send {task.env_name} or its wrappers to a worker ({error}). {_ADVICE}"
        ) from error
    return pickle.dumps((modules, recipe, task.gin_scope, bindings, constants, specs))


def unpack(packed: bytes) -> RLTask:
    """Replaces this process's gin configuration, and returns the task."""
    modules, recipe, scope, bindings, constants, specs = pickle.loads(packed)
    for module in modules - {"__main__", None}:  # First, since importing may bind and register.
        importlib.import_module(module)
    make, own_spec = pickle.loads(recipe)
    for spec in [*(parcel.open() for parcel in specs), own_spec]:
        if isinstance(spec, gymnasium.envs.registration.EnvSpec):
            gymnasium.registry[spec.id] = spec
    for name, parcel in constants.items():
        if name != "gin.REQUIRED":  # It is known by its identity.
            gin.config._CONSTANTS[name] = parcel.open()
    opened = {key: {k: x.open() for k, x in values.items()} for key, values in bindings.items()}
    gin.config._CONFIG.clear()
    gin.config._CONFIG.update(opened)
    with gin.config_scope(scope):
        return make()


class _Parcel:
    """A value that may fail to arrive, which matters only if the environment uses it."""

    def __init__(self, name: str, value: Any) -> None:
        self._name, self._data, self._failure = name, b"", ""
        try:
            self._data = _dumps(value)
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
        raise UsageError(f"Cannot send {self._name} to a worker ({self._failure}). {_ADVICE}")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if copying.is_rebuilt(value):
            with contextlib.closing(copying.build_anew(value)) as new:
                changes = copying.changes_since_made(value, new)
            arguments = (type(value), value._ezpickle_args, value._ezpickle_kwargs)
            return _call, arguments, changes, None, None, copying.apply_changes
        if isinstance(value, gin.config.ConfigurableReference):
            target = value.configurable
            if target.selector == "gin.constant":  # Gin passes those without a copy.
                _dumps(gin.config._CONSTANTS["/".join(value.scopes)])
            selector = "/".join([*value.scopes, target.selector])
            return _reference, (target.wrapper, selector, value.evaluate)
        if callable(value) and (known := _unimportable_configurable(value)):
            lists = (known.allowlist, known.denylist)
            return gin.external_configurable, (known.wrapped, known.name, known.module, *lists)
        return super().reducer_override(value)


def _dumps(value: Any) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


def _unimportable_configurable(value: Any) -> Any:
    """Returns gin's entry for a wrapper that would be pickled with a copy of gin's own state."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(str(module)), name, None) is value:
        return None
    entries = (entry for _, entry in gin.config._REGISTRY.items())
    return next((x for x in entries if x.wrapper is value and x.wrapped is not value), None)


def _reference(imported: Any, selector: str, evaluate: bool) -> Any:
    """Unpickling the first argument has registered what the selector names."""
    return gin.config.ConfigurableReference(selector, evaluate)


def _call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
