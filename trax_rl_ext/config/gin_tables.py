"""The one module that touches gin's private globals.

Gin's public functions can neither take a binding back nor forget a call, and reading its tables
directly is a hundred times quicker than parsing `gin.config_str`.
"""

import contextlib
import copy
import inspect
import math
import pprint
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gin
from gin.selector_map import SelectorMap

Reference = gin.config.ConfigurableReference
_MACRO, CONSTANT = "gin.macro", "gin.constant"
Table = dict[tuple[str, str], dict[str, Any]]
"""By scope and selector, the value of each parameter."""
_LINE, _INDENT = 100, "    "


def bound() -> dict[str, Any]:
    """Returns the value of each binding and macro, under the key by which gin prints it."""
    return _by_key(gin.config._CONFIG)


def resolved(key: str) -> Any:
    """Returns the value that gin would pass for a parameter, or None."""
    owner, _, parameter = key.rpartition(".")
    raw = gin.get_bindings(owner, resolve_references=False).get(parameter)
    return copy.deepcopy(raw)  # That is how gin resolves a reference.


def snapshot() -> Table:
    """Returns the bindings, as `restore` takes them."""
    return _copied(gin.config._CONFIG)


def restore(table: Table) -> None:
    """Replaces all bindings."""
    gin.config._CONFIG.clear()
    gin.config._CONFIG.update(_copied(table))


def supplied() -> dict[str, Any]:
    """Returns each value that gin has given to a call so far, defaults included."""
    with gin.config._OPERATIVE_CONFIG_LOCK:
        return _by_key(gin.config._OPERATIVE_CONFIG)


def was_called(owner: Any) -> bool:
    """Whether a configurable has been called so far, in any scope."""
    return any(registry()[name].wrapper is owner for _, name in list(gin.config._OPERATIVE_CONFIG))


def forget_supplied() -> None:
    """Begins the record of `supplied` anew."""
    gin.config._OPERATIVE_CONFIG.clear()


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Leaves the calls inside it out of `supplied`."""
    before = _copied(gin.config._OPERATIVE_CONFIG)
    try:
        yield
    finally:
        forget_supplied()
        gin.config._OPERATIVE_CONFIG.update(before)


def moment() -> tuple[Table, Table]:
    """Returns the bindings and the record of what was supplied, as `as_of` takes them."""
    with gin.config._OPERATIVE_CONFIG_LOCK:
        return snapshot(), _copied(gin.config._OPERATIVE_CONFIG)


@contextlib.contextmanager
def as_of(earlier: tuple[Table, Table]) -> Iterator[None]:
    """Inside it, `bound` and `supplied` answer as they would have at that moment."""
    bindings = snapshot()
    with unrecorded():
        restore(earlier[0])
        forget_supplied()
        gin.config._OPERATIVE_CONFIG.update(_copied(earlier[1]))
        try:
            yield
        finally:
            restore(bindings)


def forget_singletons() -> None:
    """Has `gin.singleton` make its objects again, from the values that are then bound."""
    gin.config._SINGLETONS.clear()


def imports() -> list[str]:
    """Returns the configuration's import statements."""
    return [x.format() for x in gin.config.ImportManager(gin.config._IMPORTS).sorted_imports]


def imported_modules() -> list[str]:
    """Returns the modules that those name."""
    return [statement.module for statement in gin.config._IMPORTS]


def add_first_reader(
    open_file: Callable[[str], Any], has_file: Callable[[str], Any]
) -> Callable[[], None]:
    """Returns the function that removes it. Gin itself can only add one at the end."""
    gin.config._FILE_READERS.insert(0, reader := (open_file, has_file))
    return lambda: gin.config._FILE_READERS.remove(reader)


def registry() -> SelectorMap:
    """Returns gin's entry for each configurable, by its selector."""
    return gin.config._REGISTRY


def constants() -> SelectorMap:
    """Returns the value of each constant, by its name."""
    return gin.config._CONSTANTS


def selectors(name: str) -> list[str]:
    """Returns the whole names of the configurables that a name can stand for."""
    return list(registry().matching_selectors(name))


def shortest(selector: str) -> str:
    """Returns the name by which gin prints a configurable."""
    name: str = registry().minimal_selector(selector)
    needs_class = registry()[selector].is_method and "." not in name
    return ".".join(selector.split(".")[-2:]) if needs_class else name


def is_ours(name: Any) -> bool:
    """Whether a selector, or a module's name, lies within this package."""
    return str(name).startswith("trax_rl_ext.")


def is_shipped(key: str) -> bool:
    """Whether a binding is for a configurable of this package."""
    return is_ours(getattr(owner_of(key), "__module__", None))


def configurable(name: str) -> Any:
    """Returns the function or class that a scoped name stands for, or None."""
    matches = registry().get_all_matches(name.rpartition("/")[2])
    return matches[0].wrapper if len(matches) == 1 else None


def owner_of(key: str) -> Any:
    """Returns the function or class that a binding is for, or None for a macro."""
    return configurable(key.rpartition(".")[0]) if "." in key else None


def parameter_of(key: str) -> inspect.Parameter | None:
    """Returns the parameter that a binding is for, if its owner declares it."""
    owner = owner_of(key)
    return owner and inspect.signature(owner).parameters.get(key.rpartition(".")[2])


def is_default(key: str, value: Any) -> bool:
    """Whether a plain value is the default of the parameter that a binding is for."""
    parameter = parameter_of(key)
    return bool(parameter and is_literal([value, parameter.default]) and value == parameter.default)


def constant(name: str) -> list[Any]:
    """Returns the values of the constants that a macro's name can stand for."""
    return list(constants().get_all_matches(name))


def leaves(value: Any) -> Iterator[Any]:
    """Yields all that a value holds in its lists, tuples and dictionaries."""
    if type(value) in (list, tuple, dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def names_in(value: Any, sign: str) -> set[str]:
    """Returns the names that follow `@`, or `%`, in a value."""
    texts = (repr(x) for x in leaves(value) if isinstance(x, Reference))
    return {text[1:].removesuffix("()") for text in texts if text[0] == sign}


def may_give(raw: Any, value: Any) -> bool:
    """Whether a value can be what gin has made of a binding, as far as its references show."""
    if isinstance(raw, Reference):
        return bool(raw.evaluate or value is raw.scoped_configurable_fn)
    if isinstance(raw, dict):
        has_its_keys = isinstance(value, dict) and len(value) == len(raw)
        return has_its_keys and all(k in value and may_give(v, value[k]) for k, v in raw.items())
    if isinstance(raw, list | tuple):
        has_its_length = isinstance(value, list | tuple) and len(value) == len(raw)
        return has_its_length and all(map(may_give, raw, value))
    return True


def is_literal(value: Any) -> bool:
    """Whether a gin file can hold this value as Python prints it."""
    return all(
        math.isfinite(x)
        if type(x) is float
        else x is None or type(x) in (bool, int, str, bytes, Reference)
        for x in leaves(value)
    )


def texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns the literals among these values, as gin prints them."""
    return {key: _text(key, value) for key, value in values.items() if is_literal(value)}


def _text(key: str, value: Any) -> str:
    is_short = len(key + (text := repr(value))) <= _LINE - len(_INDENT)
    if is_short and "{" not in text:  # Gin sorts dictionaries.
        return text
    lines = pprint.pformat(value, width=_LINE - len(_INDENT)).split("\n")
    if len(lines) == 1 and len(key + lines[0]) <= _LINE:
        return lines[0]
    return "\n".join(["\\", *(_INDENT + line for line in lines)])


def _by_key(table: Table) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for (scope, selector), arguments in table.items():
        if selector == _MACRO:
            values.update((scope, value) for value in arguments.values())
        elif selector != CONSTANT:
            owner = f"{scope}/{shortest(selector)}".removeprefix("/")
            values |= {f"{owner}.{name}": value for name, value in arguments.items()}
    return values


def _copied(table: Table) -> Table:
    return {key: dict(values) for key, values in table.items()}
