"""The order in which an epoch's updates take their steps, and when their terms are measured."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.buffers import Batches
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.update import Update
from trax_rl_ext.shapes import Array, Tree

UpdateOrder = Callable[[Sequence[Update], Tree, TrainState], TrainState]
"""Runs one epoch of the updates on what the buffer offers."""


def in_phases(updates: Sequence[Update], experience: Tree, state: TrainState) -> TrainState:
    """Each update takes all its steps before the next begins, and is measured between them."""
    for update in updates:
        state = _phase(update, state, experience)
    return state


def in_turns(updates: Sequence[Update], experience: Tree, state: TrainState) -> TrainState:
    """The updates' steps are evenly interleaved, and each step measures its own batch.

    An update may have a fraction of a step per epoch, such as one in every second.
    """
    n_turns = math.ceil(max(update.n_steps for update in updates))
    courses = [_Course.of(update, state, experience, 0) for update in updates if update.n_steps]

    def take_turn(turn: Array, state: TrainState) -> TrainState:
        for course in courses:
            timetable = _timetable(Fraction(course.update.n_steps), n_turns)
            if timetable.all():
                state = course.measured_step(state)
            else:
                is_due = jnp.asarray(timetable)[state.epoch % len(timetable), turn]
                state = shapes.when(is_due, course.measured_step, state)
        return state

    state = jax.lax.fori_loop(0, n_turns, take_turn, state)
    for course in courses:
        state = course.finish(state)
    return state


def _timetable(n_steps: Fraction, n_turns: int) -> np.ndarray:
    """Returns whether a step is due, [the epochs after which that repeats, n_turns]."""
    n_in_cycle = n_steps.denominator * n_turns
    n_due = np.arange(n_in_cycle + 1) * n_steps.numerator // n_in_cycle
    return (np.diff(n_due) > 0).reshape(-1, n_turns)


def _phase(update: Update, state: TrainState, experience: Tree) -> TrainState:
    n_steps = int(update.n_steps)
    course = _Course.of(update, state, experience, update.n_evals * update.n_eval_steps)

    def train(carry: tuple[TrainState, Array], end: Any) -> tuple[TrainState, Array]:
        return jax.lax.while_loop(
            lambda carry: carry[1] & (course.n_taken(carry[0]) < end),
            lambda carry: course.step(carry[0], measures=False),
            carry,
        )

    def measure(state: TrainState, plan: Array) -> tuple[TrainState, None]:
        return update.measure(state, course.batches.take(plan), course.key), None

    def train_and_measure(carry: Any, inputs: tuple[Any, Array]) -> tuple[Any, None]:
        state, is_going = train(carry, inputs[0])
        return (jax.lax.scan(measure, state, inputs[1])[0], is_going), None

    carry = (state, jnp.array(True))
    if update.n_evals == 0:
        state, _ = train(carry, n_steps)
    else:
        ends = np.arange(1, update.n_evals + 1) * n_steps // update.n_evals
        eval_plans = jnp.stack(jnp.split(course.plans[n_steps:], update.n_evals))
        (state, _), _ = jax.lax.scan(train_and_measure, carry, (ends, eval_plans))
    return course.finish(state)


@dataclasses.dataclass(frozen=True)
class _Course:
    """One update's batches for one epoch."""

    update: Update
    batches: Batches
    key: Array
    plans: Array
    n_earlier_steps: Array

    @classmethod
    def of(cls, update: Update, state: TrainState, experience: Tree, n_more: int) -> "_Course":
        batches, key = update.draw(state, experience), state.key_for(update.name)
        n_batches = math.ceil(update.n_steps) + n_more
        return cls(update, batches, key, batches.plan(key, n_batches), state.n_steps[update.name])

    def n_taken(self, state: TrainState) -> Array:
        return state.n_steps[self.update.name] - self.n_earlier_steps

    def step(self, state: TrainState, measures: bool) -> tuple[TrainState, Array]:
        index = self.n_taken(state)
        batch = self.batches.take(self.plans[index])
        return self.update.step(state, batch, jax.random.fold_in(self.key, index), measures)

    def measured_step(self, state: TrainState) -> TrainState:
        return self.step(state, measures=True)[0]

    def finish(self, state: TrainState) -> TrainState:
        if len(self.plans) and any(term.is_extra for term in self.update.objective.losses.values()):
            # Once in an epoch, since each term takes a backward pass of its own.
            state = self.update.measure_extras(state, self.batches.take(self.plans[-1]), self.key)
        return self.update.log(state, {"steps_per_epoch": self.n_taken(state)})
