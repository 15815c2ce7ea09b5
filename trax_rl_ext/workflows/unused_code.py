"""Finds the user's configurables that a run can never call, such as a term that was left out."""

import dataclasses
import inspect
import sys
from collections.abc import Sequence
from typing import Any

from trax_rl_ext import layers as tl
from trax_rl_ext.config import gin_tables
from trax_rl_ext.records import bytecode, fingerprints
from trax_rl_ext.records.own_code import is_own


def never_read(keys: Sequence[str], trainer: Any, callback: Any) -> list[str]:
    """Returns those of these bindings, unused so far, that nothing in the run could read later."""
    owners = {key: owner for key in keys if (owner := gin_tables.owner_of(key))}
    if not owners:
        return []
    settings = [getattr(trainer, x.name) for x in dataclasses.fields(trainer) if x.init]
    named = {name for x in gin_tables.bound().values() for name in gin_tables.names_in(x, "@")}
    reach = fingerprints.reach(
        [type(trainer), callback, *settings, *map(gin_tables.configurable, sorted(named))]
    )
    functions = [x for x in reach.objects if inspect.isfunction(x) and is_own(x)]
    if any(bytecode.summarize(x.__code__).imports for x in functions):
        return []  # What a function imports may call anything.
    words = {word for name in reach.usage.read for word in name.replace("/", ".").split(".")}
    reached = {id(_plain(x)) for x in reach.objects}

    def may_be_called(owner: Any) -> bool:
        if owner.__name__ in words or id(_plain(owner)) in reached:
            return True
        if any(inspect.isclass(x) and _plain(owner) in x.__mro__ for x in reach.objects):
            return True
        # A script may call a function of its own once the run is over. Layers serve only the run.
        script = {id(x) for x in vars(sys.modules["__main__"]).values()}
        is_scripts = not script.isdisjoint(map(id, [owner, sys.modules.get(owner.__module__)]))
        return is_scripts and not owner.__name__[0].isupper()

    return [key for key, x in owners.items() if _is_overruled(key, x) or not may_be_called(x)]


def _is_overruled(key: str, owner: Any) -> bool:
    """Whether a layer has been made without this binding. Layers are made with their trainer."""
    is_layer = (
        issubclass(owner, tl.Layer) if inspect.isclass(owner) else owner.__name__[0].isupper()
    )
    return is_layer and "/" not in key and gin_tables.was_called(owner)


def _plain(configurable: Any) -> Any:
    return configurable if inspect.isclass(configurable) else inspect.unwrap(configurable)
