import gin
import jax
import numpy as np
import pytest

from tests.layers.samples import assert_close, normal
from tests.reference import assert_matches, for_each_case
from trax_rl_ext import advantages
from trax_rl_ext.errors import UsageError

GAMMA = 0.9
SHAPE = N_ROWS, N_STEPS = 12, 10
REWARDS, VALUES, FINAL_VALUES = normal(3, *SHAPE)
TERMINATED, TRUNCATED = np.random.default_rng(1).random((2, *SHAPE)) < 0.2
ENDED = TERMINATED | TRUNCATED
# Within an episode the successor is the next step. After its end, the next step is another's.
NEXT_VALUES = np.where(ENDED, FINAL_VALUES, np.roll(VALUES, -1, axis=1))
ESTIMATORS = [advantages.monte_carlo, advantages.td_k, advantages.gae, advantages.td_lambda]


def k_step_return(row, start, k):
    total = 0.0
    for t in range(start, start + k):
        total += GAMMA ** (t - start) * float(REWARDS[row, t])
        if TERMINATED[row, t]:
            return total
        if TRUNCATED[row, t]:
            break
    return total + GAMMA ** (t + 1 - start) * float(NEXT_VALUES[row, t])


def lambda_return(row, start, lambda_, end=N_STEPS - 1):
    """The forward view, a mixture of k-step returns, which shares no recurrence with the code."""
    longest = end - start
    shares = [(1 - lambda_) * lambda_**i for i in range(longest - 1)] + [lambda_ ** (longest - 1)]
    return sum(share * k_step_return(row, start, i + 1) for i, share in enumerate(shares))


def slow_advantages(target, margin):
    targets = [[target(row, t) for t in range(N_STEPS - margin)] for row in range(N_ROWS)]
    return np.array(targets) - VALUES[:, : N_STEPS - margin]


def estimate(estimator, terminated=TERMINATED, truncated=TRUNCATED):
    @jax.jit
    def compute(terminated, truncated):
        rewards, dones = advantages.close_episodes(
            REWARDS, terminated, truncated, NEXT_VALUES, GAMMA
        )
        returns = advantages.discounted_returns(rewards, GAMMA * ~dones)
        return estimator(rewards, returns, VALUES, dones, np.ones(SHAPE))

    return compute(terminated, truncated)


@for_each_case("advantage")
def test_estimators_match_the_reference(case):
    params = dict(case["params"])
    estimator = getattr(advantages, params.pop("estimator"))(**params)
    inputs = {name: np.array(value) for name, value in case["inputs"].items()}
    assert_matches(jax.jit(estimator)(**inputs), case["expected"])


def test_the_sample_holds_every_kind_of_step():
    assert len(set(zip(TERMINATED[:, :-3].flat, TRUNCATED[:, :-3].flat, strict=True))) == 4


@pytest.mark.parametrize("k", [1, 2, 5])
def test_td_k_agrees_with_a_loop(k):
    expected = slow_advantages(lambda row, t: k_step_return(row, t, k), margin=k)
    assert_close(estimate(advantages.td_k(GAMMA, k)), expected)


@pytest.mark.parametrize("factory", [advantages.gae, advantages.td_lambda])
@pytest.mark.parametrize(("lambda_", "margin"), [(0.0, 1), (0.7, 1), (0.7, 3), (1.0, 1)])
def test_lambda_estimators_agree_with_the_forward_view(factory, lambda_, margin):
    expected = slow_advantages(lambda row, t: lambda_return(row, t, lambda_), margin)
    assert_close(estimate(factory(GAMMA, margin, lambda_)), expected)


def test_the_scans_on_tape_agree_with_the_forward_view_up_to_the_rows_end():
    steps = (REWARDS, TERMINATED, TRUNCATED)
    returns = jax.jit(advantages.tape_returns)(*steps, NEXT_VALUES, GAMMA)
    assert_close(returns - VALUES, slow_advantages(lambda *at: lambda_return(*at, 1, N_STEPS), 0))
    estimates = jax.jit(advantages.tape_gae)(*steps, VALUES, NEXT_VALUES, GAMMA, 0.7)
    assert_close(estimates, slow_advantages(lambda *at: lambda_return(*at, 0.7, N_STEPS), 0))


def test_monte_carlo_agrees_with_a_loop():
    truncated = TRUNCATED | (np.arange(N_STEPS) == N_STEPS - 1)
    expected = slow_advantages(lambda row, t: k_step_return(row, t, N_STEPS - t), margin=0)
    assert_close(estimate(advantages.monte_carlo(GAMMA, 0), truncated=truncated), expected)


def test_only_a_truncation_without_termination_bootstraps():
    rewards, dones = advantages.close_episodes(
        np.ones(4),
        terminated=np.array([False, True, False, True]),
        truncated=np.array([False, False, True, True]),
        next_values=np.array([np.nan, np.nan, 10, np.nan]),
        gamma=GAMMA,
    )
    assert_close(rewards, np.array([1, 1, 10, 1]))
    assert dones.tolist() == [False, True, True, True]


@pytest.mark.parametrize("factory", ESTIMATORS)
def test_nan_after_an_episodes_end_reaches_no_real_step(factory):
    is_real = np.array([[True, True, True, False, False, False]])
    dones = np.array([[False, False, True, False, False, False]])

    @jax.jit
    def real_advantages(rewards, values):
        returns = advantages.discounted_returns(rewards, GAMMA * ~dones)
        return factory(GAMMA, 2)(rewards, returns, values, dones, np.ones((1, 6)))[:, :3]

    clean = normal(2, 1, 6)
    dirty = np.where(is_real, clean, np.nan)
    assert_close(real_advantages(*dirty), real_advantages(*clean), tolerance=0)


@pytest.mark.parametrize("factory", ESTIMATORS)
def test_inputs_are_not_modified(factory):
    inputs = (REWARDS, FINAL_VALUES, VALUES, ENDED, np.ones(SHAPE))
    copies = tuple(array.copy() for array in inputs)
    factory(GAMMA, 1)(*copies)
    assert_close(copies, inputs, tolerance=0)


@pytest.mark.parametrize("factory", ESTIMATORS)
@pytest.mark.parametrize(
    "inputs",
    [(REWARDS, REWARDS, VALUES[..., None], ENDED, ENDED), (REWARDS[:, :2],) * 5, (REWARDS[0],) * 5],
    ids=["extra_axis", "nothing_but_margin", "no_batch"],
)
def test_wrong_shapes_are_refused(factory, inputs):
    with pytest.raises(UsageError, match=r"one shape \[B, T\], with T above the margin of 2"):
        factory(GAMMA, 2)(*inputs)


def test_td_k_needs_a_step_to_look_ahead():
    with pytest.raises(UsageError, match=r"td_k\.margin must be a whole number of at least 1"):
        advantages.td_k(GAMMA, 0)


def test_gin_sets_lambda():
    gin.parse_config("gae.lambda_ = 0.0")
    assert_close(estimate(advantages.gae(GAMMA, 1)), estimate(advantages.td_k(GAMMA, 1)))
