"""The estimates and their intervals, against known values and slow versions."""

import itertools
import math
import random
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from trax_rl_ext.workflows.reports import statistics


def arrays(*strata):
    return [np.array(scores, float) for scores in strata]


def slow_iqm(strata):
    """Repeats scores until all strata are of one size, and then cuts whole ones off."""
    n_scores = sum(map(len, strata))
    size = n_scores * math.lcm(*map(len, strata))
    pooled = sorted(x for scores in strata for x in scores for _ in range(size // len(scores)))
    n_cut = int(Fraction(n_scores // 4, n_scores) * len(pooled))
    middle = pooled[n_cut : len(pooled) - n_cut]
    return sum(middle) / len(middle)


def slow_probability(strata):
    half, shares = len(strata) // 2, []
    for ours, theirs in zip(strata[:half], strata[half:], strict=True):
        points = [1 if x > y else 0.5 if x == y else 0 for x, y in itertools.product(ours, theirs)]
        shares.append(sum(points) / len(points))
    return sum(shares) / half


def assert_is_percentile_interval(estimate, statistic, strata):
    """Each end must cut off 2.5% of another bootstrap's values, to within 4 standard errors."""
    draw = random.Random(1).choices
    values = np.array([statistic([draw(x, k=len(x)) for x in strata]) for _ in range(4000)])
    margin, tiny = 4 * math.sqrt(0.025 * 0.975 * (1 / 4000 + 1 / statistics.N_RESAMPLES)), 1e-9
    for end, share in [(estimate.low, 0.025), (estimate.high, 0.975)]:
        assert np.mean(values < end - tiny) - margin < share < np.mean(values < end + tiny) + margin


@pytest.mark.parametrize(
    ("strata", "expected"),
    [
        ([[7]], 7),
        ([[1, 2, 6]], 3),
        ([[100, 1, 2, -100]], 1.5),
        ([[1, 2, 3, 4, 5, 6, 7, 1000]], 4.5),
        ([[0, 1, 2, 3], [4, 5, 6, 1000]], 3.5),
        ([[0, 0, 0, 0, 0, 0], [1, 1]], 0.5),
    ],
)
def test_interquartile_means_by_hand(strata, expected):
    assert statistics.interquartile_mean(arrays(*strata)).value == pytest.approx(expected)


@pytest.mark.parametrize("sizes", [(5,), (10,), (3, 3, 3), (7, 7), (2, 9), (1, 4, 6)])
def test_the_interquartile_mean_is_that_of_a_slow_version(sizes):
    generator = np.random.default_rng(0)
    strata = [generator.standard_cauchy(size) for size in sizes]
    value = statistics.interquartile_mean(strata).value
    assert value == pytest.approx(slow_iqm(strata))
    if len(set(sizes)) == 1:
        assert value == pytest.approx(stats.trim_mean(np.concatenate(strata), 0.25))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([[3, 4]], [[1, 2]], 1),
        ([[5, 5]], [[5, 5, 5]], 0.5),
        ([[1, 3]], [[2, 3, 4]], 0.25),
        ([[1], [100, 101, 102]], [[0], [200, 201, 202]], 0.5),
    ],
)
def test_probabilities_by_hand(ours, theirs, expected):
    estimate = statistics.probability_of_improvement(arrays(*ours), arrays(*theirs))
    assert estimate.value == pytest.approx(expected)


def test_the_interval_of_an_interquartile_mean_is_that_of_a_slow_bootstrap():
    generator = np.random.default_rng(2)
    strata = [generator.normal(0, 1, 8), generator.normal(2, 2, 4)]
    assert_is_percentile_interval(statistics.interquartile_mean(strata), slow_iqm, strata)


def test_a_probability_and_its_interval_are_those_of_a_slow_version():
    generator = np.random.default_rng(3)
    strata = [generator.integers(0, 9, size).astype(float) for size in (6, 9, 8, 5)]
    estimate = statistics.probability_of_improvement(strata[:2], strata[2:])
    assert estimate.value == pytest.approx(slow_probability(strata))
    assert_is_percentile_interval(estimate, slow_probability, strata)


def test_runs_are_resampled_only_within_their_environment():
    estimate = statistics.interquartile_mean(arrays([0, 0, 0, 0], [1, 1, 1, 1]))
    assert estimate == (0.5, 0.5, 0.5)


def test_an_interval_repeats_in_whatever_order_the_runs_come():
    scores = np.random.default_rng(0).normal(size=20)
    assert statistics.interquartile_mean([scores]) == statistics.interquartile_mean([scores[::-1]])


def test_a_single_run_in_any_environment_gives_no_interval():
    for estimate in [
        statistics.interquartile_mean(arrays([1], [1, 2, 3])),
        statistics.probability_of_improvement(arrays([1, 2, 3]), arrays([2])),
    ]:
        assert np.isnan(estimate).tolist() == [False, True, True]


def test_a_band_is_students_interval_of_the_runs_that_have_a_value():
    values = np.array([[1, 4, 9], [2, 6, np.nan], [3, np.nan, np.nan]])
    means, radii, counts = statistics.mean_with_band(values)
    np.testing.assert_allclose(means, [2, 5, 9])
    np.testing.assert_allclose(radii, [4.3027 / math.sqrt(3), 12.706, np.nan], rtol=1e-4)
    assert counts.tolist() == [3, 2, 1]
