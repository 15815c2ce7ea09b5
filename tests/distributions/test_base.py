import json

import jax
import numpy as np
import pytest

from tests.layers.samples import KEY, assert_close, normal
from trax_rl_ext import serialization
from trax_rl_ext.distributions import Categorical, Gaussian, LogLoss
from trax_rl_ext.errors import UsageError

DISTRIBUTIONS = {
    "categorical": Categorical(np.array([2, 3]), (2,)),
    "gaussian": Gaussian((2,), 0.5, "log", fit_to_bounds=True, bounds=(-2, np.array([4, np.inf]))),
}
POINTS = np.random.default_rng(0).integers(2, size=(8, 5, 2))


@pytest.fixture(params=DISTRIBUTIONS)
def distribution(request):
    return DISTRIBUTIONS[request.param]


@pytest.fixture
def inputs(distribution):
    return normal(8, 5, distribution.n_inputs)


def test_zero_temperature_and_zero_noise_give_the_mode(distribution, inputs):
    @jax.jit
    def greedy_points(inputs):
        noise = 0 * distribution.noise(KEY, (8, 5))
        return (
            distribution.mode(inputs),
            distribution.sample(inputs, temperature=0),
            distribution.sample_with(inputs, noise),
        )

    mode, *others = greedy_points(inputs)
    assert_close(others, [mode, mode])


def test_samples_repeat_with_a_key_and_differ_without(distribution, inputs):
    assert_close(distribution.sample(inputs, rng=KEY), distribution.sample(inputs, rng=KEY))
    assert np.any(distribution.sample(inputs) != distribution.sample(inputs))


def test_sampling_under_jit_needs_a_key(distribution, inputs):
    with pytest.raises(UsageError, match="needs rng="):
        jax.jit(distribution.sample)(inputs)


def test_log_loss_is_minus_the_weighted_sum_over_real_steps(distribution, inputs):
    weights = np.maximum(normal(8, 5), 0)
    expected = -np.sum(weights * jax.jit(distribution.log_prob)(inputs, POINTS))
    # A copy, since JAX may still be reading `inputs`.
    inputs = np.where(weights[..., None] == 0, np.nan, inputs)
    assert_close(jax.jit(LogLoss(distribution))((inputs, POINTS, weights)), expected)


def test_a_description_rebuilds_the_distribution(distribution, inputs):
    text = json.dumps(serialization.describe(distribution), allow_nan=False)
    rebuilt = serialization.rebuild(json.loads(text))
    assert_close(*(jax.jit(d.log_prob)(inputs, POINTS) for d in (rebuilt, distribution)))


def test_points_that_would_broadcast_are_refused(distribution, inputs):
    with pytest.raises(UsageError, match=r"takes points of shape \(8, 5, 2\), but got \(8, 5, 1\)"):
        distribution.log_prob(inputs, POINTS[..., :1])


def test_the_wrong_number_of_inputs_is_refused(distribution, inputs):
    with pytest.raises(UsageError, match=rf"inputs of shape \[\.\.\., {distribution.n_inputs}\]"):
        distribution.entropy(inputs[..., 1:])
