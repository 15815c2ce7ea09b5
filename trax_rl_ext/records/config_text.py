"""The text of `config.gin`: every value in force, whether it came from gin or from Python."""

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import gin
import numpy as np

from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.sketches import sketch

Settings = Mapping[Callable[..., Any] | str, Mapping[str, Any]]
"""The arguments that each configurable, or the one with that name, ended up with."""

# A binding in gin's own output, with the lines that continue it.
_BINDING = re.compile(r"^([\w./]+) = (.*(?:\n[ \t].*)*)\n?", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import|from) .*\n", re.MULTILINE)
_MACRO = re.compile(r"(?<![\w'\"])%([\w./]+)")
_REQUIRED = "%gin.REQUIRED  # Given in Python: "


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
    """

    def __init__(
        self,
        settings: Settings,
        shadows: Collection[str] = (),
        imports: Collection[str] = (),
        inputs: Mapping[str, str] | None = None,
    ) -> None:
        self._inputs = dict(inputs or {})
        operative = gin.operative_config_str(max_line_length=100)
        self._imports = list(
            dict.fromkeys([*_IMPORT.findall(operative), *(f"import {x}\n" for x in imports)])
        )
        self._bound = dict(_BINDING.findall(gin.config_str(max_line_length=100)))
        self._bindings = {
            key: text
            for key, text in _BINDING.findall(operative)
            if (key in self._bound or key not in shadows)
            and not key.endswith((".allow_changes", ".init_from"))
        }
        # The user's code may read its bindings only later, as an environment's step does.
        self._bindings |= {key: text for key, text in self._bound.items() if not is_shipped(key)}
        completed = self._completed(settings)
        # What a partial binds under its scope.
        self._given = {key for key in completed if "/" in key and key not in self._bindings}
        self._bindings = completed
        for key, default in _named_defaults(self._bindings):
            if key not in shadows:
                self._bindings.setdefault(key, default)

    def text(self, more: Settings) -> str:
        """Returns the file, with more settings."""
        bindings = self._completed(more)
        kept = [key for key in bindings if "." in key]
        for key in kept:  # It grows by the macros that these name, and those that they name.
            kept += {*_MACRO.findall(bindings[key])} & bindings.keys() - {*kept}
        bindings = {key: bindings[key] for key in kept}
        lines, last_owner = list(self._imports), None
        for key in sorted(bindings, key=lambda key: key.rpartition(".")):
            owner = key.rpartition(".")[0]
            lines += ["\n"] * (owner != last_owner) + [f"{key} = {bindings[key]}\n"]
            last_owner = owner
        return "".join(lines).lstrip()

    @property
    def in_force(self) -> InForce:
        """All but the run's plan, which changes nothing that is learned."""

        def filled_in(text: str) -> str:
            return _MACRO.sub(
                lambda m: filled_in(bindings[m[1]]) if m[1] in bindings else m[0], text
            )

        bindings = self._bindings
        texts = {
            key: re.sub(r"^\\\s*|\n\s*", " ", filled_in(text).removeprefix(_REQUIRED)).strip()
            for key, text in bindings.items()
            if "." in key and not key.startswith("train_rl.")
        }
        chosen = [key for key in texts if key in self._bound or key in self._given]
        return InForce(texts | self._inputs, chosen)

    def _completed(self, settings: Settings) -> dict[str, str]:
        bindings = dict(self._bindings)
        for configurable, arguments in settings.items():
            owner = configurable if isinstance(configurable, str) else _name(configurable)
            for parameter, value in arguments.items():
                key = f"{owner}.{parameter}"
                bound = self._bound.get(key, "")
                # Only gin knows the scope of a reference that it supplied.
                if key in self._bindings and ("@" in bound or bound.startswith("%")):
                    bindings[key] = bound
                    continue
                try:
                    bindings[key] = _text(value, key, bindings)
                except _NotInGin:
                    bindings[key] = _REQUIRED + " ".join(sketch(value).split())
        return bindings


def is_shipped(key: str) -> bool:
    """Whether a binding is for a configurable of this package."""
    owner = key.rpartition("/")[2].rpartition(".")[0]
    return bool(owner) and gin.get_configurable(owner).__module__.startswith("trax_rl_ext.")


def _selector(configurable: Any) -> str | None:
    """Returns the name by which gin knows a function or class, with its module if it needs that."""
    with contextlib.suppress(AttributeError):
        module = configurable.__module__.rpartition(".")[2]
        for name in (configurable.__name__, f"{module}.{configurable.__name__}"):
            with contextlib.suppress(KeyError, ValueError):
                if gin.get_configurable(name) is gin.get_configurable(configurable):
                    return name
    return None


def _named_defaults(bindings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yields the defaults that are functions or classes, of which gin itself keeps no record."""
    for owner in sorted({key.rpartition("/")[2].rpartition(".")[0] for key in bindings} - {""}):
        for name, parameter in inspect.signature(gin.get_configurable(owner)).parameters.items():
            if selector := _selector(parameter.default):
                yield f"{owner}.{name}", f"@{selector}"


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
    try:
        ast.literal_eval(text)
    except (SyntaxError, ValueError):
        raise _NotInGin from None
    return text
