"""Estimates over few runs, with 95% intervals.

The interquartile mean, the probability of improvement and the stratified bootstrap follow Agarwal
et al. (2021), "Deep Reinforcement Learning at the Edge of the Statistical Precipice". SciPy's
`stats` is imported only where it is used, since that takes most of a second.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95
N_RESAMPLES = 5000
_SEED = 0


class Estimate(NamedTuple):
    """A value and its interval, whose ends are NaN if there are too few runs to have one."""

    value: float
    low: float = math.nan
    high: float = math.nan


def interquartile_mean(strata: Sequence[np.ndarray]) -> Estimate:
    """Returns the mean of the scores without the lowest and the highest quarter, rounded down.

    Each stratum, an environment's scores, weighs the same however many it has. With equal numbers
    this is `scipy.stats.trim_mean(scores, 0.25)`.

    >>> interquartile_mean([np.array([-100.0, 1.0, 2.0, 900.0])]).value
    1.5
    """
    return _bootstrap(_interquartile_mean, strata)


def probability_of_improvement(
    ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]
) -> Estimate:
    """Returns P(X > Y) + P(X = Y) / 2 for a score of each, averaged over the strata.

    >>> probability_of_improvement([np.array([2.0, 3.0])], [np.array([1.0, 2.0])]).value
    0.875
    """
    return _bootstrap(_probability_of_improvement, [*ours, *theirs])


def mean_with_band(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the mean, the radius of its interval by Student's t, and the count, for each point.

    Args:
        values: `[n_runs, n_points]`, with NaN where a run has no value. Each point has some.
    """
    from scipy import stats

    counts = np.sum(~np.isnan(values), axis=0)
    degrees = np.where(counts > 1, counts - 1, np.nan)
    with np.errstate(over="ignore", invalid="ignore"):  # A diverging run can log 1e300.
        means = np.nansum(values / counts, axis=0)
        errors = np.sqrt(np.nansum((values - means) ** 2, axis=0) / degrees / counts)
    return means, stats.t.ppf((1 + CONFIDENCE) / 2, degrees) * errors, counts


def _bootstrap(statistic: Callable[..., np.ndarray], strata: Sequence[np.ndarray]) -> Estimate:
    """Resamples within each stratum. A single run shows no spread, so it allows no interval."""
    from scipy import stats

    strata = [np.sort(scores) for scores in strata]  # So that folders' names change nothing.
    value = float(statistic(*strata))
    if min(map(len, strata)) < 2:
        return Estimate(value)
    with np.errstate(over="ignore"):  # In the standard error, which is not used.
        interval = stats.bootstrap(
            strata,
            statistic,
            n_resamples=N_RESAMPLES,
            batch=1000,
            vectorized=True,
            confidence_level=CONFIDENCE,
            method="percentile",
            rng=np.random.default_rng(_SEED),
        ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))


def _interquartile_mean(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    scores = np.concatenate(strata, axis)
    sizes = np.array([stratum.shape[axis] for stratum in strata])
    n_scores, order = sizes.sum(), np.argsort(scores, axis)
    # Sorted, the scores lie side by side from 0 to n_scores, each as wide as its weight.
    widths = np.repeat(sizes.mean() / sizes, sizes)[order]
    ends, n_cut = np.cumsum(widths, axis), n_scores // 4
    kept = np.clip(ends, n_cut, n_scores - n_cut) - np.clip(ends - widths, n_cut, n_scores - n_cut)
    return np.average(np.take_along_axis(scores, order, axis), axis, weights=kept)


def _probability_of_improvement(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    from scipy import stats

    half, shares = len(strata) // 2, []
    for ours, theirs in zip(strata[:half], strata[half:], strict=True):
        n_ours, n_theirs = ours.shape[axis], theirs.shape[axis]
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis), axis=axis)
        n_wins = ranks.take(range(n_ours), axis).sum(axis) - n_ours * (n_ours + 1) / 2
        shares.append(n_wins / (n_ours * n_theirs))
    return np.mean(shares, axis=0)
