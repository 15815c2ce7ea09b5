"""Describes objects that have the user's own code in them, by where that code is defined.

A description holds no code. Rebuilding one takes functions and classes only from the modules that
the user has named, so a script's layers and environments need no gin.
"""

import copy
import dataclasses
import enum
import functools
import inspect
import json
import sys
import types
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax

from trax_rl_ext import envs, serialization, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.config import user_modules
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers import foreign, initializers
from trax_rl_ext.layers.frame import current_frame
from trax_rl_ext.records import bytecode, members, watching
from trax_rl_ext.records.fingerprints import fingerprint
from trax_rl_ext.records.own_code import is_own
from trax_rl_ext.serialization import NotShippedError

_FRESH: dict[str, Any] = {"_stored": {}, "_rng": None, "_recipes": (), "_np_random": None}
"""Attributes that a layer or an environment makes anew."""
_LIBRARY: dict[str, Any] = {
    **{f"jax.nn.{k}": v for k, v in vars(jax.nn).items() if callable(v) and k[0] != "_"},
    **{f"jax.numpy.{k}": getattr(jax.numpy, k) for k in ("abs", "cos", "exp", "log", "sin")},
    **{f"envs.{k}": v for k in envs.__all__ if k != "RLTask" and callable(v := getattr(envs, k))},
    **{f"layers.{k}": v for k in tl.__all__ if k[0].isupper() and callable(v := getattr(tl, k))},
    "partial": functools.partial,
}
"""All that a description can name beside the user's code and the shipped builders."""
_LIBRARY_NAMES = {id(value): name for name, value in _LIBRARY.items()}
_MOST_BYTES = 200_000
"""Of a description. Every checkpoint holds it."""


def describe(value: Any) -> Any:
    """Returns JSON, which is None for a value that has a library's object or a large array."""
    try:
        description = serialization.describe(value, _encode)
    except Exception:  # An object may hold anything, and training must not depend on this.
        return None
    return description if len(json.dumps(description)) <= _MOST_BYTES else None


def modules_in(description: Any) -> set[str]:
    """Returns the user's modules that a description names."""
    if isinstance(description, str):  # Gymnasium imports what an id such as 'module:Env' names.
        named = user_modules.modules_of_ids([description]) - sys.modules.keys()
        return set(filter(user_modules.can_be_imported, named))
    if isinstance(description, list):
        return set().union(*map(modules_in, description))
    if not isinstance(description, dict):
        return set()
    own = {description["module"]} if "module" in description else set()
    return own | modules_in(list(description.values()))


def rebuild(description: Any, imports: Collection[str]) -> Any:
    """Returns a new object as described. Its modules must be among `imports`, and imported."""
    if missing := modules_in(description) - set(imports):
        raise UsageError(import_advice(missing))
    return serialization.rebuild(description, _decode)


def import_advice(modules: Collection[str]) -> str:
    """Returns the flags that give a run these modules."""
    names = sorted(modules)
    flags = " ".join(f"--import={module}" for module in names)
    return (
        f"The run was trained with {' and '.join(names)}, and reading a run imports nothing "
        f"unasked. If you trust that code, add {flags} (in Python: imports={names})."
    )


def _encode(value: Any, encode: Callable[[Any], Any]) -> Any:
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return {"call": encode(function), "args": encode(list(args)), "with": items(kwargs)}

    def items(mapping: Any) -> Any:
        return [[encode(key), encode(item)] for key, item in mapping.items()]

    if name := _LIBRARY_NAMES.get(id(value)):
        return {"library": name}
    if inspect.isfunction(value) and value.__module__ == initializers.__name__:
        return {"initializer": None}
    if isinstance(value, enum.Enum):
        return call(type(value), value.value)
    if type(value) is dict:
        return {"items": items(value)}
    if type(value) is functools.partial:
        return call(functools.partial, value.func, *value.args, **value.keywords)
    if isinstance(value, gymnasium.Space):
        return {"space": spaces.describe_space(value)}
    if type(value) is envs.Gymnax:
        return call(envs.Gymnax, *value.arguments)
    if type(value) is foreign.ModuleLayer:
        wrap = tl.FromEquinox if value.is_of_equinox else tl.FromFlax
        return call(wrap, value.source, value.n_in, value.n_out)
    if type(value) is tl.PureLayer and value.input_names is not None:
        return call(tl.Fn, value.name, members.closure(value._forward_fn)["f"], value.n_out)
    if inspect.isclass(value) or (callable(value) and hasattr(value, "__qualname__")):
        if place := _place_of(value):
            return place | {"version": _version(value)}
        if inspect.isfunction(value) and is_own(value):
            return _of_inner_function(value) | {
                "version": _version(_globals_of(value.__code__, value.__globals__)),
                "closure": items(members.closure(value)),
                "defaults": encode([value.__defaults__, value.__kwdefaults__]),
            }
    elif foreign.library_of(value) == "linen":
        fields = (x for x in dataclasses.fields(value) if x.name != "parent")
        given = {x.name: y for x in fields if (y := getattr(value, x.name)) is not x.default}
        return call(type(value), **given)
    elif _is_plain(type(value)) and hasattr(value, "__dict__") and not foreign.library_of(value):
        fresh = {name: copy.copy(_FRESH[name]) for name in _FRESH if name in vars(value)}
        return {"instance": encode(type(value)), "attributes": items(vars(value) | fresh)}
    raise NotShippedError(getattr(value, "name", type(value).__name__))


def _decode(value: Any, decode: Callable[[Any], Any]) -> Any:
    def items(pairs: Any) -> dict[Any, Any]:
        return {decode(key): decode(item) for key, item in pairs}

    if "library" in value:
        return _LIBRARY[value["library"]]
    if "initializer" in value:
        return _blank_weights
    if "items" in value:
        return items(value["items"])
    if "space" in value:
        return spaces.rebuild_space(value["space"])
    if "call" in value:
        return decode(value["call"])(*decode(value["args"]), **items(value["with"]))
    if "instance" in value:
        if not _is_plain(cls := decode(value["instance"])):
            raise UsageError(f"A run cannot hold an object of {cls!r}.")
        made = object.__new__(cls)
        vars(made).update(items(value["attributes"]))
        return made
    module = sys.modules[value["module"]]
    if "digest" in value:
        code, closure = _inner_code(module, value), items(value["closure"])
        _refuse_other_version(_globals_of(code, vars(module)), value)
        cells = tuple(types.CellType(closure[name]) for name in code.co_freevars)
        defaults, keyword_defaults = decode(value["defaults"])
        function = types.FunctionType(code, vars(module), None, defaults, cells)
        function.__kwdefaults__ = keyword_defaults
        return function
    if (found := _defined_in(module, value["name"])) is None:
        raise UsageError(
            f"The run uses {value['name']}, which importing {module.__name__} does not define. "
            "Define it at the top level of that file, outside any `if`."
        )
    _refuse_other_version(found, value)
    return found


def _blank_weights(shape: tuple[int, ...], rng: Any) -> Any:
    """Stands for an initialiser, since stored weights replace whatever that would draw."""
    if (frame := current_frame()) is None or frame.initialized is None:
        raise UsageError("it draws from an initialiser as it runs. Pass the model to load_policy.")
    return jax.numpy.zeros(shape)


def _globals_of(code: types.CodeType, scope: dict[str, Any]) -> dict[str, Any]:
    return {name: scope[name] for name in bytecode.summarize(code).globals if name in scope}


def _version(value: Any) -> list[str]:
    return list(watching.version(fingerprint(value)))


def _refuse_other_version(found: Any, place: dict[str, Any]) -> None:
    (digest, python), (stored_digest, stored_python) = _version(found), place["version"]
    if python == stored_python and digest != stored_digest:
        raise UsageError(
            f"{place['name']} of {place['module']}, or a global that it uses, is not as it was in "
            "training. Undo any edit, and set such a global at the top level of the file, outside "
            "any `if`. Or pass your model to load_policy."
        )


def _is_plain(cls: Any) -> bool:
    """Whether an object is its class and its attributes."""
    is_ours = _LIBRARY_NAMES.get(id(cls), "").startswith("envs.")
    return inspect.isclass(cls) and (is_own(cls) or is_ours) and not issubclass(cls, tuple | dict)


def _place_of(value: Any) -> dict[str, str] | None:
    module = sys.modules.get(str(value.__module__))
    if module and is_own(module) and _defined_in(module, value.__qualname__) is value:
        return {"module": _name_to_import(module), "name": value.__qualname__}
    return None


def _defined_in(module: types.ModuleType, qualified_name: str) -> Any:
    """What the module only imports does not count, since the user has not named that."""
    found: Any = module
    for name in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(name)
        if getattr(found, "__module__", None) != module.__name__ or not callable(found):
            return None
    return found


def _name_to_import(module: types.ModuleType) -> str:
    if module.__spec__ is not None:
        return module.__spec__.name
    if not str(getattr(module, "__file__", "")).endswith(".py"):
        raise NotShippedError("code in a notebook")
    return Path(str(module.__file__)).stem


def _of_inner_function(function: Any) -> dict[str, str]:
    module = sys.modules.get(function.__globals__.get("__name__"))
    if module is None or vars(module) is not function.__globals__:
        raise NotShippedError(function.__qualname__)
    code = function.__code__
    place = {"module": _name_to_import(module), "name": code.co_qualname}
    return place | {"digest": _digest(code)}


def _inner_code(module: types.ModuleType, place: dict[str, str]) -> types.CodeType:
    """A lambda has no name to look up, so it is found in the file by what it computes."""
    source = compile(inspect.getsource(module), str(module.__file__), "exec", dont_inherit=True)
    for code in _codes_in(source):
        if code.co_qualname == place["name"] and _digest(code) == place["digest"]:
            return code
    raise UsageError(
        f"{module.__name__} no longer has {place['name']} as it was in training, or this is "
        "another version of Python. Restore it, or pass your model to load_policy."
    )


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield inner
            yield from _codes_in(inner)


def _digest(code: types.CodeType) -> str:
    arguments = code.co_varnames[: code.co_argcount]
    return bytecode.digest((bytecode.summarize(code).digest, arguments, code.co_freevars))
