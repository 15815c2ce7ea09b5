"""Finds the mistakes that gin accepts in silence: misspelt macros and scopes, and idle bindings."""

import collections
import graphlib
import logging
from collections.abc import Iterable, Sequence

import gin

from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.records.config_text import is_shipped
from trax_rl_ext.workflows.dialects import dialect_in_force
from trax_rl_ext.workflows.reading import Statement, statements_in

_logger = logging.getLogger(__name__)
_read: list[Statement] = []


def remember(statements: Sequence[Statement]) -> None:
    """Keeps what the configuration was read from, since gin forgets places and replaced values."""
    _read[:] = statements


def remembered() -> list[Statement]:
    """Returns what `remember` was last given."""
    return list(_read)


def check_macros() -> None:
    """Raises `UsageError` for a macro that has no value, contains itself, or is never named.

    Another library's files may leave macros unused.
    """
    bound = _in(gin.config_str())
    macros = {x.key: _named("%", [x]) for x in bound if "." not in x.key}
    named = _named("%", [*bound, *_read])
    for statement in bound:
        for name in _named("%", [statement]) - macros.keys():
            if not gin.config._CONSTANTS.matching_selectors(name):
                advice = suggestion(name, macros) or f" Bind it: {name} = ..."
                raise _mistake(statement.key, f"The macro %{name} has no value.{advice}")
    for name in () if dialect_in_force() else sorted(macros.keys() - named):
        parameters = [x.key for x in bound if x.key.endswith(f".{name}")]
        advice = suggestion(name, named) or (
            f" Remove it, or write the owner too, as in {(parameters or ['RLTask.gamma'])[0]}."
        )
        raise _mistake(name, f"Nothing uses the macro {name}.{advice}")
    try:
        graphlib.TopologicalSorter(macros).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise _mistake(cycle[0], f"Macros form a cycle: {', '.join(cycle)}. Break it.") from None


def unfilled() -> list[str]:
    """Returns the keys that are bound to `%gin.REQUIRED`, as values from Python are in a config."""
    return [x.key for x in _in(gin.config_str()) if "gin.REQUIRED" in _named("%", [x])]


def check_scopes(keys: Iterable[str] | None = None) -> list[str]:
    """Raises `UsageError` for a misspelt scope, and returns the other keys that nothing has used.

    Python code may enter a scope that no value names, so this needs the calls to have been made.
    Given `keys`, it looks only at those.
    """
    bound, used = _in(gin.config_str()), {x.key for x in _in(gin.operative_config_str())}
    references = _named("@", [*bound, *_read])
    entered = {scope for name in (*references, *used) for scope in name.split("/")[:-1]}
    with_bindings = {scope for x in bound for scope in x.key.split("/")[:-1]}
    # A binding also shows up under the longer scope of each call that used it.
    used |= {tail for key in used for tail in _in_outer_scopes(key)}
    idle = [x.key for x in bound if x.key not in used]
    if keys is not None:
        chosen = list(map(_short, keys))
        idle = [key for key in idle if _short(key) in chosen]
    for key in (key for key in idle if "." in key and dialect_in_force() is None):
        *scopes, owner = key.rpartition(".")[0].split("/")
        for scope in scopes:
            if scope not in entered:
                advice = (
                    suggestion(scope, entered) or f" Name it in a value, as in @{scope}/{owner}."
                )
                raise _mistake(key, f"Nothing enters the scope {scope!r}.{advice}")
            for statement in bound:
                for *theirs, name in (x.split("/") for x in _named("@", [statement])):
                    for empty in set(theirs) - with_bindings if name == owner else ():
                        if advice := suggestion(empty, [scope]):
                            message = f"The scope {empty!r} has no bindings, and {key} is unused."
                            raise _mistake(statement.key, message + advice)
    return idle


def bindings_that_supplied(key: str) -> set[str]:
    """Returns the keys, in any scope, from which this key's parameter has had a value so far."""
    scope, name = _short(key)
    bound = {own for own, other in map(_short, _keys(gin.config_str())) if other == name}
    winners = set()
    for used, other in map(_short, _keys(gin.operative_config_str())):
        parts = used.split("/")
        outwards = ("/".join(parts[:n]) for n in range(len(parts), -1, -1))
        if (
            other == name
            and (winner := next((x for x in outwards if x in bound), None)) is not None
        ):
            winners.add(key if winner == scope else f"{winner}/{'.'.join(name)}".lstrip("/"))
    return winners


def is_supplied(key: str) -> bool:
    """Whether anything has used this binding so far."""
    return key in bindings_that_supplied(key)


def is_read_at_once(key: str) -> bool:
    """Whether making a trainer is the only chance for this binding, or macro, to be used."""
    keys = [key] if "." in key else [x for x in _keys(gin.config_str()) if "." in x]
    return all(map(is_shipped, keys))


def warn_of_idle(keys: Sequence[str]) -> None:
    """Names bindings that are well spelt, but not for this run."""
    if keys := list(filter(is_read_at_once, keys)):
        named = [key + (f" ({place})" if (place := _place(key)) else "") for key in keys]
        if dialect_in_force():  # Such a file often has whole sections for other trainers.
            counts = collections.Counter(owners := [key.rpartition(".")[0] for key in keys])
            wholly_idle = counts.keys() - {
                x.rpartition(".")[0] for x in _keys(gin.operative_config_str())
            }
            brief = (
                f"{owner}.*" if owner and owner in wholly_idle and counts[owner] > 3 else key
                for owner, key in zip(owners, keys, strict=True)
            )
            named = list(dict.fromkeys(brief))
        _logger.warning("These bindings have no effect on this run: %s.", ", ".join(named))


def _in(text: str) -> list[Statement]:
    return statements_in(text, "")


def _keys(text: str) -> list[str]:
    return [statement.key for statement in _in(text)]


def _named(sign: str, statements: Iterable[Statement]) -> set[str]:
    return {name for x in statements for kind, name, _ in x.mentions if kind == sign}


def _in_outer_scopes(key: str) -> list[str]:
    *scopes, name = key.split("/")
    return ["/".join([*scopes[:n], name]) for n in range(len(scopes))]


def _short(key: str) -> tuple[str, list[str]]:
    """A file may spell a configurable's module too."""
    scope, _, name = key.rpartition("/")
    return scope, name.split(".")[-2:]


def _place(key: str) -> str | None:
    return next((x.place for x in reversed(_read) if _short(x.key) == _short(key)), None)


def _mistake(key: str, message: str) -> UsageError:
    return UsageError(f"In {_place(key) or f'the binding of {key}'}: {message}")
