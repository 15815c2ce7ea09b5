"""`Update`: which weights learn, from which batches, by which losses and rule, and how often."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.engine.objective import Batch, Objective
from trax_rl_ext.engine.state import TrainState, tally
from trax_rl_ext.engine.step_rules import Evaluation, StepRule
from trax_rl_ext.engine.target_networks import TargetNetworks
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.frame import Collection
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

    @property
    def tags(self) -> list[str]:
        """The tags of all that this update logs."""
        logs = [self._tag(name) for name in (*self.step_rule.logs, "steps_per_epoch")]
        return logs + [f"metrics/{name}" for name in self.objective.terms]

    def init(self, state: TrainState, example: Tree) -> TrainState:
        """Adds the terms' own variables and the optimiser's slots, and checks every term."""
        if self.targets is not None:
            state = state._replace(target_weights=self.targets.init(state.variables.weights))
        batches = self.batches(state, example)
        batch = batches.take(batches.plan(state.key, 1)[0])
        _, variables = self.objective.evaluate(
            self.objective.terms, state, batch, state.key_for("weights"), mode=None
        )
        state = state._replace(variables=variables)
        for name, term in self.objective.losses.items():
            loss = functools.partial(self._loss, [name], [], state, batch, state.key)
            if term.needs_gradient and not _has_gradient(loss, self._trained(variables)):
                raise UsageError(
                    f"{term.label} has no gradient with respect to the weights of the {self.name} "
                    "update, so it would train nothing. Let it read a field that carries "
                    "gradient there, or move it to extra_metrics."
                )
        slots = self.step_rule.init(self._trained(variables))
        for group in slots.keys() & state.slots.keys():
            if shapes.signature(slots[group]) != shapes.signature(state.slots[group]):
                raise UsageError("Updates that share optimiser state need one kind of optimiser.")
        return state._replace(
            slots=state.slots | slots,
            n_steps=state.n_steps | {self.name: jnp.zeros((), jnp.int32)},
        )

    def step(
        self, state: TrainState, batch: Batch, key: Array, measures: bool
    ) -> tuple[TrainState, Array]:
        """Returns the state after a step, and whether it was taken. It may log all terms too."""
        variables, n_steps = state.variables, state.n_steps[self.name]
        watched = list(self.objective.metrics if measures else self.step_rule.watches)
        loss = functools.partial(self._loss, self.objective.losses, watched, state, batch, key)
        step = self.step_rule.step(loss, self._trained(variables), state.slots, n_steps)
        variables = variables._replace(
            weights=variables.weights | step.weights,
            state=shapes.select(step.is_taken, step.evaluation.state, variables.state),
        )
        n_steps += step.is_taken
        state = state._replace(
            variables=variables, slots=step.slots, n_steps=state.n_steps | {self.name: n_steps}
        )
        if self.targets is not None:
            copies = self.targets.follow(state.target_weights, variables.weights, n_steps)
            state = state._replace(target_weights=copies)
        if measures:
            state = _with_metrics(state, step.evaluation.terms)
        return self.log(state, step.logs, step.is_taken), step.is_taken

    def measure(self, state: TrainState, batch: Batch, key: Array) -> TrainState:
        """Logs every term's value on a batch."""
        values, _ = self.objective.evaluate(self.objective.terms, state, batch, key, "eval")
        return _with_metrics(state, values)

    def log(self, state: TrainState, values: Mapping[str, Any], counts: Any = True) -> TrainState:
        """Logs facts about this update's steps."""
        logs = {self._tag(name): value for name, value in values.items()}
        return state._replace(totals=tally(state.totals, logs, counts))

    def _loss(
        self,
        losses: Iterable[str],
        watched: Iterable[str],
        state: TrainState,
        batch: Batch,
        key: Array,
        weights: Collection,
    ) -> tuple[Array, Evaluation]:
        variables = state.variables._replace(weights=state.variables.weights | weights)
        values, variables = self.objective.evaluate(
            [*losses, *watched], state._replace(variables=variables), batch, key, "train"
        )
        total = functools.reduce(jnp.add, (values[name] for name in losses))
        return total, Evaluation(values, variables.state)

    def _trained(self, variables: tl.Variables) -> Collection:
        networks = [*self.networks, *(term.network for term in self.objective.losses.values())]
        paths = frozenset[str]().union(*(network.paths for network in networks))
        return {path: value for path, value in variables.weights.items() if path in paths}

    def _tag(self, name: str) -> str:
        return f"training/{self.name}/{name}"


def _with_metrics(state: TrainState, values: Mapping[str, Array]) -> TrainState:
    logs = {f"metrics/{name}": value for name, value in values.items()}
    return state._replace(totals=tally(state.totals, logs))


def _has_gradient(loss: Callable[[Collection], tuple[Array, Any]], weights: Collection) -> bool:
    """Whether a cotangent reaches the weights. That is structure, so a factor of 0 passes."""

    def pull_back(cotangent: Array, weights: Collection) -> Any:
        return jax.vjp(loss, weights, has_aux=True)[1](cotangent)

    program = jax.make_jaxpr(pull_back)(jnp.ones(()), weights).jaxpr
    reached = {id(program.invars[0])}
    for equation in program.eqns:
        if reached.intersection(map(id, equation.invars)):
            reached.update(map(id, equation.outvars))
    return not reached.isdisjoint(map(id, program.outvars))
