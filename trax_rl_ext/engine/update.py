"""`Update`: which weights learn, from which batches, by which losses and rule, and how often."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.engine.objective import Batch, Objective
from trax_rl_ext.engine.state import TrainState, tally
from trax_rl_ext.engine.step_rules import Evaluation, StepRule
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.frame import Collection
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory


class Batches(Protocol):
    """A source of batches, whose random choices are all made in advance."""

    def plan(self, key: Array, n_batches: int) -> Array:
        """Returns a row for each batch. Asking for more must not change the earlier rows."""

    def take(self, plan: Array) -> Batch:
        """Returns the batch that one row stands for."""


@dataclasses.dataclass(frozen=True)
class Update:
    """One phase of an epoch's learning."""

    name: str
    network: tl.Network
    """Its weights are trained, along with those that the losses own."""
    objective: Objective
    batches: Callable[[TrainState, Trajectory], Batches]
    """Called as the update starts, so targets made here come from weights frozen at that time."""
    step_rule: StepRule
    n_steps: int
    n_evals: int
    """How many times the terms are measured: evenly spread, the last after the last step."""
    n_eval_steps: int
    """On how many batches each time."""

    @property
    def tags(self) -> list[str]:
        """The tags of all that this update logs."""
        logs = [self._tag(name) for name in (*self.step_rule.logs, "steps_per_epoch")]
        return logs + [f"metrics/{name}" for name in self.objective.terms]

    def init(self, state: TrainState, example: Trajectory) -> TrainState:
        """Adds the terms' own variables and the optimiser's slots, and checks every term."""
        batches = self.batches(state, example)
        batch = batches.take(batches.plan(state.key, 1)[0])
        _, variables = self.objective.evaluate(
            self.objective.terms, state.variables, batch, state.key_for("weights"), mode=None
        )
        for name, term in self.objective.losses.items():
            loss = functools.partial(self._loss, [name], variables, batch, state.key)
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
            variables=variables,
            slots=state.slots | slots,
            n_steps=state.n_steps | {self.name: jnp.zeros((), jnp.int32)},
        )

    def run(self, state: TrainState, experience: Trajectory) -> TrainState:
        """Takes this epoch's steps and measurements."""
        batches = self.batches(state, experience)
        key = state.key_for(self.name)
        plans = batches.plan(key, self.n_steps + self.n_evals * self.n_eval_steps)
        first = state.n_steps[self.name]

        def train(carry: tuple[TrainState, Array], end: Any) -> tuple[TrainState, Array]:
            def goes_on(carry: tuple[TrainState, Array]) -> Array:
                return carry[1] & (carry[0].n_steps[self.name] - first < end)

            def step(carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
                index = carry[0].n_steps[self.name] - first
                batch = batches.take(plans[index])
                return self._step(carry[0], batch, jax.random.fold_in(key, index))

            return jax.lax.while_loop(goes_on, step, carry)

        def measure(state: TrainState, plan: Array) -> tuple[TrainState, None]:
            values, _ = self.objective.evaluate(
                self.objective.terms, state.variables, batches.take(plan), key, "eval"
            )
            logs = {f"metrics/{name}": value for name, value in values.items()}
            return state._replace(totals=tally(state.totals, logs)), None

        def train_and_measure(carry: Any, inputs: tuple[Any, Array]) -> tuple[Any, None]:
            state, is_going = train(carry, inputs[0])
            return (jax.lax.scan(measure, state, inputs[1])[0], is_going), None

        carry = (state, jnp.array(True))
        if self.n_evals == 0:
            state, _ = train(carry, self.n_steps)
        else:
            ends = np.arange(1, self.n_evals + 1) * self.n_steps // self.n_evals
            eval_plans = jnp.stack(jnp.split(plans[self.n_steps :], self.n_evals))
            (state, _), _ = jax.lax.scan(train_and_measure, carry, (ends, eval_plans))
        logs = {self._tag("steps_per_epoch"): state.n_steps[self.name] - first}
        return state._replace(totals=tally(state.totals, logs))

    def _step(self, state: TrainState, batch: Batch, key: Array) -> tuple[TrainState, Array]:
        variables, n_steps = state.variables, state.n_steps[self.name]
        loss = functools.partial(self._loss, list(self.objective.losses), variables, batch, key)
        step = self.step_rule.step(loss, self._trained(variables), state.slots, n_steps)
        variables = variables._replace(
            weights=variables.weights | step.weights,
            state=shapes.select(step.is_taken, step.evaluation.state, variables.state),
        )
        logs = {self._tag(name): value for name, value in step.logs.items()}
        state = state._replace(
            variables=variables,
            slots=step.slots,
            n_steps=state.n_steps | {self.name: n_steps + step.is_taken},
            totals=tally(state.totals, logs, step.is_taken),
        )
        return state, step.is_taken

    def _loss(
        self,
        losses: list[str],
        variables: tl.Variables,
        batch: Batch,
        key: Array,
        weights: Collection,
    ) -> tuple[Array, Evaluation]:
        variables = variables._replace(weights=variables.weights | weights)
        names = [*losses, *self.step_rule.watches]
        values, variables = self.objective.evaluate(names, variables, batch, key, "train")
        total = functools.reduce(jnp.add, (values[name] for name in losses))
        return total, Evaluation(values, variables.state)

    def _trained(self, variables: tl.Variables) -> Collection:
        paths = self.network.paths.union(*(t.network.paths for t in self.objective.losses.values()))
        return {path: value for path, value in variables.weights.items() if path in paths}

    def _tag(self, name: str) -> str:
        return f"training/{self.name}/{name}"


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
