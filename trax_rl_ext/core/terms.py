"""Turns layers into the terms of updates: an algorithm's own, hooks, and the user's extras."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.checks import Real, check
from trax_rl_ext.core.fields import Derivations, Fields
from trax_rl_ext.core.objective import Objective, Term
from trax_rl_ext.core.optimizing import make_schedule
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.lr_schedules import Schedule
from trax_rl_ext.models.building import LayerSource, build_layer, takes_argument
from trax_rl_ext.shapes import Array, Tree

ExtraTerms = Mapping[str, LayerSource | tuple[LayerSource, Any]]
"""By key, a term, or for a loss (term, weight), where the weight is a number or a schedule."""


class OnStack(NamedTuple):
    """A term that gets the top of a fixed stack, as Trax's hooks do, instead of fields by name."""

    layer: tl.Layer
    names: Sequence[str]
    """Of the stack's items, which are those fields unless `stack` makes them."""
    stack: Callable[[Fields], tuple[Tree, ...]] | None = None
    label: str | None = None
    """What an error calls it."""


def Reading(names: Sequence[str], *layers: tl.Layer) -> tl.Layer:
    """Returns `layers` as one that asks for its inputs by these names."""
    return tl.Serial(tl.Select(names), *layers, name=layers[0].name)


class Terms:
    """Builds the objectives of one algorithm. Layers that they have in common are shared."""

    def __init__(
        self,
        paths: tl.Paths,
        distribution: Distribution,
        extra_losses: ExtraTerms | None = None,
        extra_metrics: ExtraTerms | None = None,
    ) -> None:
        self._distribution = distribution
        self._paths = paths
        self._labels: dict[str, str] = {}
        self._extras = {"extra_losses": extra_losses, "extra_metrics": extra_metrics}
        self._prefixes: list[str] = []
        for setting, extras in self._extras.items():
            if not isinstance(extras, Mapping | None):
                raise UsageError(
                    f"{setting} must be a dictionary such as {{'policy/my_term': layer}}, but is "
                    f"{extras!r}."
                )

    def objective(
        self,
        prefixes: Sequence[str],
        losses: Mapping[str, tl.Layer | OnStack],
        metrics: Mapping[str, tl.Layer | OnStack],
        fields: Derivations,
    ) -> Objective:
        """Returns an objective of these terms, and of the extras whose keys have these prefixes."""
        self._prefixes += prefixes
        own = [{tag: self._term(tag, x) for tag, x in part.items()} for part in (losses, metrics)]
        return Objective(
            own[0] | self._extra_terms("extra_losses", prefixes),
            own[1] | self._extra_terms("extra_metrics", prefixes),
            fields,
        )

    def of_setting(self, tag: str, label: str, source: LayerSource) -> Term:
        """Returns a user's term. A function gets the policy's `distribution` if it asks for it."""
        asks = takes_argument(source, "distribution")
        arguments: dict[str, Any] = {"distribution": self._distribution} if asks else {}
        return self._by_name(tag, label, build_layer(label, source, **arguments))

    def check_all_joined(self) -> None:
        """Raises `UsageError` for an extra that no update took."""
        for setting, extras in self._extras.items():
            for key in extras or {}:
                if _split(key)[0] not in self._prefixes:
                    examples = " or ".join(f"'{p}/my_term'" for p in sorted(self._prefixes))
                    raise UsageError(
                        f"The key {key!r} of {setting} must be an update of this trainer, a slash "
                        f"and a name, as in {examples}."
                    )

    def _term(self, tag: str, declared: tl.Layer | OnStack) -> Term:
        label = f"the algorithm's {tag}"
        if not isinstance(declared, OnStack):
            return self._by_name(tag, label, build_layer(label, declared))
        layer, names, stack, own_label = declared
        network = self._network(tag, own_label or label, layer)
        read = stack or (lambda fields: tuple(fields[name] for name in names))
        return Term(own_label or label, network, read, [name.lstrip("_") for name in names])

    def _by_name(self, tag: str, label: str, layer: tl.Layer) -> Term:
        names = layer.input_names
        if names is None:
            raise UsageError(
                f"{label} must say which fields it reads. Start it with a tl.Fn whose arguments "
                "are named for all of them, or with a Select such as tl.Select(['advantages', "
                "'mask'])."
            )

        def read(fields: Fields) -> tuple[Tree, ...]:
            # Selecting the padding out keeps a NaN that the layer makes there from any gradient.
            return tuple(_without_padding(name, fields[name], fields["mask"]) for name in names)

        return Term(label, self._network(tag, label, layer), read, names)

    def _extra_terms(self, setting: str, prefixes: Sequence[str]) -> dict[str, Term]:
        terms = {}
        for key, source in (self._extras[setting] or {}).items():
            prefix, tag = _split(key)
            if prefix in prefixes:
                label = f"{setting}[{key!r}]"
                is_loss = setting == "extra_losses"
                source, weight = _with_weight(label, source, is_loss and prefix != "inner")
                term = self.of_setting(tag, label, source)
                terms[tag] = dataclasses.replace(term, is_extra=is_loss, weight=weight)
        return terms

    def _network(self, tag: str, label: str, layer: tl.Layer) -> tl.Network:
        if tag in self._labels:
            raise UsageError(
                f"{label} and {self._labels[tag]} would both be logged as metrics/{tag}. "
                "Rename one of them."
            )
        self._labels[tag] = label
        return tl.Network(layer, f"terms/{tag}", self._paths)


def _without_padding(name: str, field: Tree, mask: Array) -> Tree:
    if any(jnp.shape(x)[: mask.ndim] != mask.shape for x in jax.tree.leaves(field)):
        raise UsageError(
            f"the field {name!r} must have a value for each step, {[*mask.shape]} and any further "
            f"axes, but is {shapes.describe(field)}. Fields.for_each_step makes that of a number."
        )
    return jax.tree.map(lambda x: tl.clear_padding(x, mask), field)


def _with_weight(label: str, entry: Any, may_have_one: bool) -> tuple[Any, Schedule | None]:
    if not (isinstance(entry, tuple | list) and len(entry) == 2) or isinstance(entry[1], tl.Layer):
        return entry, None
    if not may_have_one:
        raise UsageError(
            f"{label} can have no weight. Give the layer alone, or end it in tl.Scale."
        )
    source, weight = entry
    if callable(weight):
        return source, make_schedule(f"The weight of {label}", weight, "A number works too.")
    number = check(f"The weight of {label}", weight, Real)
    return source, lambda n_interactions: jnp.asarray(number)


def _split(key: Any) -> tuple[str | None, str]:
    prefix, _, tag = str(key).partition("/")
    return (prefix if tag else None), tag
