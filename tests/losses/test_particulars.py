"""What sets single losses and metrics apart."""

import math

import jax
import numpy as np
import pytest

from tests.layers.samples import assert_close, normal
from tests.losses import catalog
from tests.losses.catalog import BATCH, CATALOG, DISTRIBUTION, MASK
from trax_rl_ext import losses
from trax_rl_ext.errors import UsageError


def row(*values):
    return np.float32([values])


def value_and_gradient(layer, first, *others):
    return jax.jit(jax.value_and_grad(lambda x: layer((x, *others))))(first)


def test_ppo_has_no_gradient_only_where_the_ratio_has_moved_the_advantages_way():
    ratios, advantages = row(0.5, 1.1, 2, 0.5, 0.9, 2), row(1, 1, 1, -1, -1, -1)
    objectives = losses.PPOObjective(0.2)((ratios, advantages))
    assert_close(objectives, row(0.5, 1.1, 1.2, -0.8, -0.9, -2))
    _, gradient = value_and_gradient(
        losses.PPOLoss(0.2), np.log(ratios), advantages, np.zeros((1, 6)), np.ones((1, 6))
    )
    assert_close(6 * gradient, row(-0.5, -1.1, 0, 0, 0.9, 2))


def test_value_clipping_stops_only_a_step_that_went_too_far_towards_the_target():
    values, old_values, returns = row(0.5, 3, -3, 30), np.zeros((1, 4)), np.full((1, 4), 10)
    loss, gradient = value_and_gradient(
        losses.ValueLoss(clip=1), values, returns, old_values, np.ones((1, 4))
    )
    assert_close(4 * loss, 9.5**2 + 9**2 + 13**2 + 20**2)
    assert_close(4 * gradient, 2 * row(-9.5, 0, -13, 20))


def test_awr_limits_the_exponent_so_that_huge_advantages_have_a_gradient():
    weigh = jax.jit(jax.vmap(jax.value_and_grad(lambda a: losses.awr_weights(a, 0.5, w_max=20))))
    weights, slopes = weigh(np.float32([-1e4, 0, 1e4]))
    assert_close((weights, slopes), (np.array([0, 1, 20]), np.array([0, 2, 0])))


def test_awr_weights_have_no_limit_by_default_as_in_trax():
    assert_close(losses.awr_weights(np.float32(10), 2), math.exp(5))


@pytest.mark.parametrize("factory", [losses.A2CJointLoss, losses.PPOJointLoss, losses.AWRJointLoss])
def test_the_policy_term_of_a_joint_loss_does_not_train_the_critic(factory):
    stack = catalog.AWR_JOINT if factory is losses.AWRJointLoss else catalog.JOINT
    entry = catalog.Entry(factory(DISTRIBUTION, value_loss_coeff=0.5), stack, None)
    gradient = jax.jit(jax.grad(lambda x: entry.layer(entry.inputs(BATCH | {"values": x}))))
    expected = (BATCH["values"] - BATCH["returns"]) * MASK / MASK.sum()
    assert_close(gradient(BATCH["values"]), expected)


@pytest.mark.parametrize("n_steps", [1, 4])
def test_joint_ppo_pairs_each_step_with_its_own_old_log_prob(n_steps):
    # With one step or B = T, a misplaced axis would broadcast instead of failing.
    batch = {field: array[:, :n_steps] for field, array in BATCH.items()}
    entry = CATALOG["PPOJointLoss"]
    assert_close(jax.jit(entry.layer)(entry.inputs(batch)), entry.expected(batch))


def test_awr_weight_metrics_report_the_weights_that_the_loss_uses():
    advantages = BATCH["advantages"]
    options = (0.5, 6, catalog.THRESHOLDS)
    _, gradient = value_and_gradient(losses.AWRLoss(*options), 0 * MASK, advantages, MASK, MASK)
    used = -np.asarray(gradient)[MASK != 0] * MASK.sum()
    for statistic in ("mean", "std", "min", "max"):
        reported = jax.jit(losses.AWRWeightStatistic(statistic, *options))((advantages, MASK))
        assert_close(reported, getattr(np, statistic)(used))


@pytest.mark.parametrize(
    ("estimator", "expected"), [("squared", 0.5), ("nonnegative", math.cosh(1) - 1)]
)
def test_approximate_kl_is_not_the_square_of_the_mean_log_ratio(estimator, expected):
    assert_close(losses.ApproximateKL(estimator)((row(1, -1), row(0, 0), row(1, 1))), expected)


@pytest.mark.parametrize("estimator", ["nonnegative", "plain", "squared"])
def test_approximate_kl_approaches_the_exact_one(estimator):
    actions, mask = normal(1, 200_000), np.ones((1, 200_000))
    old, new = np.zeros((1, 200_000, 2)), np.tile([0.2, 0], (1, 200_000, 1))

    @jax.jit
    def both(old, new):
        log_probs = [DISTRIBUTION.log_prob(inputs, actions) for inputs in (new, old)]
        exact = losses.KLDivergence(DISTRIBUTION)((new, old, mask))
        return losses.ApproximateKL(estimator)((*log_probs, mask)), exact

    # Five standard errors of the noisiest estimator.
    np.testing.assert_allclose(both(old, new), 0.02, atol=5 * 0.2 / math.sqrt(200_000))


def test_the_entropy_term_rewards_a_wider_policy():
    _, gradient = value_and_gradient(
        losses.EntropyLoss(DISTRIBUTION, 1), BATCH["dist_inputs"], MASK
    )
    assert_close(gradient[..., 1], -MASK / MASK.sum())


@pytest.mark.parametrize("value", [0, 0.1, 0.7, 9.99, 123.456])
def test_constant_returns_have_no_variance_to_explain(value):
    mask = np.ones((3, 7), bool)
    mask[0] = False
    inputs = (normal(3, 7), np.full((3, 7), value, np.float32), mask)
    assert losses.ExplainedVariance()(inputs) == 0


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: losses.PPOLoss(0), "epsilon must be a number above 0"),
        (lambda: losses.ValueLoss(-1), "clip must be a number above 0, or None"),
        (lambda: losses.AWRLoss(0, 20), "beta must be a number above 0"),
        (lambda: losses.AWRWeightStatistic("median", 1, 20), "statistic must be one of 'mean'"),
        (lambda: losses.ApproximateKL("k3"), "estimator must be one of 'nonnegative'"),
    ],
)
def test_impossible_arguments_are_refused(build, message):
    with pytest.raises(UsageError, match=message):
        build()


@pytest.mark.parametrize(
    "thresholds", [50, (50, 1, None), [(50, 1)], [(101, 1, None)], [("top", 1, None)]], ids=str
)
def test_malformed_thresholds_are_refused(thresholds):
    with pytest.raises(UsageError, match=r"thresholds must be a list of \(percentile"):
        losses.AWRLoss(1, 20, thresholds)
