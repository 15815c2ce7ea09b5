"""`SeparateRuns`: a population in which each run has its own state and its own calls.

That is the fastest way on a CPU, where threads fill the cores, and it keeps each run bit for bit
what it would be alone. A single run is such a population too, on any devices.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.core import Driver, Evaluation, Placement, Score, TrainState
from trax_rl_ext.core.compiling import options_for_many_calls, options_for_one_call
from trax_rl_ext.runtime import memory_estimate, threads
from trax_rl_ext.runtime.population import Limits, Start, weights_only
from trax_rl_ext.runtime.run_progress import Counts
from trax_rl_ext.runtime.surveys import Survey, cleared

_survey_on_device = jax.jit(functools.partial(Survey.of, xp=jnp))


class SeparatePrograms:
    """What such runs share beside their driver's programs. Each is compiled when first read."""

    def __init__(self, driver: Driver, evaluation: Evaluation | None) -> None:
        self.driver = driver
        self.evaluation = evaluation
        self.home = Placement((driver.placement.first_local_device,))
        """Where all evaluations play."""
        for program in driver.programs:
            program.check = lambda x: memory_estimate.refuse_too_large(x, driver.placement)

    @functools.cached_property
    def init(self) -> Callable[..., Any]:
        """The compiled `Driver.init`."""
        return threads.compile_meanwhile(self.driver.traced_init, options_for_one_call)

    @functools.cached_property
    def play(self) -> Callable[..., Any]:
        """The compiled `Evaluation.play`."""
        assert self.evaluation is not None
        example = self.home.placed(weights_only(self.driver.signature)), self.evaluation.starts(0)
        with jax.disable_jit(False):
            traced = jax.jit(self.evaluation.play).trace(*example)
        return threads.compile_meanwhile(traced, options_for_many_calls)

    @functools.cached_property
    def reporting(self) -> Callable[[], Any]:
        """Compiles what a report runs on an accelerator, which would otherwise stand idle."""
        state = self.home.placed(self.driver.signature._replace(envs=(), buffer=()))
        lowered = _survey_on_device.lower(state), cleared.lower(state.totals, np.True_)
        return threads.meanwhile(lambda: [program.compile() for program in lowered])


class SeparateRuns:
    """A `Population`. A run's state is made when it is first needed."""

    def __init__(
        self, programs: SeparatePrograms, starts: Sequence[Start], drivers: Sequence[Driver]
    ) -> None:
        """`drivers` has one for each run, with its devices and its environments."""
        self.driver, self.placement = programs.driver, programs.driver.placement
        self.can_evaluate = programs.evaluation is not None
        self.states: dict[int, TrainState] = {}
        self._programs = programs
        self._starts = list(starts)
        self._drivers = drivers
        self._map: Callable[..., Any] = map

    def compile(self, evaluates: bool) -> None:
        if len(self._starts) > 1 and not self.driver.steps_in_python:
            self._map = threads.threaded_map()
        if any(x.restored is None and i not in self.states for i, x in enumerate(self._starts)):
            self._programs.init  # noqa: B018
        if evaluates and self.can_evaluate:
            self._programs.play  # noqa: B018
        if not (self.states or jax.config.values["jax_disable_jit"]):
            if not self.placement.is_cpu:
                self._programs.reporting  # noqa: B018
            self.driver.compile()
        for index in [index for index, start in enumerate(self._starts) if start.adjust]:
            self.state(index)  # What cannot start is refused before its logs begin.

    def advance(self, limits: Mapping[int, Limits]) -> dict[int, Counts | Exception]:
        def advance_one(index: int) -> Counts | Exception:
            try:
                state, n_taken = self._drivers[index].advance(self.state(index), *limits[index])
            except Exception as error:  # The loop decides whether the others go on.
                return error
            self.states[index] = state
            return Counts.of(state, n_taken)

        # Read only now, so that a run can collect on the host while the one before it learns.
        outcomes = dict(zip(limits, self._map(advance_one, limits), strict=True))
        return {
            i: x if isinstance(x, Exception) else self.placement.to_host(x)
            for i, x in outcomes.items()
        }

    def survey(self, indices: Sequence[int]) -> list[Survey]:
        states = [self._local(i, self.state(i)._replace(envs=(), buffer=())) for i in indices]
        if self.placement.is_cpu:
            return [Survey.of(state, np) for state in states]
        return jax.device_get(list(map(_survey_on_device, states)))

    def clear_totals(self, indices: Sequence[int]) -> None:
        for index in indices:
            state = self.state(index)
            self.states[index] = state._replace(totals=cleared(state.totals, np.True_))

    def evaluate(self, indices: Sequence[int]) -> list[Score]:
        evaluation, home = self._programs.evaluation, self._programs.home
        assert evaluation is not None
        play = self._programs.play

        def play_one(index: int, starts: Any) -> Any:
            state, is_home = self.learned(index), self._drivers[index].placement == home
            return home.to_host(play(state if is_home else home.put(state), starts))

        starts = (evaluation.starts(self._starts[index].seed) for index in indices)
        return list(map(evaluation.score, self._map(play_one, indices, starts)))

    def is_intact(self, index: int) -> bool:
        arrays = [x for x in jax.tree.leaves(self.states.get(index)) if isinstance(x, jax.Array)]
        return bool(arrays) and not any(array.is_deleted() for array in arrays)

    def learned(self, index: int) -> TrainState:
        return self._local(index, weights_only(self.state(index)))

    def fetch(self, indices: Sequence[int], whole: bool) -> list[TrainState]:
        def pick(index: int) -> TrainState:
            placement = self._drivers[index].placement
            return placement.gather(self.state(index)) if whole else self.learned(index)

        return self.placement.to_host(list(map(pick, indices)))

    def close(self) -> None:
        for driver in self._drivers:
            driver.close()

    def state(self, index: int) -> TrainState:
        """Returns a run's whole state, on its devices."""
        if index not in self.states:
            seed, numbers, restored, adjust = self._starts[index]
            hyperparams, placement = Driver.as_arrays(numbers), self._drivers[index].placement
            if restored is not None:
                state = placement.put(restored._replace(hyperparams=hyperparams))
            else:
                state = self._programs.init(np.uint32(seed), hyperparams)
                if adjust is not None:
                    state = placement.put(adjust(placement.gather(state)))
                elif placement != self.placement or len(placement.devices) > 1:
                    state = placement.put(state)
            self.states[index] = state
            self._starts[index] = Start(seed, numbers)  # Lets go of the copy on the host.
        return self.states[index]

    def _local(self, index: int, copies: TrainState) -> TrainState:
        return self._drivers[index].placement.local(copies)
