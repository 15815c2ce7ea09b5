"""Where the gradients of the off-policy losses go, and the functions that make their fields."""

import collections
import itertools

import jax
import numpy as np
import pytest
from scipy import optimize, special

from tests.layers.samples import KEY, assert_close, normal
from tests.losses.catalog import BATCH, CATALOG, MASK
from trax_rl_ext import layers as tl
from trax_rl_ext import losses
from trax_rl_ext.distributions import Gaussian
from trax_rl_ext.errors import UsageError


def mean_gradients(name):
    """Returns the sum of the gradient over the batch, for each field that has one."""
    entry = CATALOG[name]
    gradients = jax.jit(jax.grad(lambda batch: entry.layer(entry.inputs(batch | {"mask": MASK}))))
    return {k: v.sum() for k, v in jax.device_get(gradients(BATCH)).items() if v.any()}


def real(name):
    return BATCH[name][MASK != 0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "SACPolicyLoss",
            {"sampled_q_values": -1, "sampled_log_probs": np.exp(real("log_temperature")).mean()},
        ),
        ("TemperatureLoss", {"log_temperature": 1.5 - real("sampled_log_probs").mean()}),
        (
            "KLPenalty",
            {"mean_kl": real("mean_multiplier").mean(), "std_kl": real("std_multiplier").mean()},
        ),
        (
            "MultiplierLoss",
            {
                "mean_multiplier": 0.3 - real("mean_kl").mean(),
                "std_multiplier": 0.1 - real("std_kl").mean(),
            },
        ),
    ],
)
def test_the_policy_and_its_duals_each_get_only_their_own_gradient(name, expected):
    assert mean_gradients(name) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", [name for name in CATALOG if CATALOG[name].layer.input_names])
def test_a_loss_names_its_fields(name):
    names = ["raw_actions" if x == "actions" else x for x in CATALOG[name].stack.split()]
    assert CATALOG[name].layer.input_names == tuple(names)


def test_the_td_loss_serves_one_critic_as_it_does_several():
    loss, errors = jax.jit(losses.TDLoss(losses.HuberError())), BATCH["td_errors"]
    each = [loss((errors[..., i], MASK)) for i in range(3)]
    assert loss((errors[..., :1], MASK)) == pytest.approx(each[0])
    assert loss((errors, MASK)) == pytest.approx(np.mean(each))
    with pytest.raises(UsageError, match="td_error must map the errors"):
        losses.TDLoss(tl.Dup())


def test_the_gaussian_cost_is_least_where_the_variance_is_the_squared_error():
    log_variances = np.linspace(-20, 3, 2301)
    for error, variance in [(2.0, 4.0), (0.0, 0.0)]:
        costs = losses.GaussianNLLError()((np.full(2301, error), log_variances))
        assert np.exp(log_variances[np.argmin(costs)]) == pytest.approx(variance, abs=0.03)
        assert costs.min() >= 0.5 * np.log(1e-4) - 1e-5


@pytest.mark.parametrize(("reduction", "slow"), [("min", min), ("median", np.median)])
def test_each_subset_of_an_ensemble_is_as_likely_and_serves_a_whole_batch(reduction, slow):
    values = np.float32([[1, 2, 4, 8], [80, 40, 20, 10]])
    assert losses.reduce_ensemble(values, reduction, None, KEY).tolist() == list(map(slow, values))
    draw = jax.jit(jax.vmap(lambda key: losses.reduce_ensemble(values, reduction, 2, key)))
    counts = collections.Counter(map(tuple, draw(jax.random.split(KEY, 3000)).tolist()))
    pairs = itertools.combinations(range(4), 2)
    expected = {tuple(slow(row[list(pair)]) for row in values): 500 for pair in pairs}
    assert counts == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_the_e_step_minimises_the_dual_whatever_the_scale_and_the_padding(scale):
    q_values = scale * (normal(*MASK.shape, 5) + 3)
    q_values[MASK == 0] = np.nan
    weights, temperature = jax.jit(losses.mpo_weights)(q_values, MASK, 0.1)
    scaled = np.float64(q_values[MASK != 0]) / scale

    def dual(eta):
        return eta * 0.1 + eta * np.mean(special.logsumexp(scaled / eta, axis=1, b=1 / 5))

    best = optimize.minimize_scalar(dual, bounds=(0.01, 100)).x
    assert temperature == pytest.approx(scale * best, rel=1e-3)
    assert_close(np.asarray(weights)[MASK != 0], special.softmax(scaled / best, axis=1), 1e-3)


def test_the_e_step_is_uniform_for_equal_values_and_passes_no_gradient():
    def first_weight(q_values):
        return losses.mpo_weights(q_values, np.ones((1, 1)), 0.1)[0][0, 0, 0]

    measure = jax.jit(jax.value_and_grad(first_weight))
    assert measure(np.full((1, 1, 4), 7.0))[0] == 0.25
    assert not measure(normal(1, 1, 4))[1].any()


def test_each_decoupled_kl_sees_only_its_parameter_and_sums_over_dimensions_before_squashing():
    squashed, plain = (Gaussian((2,), learn_std="log", squash=x) for x in (True, False))
    inputs, targets = 2 * normal(2, 3, 1, 4)
    mean_moved = np.concatenate([inputs[..., :2], targets[..., 2:]], axis=-1)
    std_moved = np.concatenate([targets[..., :2], inputs[..., 2:]], axis=-1)
    expected = jax.jit(lambda: (plain.kl(targets, mean_moved), plain.kl(targets, std_moved)))()
    assert_close(jax.jit(lambda: losses.decoupled_kl(squashed, inputs, targets))(), expected, 1e-4)


def test_mpo_refuses_weights_that_would_broadcast_against_the_samples():
    entry = CATALOG["MPOFitLoss"]
    with pytest.raises(UsageError, match="shape"):
        entry.layer(entry.inputs(BATCH | {"sample_weights": BATCH["sample_weights"][..., :1]}))


@pytest.mark.parametrize(
    ("aggregate", "expected"),
    [
        ("mean", 1000 + 0.75 * 2),
        ("max", 1002),
        ("softmax", 1000 + 2 * 0.75 * np.exp(4) / (0.25 + 0.75 * np.exp(4))),
        ("logsumexp", 1000 + 0.5 * np.log(0.25 + 0.75 * np.exp(4))),
    ],
)
def test_aggregates_of_listed_actions_equal_those_of_samples_in_proportion(aggregate, expected):
    listed = np.float32([1000, 1002]), np.log([0.25, 0.75])
    drawn = np.float32([1002, 1000, 1002, 1002]), np.log([0.25] * 4)
    for q_values, log_shares in (listed, drawn):
        value = losses.aggregate_q_values(q_values, log_shares, aggregate, temperature=0.5)
        assert value == pytest.approx(expected, abs=1e-3)


def test_reweighting_survives_a_ratio_that_would_overflow():
    inputs = np.float32([[[-1, -2]], [[0, 0]], [[-500, -2]], [[1, 1]]])
    assert losses.SamplingAWRLoss(1, 20, reweight=True)(tuple(inputs)) == pytest.approx(1)
