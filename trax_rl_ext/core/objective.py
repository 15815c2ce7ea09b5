"""Named losses and metrics, and their sum as a function of the weights."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core.fields import Context, Derivations, Fields
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.layers.frame import Collection, Mode
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.lr_schedules import Schedule
from trax_rl_ext.shapes import Array, Tree


class Evaluation(NamedTuple):
    """The values of some terms and fields, and the layers' state after computing them."""

    terms: dict[str, Array]
    fields: dict[str, Tree]
    state: Collection


LossFunction = Callable[[Collection], tuple[Array, Evaluation]]


@dataclasses.dataclass(frozen=True)
class Term:
    """A loss or metric: a layer, and how it gets its stack from the fields."""

    label: str
    """What an error calls it."""
    network: tl.Network
    read: Callable[[Fields], tuple[Tree, ...]]
    names: Sequence[str] = ()
    """Of the items of that stack."""
    is_extra: bool = False
    """Whether it is a loss that the user added, which must depend on its update's weights."""
    weight: Schedule | None = None
    """Its factor in the sum of the losses, by the interactions so far."""

    def weighted(self, value: Array, context: Context) -> Array:
        """Returns what a value of this term adds to the loss."""
        return value if self.weight is None else self.weight(context.n_interactions) * value

    def __call__(self, fields: Fields) -> Array:
        """Returns the layer's output if that is a scalar, and otherwise its masked mean."""
        try:
            layer, stack = self.network.layer, self.read(fields)
            if layer.n_in > len(stack) or layer.n_out != 1:
                raise UsageError(
                    f"it must take at most {len(stack)} inputs and give 1 output, but takes "
                    f"{layer.n_in} and gives {layer.n_out}."
                )
            output = fields.call(self.network, from_stack(stack[: layer.n_in])).outputs
            return _to_scalar(output, fields["mask"])
        except UsageError as error:
            error.args = (f"In {self.label}: {error}",)
            raise


@dataclasses.dataclass(frozen=True)
class Objective:
    """What one update minimises and measures. Each term's name is its tag under `metrics/`."""

    losses: Mapping[str, Term]
    metrics: Mapping[str, Term]
    derivations: Derivations

    @property
    def terms(self) -> dict[str, Term]:
        """The losses, then the metrics."""
        return {**self.losses, **self.metrics}

    @property
    def names(self) -> list[str]:
        """The names of all that can be evaluated."""
        return list(self.terms)

    @property
    def all_losses(self) -> Mapping[str, Term]:
        """The losses, and any that are minimised on the way to them."""
        return self.losses

    @property
    def checked_values(self) -> dict[str, str]:
        """The names of the terms that must be finite, causes first, with what errors call them."""
        return {name: f"The value of {term.label}" for name, term in self.losses.items()}

    @property
    def paths(self) -> frozenset[str]:
        """The paths of the losses' layers, whose weights are trained too."""
        return paths_of(term.network for term in self.all_losses.values())

    def init(self, context: Context, update: str, trained: frozenset[str]) -> Fields:
        """Returns the fields after checking every term. Their variables include the terms' own."""
        fields = Fields(context, self.derivations, mode=None)
        for term in self.losses.values():
            term(fields)
        run_by_losses = set(fields.with_gradients)
        for term in self.metrics.values():
            term(fields)
        fields.with_gradients = run_by_losses
        context = context._replace(variables=fields.variables)
        for name, term in self.losses.items():
            if term.is_extra and not self.has_gradient(context, trained, [name]):
                raise UsageError(
                    f"{term.label} has no gradient with respect to the weights of the {update} "
                    "update, so it would train nothing. Let it read a field that carries "
                    "gradient there, or move it to extra_metrics."
                )
        return fields

    def has_gradient(
        self, context: Context, paths: frozenset[str], losses: Iterable[str] | None = None
    ) -> bool:
        """Whether the losses reach weights at these paths. It is structure: a factor 0 passes."""
        return _has_gradient(self.loss_function(context, losses=losses), context.weights_at(paths))

    def fields(self, context: Context) -> Fields:
        """Returns those that the terms would read when they are measured."""
        return Fields(context, self.derivations, "eval")

    def evaluate(
        self, context: Context, mode: Mode, names: Iterable[str], watched: Iterable[str] = ()
    ) -> Evaluation:
        """Returns the values of the named terms, and of the `watched` fields."""
        fields = Fields(context, self.derivations, mode)
        terms = {name: self.terms[name](fields) for name in names}
        return Evaluation(terms, {name: fields[name] for name in watched}, fields.variables.state)

    def loss_function(
        self,
        context: Context,
        metrics: Iterable[str] = (),
        watched: Iterable[str] = (),
        losses: Iterable[str] | None = None,
    ) -> LossFunction:
        """Returns the sum of the losses, or of those named, as a function of some weights."""
        summed = list(self.losses if losses is None else losses)

        def loss(weights: Collection) -> tuple[Array, Evaluation]:
            result = self.evaluate(context.using(weights), "train", [*summed, *metrics], watched)
            parts = (self.losses[name].weighted(result.terms[name], context) for name in summed)
            return functools.reduce(jnp.add, parts), result

        return loss


def gradient_label(terms: Iterable[Term]) -> str:
    """Returns what an error calls the gradient of these losses."""
    return f"The gradient of {' plus '.join(term.label for term in terms)}"


def _to_scalar(output: Any, mask: Array) -> Array:
    shape = jnp.shape(output) if jnp.isscalar(output) or hasattr(output, "shape") else None
    if shape == ():
        return jnp.asarray(output, float)
    if shape in (mask.shape, (*mask.shape, 1)):
        return tl.masked_mean(output, mask)
    raise UsageError(
        f"it must return a scalar, or one value for each step, {list(mask.shape)}, but returns "
        f"{shapes.describe(output)}. Sum or average over any further axes."
    )


def _has_gradient(loss: LossFunction, weights: Collection) -> bool:
    def pull_back(cotangent: Array, weights: Collection) -> Any:
        return jax.vjp(loss, weights, has_aux=True)[1](cotangent)

    program = jax.make_jaxpr(pull_back)(jnp.ones(()), weights).jaxpr
    reached = {id(program.invars[0])}
    for equation in program.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return not reached.isdisjoint(map(id, program.outvars))
