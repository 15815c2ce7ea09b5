"""`Update`: which weights learn, from which batches, by which losses and rule, and how often."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.buffers import Batch, Batches
from trax_rl_ext.core.fields import Context, Derivations
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.core.objective import Objective, Term, gradient_label
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.step_rules import GradientStep, SplitStep, Step, StepRule, with_gradient_steps
from trax_rl_ext.core.target_networks import TargetNetworks
from trax_rl_ext.core.terms import OnStack
from trax_rl_ext.core.user_code import blaming, refuse_other_state
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array, Tree


@dataclasses.dataclass(frozen=True)
class Update:
    """Trains some networks on some losses."""

    name: str
    """In the tags under `training/`, and before the slash in the keys of `extra_losses`."""
    networks: Sequence[tl.Network]
    """Their weights are trained, along with those that the losses own."""
    _: dataclasses.KW_ONLY
    losses: Mapping[str, tl.Layer | OnStack]
    """Layers that read fields by name, under their tags in `metrics/`. Their sum is minimised."""
    step_rule: StepRule
    n_steps: int | Fraction
    """In each epoch."""
    batch_size: int | None = None
    """As the buffer counts it. None leaves it to the buffer."""
    metrics: Mapping[str, tl.Layer | OnStack] = dataclasses.field(default_factory=dict)
    """Layers that are only logged."""
    fields: Derivations = dataclasses.field(default_factory=dict)
    """How to compute those that the buffer does not give, each by a function of the others."""
    prepare: Sequence[Callable[[TrainState, Tree], Tree]] = ()
    """Map (state, experience) to experience, in order, before the update's first step in an epoch.

    So targets that are made here come from the weights of that time.
    """
    after_step: Sequence[Callable[..., TrainState]] = ()
    """Map the state after each step to a new one. Their further arguments are named for fields."""
    targets: TargetNetworks | None = None
    """Copies that follow this update's steps. Every update can read them."""
    n_evals: int = 1
    """How many times a phase measures the terms: evenly spread, the last after the last step."""
    n_eval_steps: int = 1
    """On how many batches each time."""
    aliases: Sequence[str] = ()
    """Names under which it takes extra losses and metrics, if not under its own."""
    batches: Callable[[Tree, int | None], Batches] | None = None
    """Draws the batches in place of the buffer's method of this name."""
    through: Callable[[Objective], Objective] | None = None
    """Wraps the objective, as a meta-learner does to adapt before the terms are evaluated."""

    # A trainer fills these in.
    objective: Objective = dataclasses.field(default=Objective({}, {}, {}), repr=False)
    frozen: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)

    def also_training(
        self, network: tl.Network, rule: GradientStep, losses: Mapping[str, tl.Layer]
    ) -> "Update":
        """Returns a copy with more losses, and a network with its own optimiser on one gradient.

        So a temperature or a multiplier has its own rate, and no part in the clipping of the rest.
        """
        if not isinstance(self.step_rule, GradientStep):
            raise UsageError(f"also_training needs a plain gradient_step in {self.name!r}.")
        return dataclasses.replace(
            self,
            networks=[*self.networks, network],
            losses={**self.losses, **losses},
            step_rule=SplitStep(self.step_rule, rule, network.paths),
        )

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

    @property
    def rates(self) -> dict[str, float]:
        """Its constant learning rates, under the keys by which a state may hold others."""
        found = {}

        def note(rule: GradientStep) -> GradientStep:
            if rule.is_constant:
                found[self._rate_key(rule)] = rule.optimizer.learning_rate
            return rule

        with_gradient_steps(self.step_rule, note)
        return found

    def draw(self, state: TrainState, experience: Tree) -> Batches:
        """Returns this epoch's batches."""
        for prepare in self.prepare:
            with blaming(prepare):
                experience = prepare(state, experience)
        return self.batches(experience, self.batch_size)  # type: ignore[misc]

    def init(self, state: TrainState, example: Tree, trained_or_held: frozenset[str]) -> TrainState:
        """Adds the terms' own variables and the optimiser's slots, and checks every term.

        `trained_or_held` are the paths that any update trains, or that are frozen on purpose.
        """
        batches = self.draw(state, example)
        batch = batches.take(batches.plan(state.key, 1)[0])
        context = Context.of(state, batch, state.key_for("weights"))
        fields = self.objective.init(context, self.name, self.paths)
        context = context._replace(variables=fields.variables)
        self._refuse_untrained(context, fields.with_gradients, trained_or_held)
        read = {name: fields[name] for name in (*self.step_rule.watches, *self._read_after_step)}
        fields.refuse_idle_changes()
        slots = self.step_rule.init(context.weights_at(self.paths))
        for group in slots.keys() & state.slots.keys():
            if shapes.signature(slots[group]) != shapes.signature(state.slots[group]):
                raise UsageError(
                    "Updates that share optimiser state need one kind of optimiser, and step rules "
                    f"that do not share it need different names. Two of them use {group!r}."
                )
        state = state._replace(
            variables=context.variables,
            slots=state.slots | slots,
            n_steps=state.n_steps | {self.name: jnp.zeros((), jnp.int32)},
        )
        if self.after_step:
            state = state.with_tags(self._after_step(state, read).totals)
        return state

    def step(
        self, state: TrainState, batch: Batch, key: Array, measures: bool
    ) -> tuple[TrainState, Array]:
        """Returns the state after a step, and whether it was taken. It may log all terms too."""
        variables, n_steps = state.variables, state.n_steps[self.name]
        context, objective = Context.of(state, batch, key), self.objective
        more = [name for name in objective.checked_values if name not in objective.losses]
        more += objective.metrics if measures else ()
        watched = (*self.step_rule.watches, *self._read_after_step)
        loss = objective.loss_function(context, more, watched)
        rule = with_gradient_steps(self.step_rule, lambda x: self._at_rate(x, state.hyperparams))
        step = rule.step(loss, context.weights_at(self.paths), state.slots, n_steps)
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
        if self.after_step:
            fields = step.evaluation.fields
            state = shapes.when(step.is_taken, lambda x: self._after_step(x, fields), state)
        if measures:
            state = _with_metrics(state, step.evaluation.terms)
        return self.log(state, step.logs, step.is_taken), step.is_taken

    def measure(self, state: TrainState, batch: Batch, key: Array) -> TrainState:
        """Logs every term's value on a batch."""
        context = Context.of(state, batch, key)
        result = self.objective.evaluate(context, "eval", self.objective.names)
        return _with_metrics(state, result.terms)

    def measure_extras(self, state: TrainState, batch: Batch, key: Array) -> TrainState:
        """Logs each extra loss's weight, and the norm of the gradient that it adds on a batch."""
        context, logs = Context.of(state, batch, key), {}
        for name, term in self._extras.items():
            logs[f"gradients/{name}"] = self._gradient_norm(context, [name])
            if term.weight is not None:
                logs[f"loss_weights/{name}"] = term.weight(context.n_interactions)
        return state.logging(logs)

    def log(self, state: TrainState, values: Mapping[str, Any], counts: Any = True) -> TrainState:
        """Logs facts about this update's steps."""
        return state.logging({self._tag(name): value for name, value in values.items()}, counts)

    def _refuse_untrained(
        self, context: Context, are_run: set[tl.Network], trained_or_held: frozenset[str]
    ) -> None:
        """Tracing a gradient takes time, so it only confirms what the calls of networks suggest."""
        with_weights = frozenset(context.variables.weights) - self.frozen
        for network in self.networks:
            own = network.paths & with_weights
            if (
                own
                and not own & paths_of(are_run)
                and not self.objective.has_gradient(context, own)
            ):
                raise UsageError(
                    f"No loss of the update {self.name!r} has a gradient with respect to its "
                    f"network {network.name!r}, which would never change. Let a loss read it with "
                    "Fields.result_of, or take it out of the update."
                )
        for network in sorted(are_run, key=lambda network: network.name):
            idle = (network.paths & with_weights) - trained_or_held
            if idle and self.objective.has_gradient(context, idle):
                raise UsageError(
                    f"A loss of the update {self.name!r} has a gradient with respect to the "
                    f"network {network.name!r}, but no update trains that. List it in an update, "
                    "or read it with Fields.frozen."
                )

    @property
    def _read_after_step(self) -> list[str]:
        return [name for function in self.after_step for name in _fields_read_by(function)]

    def _after_step(self, state: TrainState, fields: Mapping[str, Tree]) -> TrainState:
        for function in self.after_step:
            with blaming(function):
                after = function(state, *(fields[name] for name in _fields_read_by(function)))
            state = refuse_other_state(function, state, after)
        return state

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

    def _rate_key(self, rule: GradientStep) -> str:
        return f"{self.name}/{rule.name}/learning_rate"

    def _at_rate(self, rule: GradientStep, numbers: Mapping[str, Array]) -> GradientStep:
        if (key := self._rate_key(rule)) not in numbers:
            return rule
        return dataclasses.replace(rule, schedule=lambda n_steps: numbers[key])

    def _tag(self, name: str) -> str:
        return f"training/{self.name}/{name}"


def _with_metrics(state: TrainState, values: Mapping[str, Array]) -> TrainState:
    return state.logging({f"metrics/{name}": value for name, value in values.items()})


def _fields_read_by(function: Callable[..., TrainState]) -> list[str]:
    return list(inspect.signature(function).parameters)[1:]
