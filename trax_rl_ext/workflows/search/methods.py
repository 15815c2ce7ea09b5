"""The methods of `tune`. Each is a function from the results so far to the next round's trials."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.records.search_folder import Result, best_first
from trax_rl_ext.workflows.search import ranges
from trax_rl_ext.workflows.search.ranges import Interval, Space, Values

_ETA = 3
"""Halving keeps one trial in so many, and trains those so many times as long."""
_MOST_RUNGS = 4
"""By default. A first rung below 1/27 of the budget would cut every slow starter."""
_REPLACED_SHARE = _REDRAWN_SHARE = 0.25
_INTERVALS, _BATCH_SIZE = 10, 8

History = Sequence[Sequence[Result]]
"""The results of each round so far."""


class Trial(NamedTuple):
    """What is to train in a round."""

    number: int
    values: Values
    parent: int | None = None
    """The trial whose state it goes on from, which may be its own. None starts anew."""


class Method(NamedTuple):
    """How a search spends its rounds."""

    shares: Sequence[float]
    """For each round, the share of the budget that its trials have had at its end."""
    propose: Callable[[History, np.random.Generator], list[Trial]]
    reserves: Callable[[History], list[Trial]] = lambda history: []
    """Those that may stand in, best first, where all that were proposed have diverged."""


def halving(space: Space, n_trials: int, n_rounds: int | None) -> Method:
    """Successive halving (Jamieson and Talwalkar 2016), in which survivors train on."""
    n_trials = int(min(n_trials, ranges.n_combinations(space)))
    most = 1 + sum(_ETA**k <= n_trials for k in range(1, n_trials.bit_length()))
    if (n_rungs := n_rounds or min(most, _MOST_RUNGS)) > most:
        raise UsageError(
            f"Halving {n_trials} trials takes at most {most} rounds. Lower --n_rounds."
        )

    def survivors(history: History) -> list[Trial]:
        ranked = best_first(history[-1]) if history else []
        return [Trial(x.trial, x.values, x.trial) for x in ranked if x.score is not None]

    def propose(history: History, rng: np.random.Generator) -> list[Trial]:
        if not history:
            return _first_trials(space, n_trials, rng)
        return survivors(history)[: n_trials // _ETA ** len(history)]

    return Method([1 / _ETA**k for k in reversed(range(n_rungs))], propose, survivors)


def pbt(
    space: Space,
    n_trials: int,
    n_rounds: int | None,
    arrays_at: Callable[[Values], Collection[str]],
) -> Method:
    """Population-based training (Jaderberg et al. 2017).

    After each round, the worst quarter and all that have diverged become copies of members of the
    best quarter. Of a copy's values, those keys change that `arrays_at` gives for them.
    """
    if n_trials < 2:
        raise UsageError("Population-based training needs --n_trials of at least 2.")
    n_rounds = n_rounds or _INTERVALS

    def explored(values: Values, rng: np.random.Generator) -> Values:
        changed, arrays = dict(values), arrays_at(values)
        for key in (key for key in space if key in arrays):
            is_redrawn, quantile = rng.random() < _REDRAWN_SHARE, rng.random()
            range_ = space[key]
            changed[key] = (
                range_.at(quantile) if is_redrawn else range_.nudged(values[key], quantile >= 0.5)
            )
        return changed

    def propose(history: History, rng: np.random.Generator) -> list[Trial]:
        if not history:  # Members that start alike may still come apart.
            first = ranges.spread(space, n_trials, rng)
            return [Trial(number, first[number % len(first)]) for number in range(n_trials)]
        sound = [x for x in best_first(history[-1]) if x.score is not None]
        n_replaced = max(int(n_trials * _REPLACED_SHARE), 1)
        kept = {x.trial: x for x in sound[: n_trials - n_replaced]}
        trials = []
        for number in range(n_trials):
            if number in kept:
                trials.append(Trial(number, kept[number].values, number))
            else:
                donor = sound[rng.integers(min(n_replaced, len(sound)))]
                trials.append(Trial(number, explored(donor.values, rng), donor.trial))
        return trials

    return Method([(k + 1) / n_rounds for k in range(n_rounds)], propose)


def tpe(space: Space, n_trials: int, n_rounds: int | None) -> Method:
    """Optuna's tree-structured Parzen estimator (Bergstra et al. 2011), asked for whole batches."""
    optuna = import_extra("optuna", "--method=tpe")
    if (n_batches := n_rounds or max(math.ceil(n_trials / _BATCH_SIZE), 2)) > n_trials:
        raise UsageError(f"{n_trials} trials cannot fill {n_batches} rounds. Raise --n_trials.")
    batches = np.array_split(range(n_trials), n_batches)
    priors = {key: _prior(optuna.distributions, range_) for key, range_ in space.items()}

    def propose(history: History, rng: np.random.Generator) -> list[Trial]:
        numbers = batches[len(history)].tolist()
        if not history:
            return _first_trials(space, len(numbers), rng)
        # A new study for each batch, so that a resumed search gets the same proposals.
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=0, constant_liar=True, seed=int(rng.integers(2**32))
        )
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        # It needs only the ranks, which a diverged trial has too.
        for rank, result in enumerate(best_first([x for results in history for x in results])):
            done = optuna.trial.create_trial(params=result.values, distributions=priors, value=rank)
            study.add_trial(done)
        asked = (study.ask(priors).params for _ in numbers)
        return [
            Trial(number, {key: space[key].nearest(params[key]) for key in space})
            for number, params in zip(numbers, asked, strict=True)
        ]

    return Method([1.0] * n_batches, propose)


def _first_trials(space: Space, n_trials: int, rng: np.random.Generator) -> list[Trial]:
    return [Trial(*trial) for trial in enumerate(ranges.spread(space, n_trials, rng))]


def _prior(distributions: Any, range_: Interval | ranges.Options) -> Any:
    if not isinstance(range_, Interval):
        return distributions.CategoricalDistribution(range_.extremes)
    kind = distributions.IntDistribution if range_.is_whole else distributions.FloatDistribution
    return kind(*range_.extremes, log=range_.is_log)
