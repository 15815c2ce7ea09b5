"""Reads the settings in a run's `config.gin` as text. Nothing is imported, included or bound."""

import dataclasses
import inspect
import re
import tokenize
from collections.abc import Mapping
from typing import Any, NamedTuple

import gin

from trax_rl_ext.config import reading
from trax_rl_ext.records.config_notes import Version, read_notes
from trax_rl_ext.runtime.plan import Plan

_PLAN = frozenset(f"train_rl.{field.name}" for field in dataclasses.fields(Plan))
_ONLY_MEASURING = (".extra_metrics", ".n_eval_episodes")
_GIVEN_IN_PYTHON = re.compile(r"%gin\.REQUIRED\s+# Given in Python: (.*)")
_LABELLED_TERM = re.compile(r"(?:^|, )((?:policy|value|inner)/[^=]+)=")
_TERM = re.compile(r"[\w./]+\.extra_losses\[(?:\w+/)?(.*)\]", re.DOTALL)


TRAINER, ENVIRONMENT = "train_rl.trainer", "RLTask.env"


class Behind(NamedTuple):
    """The version of the code behind a setting."""

    text: str
    """Of the whole binding, which may hold several terms."""
    version: Version


class Config(NamedTuple):
    """What decides a run's learning, beside its seed."""

    trainer: str | None
    environment: str | None
    settings: dict[str, str]
    """In gin's language, spelled alike if equal. Each extra loss has a key of its own."""
    versions: Mapping[str, Behind] = {}
    """By the same keys, and by `TRAINER` and `ENVIRONMENT`."""


class _Label(str):
    """What the file says of a value that was given in Python."""


def read_config(text: str) -> Config:
    """Leaves out the plan, and what only measures. Raises `ValueError` if the text is not gin."""
    lines, values = text.split("\n"), {}
    try:
        for found in reading.parse(text):
            if isinstance(found, reading.Binding):
                label = _GIVEN_IN_PYTHON.search(lines[found.location.line_num - 1])
                values[reading.key_of(found)] = _Label(label[1].strip()) if label else found.value
        values = {key: _filled_in(value, values) for key, value in values.items() if "." in key}
    except (SyntaxError, TypeError, RecursionError, tokenize.TokenError) as error:
        raise ValueError(str(error).partition("\n")[0]) from error

    notes = read_notes(text)
    values |= {key: _Label(value) for key, value in notes.unbound.items()}
    versions = {k: Behind(_text(values[k]), v) for k, v in notes.versions.items() if k in values}
    trainer = values.pop(TRAINER, None)
    environment = values.pop(ENVIRONMENT) if type(values.get(ENVIRONMENT)) is str else None
    settings: dict[str, str] = {}
    for key, value in values.items():
        if key.endswith(".extra_losses"):
            settings |= (terms := _terms(key, value))
            versions |= dict.fromkeys(terms, versions[key]) if key in versions else {}
        elif key == "train_rl.init_from":  # Seeds that each go on from their own are one variant.
            settings[key] = re.sub(r"\bseed_\d+", "seed_K", _text(value))
        elif key not in _PLAN and not key.endswith(_ONLY_MEASURING):
            settings[key] = _text(value)
    name = trainer.name if isinstance(trainer, reading.Mention) else None
    return Config(name, environment, settings, versions)


def term_name(key: str) -> str | None:
    """Returns the name under which an extra loss is logged, or None if the key is another's."""
    return found[1] if (found := _TERM.fullmatch(key)) else None


def is_shipped_default(key: str, text: str) -> bool:
    """Whether this is what a configurable of this package takes when nothing is bound."""
    owner, _, name = key.rpartition(".")
    try:
        configurable = gin.get_configurable(owner)  # This looks up a name, and imports nothing.
        default = inspect.signature(configurable).parameters[name].default
    except (KeyError, ValueError):
        return False
    spelled = f"@{default.__name__}" if hasattr(default, "__name__") else _text(default)
    return "/" not in key and configurable.__module__.startswith("trax_rl_ext.") and text == spelled


def _filled_in(value: Any, macros: Mapping[str, Any]) -> Any:
    if isinstance(value, reading.Mention):
        is_known = value.sign == "%" and value.name in macros
        return _filled_in(macros[value.name], macros) if is_known else value
    if isinstance(value, list | tuple):
        return [_filled_in(item, macros) for item in value]
    if isinstance(value, dict):
        return {key: _filled_in(item, macros) for key, item in value.items()}
    return value


def _terms(key: str, value: Any) -> dict[str, str]:
    if isinstance(value, _Label) and len(parts := _LABELLED_TERM.split(value[1:-1])) > 1:
        value = dict(zip(parts[1::2], map(_Label, parts[2::2]), strict=True))
    if isinstance(value, dict):
        return {f"{key}[{name}]": _text(term) for name, term in value.items()}
    return {} if value is None or value == "()" else {key: _text(value)}


def _text(value: Any) -> str:
    if isinstance(value, _Label | reading.Mention):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(sorted(f'{key!r}: {_text(item)}' for key, item in value.items()))}}}"
    return repr(value).removesuffix(".0") if isinstance(value, float) else repr(value)
