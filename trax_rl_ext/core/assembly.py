"""Completes a declared algorithm with what every trainer offers, and checks it as a whole."""

import collections
import dataclasses
import fnmatch
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.builder import POLICY, Builder
from trax_rl_ext.core.fields import Changed, Fields
from trax_rl_ext.core.policy_fields import basic_fields
from trax_rl_ext.core.reward_layer import RewardLayer
from trax_rl_ext.core.update import Update
from trax_rl_ext.core.update_orders import in_phases
from trax_rl_ext.errors import UsageError
from trax_rl_ext.losses import Learned
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.shapes import Array

Frozen = Sequence[str | tl.Layer]
"""Layers, or patterns for their paths."""


def assemble(
    declared: Algorithm, build: Builder, reward_layer: LayerSource | None, frozen: Frozen
) -> Algorithm:
    """Returns the algorithm that runs: with its terms bound, the extra ones among them."""
    _refuse_malformed(declared, build)
    actor = _actor(declared, build)
    updates = [_with_objective(update, declared, build) for update in declared.updates]
    process, initializers = list(declared.process), list(build.initializers)
    if reward_layer is not None:
        term = build.terms.of_setting("reward_layer", "reward_layer", reward_layer)
        shaper = RewardLayer(term, actor)
        process, initializers = [shaper.reward_layer, *process], [*initializers, shaper.init]
    kept = _frozen_paths(frozen, build.paths) | _learned_paths(build.paths)
    build.terms.check_all_joined()
    algorithm = dataclasses.replace(
        declared,
        actor=actor,
        updates=[dataclasses.replace(update, frozen=kept) for update in updates],
        process=process,
        gamma=build.task.gamma,
        infos=build.task.infos,
        info_readers=tuple(build.info_readers),
        frozen=kept,
        initializers=initializers,
    )
    for check in algorithm.checks:
        check(algorithm)
    return algorithm


def _refuse_malformed(declared: Algorithm, build: Builder) -> None:
    where = f"{build.owner}.declare"
    if not isinstance(declared, Algorithm):
        raise UsageError(f"{where} must return a core.Algorithm, but returns {declared!r}.")
    if build.actor is None or getattr(declared.actor, "network", None) is not build.actor.network:
        raise UsageError(f"The algorithm of {where} must begin with what build.policy returned.")
    if not declared.updates:
        raise UsageError(f"The algorithm of {where} needs at least one update.")
    ((name, count),) = collections.Counter(x.name for x in declared.updates).most_common(1)
    if count > 1:
        raise UsageError(f"{where} has {count} updates named {name!r}. Rename one of them.")
    for update in declared.updates:
        are_bound = all(getattr(x, "layer", None) in build.paths for x in update.networks)
        if not (update.networks and update.losses and are_bound):
            raise UsageError(
                f"The update {update.name!r} needs a loss, and a list of the networks that `build` "
                "has made. Those of an actor or a critic are their attribute `network`."
            )
        if callable(update.prepare) or callable(update.after_step):
            raise UsageError(f"Give prepare and after_step of the update {update.name!r} as lists.")
        if declared.order is in_phases and update.n_steps % 1:
            raise UsageError(
                f"The update {update.name!r} has {float(update.n_steps):g} steps in an epoch. Give "
                "it a whole number, or let the algorithm's order be in_turns."
            )
    if build.info_readers and declared.dataset is not None:
        raise UsageError("A critic reads infos, which a dataset lacks. Let it read observations.")
    if not declared.buffer.has_history and build.has_memory:
        raise UsageError(
            "A network has memory, which single transitions cannot train. Set batching to "
            "'tape' or 'segments'."
        )


def _actor(declared: Algorithm, build: Builder) -> Actor:
    network = declared.actor.network
    if declared.acting:
        layer = tl.Serial(network.layer.sublayers, declared.acting)
        # The new layers get the paths that they will have in a loaded policy.
        alone = tl.Paths()
        alone.add(layer, POLICY)
        build.paths |= {part: path for part, path in alone.items() if part not in build.paths}
        network = tl.Network(layer, POLICY, build.paths)
        build.check_acting(network)
    return dataclasses.replace(declared.actor, network=network, followers=tuple(build.observers))


def _with_objective(update: Update, declared: Algorithm, build: Builder) -> Update:
    scalars = [name for name, value in declared.extras.items() if jnp.isscalar(value)]
    fields: dict[str, Any] = {name: functools.partial(_extra, name) for name in scalars}
    fields |= basic_fields(update.networks[0], declared.actor.distribution)
    fields |= {name: _over(fields.get(name), derive) for name, derive in update.fields.items()}
    prefixes = update.aliases or [update.name]
    objective = build.terms.objective(prefixes, update.losses, update.metrics, fields)
    return dataclasses.replace(
        update,
        objective=update.through(objective) if update.through else objective,
        batches=update.batches or declared.buffer.batches,
    )


def _over(given: Any, derive: Any) -> Any:
    """Lets a changed field read the one that every update is given under its name."""
    if given is None or not isinstance(derive, Changed):
        return derive
    return derive._replace(earlier=_over(given, derive.earlier) if derive.earlier else given)


def _extra(name: str, fields: Fields) -> Array:
    return fields.for_each_step(fields.extras[name])


def _frozen_paths(frozen: Frozen, paths: tl.Paths) -> frozenset[str]:
    """Returns the paths of these layers, or of those that match these patterns, and all below."""
    if not isinstance(frozen, list | tuple):
        raise UsageError(f"frozen must be a list, such as ['policy/*Body*'], but is {frozen!r}.")
    found: set[str] = set()
    for item in frozen:
        layers = [layer for layer, path in paths.items() if _matches(item, layer, path)]
        below = _paths_within(layers, paths)
        if not below:
            known = "\n  ".join(path for layer, path in paths.items() if layer.has_variables)
            raise UsageError(
                f"frozen has {item!r}, which is no layer of this trainer with weights or state. "
                f"Give one of those layers, or a pattern with * for some of their paths:\n  {known}"
            )
        found |= below
    return frozenset(found)


def _learned_paths(paths: tl.Paths) -> frozenset[str]:
    return _paths_within([layer for layer in paths if isinstance(layer, Learned)], paths)


def _paths_within(layers: Sequence[tl.Layer], paths: tl.Paths) -> frozenset[str]:
    return frozenset(paths[part] for layer in layers for part in layer.walk() if part.has_variables)


def _matches(item: object, layer: tl.Layer, path: str) -> bool:
    return fnmatch.fnmatchcase(path, item) if isinstance(item, str) else item is layer
