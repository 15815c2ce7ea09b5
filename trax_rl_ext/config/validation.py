"""Finds the mistakes that gin accepts in silence: misspelt macros and scopes, and idle bindings."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trax_rl_ext.config import gin_tables
from trax_rl_ext.config.config_formats import foreign_format
from trax_rl_ext.config.gin_tables import is_shipped
from trax_rl_ext.config.reading import Statement
from trax_rl_ext.errors import UsageError, suggestion

_read: list[Statement] = []
_values_as_read: dict[str, Any] = {}


def remember(statements: Sequence[Statement]) -> None:
    """Keeps what the configuration was read from, since gin forgets places and replaced values."""
    _read[:] = statements
    _values_as_read.clear()
    stated = {_short(x.key) for x in statements}
    _values_as_read.update({k: v for k, v in gin_tables.bound().items() if _short(k) in stated})


def remembered() -> list[Statement]:
    """Returns what `remember` was last given."""
    return list(_read)


def statement_of(key: str) -> Statement | None:
    """Returns the last statement that binds a key."""
    short = _short(key)
    return next((x for x in reversed(_read) if _short(x.key) == short), None)


def bound_in_python() -> dict[str, Any]:
    """Returns the bindings that no statement has made, or that were replaced since."""
    return {
        key: value
        for key, value in gin_tables.bound().items()
        if key not in _values_as_read or _values_as_read[key] is not value
    }


def check_macros() -> None:
    """Raises `UsageError` for a macro that has no value, contains itself, or is never named.

    Another library's files may leave macros unused.
    """
    bound = gin_tables.bound()
    mentions = _mentions("%", bound)
    macros = {key: names for key, names in mentions.items() if "." not in key}
    named = _named("%", mentions)
    for key, names in mentions.items():
        for name in names - macros.keys():
            if not gin_tables.constant(name):
                advice = suggestion(name, macros) or f" Bind it: {name} = ..."
                raise mistake(key, f"The macro %{name} has no value.{advice}")
    for name in () if foreign_format() else sorted(macros.keys() - named):
        if not gin_tables.is_literal(bound[name]):
            continue
        parameters = [key for key in bound if key.endswith(f".{name}")]
        advice = suggestion(name, named) or (
            f" Remove it, or write the owner too, as in {(parameters or ['RLTask.gamma'])[0]}."
        )
        raise mistake(name, f"Nothing uses the macro {name}.{advice}")
    try:
        graphlib.TopologicalSorter(macros).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise mistake(cycle[0], f"Macros form a cycle: {', '.join(cycle)}. Break it.") from None


def unfilled() -> list[str]:
    """Returns the keys that are bound to `%gin.REQUIRED`, as values from Python are in a config."""
    mentions = _mentions("%", gin_tables.bound())
    return sorted(key for key, names in mentions.items() if "gin.REQUIRED" in names)


def check_scopes(keys: Iterable[str] | None = None) -> list[str]:
    """Raises `UsageError` for a misspelt scope, and returns the other keys that nothing has used.

    Python code may enter a scope that no value names, so this needs the calls to have been made.
    Given `keys`, it looks only at those.
    """
    bound, supplied = gin_tables.bound(), gin_tables.supplied()
    used = {_binding_for(key, bound) for key in supplied}
    idle = sorted(key for key in bound if key not in used)
    if keys is not None:
        chosen = list(map(_short, keys))
        idle = [key for key in idle if _short(key) in chosen]
    scoped = [key for key in idle if "." in key and "/" in key]
    if not scoped or foreign_format():
        return idle
    mentions = _mentions("@", bound)
    entered = {x for name in (*_named("@", mentions), *supplied) for x in name.split("/")[:-1]}
    with_bindings = {scope for key in bound for scope in key.split("/")[:-1]}
    for key in scoped:
        *scopes, owner = key.rpartition(".")[0].split("/")
        for scope in scopes:
            if scope not in entered:
                advice = (
                    suggestion(scope, entered) or f" Name it in a value, as in @{scope}/{owner}."
                )
                raise mistake(key, f"Nothing enters the scope {scope!r}.{advice}")
            for other, names in mentions.items():
                for *theirs, name in (x.split("/") for x in names):
                    for empty in set(theirs) - with_bindings if name == owner else ():
                        if advice := suggestion(empty, [scope]):
                            message = f"The scope {empty!r} has no bindings, and {key} is unused."
                            raise mistake(other, message + advice)
    return idle


def bindings_that_supplied(key: str) -> set[str]:
    """Returns the keys, in any scope, from which this key's parameter has had a value so far."""
    scope, name = _short(key)
    bound = gin_tables.bound()
    calls = (x for x in gin_tables.supplied() if x.endswith(name[-1]) and _short(x)[1] == name)
    winners = filter(None, (_binding_for(call, bound) for call in calls))
    return {key if _short(winner)[0] == scope else winner for winner in winners}


def is_supplied(key: str) -> bool:
    """Whether anything has used this binding so far."""
    return key in bindings_that_supplied(key)


def is_read_at_once(key: str) -> bool:
    """Whether making a trainer is the only chance for this binding, or macro, to be used."""
    keys = [key] if "." in key else [x for x in gin_tables.bound() if "." in x]
    return all(map(is_shipped, keys))


def are_same(key: str, other: str) -> bool:
    """Whether two spellings are of one key."""
    return _short(key) == _short(other)


def mistake(key: str, message: str) -> UsageError:
    """Returns an error that begins with where a key was bound."""
    statement = None if key in bound_in_python() else statement_of(key)
    return UsageError(f"In {statement.place if statement else f'the binding of {key}'}: {message}")


def _mentions(sign: str, bound: Mapping[str, Any]) -> dict[str, set[str]]:
    return {key: gin_tables.names_in(value, sign) for key, value in bound.items()}


def _named(sign: str, mentions: Mapping[str, set[str]]) -> set[str]:
    """Returns the names in the values, also in those that a later statement has replaced."""
    replaced = {name for x in _read for kind, name, _ in x.mentions if kind == sign}
    return replaced.union(*mentions.values())


def _binding_for(call: str, bound: Mapping[str, Any]) -> str | None:
    """Returns the key that supplies a call's parameter: the one in its longest bound scope."""
    if call in bound:
        return call
    *scopes, name = call.split("/")
    outwards = ("/".join([*scopes[:n], name]) for n in reversed(range(len(scopes))))
    return next((key for key in outwards if key in bound), None)


def _short(key: str) -> tuple[str, tuple[str, ...]]:
    """A file may spell a configurable's module too."""
    scope, _, name = key.rpartition("/")
    return scope, tuple(name.split(".")[-2:])
