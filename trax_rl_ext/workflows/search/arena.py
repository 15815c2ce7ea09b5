"""`Arena`: trains and scores one population after another, on programs that it keeps."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trax_rl_ext import core, shapes
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.records.arrays import Arrays, plain_arrays
from trax_rl_ext.runtime import loop, memory_estimate, parts
from trax_rl_ext.runtime.checkpointer import lasting, restored_state
from trax_rl_ext.runtime.members import Seat
from trax_rl_ext.runtime.opening import open_run
from trax_rl_ext.runtime.plan import Plan
from trax_rl_ext.runtime.population import Start
from trax_rl_ext.runtime.run import Run
from trax_rl_ext.runtime.run_progress import RunProgress
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows.groups import Group, Member, regrouped
from trax_rl_ext.workflows.points import Point, forget_traces, points
from trax_rl_ext.workflows.sweeps import Choice

Vary = Callable[[Sequence[str]], None]
"""Lays bindings over the configuration, in place of those that it last laid there."""


class Entrant(NamedTuple):
    """One run of a round."""

    name: str
    choice: Choice
    seed: int
    state: Arrays | None = None
    """Where it goes on from."""
    adjust: Callable[[Trainer, core.TrainState], core.TrainState] | None = None
    """Changes a new state."""


class Outcome(NamedTuple):
    """How it ended. One that has diverged has nothing but its count."""

    n_interactions: int
    eval_return: float | None = None
    training_return: float | None = None
    """Of the episodes that ended in this round."""
    state: Arrays | None = None


class Arena:
    """Its runs have no folders, trackers or callbacks, and start new episodes on the host."""

    def __init__(self, vary: Vary, arrays: Iterable[str] = ()) -> None:
        """`arrays` are the keys whose values are to share a program wherever they can."""
        self._vary, self._arrays = vary, set(arrays)
        self._groups: list[Group] = []
        self._parts: dict[core.Driver, parts.Parts] = {}

    def points(self, choices: Sequence[Choice], seeds: range) -> list[Point]:
        """Makes and checks the trainers, without tracing them."""
        made = list(points(choices, [None] * len(choices), seeds, self._vary))
        if not all(point.trainer.n_eval_episodes for point in made):
            raise UsageError(
                "A search ranks runs by their evaluations. Set n_eval_episodes above 0."
            )
        return made

    def arrays_at(self, choice: Choice, seeds: range) -> set[str]:
        """Returns the keys that are arrays in the program which serves these values."""
        group, *_ = self._grouped(self.points([choice], seeds))
        return set(group.members[0].numbers)

    def train(
        self,
        entrants: Sequence[Entrant],
        share: float = 1.0,
        keeps_states: bool = False,
        show_progress: bool = False,
    ) -> list[Outcome]:
        """Trains each up to this share of its budget. Their seeds must follow each other."""
        choices = {tuple(x.choice.bindings): x.choice for x in entrants}
        seeds = range(min(x.seed for x in entrants), max(x.seed for x in entrants) + 1)
        # Only the programs of this round stay, since a search over shapes never repeats most.
        self._groups = groups = self._grouped(self.points(list(choices.values()), seeds))
        self._parts = {x.driver: self._parts[x.driver] for x in groups if x.driver in self._parts}
        places = {
            (tuple(member.point.choice.bindings), seed): (group.driver, member)
            for group in groups
            for member in group.members
            for seed, _ in member.point.runs
        }
        placed = [places[tuple(x.choice.bindings), x.seed] for x in entrants]
        if keeps_states:
            _refuse_too_many_states([driver for driver, _ in placed])
        outcomes: dict[int, Outcome] = {}
        for group in groups:
            indices = [i for i, (driver, _) in enumerate(placed) if driver is group.driver]
            if len(groups) > 1:
                forget_traces(list(group.members[0].point.bound))
            if group.driver not in self._parts:
                # Python steps one run's environments at a time, so more would only hold memory.
                is_alone = group.driver.epoch is None and not parts.stacks_runs(group.driver, 2)
                self._parts[group.driver] = group.divide(1 if is_alone else len(indices))
            size, make = self._parts[group.driver]
            for part in (indices[i : i + size] for i in range(0, len(indices), size)):
                heat = _Heat(group, [(entrants[i], placed[i][1]) for i in part], keeps_states)
                outcomes |= zip(part, heat.run(make, share, show_progress), strict=True)
        return [outcomes[index] for index in range(len(entrants))]

    def _grouped(self, made: Sequence[Point]) -> list[Group]:
        groups = regrouped(made, self._arrays, self._groups)
        known = {group.driver for group in self._groups}
        self._groups += [group for group in groups if group.driver not in known]
        return groups


class _Heat:
    """Some entrants that train at once."""

    def __init__(
        self, group: Group, entrants: Sequence[tuple[Entrant, Member]], keeps_states: bool
    ) -> None:
        self._group, self._entrants, self._keeps_states = group, entrants, keeps_states
        self._outcomes: dict[int, Outcome] = {}
        self._runs: list[Run] = []

    def run(self, make_population: parts.Make, share: float, show_progress: bool) -> list[Outcome]:
        trainers, starts, plans = [], [], []
        for entrant, (point, numbers) in self._entrants:
            # On the host all act alike, and so can share what one has compiled for that.
            alike = point if self._group.driver.epoch else self._group.members[0].point
            trainers.append(alike.trainer._for_another_run(entrant.seed, None, False))
            run, start = open_run(trainers[-1], self._group.driver.signature, numbers)
            run.name, run.configure = entrant.name, point.configure
            self._runs.append(run)
            starts.append(self._begun(entrant, trainers[-1], run, start))
            plans.append(_plan_until(share, point))
        self._runs[0].configure()
        with contextlib.closing(make_population(starts)) as self._population:
            for index, trainer in enumerate(trainers):
                trainer._seat = Seat(self._runs[index], self._population, index)
            self._population.compile(evaluates=True)
            if all(map(Plan.is_met, plans, (run.progress for run in self._runs))):
                self._finish(list(range(len(plans))))  # The round is shorter than an epoch.
            else:
                loop.train(self._population, self._runs, plans, show_progress, (), self._finish)
        for trainer in trainers:
            del trainer._seat  # Which would keep the population's arrays until a collection.
        counts = (run.progress.n_interactions for run in self._runs)
        return [self._outcomes.get(index, Outcome(count)) for index, count in enumerate(counts)]

    def _begun(self, entrant: Entrant, trainer: Trainer, run: Run, start: Start) -> Start:
        if entrant.state is not None:
            # Real copies, since training uses its arrays up, and two runs may have one parent.
            arrays = {name: np.array(x) for name, x in entrant.state.items()}
            state = restored_state(self._group.driver.signature, arrays, {})
            counts = state.epoch, state.n_interactions, state.returns.n_episodes
            run.progress = RunProgress(*map(int, counts))  # type: ignore[arg-type]
            run.progress.count_steps(state.n_steps)
            return Start(start.seed, start.hyperparams, state)
        if (adjust := entrant.adjust) is None:
            return start
        earlier = start.adjust or (lambda state: state)
        return start._replace(adjust=lambda state: adjust(trainer, earlier(state)))

    def _finish(self, indices: list[int]) -> None:
        if not indices:
            return
        population = self._population
        if population.can_evaluate:
            scores = [score.eval_return for score in population.evaluate(indices)]
        else:
            scores = [_score_alone(self._runs[index]) for index in indices]
        states = population.fetch(indices, whole=True) if self._keeps_states else ()
        copies = [{k: np.array(v) for k, v in plain_arrays(lasting(x)).items()} for x in states]
        for place, (index, score) in enumerate(zip(indices, scores, strict=True)):
            if math.isfinite(score):
                progress, state = self._runs[index].progress, copies[place] if copies else None
                self._outcomes[index] = Outcome(
                    progress.n_interactions, score, progress.latest_return, state
                )


def _score_alone(run: Run) -> float:
    assert run.score is not None
    run.configure()
    try:
        return run.score().eval_return
    except TrainingError:
        return math.nan


def _plan_until(share: float, point: Point) -> Plan:
    """The share is of what follows the warm-up, in which no trial is better than another."""
    driver = point.trainer._driver
    n_warmup = driver.learner.n_warmup_interactions
    n_warmup_epochs = math.ceil(n_warmup / (driver.shape.n_envs * driver.shape.n_steps))

    def part(budget: int | None, first: int) -> int | None:
        return budget and min(first + max(round(share * (budget - first)), 1), budget)

    totals = part(point.plan.n_epochs, n_warmup_epochs), part(point.plan.n_interactions, n_warmup)
    return Plan(*totals, report_every=sys.maxsize)


def _refuse_too_many_states(drivers: Sequence[core.Driver]) -> None:
    sizes = {driver: shapes.n_bytes(driver.signature) for driver in set(drivers)}
    needed = 2 * sum(sizes[driver] for driver in drivers)  # Before a round, and after it.
    if needed > (available := memory_estimate.of_host()):
        raise UsageError(
            f"The states of {len(drivers):,} runs need {needed / 1e9:.1f} GB between rounds, and "
            f"there are {available / 1e9:.1f}. Take fewer trials or seeds, a smaller buffer, or "
            "--method=tpe, which keeps none."
        )
