"""`Update`: which weights learn, from which batches, by which losses and rule, and how often."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.core.objective import Batch, Context, Objective, Term, gradient_label
from trax_rl_ext.core.state import TrainState, tally
from trax_rl_ext.core.step_rules import Step, StepRule
from trax_rl_ext.core.target_networks import TargetNetworks
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array, Tree


class Batches(Protocol):
    """A source of batches, whose random choices are all made in advance."""

    def plan(self, key: Array, n_batches: int) -> Array:
        """Returns a row for each batch. Asking for more must not change the earlier rows."""

    def take(self, plan: Array) -> Batch:
        """Returns the batch that one row stands for."""


@dataclasses.dataclass(frozen=True)
class Update:
    """Trains some networks on some losses."""

    name: str
    networks: Sequence[tl.Network]
    """Their weights are trained, along with those that the losses own."""
    objective: Objective
    batches: Callable[[TrainState, Tree], Batches]
    """Called as the update starts, so targets made here come from weights frozen at that time."""
    step_rule: StepRule
    n_steps: int | Fraction
    """In each epoch."""
    n_evals: int = 0
    """How many times a phase measures the terms: evenly spread, the last after the last step."""
    n_eval_steps: int = 0
    """On how many batches each time."""
    targets: TargetNetworks | None = None
    """Copies that follow this update's steps. Every update can read them."""
    frozen: frozenset[str] = frozenset()
    """The paths of layers that it leaves alone."""

    @property
    def tags(self) -> list[str]:
        """The tags of all that this update logs."""
        logs = [self._tag(name) for name in (*self.step_rule.logs, "steps_per_epoch")]
        logs += [f"metrics/{name}" for name in self.objective.names]
        for name, term in self._extras.items():
            logs += [f"gradients/{name}", *[f"loss_weights/{name}"] * (term.weight is not None)]
        return logs

    @property
    def paths(self) -> frozenset[str]:
        """The paths of the layers that it trains."""
        return (paths_of(self.networks) | self.objective.paths) - self.frozen

    @property
    def checked_values(self) -> list[str]:
        """What an error may say is not finite."""
        return [*self.objective.checked_values.values(), *self._gradients]

    def init(self, state: TrainState, example: Tree) -> TrainState:
        """Adds the terms' own variables and the optimiser's slots, and checks every term."""
        if self.targets is not None:
            state = state._replace(target_weights=self.targets.init(state.variables.weights))
        batches = self.batches(state, example)
        batch = batches.take(batches.plan(state.key, 1)[0])
        context = _context(state, batch, state.key_for("weights"))
        context = context._replace(variables=self.objective.init(context, self.name, self.paths))
        slots = self.step_rule.init(context.weights_at(self.paths))
        for group in slots.keys() & state.slots.keys():
            if shapes.signature(slots[group]) != shapes.signature(state.slots[group]):
                raise UsageError("Updates that share optimiser state need one kind of optimiser.")
        return state._replace(
            variables=context.variables,
            slots=state.slots | slots,
            n_steps=state.n_steps | {self.name: jnp.zeros((), jnp.int32)},
        )

    def step(
        self, state: TrainState, batch: Batch, key: Array, measures: bool
    ) -> tuple[TrainState, Array]:
        """Returns the state after a step, and whether it was taken. It may log all terms too."""
        variables, n_steps = state.variables, state.n_steps[self.name]
        context, objective = _context(state, batch, key), self.objective
        more = [name for name in objective.checked_values if name not in objective.losses]
        more += objective.metrics if measures else ()
        loss = objective.loss_function(context, more, self.step_rule.watches)
        step = self.step_rule.step(loss, context.weights_at(self.paths), state.slots, n_steps)
        variables = variables._replace(
            weights=variables.weights | step.weights,
            state=shapes.select(step.is_taken, step.evaluation.state, variables.state),
        )
        n_steps += step.is_taken
        state = state._replace(
            variables=variables,
            slots=step.slots,
            n_steps=state.n_steps | {self.name: n_steps},
            non_finite=self._checked(state.non_finite, context, step),
        )
        if self.targets is not None:
            copies = self.targets.follow(state.target_weights, variables.weights, n_steps)
            state = state._replace(target_weights=copies)
        if measures:
            state = _with_metrics(state, step.evaluation.terms)
        return self.log(state, step.logs, step.is_taken), step.is_taken

    def measure(self, state: TrainState, batch: Batch, key: Array) -> TrainState:
        """Logs every term's value on a batch."""
        result = self.objective.evaluate(_context(state, batch, key), "eval", self.objective.names)
        return _with_metrics(state, result.terms)

    def measure_extras(self, state: TrainState, batch: Batch, key: Array) -> TrainState:
        """Logs each extra loss's weight, and the norm of the gradient that it adds on a batch."""
        context, logs = _context(state, batch, key), {}
        for name, term in self._extras.items():
            logs[f"gradients/{name}"] = self._gradient_norm(context, [name])
            if term.weight is not None:
                logs[f"loss_weights/{name}"] = term.weight(context.n_interactions)
        return state._replace(totals=tally(state.totals, logs))

    def log(self, state: TrainState, values: Mapping[str, Any], counts: Any = True) -> TrainState:
        """Logs facts about this update's steps."""
        logs = {self._tag(name): value for name, value in values.items()}
        return state._replace(totals=tally(state.totals, logs, counts))

    @property
    def _extras(self) -> dict[str, Term]:
        return {name: term for name, term in self.objective.losses.items() if term.is_extra}

    def _gradient_norm(self, context: Context, names: Sequence[str]) -> Array:
        loss = self.objective.loss_function(context, losses=names)
        return optax.tree.norm(jax.grad(loss, has_aux=True)(context.weights_at(self.paths))[0])

    @property
    def _gradients(self) -> dict[str, list[str]]:
        """The groups of losses whose gradients an error tells apart: each extra, then the rest."""
        losses = self.objective.losses
        groups = [[name] for name in self._extras]
        groups.append([name for name, term in losses.items() if not term.is_extra])
        return {gradient_label(losses[name] for name in group): group for group in groups}

    def _checked(self, non_finite: NonFinite, context: Context, step: Step) -> NonFinite:
        values = {
            label: step.evaluation.terms[name]
            for name, label in self.objective.checked_values.items()
        }
        non_finite, norm = non_finite.checking(values), step.logs["gradients_l2"]
        *extras, (rest, _) = self._gradients.items()

        def blame_an_extra(non_finite: NonFinite) -> NonFinite:
            for label, names in extras:
                non_finite = non_finite.checking({label: self._gradient_norm(context, names)})
            return non_finite

        if extras:  # Their own gradients are computed only once the sum is broken.
            non_finite = shapes.when(
                ~jnp.isfinite(norm) & ~non_finite.is_found, blame_an_extra, non_finite
            )
        return non_finite.checking({rest: norm})

    def _tag(self, name: str) -> str:
        return f"training/{self.name}/{name}"


def _context(state: TrainState, batch: Batch, key: Array) -> Context:
    return Context(state.variables, batch, key, state.target_weights, state.n_interactions)


def _with_metrics(state: TrainState, values: Mapping[str, Array]) -> TrainState:
    logs = {f"metrics/{name}": value for name, value in values.items()}
    return state._replace(totals=tally(state.totals, logs))
