"""The methods on made-up scores, with no training."""

import itertools
import math

import numpy as np
import optax
import pytest

from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.search_folder import Result, best_first, lineage
from trax_rl_ext.workflows.reports.searches import Comparison
from trax_rl_ext.workflows.search import methods
from trax_rl_ext.workflows.search.evolution import Strategy, standardized
from trax_rl_ext.workflows.search.ranges import Interval, Options

SPACE = {"rate": Interval(1e-6, 1, is_log=True), "width": Options([8, 16, 32], False)}


def peak_at_a_hundredth(values):
    return None if values["rate"] > 0.3 else -abs(math.log10(values["rate"]) + 2)


def play(method, score=peak_at_a_hundredth, seed=0):
    history = []
    for number, share in enumerate(method.shares):
        trials = method.propose(history, np.random.default_rng([seed, number]))
        history.append([Result(number, *x, [score(x.values)], None, 270 * share) for x in trials])
    return history


def test_halving_has_the_published_rungs_and_cost():
    history = play(method := methods.halving(SPACE, 27, None))
    assert list(map(len, history)) == [27, 9, 3, 1]
    assert method.shares == [1 / 27, 1 / 9, 1 / 3, 1]
    assert np.diff([0, *method.shares]) @ [27, 9, 3, 1] == pytest.approx(81 / 27)
    assert history[-1][0].values == best_first(history[0])[0].values
    assert all(x.parent == x.trial for results in history[1:] for x in results)


def test_halving_has_no_very_short_rung_unless_it_is_asked_for():
    assert [len(methods.halving(SPACE, n, None).shares) for n in (1, 2, 3, 26, 243)] == [
        1,
        1,
        2,
        3,
        4,
    ]
    assert methods.halving(SPACE, 81, 5).shares[0] == 1 / 81
    with pytest.raises(UsageError, match="at most 4 rounds"):
        methods.halving(SPACE, 80, 5)


def test_a_diverged_seed_ranks_its_trial_last_and_training_breaks_ties():
    scores = [([9.0, None], 9.0), ([-5.0, -5.0], None), ([1.0, 3.0], 1.0), ([2.0, 2.0], 4.0)]
    results = [Result(0, i, {}, None, *x, 1) for i, x in enumerate(scores)]
    assert [x.trial for x in best_first(results)] == [3, 2, 1, 0]


@pytest.mark.parametrize("n_trials", [2, 3, 16])
def test_pbt_replaces_the_worst_and_the_diverged_by_changed_copies_of_the_best(n_trials):
    history = play(methods.pbt(SPACE, n_trials, 6, lambda values: {"rate"}))
    n_replaced = max(n_trials // 4, 1)
    for before, after in itertools.pairwise(history):
        ranked = [x.trial for x in best_first(before)]
        replaced = {*ranked[-n_replaced:], *(x.trial for x in before if x.score is None)}
        assert {x.trial for x in after if x.parent != x.trial} == replaced
        for result in after:
            parent = before[result.parent]
            assert result.values["width"] == parent.values["width"]
            assert (result.values != parent.values) == (result.trial in replaced)
            assert result.trial not in replaced or parent.trial in ranked[:n_replaced]
    line = lineage(history, history[-1][0])
    assert [x.round for x in line] == list(range(6))
    assert [x.parent for x in line[1:]] == [x.trial for x in line[:-1]]


def test_tpe_closes_in_on_the_peak_and_repeats():
    history = play(methods.tpe(SPACE, 40, None))
    assert [x.trial for results in history for x in results] == list(range(40))
    first, last = (np.median([x.score or -9 for x in history[i]]) for i in (0, -1))
    assert last > -0.6 > first
    assert history == play(methods.tpe(SPACE, 40, None))


def climb(fitness, n_generations, size=5):
    strategy, mean = Strategy(32, 0.05, optax.adam(0.03)), np.zeros(size, np.float32)
    slots, rng = strategy.optimizer.init(mean), np.random.default_rng(0)
    for _ in range(n_generations):
        directions = strategy.directions(size, rng)
        scores = fitness(mean + strategy.noise * directions)
        mean, slots = strategy.step(mean, slots, directions, scores)
    return mean


def test_the_evolution_strategy_finds_a_known_optimum():
    optimum, scales = np.array([1, -2, 0.5, 0, 3]), np.array([1, 3, 2, 5, 1])
    found = climb(lambda x: -((x - optimum) ** 2 @ scales)[:, None], 300)
    np.testing.assert_allclose(found, optimum, atol=0.05)


def test_it_keeps_away_from_where_runs_diverge():
    found = climb(lambda x: np.where(x > 1, np.nan, x), 150, size=1)
    assert 0.8 < found < 1


def test_its_gradient_is_the_published_sum():
    strategy, rng = Strategy(6, 0.1, optax.sgd(1.0)), np.random.default_rng(0)
    directions, fitness = strategy.directions(3, rng), rng.normal(size=6)
    np.testing.assert_array_equal(directions[:3], -directions[3:])
    scores = (fitness - fitness.mean()) / fitness.std()
    expected = sum(z * x for z, x in zip(scores, directions, strict=True)) / (6 * 0.1)
    start = np.zeros(3, np.float32)
    mean, _ = strategy.step(start, strategy.optimizer.init(start), directions, fitness[:, None])
    np.testing.assert_allclose(mean, expected, rtol=1e-5)


def test_tasks_count_alike_whatever_their_scales():
    scores = standardized(np.array([[0, 500, 0.1, np.nan], [1, -500, 0.1, np.nan]]))
    assert scores.tolist() == [[-1, 1, 0, 0], [1, -1, 0, 0]]


def test_the_gain_is_paired_by_seed_and_a_diverged_run_counts_as_the_worst():
    comparison = Comparison("", [1.0, 10.0, 20.0], [2.0, 12.0, 23.0])
    radius = 4.302653 / math.sqrt(3)  # Student's t for 2 degrees, and a deviation of 1.
    assert comparison.estimates["gain"] == pytest.approx((2, 2 - radius, 2 + radius))
    assert comparison.verdict == "not clearly different"
    assert Comparison("", [1.0, 10.0], [6.0, 15.1]).verdict == "better"
    diverged = Comparison("", [1.0, 4.0], [None, 7.0])
    assert diverged.estimates["best"].value == 4
    assert "1 diverged" in str(diverged)
    broken = Comparison("", [5.0, 5.0], [None, None])
    assert math.isnan(broken.estimates["best"].value)
    assert broken.verdict == "less stable"
