"""The text of `config.gin`: every value in force, whether it came from gin or from Python."""

import ast
import functools
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gin
import numpy as np

Settings = Mapping[Callable[..., Any] | str, Mapping[str, Any]]
"""The arguments that each configurable, or the one with that name, ended up with."""

# A binding in gin's own output, with the lines that continue it.
_BINDING = re.compile(r"^([\w./]+) = (.*(?:\n[ \t].*)*)\n?", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import|from) .*\n", re.MULTILINE)
_REQUIRED = "%gin.REQUIRED  # Given in Python, as something that gin cannot name."


class _NotInGin(Exception):
    """A value that gin's language cannot express."""


class RunConfig:
    """Gin's record of the values that it has supplied so far, completed by `settings`.

    A value that exists only in Python becomes `%gin.REQUIRED`, so that repeating the run without
    it fails instead of training something else.

    Args:
        settings: the values in force.
        shadows: keys whose defaults are left out, since they would override those values.
    """

    def __init__(self, settings: Settings, shadows: Collection[str] = ()) -> None:
        operative = gin.operative_config_str(max_line_length=100)
        self._imports = _IMPORT.findall(operative)
        self._bound = dict(_BINDING.findall(gin.config_str(max_line_length=100)))
        self._bindings = {
            key: text
            for key, text in _BINDING.findall(operative)
            if key in self._bound or key not in shadows
        }
        self._bindings = self._completed(settings)

    def text(self, more: Settings) -> str:
        """Returns the file, with more settings."""
        bindings = self._completed(more)
        lines, last_owner = list(self._imports), None
        for key in sorted(bindings, key=lambda key: key.rpartition(".")):
            owner = key.rpartition(".")[0]
            lines += ["\n"] * (owner != last_owner) + [f"{key} = {bindings[key]}\n"]
            last_owner = owner
        return "".join(lines).lstrip()

    def changes_from(self, old_text: str) -> list[str]:
        """Describes each value that an earlier file gave differently, but for the run's plan."""
        return [
            f"{key} was {old}, and is {self._bindings[key]}"
            for key, old in _BINDING.findall(old_text)
            if self._bindings.get(key, old) != old and not key.startswith("train_rl.")
        ]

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
                    bindings[key] = _REQUIRED
        return bindings


def unused_bindings() -> list[str]:
    """Returns the bindings and macros that no call has used."""
    used = {key for key, _ in _BINDING.findall(gin.operative_config_str())}
    # An unscoped binding shows up under the scope of each call that used it.
    used |= {key.split("/", n)[-1] for key in used for n in range(key.count("/") + 1)}
    return [key for key, _ in _BINDING.findall(gin.config_str()) if key not in used]


def is_registered(configurable: Callable[..., Any]) -> bool:
    """Whether gin knows this function or class under its own name."""
    try:
        return gin.get_configurable(configurable.__name__) is gin.get_configurable(configurable)
    except (AttributeError, KeyError, ValueError):
        return False


def _name(configurable: Callable[..., Any]) -> str:
    if not is_registered(configurable):
        raise _NotInGin
    return configurable.__name__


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
