"""`tune`: searches the settings of what gin is configured for."""

import contextlib
import itertools
import logging
import os
import re
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from trax_rl_ext.checks import Size, checked
from trax_rl_ext.config import loading
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.records.arrays import Arrays
from trax_rl_ext.records.search_folder import Result, SearchFolder, best_first, lineage
from trax_rl_ext.workflows.points import Point, refuse_idle_sweeps, saying_each_thing_once
from trax_rl_ext.workflows.search import methods, ranges
from trax_rl_ext.workflows.search.arena import Arena, Entrant, Outcome
from trax_rl_ext.workflows.search.conclusion import SearchResult, conclude, own_seeds
from trax_rl_ext.workflows.search.methods import Method, Trial
from trax_rl_ext.workflows.search.ranges import Space, Values
from trax_rl_ext.workflows.search.subjects import described
from trax_rl_ext.workflows.sweeps import Choice, refuse_too_many

_logger = logging.getLogger(__name__)


@checked
def tune(
    output_dir: str | os.PathLike[str],
    search: Sequence[str],
    n_trials: Size = 27,
    method: Literal["halving", "pbt", "tpe"] = "halving",
    *,
    seed: int = 0,
    n_seeds: Size = 1,
    n_rounds: Size | None = None,
    n_fresh_seeds: Size = 10,
) -> SearchResult:
    """Searches settings, or resumes the search in `output_dir`, and tests the winner on new seeds.

    Args:
        output_dir: gets `best.gin`, `trials.jsonl`, and the runs of the test.
        search: ranges, such as "Adam.learning_rate = log_uniform(1e-5, 1e-2)". The other kinds are
            `uniform(a, b)` and `choice(x, y, ...)`.
        n_trials: how many settings are tried, which for "pbt" is the size of the population.
        method: successive halving, population-based training, or proposals from Optuna.
        seed: decides the whole search, and is the first of the fresh ones.
        n_seeds: runs for each trial, whose mean evaluation is its score.
        n_rounds: of halving (at most 4 by default), between copies (10), or of proposals (8 each).
        n_fresh_seeds: on how many the winner and the starting config are trained at the end.
    """
    space = ranges.parse(texts := [search] if isinstance(search, str) else list(search))
    refuse_too_many(n_trials * n_seeds, "trials or seeds")
    seeds = own_seeds(seed, n_seeds, n_fresh_seeds)
    with loading.variations() as vary, saying_each_thing_once():
        arena = Arena(vary, [key for key, range_ in space.items() if range_.is_fractional])
        plan = _method(method, space, n_trials, n_rounds, arena, seeds)
        (start,) = arena.points([Choice({})], seeds[:1])
        subjects = [described(start), *_check_ranges(space, texts, arena, seeds[:1])]
        arguments: dict[str, Any] = {
            "method": method,
            "n_trials": n_trials,
            "n_rounds": len(plan.shares),
        }
        arguments |= {"seed": seed, "n_seeds": n_seeds, "n_fresh_seeds": n_fresh_seeds}
        arguments["search"] = {key: vars(range_) for key, range_ in space.items()}
        with SearchFolder(output_dir).opened("tune", arguments, subjects) as folder:
            history = _run_rounds(plan, arena, folder, seeds)
            ends = [results for results, x in zip(history, plan.shares, strict=True) if x == 1]
            winner = best_first(list(itertools.chain(*ends)))[0]
            folder.write_trials(history, winner.trial)
            best, fresh = _config_of(lineage(history, winner)), range(seed, seed + n_fresh_seeds)
            return conclude(folder, vary, Choice({}), best, fresh)


def _method(
    name: str, space: Space, n_trials: int, n_rounds: int | None, arena: Arena, seeds: range
) -> Method:
    if name != "pbt":
        return (methods.halving if name == "halving" else methods.tpe)(space, n_trials, n_rounds)

    def arrays_at(values: Values) -> set[str]:
        arrays = arena.arrays_at(_choice(values), seeds)
        for key in space.keys() - arrays:
            _logger.warning("%s cannot change within a run, so a copy keeps its parent's.", key)
        return arrays

    return methods.pbt(space, n_trials, n_rounds, arrays_at)


def _check_ranges(space: Space, texts: Sequence[str], arena: Arena, seeds: range) -> list[Any]:
    """Makes a trainer with each extreme of each range, and returns what describes those."""
    subjects = []
    for (key, range_), text in zip(space.items(), texts, strict=True):
        made: list[Point] = []
        for value in range_.extremes:
            with _blamed_on(f"--search={text!r} cannot be used at {value}"):
                made += arena.points([_choice({key: value})], seeds)
                subjects.append(described(made[-1]))
        others = [x for name, x in space.items() if name != key and not x.is_fractional]
        # A choice beside it may be what brings it into use, as that of an optimiser does.
        if not any(isinstance(value, str) for x in others for value in x.extremes):
            with _blamed_on(f"--search={text!r} cannot be used"):
                refuse_idle_sweeps(made)
    trials = ranges.spread(space, 32, np.random.default_rng(0))
    if any(isinstance(value, str) for values in trials for value in values.values()):
        refuse_idle_sweeps(arena.points(list(map(_choice, trials)), seeds))
    return subjects


def _run_rounds(
    method: Method, arena: Arena, folder: SearchFolder, seeds: range
) -> list[list[Result]]:
    """Each round follows from the stored ones alone, so a resumed search ends as it would have."""
    stored, states = folder.last_round()
    history = [[Result(*result) for result in results] for results in stored]
    for number in range(len(history), len(method.shares)):
        rng, share = np.random.default_rng([seeds[0], number]), method.shares[number]
        trials, results, ends = method.propose(history, rng), list[Result](), dict[str, Arrays]()
        reserves = [trial for trial in method.reserves(history) if trial not in trials]
        while trials and all(result.score is None for result in results):
            entrants = [_entrant(x, seed, states, rng) for x in trials for seed in seeds]
            outcomes = iter(arena.train(entrants, share, share < 1, show_progress=True))
            for trial in trials:
                own = {f"{trial.number}_{seed}": next(outcomes) for seed in seeds}
                results.append(_result(number, trial, list(own.values())))
                ends |= {name: outcome.state for name, outcome in own.items() if outcome.state}
            trials, reserves = reserves[: len(trials)], reserves[len(trials) :]
        if (best := best_first(results)[0]).score is None and _is_hopeless(history, method):
            raise TrainingError(
                f"All {len(results)} trials of round {number + 1} have diverged. Narrow the "
                f"ranges{', and give a new output_dir' * bool(history)}."
            )
        states = ends
        history.append(results)
        folder.save_round(history, states)
        folder.write_trials(history)
        score = "none" if best.score is None else f"{best.score:.5g}"
        print(
            f"Round {number + 1} of {len(method.shares)}: the best of {len(results)} trials at "
            f"{best.n_interactions:,} steps scores {score}, with "
            f"{', '.join(_choice(best.values).bindings)}.",
            file=sys.stderr,
        )
    return history


def _is_hopeless(history: Sequence[Sequence[Result]], method: Method) -> bool:
    """Whether no earlier round has a trial that could win."""
    ends = (results for results, share in zip(history, method.shares, strict=False) if share == 1)
    return all(result.score is None for results in ends for result in results)


def _entrant(
    trial: Trial, seed: int, states: Mapping[str, Arrays], rng: np.random.Generator
) -> Entrant:
    state = None if trial.parent is None else states[f"{trial.parent}_{seed}"]
    if state is not None and trial.parent != trial.number:  # A copy goes its own way.
        state = state | {"key": rng.integers(2**32, size=state["key"].shape, dtype=np.uint32)}
    return Entrant(f"Trial {trial.number}", _choice(trial.values), seed, state)


def _result(round_: int, trial: Trial, outcomes: Sequence[Outcome]) -> Result:
    of_training = [x.training_return for x in outcomes if x.training_return is not None]
    return Result(
        round_,
        *trial,
        returns=[x.eval_return for x in outcomes],
        training_return=statistics.fmean(of_training) if of_training else None,
        n_interactions=round(statistics.fmean(x.n_interactions for x in outcomes)),
    )


def _config_of(ancestry: Sequence[Result]) -> Choice:
    """Returns the last one's values, with stages for those that have changed on the way."""
    texts: dict[str, str] = {}
    starts = [0, *(result.n_interactions for result in ancestry[:-1])]
    for key in ancestry[0].values:
        at = dict(zip(starts, (result.values[key] for result in ancestry), strict=True))
        stages = {next(run): value for value, run in itertools.groupby(at, at.get)}
        if len(stages) == 1:
            texts[key] = str(stages[0])
        else:
            scope = re.sub(r"\W", "_", key)
            texts |= {key: f"@{scope}/in_stages()", f"{scope}/in_stages.values": str(stages)}
    return Choice(texts)


def _choice(values: Values) -> Choice:
    return Choice({key: str(value) for key, value in values.items()})


@contextlib.contextmanager
def _blamed_on(what: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{what}: {error}") from error
