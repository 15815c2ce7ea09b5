import gin
import numpy as np
import pytest

from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows.search import ranges
from trax_rl_ext.workflows.search.ranges import Interval, Options


@gin.configurable
def WholeDefault(coeff=1):
    return coeff


def one(text):
    (found,) = ranges.parse([text]).values()
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Adam.learning_rate=log_uniform(1e-5, 1e-2)", Interval(1e-5, 1e-2, True)),
        (" RLTask.gamma = uniform( 0 , 1 ) ", Interval(0, 1)),
        ("RLTask.n_envs=uniform(1,8)", Interval(1, 8, is_whole=True)),
        ("WholeDefault.coeff=uniform(0.0, 1.0)", Interval(0, 1)),
        ("WholeDefault.coeff=uniform(1, 5)", Interval(1, 5, is_whole=True)),
        ("PPOTrainer.epsilon=choice(0.1, 1)", Options([0.1, 1], True)),
        ("RLTask.n_envs=choice(4, 8)", Options([4, 8], False)),
        ("MLPPolicy.layer_widths=choice((8,), (8, 8))", Options(["(8,)", "(8, 8)"], False)),
        ("PPOTrainer.policy_optimizer=choice(@Adam, @SGD)", Options(["@Adam", "@SGD"], False)),
        ("PPOTrainer.target_kl=choice(None, 0.1)", Options(["None", 0.1], False)),
    ],
)
def test_a_range_is_read(text, expected):
    assert one(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Adam.learning_rate", "is no range"),
        ("Adam.learning_rate=[1, 2]", "is no range"),
        ("Adam.learning_rate=loguniform(1, 2)", "Did you mean 'log_uniform'"),
        ("Adam.lerning_rate=uniform(0, 1)", "Did you mean 'learning_rate'"),
        ("Adam.learning_rate=uniform(1, 0.1)", "the lower first"),
        ("Adam.learning_rate=uniform(0,1, 0,5)", "needs two numbers"),
        ("Adam.learning_rate=uniform('a', 'b')", "needs two numbers"),
        ("Adam.learning_rate=uniform(0, 1e999)", "needs two numbers"),
        ("Adam.learning_rate=log_uniform(0, 1)", "above 0"),
        ("Adam.learning_rate=choice(0.1)", "at least two"),
        ("Adam.learning_rate=choice(0.1, 0.10)", "each only once"),
        ("WholeDefault.coeff=uniform(0, 1)", "could mean two whole numbers"),
        ("RLTask.n_envs=uniform(1.5, 4)", "is a count"),
        ("DQNTrainer.buffer_size=choice(100,000, 5)", "100_000"),
        ("PPOTrainer.normalize_rewards=choice(true, false)", "Write True"),
        ("PPOTrainer.policy_optimizer=choice(@Adam, @Adma)", "Adma"),
        ("train_rl.n_interactions=uniform(1, 9)", "one plan"),
    ],
)
def test_a_bad_range_is_refused_by_name(text, message):
    with pytest.raises(UsageError, match=message) as error:
        ranges.parse([text])
    assert f"--search={text!r}" in str(error.value)


def test_a_key_has_one_range_and_a_search_at_least_one():
    with pytest.raises(UsageError, match="repeats a key"):
        ranges.parse(["Adam.b1=uniform(0, 1)", "optimizers.Adam.b1=uniform(0, 0.5)"])
    with pytest.raises(UsageError, match="needs a range"):
        ranges.parse([])


def test_draws_take_one_value_from_each_equal_part_of_each_range():
    space = {"log": Interval(1e-8, 1, True), "whole": Interval(1, 4, is_whole=True)}
    draws = ranges.spread(
        space | {"option": Options(["a", "b"], False)}, 8, np.random.default_rng(0)
    )
    assert sorted(np.floor(np.log10([x["log"] for x in draws]))) == list(range(-8, 0))
    assert sorted(x["whole"] for x in draws) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert sorted(x["option"] for x in draws) == ["a"] * 4 + ["b"] * 4


def test_few_combinations_are_each_tried_once():
    space = {"a": Options([1, 2], False), "b": Options([3, 4], False)}
    draws = ranges.spread(space, 27, np.random.default_rng(0))
    assert [tuple(x.values()) for x in draws] == [(1, 3), (1, 4), (2, 3), (2, 4)]


def test_a_nudge_stays_in_the_range_and_a_narrow_range_keeps_its_digits():
    rates, discounts = Interval(1e-3, 1, True), Interval(0.9999, 1)
    assert [rates.nudged(x, is_up) for x, is_up in [(0.1, 1), (0.1, 0), (0.9, 1)]] == [
        0.12,
        0.08,
        1,
    ]
    assert [discounts.nudged(0.99995, False), discounts.nudged(0.9999, False)] == [0.99994, 0.9999]
    assert [Options([1, 2, 3], True).nudged(3, is_up) for is_up in (0, 1)] == [2, 3]
