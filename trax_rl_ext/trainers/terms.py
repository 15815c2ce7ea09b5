"""Turns layers into the terms of updates: shipped ones, hooks, and the user's extras."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Real, check
from trax_rl_ext.core import Fields, Objective, Term
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.lr_schedules import Schedule
from trax_rl_ext.models.building import LayerSource, build_layer, takes_argument
from trax_rl_ext.shapes import Tree
from trax_rl_ext.trainers.optimizing import make_schedule

Extras = Mapping[str, LayerSource | tuple[LayerSource, Any]]
"""By key, a term, or for a loss (term, weight), where the weight is a number or a schedule."""
Stack = Callable[[Fields], tuple[Tree, ...]]


def Reading(names: Sequence[str], *layers: tl.Layer) -> tl.Layer:
    """Returns `layers` as one that asks for its inputs by these names."""
    return tl.Serial(tl.Select(names), *layers, name=layers[0].name)


class Terms:
    """Builds the objectives of one trainer. Layers that they have in common are shared."""

    def __init__(
        self,
        paths: tl.Paths,
        distribution: Distribution,
        extra_losses: Extras | None,
        extra_metrics: Extras | None,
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

    def by_position(
        self, tag: str, label: str, layer: tl.Layer, stack: Stack, names: Sequence[str]
    ) -> Term:
        """Returns a term that gets the top of a fixed stack, as Trax's hooks do."""
        return Term(label, self._network(tag, label, layer), stack, names)

    def by_name(
        self, tag: str, layer: tl.Layer, label: str | None = None, is_extra: bool = False
    ) -> Term:
        """Returns a term that gets the fields which its first layer names."""
        label = label or f"the built-in {tag}"
        names = layer.input_names
        if names is None:
            raise UsageError(
                f"{label} must say which fields it reads. Start it with a tl.Fn whose arguments "
                "are named for all of them, or with a Select such as tl.Select(['advantages', "
                "'mask'])."
            )

        def read(fields: Fields) -> tuple[Tree, ...]:
            # Selecting the padding out keeps a NaN that the layer makes there from any gradient.
            stack = tuple(fields[name] for name in names)
            return jax.tree.map(lambda x: tl.clear_padding(x, fields["mask"]), stack)

        return Term(label, self._network(tag, label, layer), read, names, is_extra)

    def objective(
        self,
        prefixes: Sequence[str],
        losses: Mapping[str, Term],
        metrics: Mapping[str, Term | tl.Layer],
        derivations: Derivations,
    ) -> Objective:
        """Returns an objective of these terms, and of the extras whose keys have these prefixes."""
        self._prefixes += prefixes
        terms = {k: v if isinstance(v, Term) else self.by_name(k, v) for k, v in metrics.items()}
        return Objective(
            {**losses, **self._extra_terms("extra_losses", prefixes)},
            {**terms, **self._extra_terms("extra_metrics", prefixes)},
            derivations,
        )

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

    def _extra_terms(self, setting: str, prefixes: Sequence[str]) -> dict[str, Term]:
        terms = {}
        for key, source in (self._extras[setting] or {}).items():
            prefix, tag = _split(key)
            if prefix in prefixes:
                label = f"{setting}[{key!r}]"
                is_loss = setting == "extra_losses"
                source, weight = _with_weight(label, source, is_loss and prefix != "inner")
                term = self.by_name(tag, self.build(label, source), label, is_loss)
                terms[tag] = dataclasses.replace(term, weight=weight)
        return terms

    def build(self, label: str, source: LayerSource) -> tl.Layer:
        """Returns a term's layer. A function gets the policy's `distribution` if it asks for it."""
        asks = takes_argument(source, "distribution")
        arguments: dict[str, Any] = {"distribution": self._distribution} if asks else {}
        return build_layer(label, source, **arguments)

    def _network(self, tag: str, label: str, layer: tl.Layer) -> tl.Network:
        if tag in self._labels:
            raise UsageError(
                f"{label} and {self._labels[tag]} would both be logged as metrics/{tag}. "
                "Rename one of them."
            )
        self._labels[tag] = label
        return tl.Network(layer, f"terms/{tag}", self._paths)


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
