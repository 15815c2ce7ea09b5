"""Step rules: how one batch changes the weights. A rule gets the loss function, not a gradient."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import losses, shapes
from trax_rl_ext.core.objective import Evaluation, LossFunction
from trax_rl_ext.layers.frame import Collection
from trax_rl_ext.lr_schedules import Schedule
from trax_rl_ext.optimizers import Optimizer, norm
from trax_rl_ext.shapes import Array, Tree

SHARED = "shared"
"""The group of optimiser slots that several updates use together."""
_OF_KL_ESTIMATE = ("log_probs", "old_log_probs", "mask")
_WRAPPED = ("rule", "main", "other")
"""The attributes in which this package's rules hold others."""


class Step(NamedTuple):
    """The outcome of one step."""

    weights: Collection
    slots: dict[str, Tree]
    evaluation: Evaluation
    logs: dict[str, Any]
    is_taken: Array
    """If false, nothing changed, and the update ends for this epoch."""


class StepRule(Protocol):
    """Turns a loss function into new weights."""

    @property
    def logs(self) -> tuple[str, ...]:
        """The names of what each step logs."""

    @property
    def watches(self) -> tuple[str, ...]:
        """The fields that the loss function must return too."""

    def init(self, weights: Collection) -> dict[str, Tree]:
        """Returns this rule's groups of slots."""

    def step(
        self, loss: LossFunction, weights: Collection, slots: dict[str, Tree], n_steps: Array
    ) -> Step:
        """Takes the step that follows `n_steps` earlier ones."""


@dataclasses.dataclass(frozen=True)
class GradientStep:
    """One step of an optimiser. Its slots form the group `name`, except those of `shared_paths`."""

    name: str
    optimizer: Optimizer
    schedule: Schedule
    shared_paths: frozenset[str] = frozenset()
    is_constant: bool = dataclasses.field(default=False, repr=False)
    """Whether the schedule is the optimiser's own rate, which a run may then bring along."""

    watches = ()

    @property
    def logs(self) -> tuple[str, ...]:
        return ("loss", "gradients_l2", *["learning_rate"] * (not self.optimizer.hides_rate))

    def init(self, weights: Collection) -> dict[str, Tree]:
        return {name: self.optimizer.init(part) for name, part in self._groups(weights).items()}

    def step(
        self, loss: LossFunction, weights: Collection, slots: dict[str, Tree], n_steps: Array
    ) -> Step:
        (value, evaluation), gradients = jax.value_and_grad(loss, has_aux=True)(weights)
        weights, slots, logs = self.descend(gradients, weights, slots, n_steps)
        return Step(weights, slots, evaluation, {"loss": value, **logs}, jnp.array(True))

    def descend(
        self, gradients: Collection, weights: Collection, slots: dict[str, Tree], n_steps: Array
    ) -> tuple[Collection, dict[str, Tree], dict[str, Any]]:
        """Returns (weights, slots, logs) after a step along these gradients."""
        rate = self.schedule(n_steps)
        logs = {"gradients_l2": norm(gradients)}
        logs |= {} if self.optimizer.hides_rate else {"learning_rate": rate}
        if jax.default_backend() == "cpu":
            # A step that waits for all gradients works in place. XLA would otherwise copy the
            # weights that later gradients still read. The norm is never negative.
            rate = jnp.where(logs["gradients_l2"] < 0, 0, rate)
        clipped = self._groups(self.optimizer.clip(gradients))
        new_weights, slots = {}, dict(slots)
        for name, part in self._groups(weights).items():
            stepped, slots[name] = self.optimizer.update(clipped[name], part, slots[name], rate)
            new_weights.update(stepped)
        return new_weights, slots, logs

    def _groups(self, arrays: Collection) -> dict[str, Collection]:
        groups: dict[str, Collection] = {}
        for path, value in arrays.items():
            groups.setdefault(SHARED if path in self.shared_paths else self.name, {})[path] = value
        return groups


@dataclasses.dataclass(frozen=True)
class SplitStep:
    """One gradient, with which `other` steps the weights at `paths` and `main` the rest."""

    main: GradientStep
    other: GradientStep
    paths: frozenset[str]

    watches = ()

    @property
    def logs(self) -> tuple[str, ...]:
        return self.main.logs

    def init(self, weights: Collection) -> dict[str, Tree]:
        rest, apart = split(weights, self.paths)
        return self.main.init(rest) | self.other.init(apart)

    def step(
        self, loss: LossFunction, weights: Collection, slots: dict[str, Tree], n_steps: Array
    ) -> Step:
        (value, evaluation), gradients = jax.value_and_grad(loss, has_aux=True)(weights)
        rest, apart = split(weights, self.paths)
        of_rest, of_apart = split(gradients, self.paths)
        rest, slots, logs = self.main.descend(of_rest, rest, slots, n_steps)
        apart, slots, _ = self.other.descend(of_apart, apart, slots, n_steps)
        return Step(rest | apart, slots, evaluation, {"loss": value, **logs}, jnp.array(True))


@dataclasses.dataclass(frozen=True)
class StopAtKL:
    """Follows `rule` until the estimated KL from the policy that acted exceeds 1.5 times `target`.

    Each batch is tested before its step is applied.
    """

    rule: StepRule
    target: float

    @property
    def logs(self) -> tuple[str, ...]:
        return self.rule.logs

    @property
    def watches(self) -> tuple[str, ...]:
        return (*self.rule.watches, *_OF_KL_ESTIMATE)

    def init(self, weights: Collection) -> dict[str, Tree]:
        return self.rule.init(weights)

    def step(
        self, loss: LossFunction, weights: Collection, slots: dict[str, Tree], n_steps: Array
    ) -> Step:
        step = self.rule.step(loss, weights, slots, n_steps)
        kl = losses.ApproximateKL()([step.evaluation.fields[name] for name in _OF_KL_ESTIMATE])
        # Written so that a NaN goes on to be reported, instead of stopping learning in silence.
        is_taken = step.is_taken & ~(kl > 1.5 * self.target)
        # A zero gradient would still move Adam, so select the old weights and slots.
        weights, slots = shapes.select(is_taken, (step.weights, step.slots), (weights, slots))
        return step._replace(weights=weights, slots=slots, is_taken=is_taken)


def split(arrays: Collection, paths: frozenset[str]) -> tuple[Collection, Collection]:
    """Returns (the arrays that are not at these paths, those that are)."""
    apart = {path: value for path, value in arrays.items() if path in paths}
    return {path: value for path, value in arrays.items() if path not in apart}, apart


def with_gradient_steps(rule: Any, change: Callable[[GradientStep], GradientStep]) -> Any:
    """Returns a rule with each `GradientStep` in it changed."""
    if type(rule) is GradientStep:
        return change(rule)
    parts = _WRAPPED if type(rule).__module__.startswith(f"{__package__}.") else ()
    changed = {x: with_gradient_steps(vars(rule)[x], change) for x in parts if x in vars(rule)}
    return dataclasses.replace(rule, **changed) if changed else rule
