"""`Stack`: a population that is one `TrainState`, with a first axis of runs.

That is the way to fill an accelerator. The state is made on the devices and stays there. Each
device takes an equal share of the runs, and never waits for another.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.core import (
    Driver,
    Evaluation,
    HostDriver,
    Placement,
    Score,
    TrainState,
    epoch_loop,
)
from trax_rl_ext.core.compiling import (
    jit_in_place,
    jit_repeatably,
    options_for_many_calls,
    options_for_one_call,
)
from trax_rl_ext.core.lockstep import Lockstep, stacked
from trax_rl_ext.runtime import memory_estimate, threads
from trax_rl_ext.runtime.population import Limits, Start, weights_only
from trax_rl_ext.runtime.run_progress import Counts
from trax_rl_ext.runtime.surveys import Survey, cleared
from trax_rl_ext.shapes import Array, Tree

_MOST_ROWS_FETCHED_ONE_BY_ONE = 8


def can_stack(driver: Driver) -> bool:
    """Whether a driver's runs can share their calls. A dataset or a wrapper's state prevents it."""
    has_plain_envs = isinstance(driver, HostDriver) and not driver.task.n_reward_normalizers
    return driver.epoch is not None or has_plain_envs


class StackPrograms:
    """The programs of stacks of `width` runs, which must be a multiple of the devices."""

    def __init__(
        self, driver: Driver, evaluation: Evaluation | None, placement: Placement, width: int
    ) -> None:
        self.driver, self.evaluation, self.placement = driver, evaluation, placement
        self.width = width
        self.signature: TrainState = self.rows_like(driver.signature)
        each = self._for_each_run
        arguments = self.rows_like((np.uint32(0), driver.signature.hyperparams))
        self.init = self._compiled(driver.init, *arguments, options=options_for_one_call)
        with_totals = self.signature._replace(envs=(), buffer=())
        self.survey = self._compiled(functools.partial(Survey.of, xp=jnp), with_totals)
        if isinstance(driver, HostDriver):
            self.learn = jit_in_place(placement.on_each_device(jax.vmap(driver.learn)))
            self.orders, self.act = each(driver.orders), each(driver.learner.actor.act)
        elif driver.epoch is not None:
            epochs = epoch_loop.repeated(jax.vmap(driver.epoch))
            self.epochs = jit_in_place(placement.on_each_device(epochs))

    @functools.cached_property
    def play(self) -> Callable[..., Any]:
        """The compiled `Evaluation.play`."""
        assert self.evaluation is not None
        example = weights_only(self.signature), self.rows_like(self.evaluation.starts(0))
        return self._compiled(self.evaluation.play, *example)

    def rows_like(self, one: Tree) -> Tree:
        """Returns the signature of a stack of such trees."""

        def stacked_like(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(
                (self.width, *x.shape),
                x.dtype,
                sharding=self.placement.by_rows,
                weak_type=getattr(x, "weak_type", False),
            )

        return jax.tree.map(stacked_like, one)

    def peak_bytes(self) -> int | None:
        """Returns what training needs on each device, if it is one program and XLA can tell."""
        if self.driver.epoch is None or jax.config.values["jax_disable_jit"]:
            return None
        limits = self.rows_like(np.zeros(2, np.int32))
        return memory_estimate.peak_bytes(self.epochs.lower(self.signature, limits).compile())

    def _compiled(
        self, function: Callable[..., Any], *example: Tree, options: Any = options_for_many_calls
    ) -> Callable[..., Any]:
        with jax.disable_jit(False):
            traced = jax.jit(self.placement.on_each_device(jax.vmap(function))).trace(*example)
        return threads.compile_meanwhile(traced, options)

    def _for_each_run(self, function: Callable[..., Any]) -> Any:
        return jit_repeatably(self.placement.on_each_device(jax.vmap(function)))


class Stack:
    """A `Population`. Rows that no run needs, or needs any more, are computed and ignored."""

    def __init__(self, programs: StackPrograms, starts: Sequence[Start]) -> None:
        self.driver, self.placement = programs.driver, programs.placement
        self.can_evaluate = programs.evaluation is not None
        self._programs = programs
        self._starts = list(starts)
        self._held: dict[int, TrainState] = {}
        """The last states of runs whose environments have raised."""
        self._lockstep: Lockstep | None = None

    @functools.cached_property
    def state(self) -> TrainState:
        """The states of all runs."""
        starts = self._starts
        inputs = [(np.uint32(x.seed), self.driver.as_arrays(x.hyperparams)) for x in starts]
        state = self._programs.init(*self._put(dict(enumerate(inputs))))
        if any(start.restored or start.adjust for start in starts):
            new = _rows(jax.device_get(state), range(len(starts)))
            del state  # The devices may have no room for two.
            state = self._put(dict(enumerate(map(_begun, starts, new))))
        self._starts = [Start(x.seed, x.hyperparams) for x in starts]  # Lets go of the host's copy.
        return state

    def compile(self, evaluates: bool) -> None:
        if evaluates and self.can_evaluate:
            self._programs.play  # noqa: B018
        self.state  # noqa: B018  # What cannot start is refused before its logs begin.
        if evaluates and self.can_evaluate:
            self._evaluation_starts  # noqa: B018

    def advance(self, limits: Mapping[int, Limits]) -> dict[int, Counts | Exception]:
        errors: dict[int, Exception] = {}
        try:
            if isinstance(self.driver, HostDriver):
                n_taken, errors = self._advance_on_host(self.driver, list(limits))
            else:
                rows = [limits.get(index, (0, 0)) for index in range(self._programs.width)]
                on_devices = self.placement.put_rows(epoch_loop.as_limits(rows))
                self.state, n_taken = self._programs.epochs(self.state, on_devices)
            counts = jax.device_get(Counts.of(self.state, n_taken))
        except Exception as error:
            return dict.fromkeys(limits, error)
        return dict(zip(limits, _rows(counts, list(limits)), strict=True)) | errors

    def survey(self, indices: Sequence[int]) -> list[Survey]:
        surveys = jax.device_get(self._programs.survey(self.state._replace(envs=(), buffer=())))
        rows = zip(indices, _rows(surveys, indices), strict=True)
        return [Survey.of(self._held[i], np) if i in self._held else row for i, row in rows]

    def clear_totals(self, indices: Sequence[int]) -> None:
        is_cleared = self.placement.put_rows(np.isin(range(self._programs.width), indices))
        self.state = self.state._replace(totals=cleared(self.state.totals, is_cleared))

    def evaluate(self, indices: Sequence[int]) -> list[Score]:
        evaluation = self._programs.evaluation
        assert evaluation is not None
        starts = self.placement.put_rows(self._evaluation_starts())
        played = self._programs.play(weights_only(self.state), starts)
        return list(map(evaluation.score, _rows(jax.device_get(played), indices)))

    def is_intact(self, index: int) -> bool:
        return not self.state.epoch.is_deleted()

    def learned(self, index: int) -> TrainState:
        row = _row(weights_only(self.state), jax.device_put(index))
        return jax.device_put(row, self.placement.devices[0])

    def fetch(self, indices: Sequence[int], whole: bool) -> list[TrainState]:
        state = self.state if whole else weights_only(self.state)
        if len(indices) > _MOST_ROWS_FETCHED_ONE_BY_ONE:
            rows = _rows(jax.device_get(state), indices)
        else:
            rows = [jax.device_get(_row(state, jax.device_put(index))) for index in indices]
        return [self._held.get(index, row) for index, row in zip(indices, rows, strict=True)]

    def close(self) -> None:
        if self._lockstep is not None:
            self._lockstep.close()

    @functools.cached_property
    def _evaluation_starts(self) -> Callable[[], Tree]:
        """For thousands of runs these take seconds, which the host has while the devices train."""
        assert self._programs.evaluation is not None
        of_seed = functools.cache(self._programs.evaluation.starts)
        seeds, width = [start.seed for start in self._starts], self._programs.width
        return threads.meanwhile(lambda: stacked(dict(enumerate(map(of_seed, seeds))), width))

    def _advance_on_host(
        self, driver: HostDriver, indices: list[int]
    ) -> tuple[Array, dict[int, Exception]]:
        programs, variables = self._programs, self.state.variables
        if self._lockstep is None:
            self._lockstep = Lockstep(
                driver, map if driver.steps_in_python else threads.threaded_map()
            )
        keys, is_random = programs.orders(self.state._replace(envs=(), buffer=()))

        def act(situations: Mapping[int, Tree]) -> Any:
            return jax.device_get(programs.act(variables, *self._put(situations), is_random))

        keys = jax.device_get(keys)
        new, errors = self._lockstep.collect({index: keys[index] for index in indices}, act)
        self._held |= zip(errors, self.fetch(list(errors), whole=True), strict=True)
        if not new:
            return self.state.epoch, errors
        self.state, n_taken = programs.learn(self.state, self._put(new))
        return n_taken, errors

    def _put(self, rows: Mapping[int, Tree]) -> Tree:
        return self.placement.put_rows(stacked(rows, self._programs.width))


def _begun(start: Start, new: TrainState) -> TrainState:
    if start.restored is not None:
        return start.restored._replace(hyperparams=new.hyperparams)
    return start.adjust(new) if start.adjust else new


def _rows(stack: Tree, indices: Sequence[int]) -> list[Any]:
    """Takes a stack on the host apart, into views."""
    arrays, layout = jax.tree.flatten(stack)
    return [jax.tree.unflatten(layout, [x[index, ...] for x in arrays]) for index in indices]


_row = jax.jit(shapes.index)
