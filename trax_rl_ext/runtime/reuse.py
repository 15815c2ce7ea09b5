"""Lets a trainer run the programs of an earlier one, if only their seeds and constant rates differ.

It then traces nothing, so it must be certain that tracing would give the same programs. That is
so only where all the code is this package's. Any other trainer is traced anew, and finds its
programs in the cache on disk.
"""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Hashable
from typing import Any, NamedTuple

import gin
import jax

from trax_rl_ext import core, optimizers, serialization
from trax_rl_ext.config import gin_tables
from trax_rl_ext.envs import RLTask
from trax_rl_ext.runtime.separate import SeparatePrograms

_MOST_KEPT = 4
_OF_THE_RUN = ("task", "output_dir", "allow_changes", "init_from", "seed")
_RATE = "learning_rate"


class Programs(NamedTuple):
    """All that a trainer compiles."""

    separate: SeparatePrograms
    actor: core.Actor
    """That of evaluations and policies, whose compiled functions belong to it."""


class _Unknown(Exception):
    """A value whose effect on the programs cannot be told from outside."""


_kept: collections.OrderedDict[Hashable, Programs] = collections.OrderedDict()


def key_of(trainer: Any, driver: core.Driver) -> Hashable | None:
    """Returns all that decides a trainer's programs, or None if that is not known."""
    cls: Any = type(trainer)
    task = trainer.task
    is_shipped = cls.__module__.startswith("trax_rl_ext.trainers.") and type(task) is RLTask
    # A function would have read gin's bindings when the task was made, which may be other ones.
    if not (driver.rates and is_shipped and isinstance(task.settings["env"], str)):
        return None
    bound = {k: v for k, v in gin_tables.bound().items() if not k.startswith("train_rl.")}
    names = [x.name for x in dataclasses.fields(trainer) if x.name not in _OF_THE_RUN]
    try:
        return (
            cls,
            *(_setting(getattr(trainer, x), bound.get(f"{cls.__name__}.{x}")) for x in names),
            *(_setting(value, None) for value in task.settings.values()),
            repr((task.observed_space, task.action_space, task.max_steps, task.backend)),
            (task.gamma, task.n_envs, driver.shape),
            *((key, _binding(key, value)) for key, value in sorted(bound.items())),
            repr((gin.current_scope(), task.gin_scope, sorted(driver.rates), jax.config.values)),
            trainer._builder.sees_boards,
            driver.placement,
        )
    except _Unknown:
        return None


def find(key: Hashable | None) -> Programs | None:
    """Returns the programs that are kept under a key."""
    if key not in _kept:
        return None
    _kept.move_to_end(key)
    return _kept[key]


def keep(key: Hashable, programs: Programs) -> None:
    """Keeps them for later trainers, in place of those that have gone unused the longest."""
    _kept[key] = programs
    while len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)


def forget() -> None:
    """Lets go of all programs."""
    _kept.clear()


def _setting(value: Any, binding: Any) -> Any:
    if gin_tables.is_literal(value):
        return repr(value)
    if isinstance(value, optimizers.Optimizer) and (call := serialization.call_of(value, True)):
        return "made", _of_call(getattr(optimizers, call[0]), call[1])
    if type(value) is functools.partial and not value.args:
        return _of_call(value.func, value.keywords)
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        raise _Unknown
    if gin_tables.names_in(binding, "@") and gin_tables.may_give(binding, value):
        return "gin" if "()" not in repr(binding) else value  # Each parse wraps a scoped one anew.
    if "<" in value.__qualname__ or not gin_tables.is_ours(inspect.unwrap(value).__module__):
        raise _Unknown
    return value


def _of_call(function: Any, arguments: Any) -> Hashable:
    is_optimizer = getattr(function, "__module__", None) == optimizers.__name__
    kept = sorted(name for name in arguments if not (is_optimizer and name == _RATE))
    return _setting(function, None), *((name, _setting(arguments[name], None)) for name in kept)


def _binding(key: str, value: Any) -> str | None:
    named = map(gin_tables.configurable, gin_tables.names_in(value, "@"))
    is_shipped = all(gin_tables.is_ours(getattr(x, "__module__", None)) for x in named)
    has_constants = any(map(gin_tables.constant, gin_tables.names_in(value, "%")))
    if has_constants or not (is_shipped and gin_tables.texts({key: value})):
        raise _Unknown
    owner = getattr(gin_tables.owner_of(key), "__module__", None)
    return None if owner == optimizers.__name__ and key.endswith(f".{_RATE}") else repr(value)
