"""The text of `config.gin`: every value in force, whether it came from gin or from Python."""

import ast
import contextlib
import functools
import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import gin
import numpy as np

from trax_rl_ext.config import gin_tables
from trax_rl_ext.records import members
from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.config_notes import Notes
from trax_rl_ext.records.labels import label
from trax_rl_ext.records.own_code import is_own_module
from trax_rl_ext.records.watching import PYTHON, Watch

Settings = Mapping[Callable[..., Any] | str, Mapping[str, Any]]
"""The arguments that each configurable, or the one with that name, ended up with."""

_MACRO = re.compile(r"(?<![\w'\"])%([\w./]+)")
_REFERENCE = re.compile(r"(?<![\w'\"])@([\w./]+)")
_REQUIRED = "%gin.REQUIRED  # Given in Python: "


def required(value: Any) -> str:
    """Returns what stands for a value from Python, so that a run without that value fails."""
    return _REQUIRED + " ".join(label(value).split())


def without_idle_macros(texts: Mapping[str, str], left_out: Collection[str] = ()) -> list[str]:
    """Returns the keys of the parameters, but for `left_out`, and of the macros that they need."""
    kept = [key for key in texts if "." in key and key not in left_out]
    for key in kept:  # It grows by the macros that these name, and those that they name.
        if "%" in texts[key]:
            kept += {*_MACRO.findall(texts[key])} & texts.keys() - {*kept}
    return kept


class _NotInGin(Exception):
    """A value that gin's language cannot express."""


class RunConfig:
    """Gin's record of the values that it has supplied so far, completed by `settings`.

    A value that exists only in Python becomes `%gin.REQUIRED`, so that repeating the run without
    it fails instead of training something else.

    Args:
        settings: the values in force.
        shadows: keys whose defaults are left out, since they would override those values.
        imports: modules that it needs beside those that gin has imported.
        inputs: descriptions of data that is in force too, though no binding can give it.
        own_settings: the arguments of the user's own classes.
        own_classes: those classes, by the keys that name them.
        is_of_another: whether a key is one of a trainer that ran earlier in this process.
    """

    def __init__(
        self,
        settings: Settings,
        shadows: Collection[str] = (),
        imports: Collection[str] = (),
        inputs: Mapping[str, str] | None = None,
        own_settings: Settings | None = None,
        own_classes: Mapping[str, type] | None = None,
        is_of_another: Callable[[str], bool] = lambda key: False,
    ) -> None:
        self._inputs = dict(inputs or {})
        self._imports = list(
            dict.fromkeys([*gin_tables.imports(), *map("import {}".format, imports)])
        )
        bound, supplied = gin_tables.bound(), gin_tables.supplied()
        given, own = _by_key(settings), _by_key(own_settings or {})
        # Gin's record may be of an earlier call, where this one was passed something else.
        replaced = {
            key
            for key, value in (given | own).items()
            if not (key.startswith("train_rl.") or gin_tables.may_give(bound.get(key), value))
        }
        self._bound = gin_tables.texts(bound)
        self._referring = {k for k, text in self._bound.items() if "@" in text or text[0] == "%"}
        self._referring -= replaced
        in_use = {
            key: value
            for key, value in supplied.items()
            if (key in self._bound or key not in shadows)
            and not key.endswith((".allow_changes", ".init_from"))
        }
        # The user's code may read its bindings only later, as an environment's step does.
        in_use |= {key: value for key, value in bound.items() if not gin_tables.is_shipped(key)}
        self._bindings = gin_tables.texts(in_use)
        bound_in_python = {
            key: value
            for key, value in in_use.items()
            if key not in self._bindings and key not in given and not key.startswith("train_rl.")
        }
        completed = self._completed(given)
        # What a partial binds under its scope.
        self._given = {key for key in completed if "/" in key and key not in self._bindings}
        self._bindings = completed
        self._bindings = self._completed(bound_in_python | own)
        self._beyond_format_1 = sorted({*bound_in_python, *own, *self._bindings.keys() - completed})
        # Gin could not read a binding for a class that it does not know.
        self._unknown_to_gin = {key for key in given | own if gin_tables.owner_of(key) is None}
        for key, default in _named_defaults(self._bindings.keys() - self._unknown_to_gin):
            if key not in shadows:
                self._bindings.setdefault(key, default)

        self._texts = self._filled_in()
        self._of_others = set(filter(is_of_another, self._texts))
        # One of the user's arguments that is a list may be a log, which only a fingerprint knows.
        self._objects = Watch(
            {
                key: value
                for key, value in (bound_in_python | given | own).items()
                if key in self._texts
                and (
                    self._bindings[key].startswith(_REQUIRED)
                    or (key in own and type(value) in (list, dict) and gin_tables.is_literal(value))
                )
            }
        )
        named = {key: code for key, text in self._texts.items() if (code := _named_in(key, text))}
        self._code = Watch(named | dict(own_classes or {}))
        self._modules = _modules_of(
            [*(own_classes or {}).values(), *(x for code in named.values() for x in code.values())]
        )

    def text(self, more: Settings) -> str:
        """Returns the file, with more settings. Call it whenever training starts."""
        self._objects.start()
        self._code.start()
        bindings = self._completed(_by_key(more))
        kept = without_idle_macros(bindings, self._unknown_to_gin)
        imports = dict.fromkeys([*self._imports, *map("import {}".format, self._modules)])
        lines, last_owner = [f"{line}\n" for line in imports], None
        for key in sorted(kept, key=lambda key: key.rpartition(".")):
            owner = key.rpartition(".")[0]
            lines += ["\n"] * (owner != last_owner) + [f"{key} = {bindings[key]}\n"]
            last_owner = owner
        unbound = {key: self._texts[key] for key in self._unknown_to_gin & self._texts.keys()}
        notes = Notes(self._code.versions | self._objects.versions, unbound)
        return f"{''.join(lines)}\n{notes.text()}".strip() + "\n"

    @property
    def own_texts(self) -> dict[str, str]:
        """The values by key, without the plan and what gin has supplied to other trainers."""
        texts = self._texts | self._inputs
        return {key: text for key, text in texts.items() if key not in self._of_others}

    @property
    def in_force(self) -> InForce:
        """All but the run's plan, which changes nothing that is learned. Read it at each save."""
        return InForce(
            self._texts | self._inputs,
            [key for key in self._texts if key in self._bound or key in self._given],
            self._objects.fingerprints(),
            self._code.fingerprints(),
            PYTHON,
            self._beyond_format_1,
        )

    def _filled_in(self) -> dict[str, str]:
        def filled_in(text: str) -> str:
            return _MACRO.sub(
                lambda m: filled_in(bindings[m[1]]) if m[1] in bindings else m[0], text
            )

        bindings = self._bindings
        return {
            key: re.sub(r"^\\\s*|\n\s*", " ", filled_in(text).removeprefix(_REQUIRED)).strip()
            for key, text in bindings.items()
            if "." in key and not key.startswith("train_rl.")
        }

    def _completed(self, values: Mapping[str, Any]) -> dict[str, str]:
        bindings = dict(self._bindings)
        for key, value in values.items():
            # Only gin knows the scope of a reference that it supplied.
            if key in self._bindings and key in self._referring:
                bindings[key] = self._bound[key]
                continue
            try:
                bindings[key] = _text(value, key, bindings)
            except _NotInGin:
                bindings[key] = required(value)
        return bindings


def _is_ours(configurable: Any) -> bool:
    return gin_tables.is_ours(getattr(configurable, "__module__", None))


def _by_key(settings: Settings) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for owner, arguments in settings.items():
        if not isinstance(owner, str):
            # A prefix keeps a class that gin does not know apart from a namesake that it does.
            is_taken = gin_tables.configurable(owner.__name__) is not None
            owner = _selector(owner) or "own." * is_taken + owner.__name__
        values |= {f"{owner}.{parameter}": value for parameter, value in arguments.items()}
    return values


def _named_in(key: str, text: str) -> dict[str, Any]:
    """Returns what a text names and does not show: code, constants, or an environment."""
    if key.endswith("Task.env") and text.startswith(("'", '"')):
        return members.registration(text[1:-1]) or {}
    if "@" not in text and "%" not in text:
        return {}
    code = {x.rpartition("/")[2]: gin_tables.configurable(x) for x in _REFERENCE.findall(text)}
    constants = {f"%{name}": gin_tables.constant(name) for name in _MACRO.findall(text)}
    return {k: v for k, v in (code | constants).items() if v and not _is_ours(v)}


def _modules_of(code: list[Any]) -> list[str]:
    """Returns the user's modules that define these, as far as they can be imported by name."""
    names = {str(x.__module__) for x in code if callable(x)} - {"__main__"}
    return sorted(x for x in names if x in sys.modules and is_own_module(x))


def _selector(configurable: Any) -> str | None:
    """Returns the name by which gin knows a function or class, with its module if it needs that."""
    with contextlib.suppress(AttributeError):
        module = configurable.__module__.rpartition(".")[2]
        for name in (configurable.__name__, f"{module}.{configurable.__name__}"):
            with contextlib.suppress(KeyError, ValueError):
                if gin.get_configurable(name) is gin.get_configurable(configurable):
                    return name
    return None


def _named_defaults(keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields the defaults that are functions or classes, of which gin itself keeps no record."""
    for owner in sorted({key.rpartition("/")[2].rpartition(".")[0] for key in keys} - {""}):
        for name, default in _callable_defaults(gin_tables.configurable(owner)):
            if selector := _selector(default):
                yield f"{owner}.{name}", f"@{selector}"


@functools.lru_cache(maxsize=256)
def _callable_defaults(configurable: Any) -> list[tuple[str, Any]]:
    parameters = inspect.signature(configurable).parameters.values()
    return [
        (x.name, x.default) for x in parameters if x.default is not x.empty and callable(x.default)
    ]


def _name(configurable: Callable[..., Any]) -> str:
    if (selector := _selector(configurable)) is None:
        raise _NotInGin
    return selector


def _text(value: Any, key: str, bindings: dict[str, str]) -> str:
    """Returns a value in gin's language. A partial adds bindings under a scope of its own."""
    if isinstance(value, functools.partial) and not value.args:
        reference = f"{re.sub(r'[^A-Za-z0-9]', '_', key)}/{_name(value.func)}"
        for parameter, item in value.keywords.items():
            item_key = f"{reference}.{parameter}"
            bindings[item_key] = _text(item, item_key, bindings)
        return f"@{reference}"
    if callable(value):
        return f"@{_name(value)}"
    if isinstance(value, list | tuple):
        items = ", ".join(_text(item, f"{key}{i}", bindings) for i, item in enumerate(value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, Mapping):
        pairs = (f"{k!r}: {_text(item, f'{key}{k}', bindings)}" for k, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    text = repr(value.item() if isinstance(value, np.generic) else value)
    if gin_tables.is_literal(value):
        return text
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise _NotInGin from None
    return text
