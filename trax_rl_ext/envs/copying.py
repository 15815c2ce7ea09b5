"""Copies an environment with all that was changed since it was made.

Box2D, MuJoCo and ALE cannot be copied, so their environments are `EzPickle`s, which are built anew
from their constructor's arguments. What differs from such a new one is then carried over.
"""

import contextlib
import copy
import enum
import functools
import inspect
import pickle
import types
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

from trax_rl_ext.envs.making import AnyEnv, Env
from trax_rl_ext.errors import UsageError

Path = tuple[Any, ...]
"""The names, keys and indices that lead from an environment to a value."""
Changes = dict[Path, Any]

_ABSENT = object()
_WHOLE = (gymnasium.Space, enum.Enum, functools.partial, type, types.ModuleType)
_SIMULATORS = ("Box2D", "mujoco")
_ALES_SETTINGS = {
    "color_averaging": "getBool",
    "frame_skip": "getInt",
    "max_num_frames_per_episode": "getInt",
    "repeat_action_probability": "getFloat",
    "truncate_on_loss_of_life": "getBool",
}


def copy_env(env: AnyEnv) -> AnyEnv:
    """Returns a deep copy, or raises `UsageError`."""
    try:
        memo: dict[int, Any] = {}
        for original in _rebuilt_parts(env, set()):
            rebuilt = memo[id(original)] = build_anew(original)
            apply_changes(rebuilt, copy.deepcopy(changes_since_made(original, rebuilt), memo))
        return copy.deepcopy(env, memo)
    except Exception as error:
        raise UsageError(
            f"Cannot copy the environment {env} ({error}). Pass a function that makes it instead."
        ) from error


def is_rebuilt(value: Any) -> bool:
    """Whether copying or pickling it calls its constructor."""
    is_env = isinstance(value, gymnasium.Env)
    return is_env and getattr(type(value), "__setstate__", None) is EzPickle.__setstate__


def build_anew(env: Any) -> Env:
    """`EzPickle` itself would leave callbacks and listeners with an object that it discards."""
    args, kwargs = copy.deepcopy((env._ezpickle_args, env._ezpickle_kwargs))
    return type(env)(*args, **kwargs)


def changes_since_made(env: Env, new: Env) -> Changes:
    """Returns the values in which `env` differs from one that was built anew."""
    changes = dict(_differences(env, new, (), set()))
    changes.pop(("spec",), None)  # Run folders know such a copy by its class, not by an id.
    if changes:
        # What differs even between two new ones, such as a port or a handle, is each one's own.
        with contextlib.closing(build_anew(env)) as other:
            for path, _ in _differences(other, new, (), set()):
                changes.pop(path, None)
    if env._np_random is None:
        return changes
    # An episode leaves bodies and windows behind, which the next reset makes again.
    return {path: value for path, value in changes.items() if _can_copy(value, env)}


def apply_changes(env: Env, changes: Changes) -> None:
    """Makes them in place, since a simulator's parts refer to each other."""
    for (*way, last), value in changes.items():
        owner: Any = env
        for key in way:
            owner = owner[key] if isinstance(owner, dict | list) else getattr(owner, key)
        if isinstance(owner, dict | list):
            owner[last] = value
            continue
        try:
            setattr(owner, last, value)
        except (AttributeError, TypeError, ValueError) as error:
            name = ".".join(map(str, (*way, last)))
            raise UsageError(f"its {name} was changed in a way that a copy would lose") from error


def _rebuilt_parts(value: Any, seen: set[int]) -> Iterator[Env]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if is_rebuilt(value):
        yield value
    elif isinstance(value, gymnasium.Env | VectorEnv | dict | list | tuple):
        members = value if isinstance(value, dict | list | tuple) else vars(value)
        for member in members.values() if isinstance(members, dict) else members:
            yield from _rebuilt_parts(member, seen)


def _differences(ours: Any, new: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    if ours is new or id(new) in seen or type(ours).__name__ == "MjData":  # A reset clears that.
        return
    members, others, seen = _members(ours), _members(new), seen | {id(new)}
    is_grown = isinstance(ours, list) and len(members) > len(others)
    if type(ours) is not type(new) or is_grown or others.keys() - members.keys():
        yield path, ours
    elif members:
        for key, member in members.items():
            yield from _differences(member, others.get(key, _ABSENT), (*path, key), seen)
    elif (parts := _fixed_parts(ours)) is not None:
        if any(_differences(parts, _fixed_parts(new), (), seen)):
            yield path, ours
    elif not _are_equal(ours, new):
        yield path, ours


def _members(value: Any) -> dict[Any, Any]:
    """Returns the parts of a value that can be set one by one."""
    if isinstance(value, dict | list):
        return value if isinstance(value, dict) else dict(enumerate(value))
    if isinstance(value, _WHOLE) or inspect.isroutine(value):
        return {}
    library = getattr(type(value), "__module__", "").partition(".")[0]
    if library == "ale_py" and hasattr(value, "getInt"):
        return {key: getattr(value, getter)(key) for key, getter in _ALES_SETTINGS.items()}
    if library in _SIMULATORS:
        found = [(k, x) for k, x in inspect.getmembers(type(value)) if isinstance(x, property)]
        found = [(k, x) for k, x in found if x.fget]
        return {k: _frozen(getattr(value, k)) for k, x in found if x.fset or k in ("opt", "stat")}
    return getattr(value, "__dict__", {})


def _frozen(value: Any) -> Any:
    """Box2D hands out copies of its vectors and lists, so setting a part of one does nothing."""
    return tuple(value) if type(value).__name__ in ("b2Vec2", "list") else value


def _fixed_parts(value: Any) -> list[Any] | None:
    """Returns the parts of a value that can only be replaced as a whole."""
    if inspect.isfunction(value):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, *cells]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    return list(value) if isinstance(value, tuple) else None


def _are_equal(ours: Any, new: Any) -> bool:
    if isinstance(ours, np.ndarray):
        return (ours.shape, ours.tobytes()) == (new.shape, new.tobytes())
    if isinstance(ours, gymnasium.Space):  # It also holds a generator.
        return ours == new
    try:
        return pickle.dumps(ours) == pickle.dumps(new)
    except Exception:
        return (ours == new) is True


def _can_copy(value: Any, env: Env) -> bool:
    try:
        copy.deepcopy(value, {id(env): env})
    except Exception:
        return False
    return True
