"""Which members of a function, a class or an object decide what it does."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version

from trax_rl_ext import layers as tl
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.jax_env import is_jax_env
from trax_rl_ext.records import bytecode
from trax_rl_ext.records.bytecode import Usage
from trax_rl_ext.records.own_code import is_own

CONSTRUCTORS = ("__init__", "__post_init__", "__new__")

# This package uses these on classes that need no base.
_PROTOCOL = ("reset", "step", "action_masks", "observation_space", "action_space", "max_steps")
_ONLY_FOR_SHOW = ("__repr__", "__str__", "_repr_html_", "render", "render_mode", "metadata")
_BOOKKEEPING = (
    "creation_site",
    "_stored",
    "_rng",
    "_recipes",
    "_abc_impl",
    "_cached_spec",
    "_own_arguments",
)
_ENVS = (gymnasium.Env, gymnasium.vector.VectorEnv)
# Code that uses one of these may read any attribute.
_REFLECTION = {"getattr", "vars", "asdict", ".asdict", "._asdict", ".astuple", ".__dict__"}
# The numbers in other libraries' objects, such as loggers and progress bars, are no settings.
_OF_MODELS = ("trax_rl_ext", "flax", "equinox", "haiku", "optax", "gymnax")


def unwrapped(value: Any) -> Any:
    """Returns the function beneath libraries' decorators, such as `jit` and gin's."""
    while callable(value) and not isinstance(value, type) and not is_own(value):
        attributes = _attributes(value)
        # A custom derivative is more than its function.
        if "__wrapped__" not in attributes or any(map(attributes.get, ("fwd", "jvp"))):
            break
        value = attributes["__wrapped__"]
    return value


def is_imported_function(value: Any) -> bool:
    """Whether this is one of a library's own functions, and not one that it has made."""
    is_function = inspect.isfunction(value) or inspect.isbuiltin(value)
    is_function = is_function or type(value).__name__ == "ufunc"
    return is_function and not is_own(value) and "<" not in getattr(value, "__qualname__", "")


def kind_of(value: Any) -> str:
    """Returns a name for a library's object that outlasts the library's releases."""
    if isinstance(value, tl.Layer):
        return value.name
    return "" if inspect.isfunction(value) else getattr(value, "__name__", type(value).__name__)


def closure(function: Any) -> dict[str, Any]:
    """Returns the variables of enclosing functions that have a value."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            values[name] = cell.cell_contents
    return values


def defaults(function: Any) -> dict[str, Any]:
    """Returns the default of each argument that has one."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    by_position = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return dict(by_position) | (function.__kwdefaults__ or {})


def library_bases(cls: type) -> list[type]:
    """Returns the classes of libraries that the user's classes extend directly."""
    bases = (base for own in cls.__mro__ if is_own(own) for base in own.__bases__)
    return [x for x in bases if not is_own(x) and x.__module__ not in ("builtins", "abc", "typing")]


def is_entry(cls: type, name: str) -> bool:
    """Whether Python or a library uses this member of the user's class."""
    is_special = name.startswith("__") or name in _PROTOCOL
    return is_special or any(hasattr(base, name) for base in library_bases(cls))


def read_by(member: Any) -> set[str]:
    """Returns the names in the code of a class's method or property."""
    functions = filter(inspect.isfunction, _functions_in(member))
    return {name for x in functions for name in bytecode.summarize(x.__code__).usage.read}


def of_class(cls: type, usage: Usage) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """Returns the methods in use, by their order of resolution, and the other values in use."""
    methods: list[tuple[str, Any]] = []
    values: dict[str, Any] = {}
    follows_protocol = not library_bases(cls)  # Then nothing says which methods are called.
    for owner in filter(is_own, cls.__mro__):
        for name, member in sorted(vars(owner).items()):
            is_used = is_entry(cls, name) or _is_read(name, usage)
            if name in _ONLY_FOR_SHOW or name in _BOOKKEEPING:
                continue
            if functions := list(_functions_in(member)):
                is_used = is_used or (follows_protocol and not name.startswith("_"))
                methods += [(name, x) for x in functions if is_used and _is_written(x)]
            elif is_used and not inspect.isdatadescriptor(member):
                values.setdefault(name, member)
    return methods, values


def of_own_object(value: Any, usage: Usage) -> dict[str, Any]:
    """Returns the attributes that the user's code, or a library's base class, reads."""
    cls: type = type(value)
    inherited = _usage_in_library(cls) if issubclass(cls, _ENVS) else Usage()
    found = {
        name: item
        for name, item in _settled(value, inherited).items()
        if name in _PROTOCOL or _is_read(name, usage) or f".{name}" in inherited.read
    }
    if isinstance(value, tl.Layer):
        found |= {"sublayers": list(value.sublayers), "arity": [value.n_in, value.n_out]}
    return found


def of_library_object(value: Any) -> dict[str, Any]:
    """Returns the settings that an object of a library holds, and the user's functions in it."""
    if inspect.isfunction(value):
        return closure(value)
    if isinstance(value, RLTask):
        return value.settings | {"registration": registration(value.settings["env"])}
    if isinstance(value, _ENVS) or (hasattr(type(value), "step") and is_jax_env(value)):
        return _of_environment(value)
    attributes = _settled(value, Usage())
    is_model = type(value).__module__.partition(".")[0] in _OF_MODELS
    if isinstance(value, tl.Layer):
        return attributes
    if is_model and "variables" in attributes:  # A trained policy, whose memory changes.
        return {"variables": attributes["variables"]}
    if is_model and not hasattr(type(value), "run_until"):
        return {name: item for name, item in attributes.items() if not name.startswith("_")}
    return {name: x for name, x in attributes.items() if inspect.isfunction(x) and is_own(x)}


def registration(env_id: Any) -> dict[str, Any] | None:
    """Returns what Gymnasium makes of an id, if it knows that."""
    if not isinstance(env_id, str):
        return None
    name = env_id.rpartition(":")[2]
    if name not in gymnasium.registry:
        namespace, _, short = name.rpartition("/")
        name += f"-v{find_highest_version(namespace or None, short)}"
    if (spec := gymnasium.registry.get(name)) is None:
        return None
    return {
        "entry_point": _entry_point(spec.entry_point or spec.vector_entry_point),
        "kwargs": spec.kwargs,
        "max_episode_steps": spec.max_episode_steps,
        "wrappers": [[_entry_point(x.entry_point), x.kwargs] for x in spec.additional_wrappers],
    }


def _entry_point(entry_point: Any) -> Any:
    if not isinstance(entry_point, str):
        return entry_point
    module, _, name = entry_point.partition(":")
    is_users = module in sys.modules and is_own(sys.modules[module])
    return getattr(sys.modules[module], name, name) if is_users else name


def _of_environment(env: Any) -> dict[str, Any]:
    attributes = _settled(env, _usage_in_library(type(env)))
    if spec := attributes.pop("spec", None):
        attributes |= {f"argument {k}": v for k, v in spec.kwargs.items() if k != "render_mode"}
    # A wrapper's strings are names of files and of entries of the info.
    is_wrapper = isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper)
    return {
        name: item
        for name, item in attributes.items()
        if not (is_wrapper and isinstance(item, str))
        and not name.startswith(("_saved_", "_ezpickle", "_metadata"))
    }


def _attributes(value: Any) -> dict[str, Any]:
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        found = {}
    slots = [x for cls in type(value).__mro__ for x in vars(cls).get("__slots__", ())]
    for name in (*slots, *getattr(type(value), "_fields", ())):
        with contextlib.suppress(AttributeError, TypeError):
            found[name] = object.__getattribute__(value, name)
    return found


def _settled(value: Any, usage: Usage) -> dict[str, Any]:
    """Returns the attributes but those that this code writes, and those that decide nothing."""
    written = {name.partition("[")[0] for name in usage.assigned | usage.mutated}
    return {
        name: item
        for name, item in sorted(_attributes(value).items())
        if not (name in _ONLY_FOR_SHOW or name in _BOOKKEEPING or name.startswith("__"))
        and (f".{name}" not in written or isinstance(item, gymnasium.Space | gymnasium.Env))
    }


def _usage_in_library(cls: type) -> Usage:
    """Returns what the libraries' methods of a class do once an object is made."""
    usage = Usage()
    for owner in (x for x in cls.__mro__ if not is_own(x)):
        for name, member in vars(owner).items():
            for function in () if name in CONSTRUCTORS else _functions_in(member):
                if inspect.isfunction(function):
                    code = bytecode.summarize(function.__code__)
                    usage.add(code.usage)
                    usage.add(code.writes_to_self)
    return usage


def _is_read(name: str, usage: Usage) -> bool:
    return f".{name}" in usage.read or not _REFLECTION.isdisjoint(usage.read)


def _functions_in(member: Any) -> Iterator[Any]:
    if isinstance(member, property):
        yield from map(unwrapped, filter(None, [member.fget, member.fset]))
    elif isinstance(member, staticmethod | classmethod):
        yield unwrapped(member.__func__)
    elif isinstance(member, functools.cached_property | functools.partialmethod):
        yield unwrapped(member.func)
    elif inspect.isfunction(function := unwrapped(member)):
        yield function


def _is_written(function: Any) -> bool:
    """Whether the user wrote a method, which a decorator such as `dataclass` may also add."""
    if not inspect.isfunction(function):
        return True
    is_generated = function.__code__.co_qualname.startswith("__create_fn__")
    is_generated |= function.__globals__.get("__name__", "").startswith("namedtuple_")
    return not is_generated and (is_own(function) or not function.__name__.startswith("_"))
