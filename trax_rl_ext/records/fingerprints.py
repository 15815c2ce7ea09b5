"""Fingerprints of the user's code and of the values that it uses, by which edits are noticed.

A fingerprint maps the path of each part to its value or digest. Two are compared only on the paths
that both have. A part of the user's lists its own parts, so that a new one shows, while what a
library keeps inside its objects may come and go with its releases.

State is left out: whatever the code itself assigns or changes in place while it runs.
"""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import importlib.util
import inspect
import math
import os
import sys
import time
import types
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import PurePath
from typing import Any

import gymnasium
import jax
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import serialization
from trax_rl_ext.records import bytecode, members
from trax_rl_ext.records.bytecode import Usage, digest
from trax_rl_ext.records.own_code import is_own, is_own_file

Fingerprint = dict[str, str]

SEPARATOR = " > "
_MOST_PARTS, _LONGEST_TEXT, _DEEPEST = 32, 60, 80
# Of larger data, evenly spaced samples count.
_MOST_ITEMS, _MOST_ELEMENTS = 10_000, 2**22
_SCALARS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic)
_SEQUENCES = (list, tuple, collections.deque)
_MUTABLE = (list, dict, set, collections.deque, np.ndarray)
_YEAR = 365 * 24 * 3600


@dataclasses.dataclass(frozen=True)
class Reach:
    """All that a value consists of or uses."""

    fingerprint: Fingerprint
    objects: list[Any]
    """The functions, classes and other objects among that."""
    usage: Usage


def reach(value: Any) -> Reach:
    """Follows a value to its code, and that to the functions and values which it names."""
    usage, running, arrays = Usage(), set[str](), dict[int, Any]()
    while True:  # Code that is found late may read, or write, what was passed over early.
        n_known = len(usage) + len(running)
        walk = _Walk(usage, running, arrays)
        walk.visit(value, "")
        if len(usage) + len(running) == n_known:
            return Reach(walk.parts, [x for x, _ in walk.seen.values()], usage)


def fingerprint(value: Any) -> Fingerprint:
    """Returns what is the same in every process that makes this value from the same code."""
    return reach(value).fingerprint


@dataclasses.dataclass
class _Walk:
    usage: Usage
    running: set[str]
    """The names that are read by other code than constructors and their helpers."""
    arrays: dict[int, Any]
    """Digests from earlier walks."""
    parts: Fingerprint = dataclasses.field(default_factory=dict)
    seen: dict[int, tuple[Any, str]] = dataclasses.field(default_factory=dict)

    def visit(self, value: Any, path: str, name: str | None = None) -> None:
        """Adds a value, which the code knows as `name`."""
        if self._is_state(name, value) or path.count(SEPARATOR) > _DEEPEST:
            return
        try:
            self._visit(members.unwrapped(value), path, name)
        except Exception:  # Proxies and lazy objects may raise anything, and a save must not fail.
            self.parts.pop(path, None)

    def _visit(self, value: Any, path: str, name: str | None) -> None:
        if (text := self._plain(value)) is not None:
            self.parts[path] = text if len(text) <= _LONGEST_TEXT else f"#{digest(text)}"
        elif (
            isinstance(value, type | types.ModuleType) and not is_own(value)
        ) or members.is_imported_function(value):
            self.parts[path] = value.__name__
        elif id(value) in self.seen:
            self.parts[path] = f"#{digest(self.seen[id(value)][1])}"
        else:
            self.seen[id(value)] = value, path
            self._visit_parts(value, path, name)
            if isinstance(value, (*_SEQUENCES, Mapping, Set)):  # Only a cycle makes these shared.
                del self.seen[id(value)]

    def _visit_parts(self, value: Any, path: str, name: str | None) -> None:
        if isinstance(value, Mapping):
            self._mapping(value, path, name)
        elif isinstance(value, Set):
            self.parts[path] = f"#{digest(sorted(self._apart(item) for item in list(value)))}"
        elif isinstance(value, _SEQUENCES) and not (is_own(value) or hasattr(value, "_fields")):
            self._listed(path, "list", dict(enumerate(value)))
        elif isinstance(value, functools.partial):
            self._listed(path, "partial", {"function": value.func, **dict(enumerate(value.args))})
            self._named(path + SEPARATOR + "with", value.keywords, ".")
        elif inspect.ismethod(value):
            self.running.add(f".{value.__name__}")
            self._listed(path, "method", {"function": value.__func__, "self": value.__self__})
        elif inspect.ismodule(value):
            used = {k: v for k, v in vars(value).items() if f".{k}" in self.usage.read}
            self._each(path, used, ".")
        elif isinstance(value, type):
            self._class(value, path)
        elif is_own(value):
            (self._function if inspect.isfunction(value) else self._own_object)(value, path)
        elif call := serialization.call_of(value):
            self._listed(path, *call)
            for key, item in vars(value).items():  # A recipe leaves these out.
                if key.endswith("initializer"):
                    self.visit(item, path + SEPARATOR + key.lstrip("_"))
        else:
            self._library_object(value, path)

    def _is_state(self, name: str | None, value: Any) -> bool:
        if name is None:
            return False
        if type(value) is float and 0 <= time.time() - value < _YEAR:  # A reading of the clock.
            return True
        is_mutated = name in self.usage.mutated and isinstance(value, _MUTABLE)
        return is_mutated or name in self.usage.assigned or name.lstrip(".").startswith("__")

    def _plain(self, value: Any) -> str | None:
        """Returns the text of data that holds no code, or None."""
        if isinstance(value, enum.Enum):
            return f"{value.name}: {self._plain(value.value)}"
        if isinstance(value, str | PurePath):  # The project's folder may move.
            return repr(os.path.basename(value) if os.path.isabs(value) else os.fspath(value))
        if isinstance(value, _SCALARS):
            return repr(value.item() if isinstance(value, np.generic) else value)
        if isinstance(value, np.dtype | gymnasium.Space):
            return str(value)
        if type(value) in (list, tuple) and all(isinstance(x, _SCALARS) for x in value):
            return f"[{', '.join(map(str, map(self._plain, value)))}]"
        if hasattr(type(value), "__array__") and not is_own(value):
            if id(value) not in self.arrays:
                self.arrays[id(value)] = value, _array_text(value)
            return str(self.arrays[id(value)][1])
        return None

    def _apart(self, value: Any) -> str:
        """Returns one digest for all of a value."""
        walk = dataclasses.replace(self, parts={}, seen=collections.ChainMap({}, self.seen))  # type: ignore[arg-type]
        walk.visit(value, "")
        return digest(walk.parts)

    def _listed(self, path: str, kind: str, items: Mapping[Any, Any]) -> None:
        if len(items) > _MOST_PARTS:
            rest = dataclasses.replace(self, parts={})
            for key, item in list(items.items())[:: 1 + len(items) // _MOST_ITEMS]:
                rest.visit(item, f"{SEPARATOR * path.count(SEPARATOR)}{SEPARATOR}{key}")
            self.parts[path] = f"#{digest([kind, len(items), rest.parts])}"
            return
        self.parts[path] = f"#{digest([kind, sorted(map(str, items))])}"
        for key, item in items.items():
            self.visit(item, f"{path}{SEPARATOR}{key}")

    def _each(self, path: str, items: Mapping[str, Any], prefix: str = "") -> None:
        for key, item in sorted(items.items()):
            self.visit(item, path + SEPARATOR + key, prefix + key)

    def _named(self, path: str, items: Mapping[str, Any], prefix: str) -> None:
        """Adds arguments, of which a container is state if an attribute of its name is."""
        self.parts[path] = f"#{digest(sorted(items))}"
        for key, item in sorted(items.items()):
            name = prefix + key if isinstance(item, _MUTABLE) else None
            if name not in self.usage.mutated:
                self.visit(item, path + SEPARATOR + key)

    def _mapping(self, mapping: Mapping[Any, Any], path: str, name: str | None) -> None:
        is_whole = name not in self.usage.read or name in self.usage.read_whole
        items = {
            self._plain(key) or self._apart(key): item
            for key, item in list(mapping.items())
            if (is_whole or f".{key}" in self.usage.read)
            and f"{name}[{key}]" not in self.usage.mutated
        }
        self._listed(path, "dict", dict(sorted(items.items())))

    def _function(self, function: Any, path: str, is_running: bool = True) -> None:
        code = bytecode.summarize(function.__code__)
        self.usage.add(code.usage)
        if is_running:
            self.usage.add(code.writes_to_self)
            self.running |= code.usage.read
        self.parts[path] = f"#{code.digest}"
        scope = function.__globals__
        self._each(path, {x: scope[x] for x in code.globals if x in scope})
        self._each(path, members.closure(function))
        self._named(path + SEPARATOR + "defaults", members.defaults(function), "")
        for name in code.imports:
            if module := _code_of_own_module(name, scope.get("__package__")):
                self.parts[path + SEPARATOR + name] = f"#{bytecode.summarize(module).digest}"

    def _class(self, cls: type, path: str) -> None:
        methods, values = members.of_class(cls, self.usage)
        bases = [x.__name__ for x in members.library_bases(cls)]
        self.parts[path] = f"#{digest([bases, [name for name, _ in methods]])}"
        counts = collections.Counter[str]()
        for name, method in methods:
            counts[name] += 1  # An override comes before what it overrides.
            place = path + SEPARATOR + name + "'" * (counts[name] - 1)
            if inspect.isfunction(method) and is_own(method):
                is_running = f".{name}" in self.running or members.is_entry(cls, name)
                self._function(method, place, is_running and name not in members.CONSTRUCTORS)
            else:
                self.visit(method, place)
        self._each(path, values, ".")

    def _own_object(self, value: Any, path: str) -> None:
        self.parts[path] = "an object"
        self.visit(type(value), path + SEPARATOR + "class")
        self._each(path, members.of_own_object(value, self.usage), ".")

    def _library_object(self, value: Any, path: str) -> None:
        """Numbers the user's parts, since the library's names for them may change."""
        own: list[Any] = []
        for name, item in self._held(value, set()):
            if is_own(item) or isinstance(item, tl.Layer | gymnasium.Env):
                own.append(item)
                continue
            place = path + SEPARATOR + name.lstrip("_")
            while place in self.parts:
                place += "'"
            self.visit(item, place)
        self.parts[path] = f"#{digest([members.kind_of(value), len(own)])}"
        for number, item in enumerate(own):
            self.visit(item, f"{path}{SEPARATOR}{number}")

    def _held(self, value: Any, opened: set[int]) -> Iterator[tuple[str, Any]]:
        """Yields what a library's object holds, looking through the functions that it has made."""
        opened.add(id(value))
        for name, held in self._contents(value):
            is_nest = type(held) in (list, tuple) and self._plain(held) is None
            for item in map(members.unwrapped, held if is_nest else [held]):
                is_made = inspect.isfunction(item) and not members.is_imported_function(item)
                if not is_made or is_own(item):
                    yield name, item
                elif id(item) not in opened:
                    yield from self._held(item, opened)

    def _contents(self, value: Any) -> Iterable[tuple[str, Any]]:
        is_namespace = isinstance(value, argparse.Namespace | types.SimpleNamespace)
        if not (is_namespace or type(value).__module__.startswith(("absl.", "ml_collections."))):
            return members.of_library_object(value).items()
        found = {}
        for name in sorted(x[1:] for x in self.usage.read if x.startswith(".")):
            with contextlib.suppress(Exception):  # Each library has its own for a missing name.
                if not hasattr(type(value), name):
                    found[name] = getattr(value, name)
        return [(k, v) for k, v in found.items() if not self._is_state(f".{k}", v)]


def _array_text(value: Any) -> str:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    shape = tuple(np.shape(value))
    stride = 1 + math.prod(shape) // _MOST_ELEMENTS
    if stride > 1 and not isinstance(value, np.ndarray | jax.Array):  # It may lie on a disk.
        return f"#{digest(shape)}"
    sample = np.asarray(value).flat[::stride]
    data = (
        [x for x in sample if isinstance(x, _SCALARS)]
        if sample.dtype.hasobject
        else sample.tobytes()
    )
    return f"#{digest([str(sample.dtype), shape, digest(data)])}"


def _code_of_own_module(name: str, package: str | None) -> types.CodeType | None:
    """A function that imports a module may not have run yet, so this reads it without importing."""
    with contextlib.suppress(ImportError, ValueError, SyntaxError, AttributeError):
        name = importlib.util.resolve_name(name, package)
        top = name.partition(".")[0]
        if top in sys.modules and not is_own(sys.modules[top]):
            return None
        spec: Any = importlib.util.find_spec(top)
        if not spec.has_location or is_own_file(spec.origin):
            spec = importlib.util.find_spec(name)
            return spec.loader.get_code(name) if spec.has_location else None
    return None
