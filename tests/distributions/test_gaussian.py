import math

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from tests.layers.samples import KEY, assert_close, normal
from trax_rl_ext.distributions import Gaussian
from trax_rl_ext.errors import UsageError

BOUNDS = LOW, HIGH = np.array([-1.0, 2.0]), np.array([5.0, 3.0])
CENTRE, RADIUS = np.array([2, 2.5]), np.array([3, 0.5])


def softplus(x):
    return np.logaddexp(0, x)


# Options, the number of inputs, and (mean, σ) given the first two inputs and the rest.
HEADS = {
    "fixed": ({"std": 0.3}, 2, lambda m, x: (m, 0.3)),
    "free": ({"std": 0.3, "learn_std": "free"}, 4, lambda m, x: (m, 0.3 * np.exp(x))),
    "log": ({"std": 2, "learn_std": "log"}, 4, lambda m, x: (m, 2 * np.exp(x))),
    "separate": ({"std": 0.3, "learn_std": "separate"}, 4, lambda m, x: (m, softplus(x + 0.3))),
    "shared": ({"learn_std": "shared"}, 3, lambda m, x: (m, softplus(x + 1))),
    "limits": (
        {"learn_std": "log", "log_std_limits": (-0.5, 0.2)},
        4,
        lambda m, x: (m, np.exp(np.clip(x, -0.5, 0.2))),
    ),
    "tanh": ({"mean_activation": "tanh", "mean_scale": 3}, 2, lambda m, x: (3 * np.tanh(m), 1)),
    "sigmoid": ({"mean_activation": "sigmoid"}, 2, lambda m, x: (special.expit(m), 1)),
    "softplus": ({"mean_activation": "softplus"}, 2, lambda m, x: (softplus(m), 1)),
    "scales": ({"mean_scale": [2, -1]}, 2, lambda m, x: (m * [2, -1], 1)),
    "bounds_alone": ({"bounds": BOUNDS}, 2, lambda m, x: (m, 1)),
    "fit_to_bounds": (
        {"std": 0.5, "fit_to_bounds": True, "bounds": BOUNDS},
        2,
        lambda m, x: (CENTRE + RADIUS * m, 0.5 * RADIUS),
    ),
    "fit_only_where_bounded": (
        {"fit_to_bounds": True, "bounds": (LOW, [5, np.inf])},
        2,
        lambda m, x: (m * [3, 1] + [2, 3], np.array([3, 1])),
    ),
    "fit_to_no_range_or_the_widest": (
        {"fit_to_bounds": True, "bounds": ([4, -3.4e38], [4, 3.4e38])},
        2,
        lambda m, x: (np.add(m, [4, 0]), 1),
    ),
}


def numerical_kl(p, q):
    """Integrates over each dimension on a grid, and sums."""
    points = p.mean() + p.std() * np.linspace(-8, 8, 201)[:, None, None]
    integrand = p.pdf(points) * (p.logpdf(points) - q.logpdf(points))
    return integrate.trapezoid(integrand, points, axis=0).sum(axis=-1)


@pytest.mark.parametrize(("options", "n_inputs", "parameters"), HEADS.values(), ids=HEADS)
def test_every_head_agrees_with_scipy(options, n_inputs, parameters):
    distribution = Gaussian((2,), **options)
    assert distribution.n_inputs == n_inputs
    inputs, others = normal(2, 6, n_inputs)
    points, noise = normal(2, 6, 2, seed=1)
    p, q = (stats.norm(*parameters(x[:, :2], x[:, 2:])) for x in np.float64([inputs, others]))

    @jax.jit
    def compute(inputs):
        return {
            "log_prob": distribution.log_prob(inputs, points),
            "entropy": distribution.entropy(inputs),
            "kl": distribution.kl(inputs, others),
            "mode": distribution.mode(inputs),
            "action": distribution.to_action(distribution.sample_with(inputs, noise)),
        }

    expected = {
        "log_prob": p.logpdf(points).sum(axis=-1),
        "entropy": p.entropy().sum(axis=-1),
        "kl": numerical_kl(p, q),
        "mode": p.mean(),
        "action": p.mean() + p.std() * noise,
    }
    assert_close(compute(inputs), expected)


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_points_may_have_any_shape(shape):
    distribution, size = Gaussian(shape, learn_std="log"), math.prod(shape)
    inputs, points = normal(4, 5, 2 * size), normal(4, 5, *shape, seed=1)
    each = stats.norm(inputs[..., :size], np.exp(inputs[..., size:]))
    expected = each.logpdf(points.reshape(4, 5, size)).sum(axis=-1)
    assert_close(jax.jit(distribution.log_prob)(inputs, points), expected)
    assert jax.eval_shape(lambda: distribution.sample(inputs, rng=KEY)).shape == points.shape


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_samples_are_normal_and_independent(temperature):
    inputs = np.tile(np.float32([1, -2, -1, 0.5]), (20_000, 1))
    sample = jax.jit(lambda x: Gaussian((2,), learn_std="log").sample(x, temperature, KEY))
    first, second = np.asarray(sample(inputs)).T
    assert stats.kstest(first, stats.norm(1, temperature * math.exp(-1)).cdf).pvalue > 1e-6
    assert stats.kstest(second, stats.norm(-2, temperature * math.exp(0.5)).cdf).pvalue > 1e-6
    assert stats.pearsonr(first, second).pvalue > 1e-6


def test_squashed_density_is_the_slope_of_the_actions_distribution_function():
    distribution = Gaussian((2,), 0.7, squash=True, fit_to_bounds=True, bounds=BOUNDS)
    means, points = normal(2, 6, 2)
    actions = CENTRE + RADIUS * np.tanh(points.astype(float))

    def cumulative(actions):
        return stats.norm(means, 0.7).cdf(np.arctanh((actions - CENTRE) / RADIUS))

    densities = (cumulative(actions + 1e-6) - cumulative(actions - 1e-6)) / 2e-6
    assert_close(jax.jit(distribution.to_action)(points), actions)
    assert_close(jax.jit(distribution.log_prob)(means, points), np.log(densities).sum(-1), 1e-4)
    assert_close(jax.jit(distribution.mode)(means), means)


@pytest.mark.parametrize(("std", "tolerance"), [(0.1, 1e-5), (1, 1e-5), (math.exp(2), 0.01)])
def test_squashed_entropy_agrees_with_an_integral(std, tolerance):
    point = stats.norm(0.5, std)
    mean_log_slope = point.expect(
        lambda u: math.log(3 / math.cosh(u) ** 2), lb=0.5 - 9 * std, ub=0.5 + 9 * std
    )
    entropy = jax.jit(Gaussian((), std, squash=True, bounds=(-1, 5)).entropy)(np.float32([0.5]))
    assert_close(entropy, point.entropy() + mean_log_slope, tolerance)


@pytest.mark.parametrize("point", [-1e4, -20, 20, 1e4])
def test_log_prob_is_finite_where_tanh_saturates(point):
    distribution, point = Gaussian((1,), squash=True), np.float32([point])
    value, gradients = jax.jit(jax.value_and_grad(distribution.log_prob, (0, 1)))(point, point)
    # There the slope of tanh is 4·exp(−2|u|).
    assert_close(value, stats.norm.logpdf(0) + 2 * abs(point[0]) - math.log(4))
    assert_close(gradients, (np.zeros(1), 2 * np.sign(point)))


@pytest.mark.parametrize("learn_std", ["free", "log", "separate", "shared"])
def test_learned_std_is_positive_for_negative_inputs_and_gets_a_gradient(learn_std):
    distribution, inputs = Gaussian((1,), learn_std=learn_std), np.float32([0, -3])
    assert 0 < distribution.sample_with(inputs, np.ones(1))[0] < 1
    assert jax.jit(jax.grad(distribution.log_prob))(inputs, np.ones(1))[1] > 0


@pytest.mark.parametrize("learn_std", ["free", "log", "separate", "shared"])
def test_std_reaches_its_lower_limit_with_a_finite_gradient(learn_std):
    distribution = Gaussian((1,), learn_std=learn_std, log_std_limits=(-20, 2))
    entropy, gradient = jax.jit(jax.value_and_grad(distribution.entropy))(np.float32([0, -200]))
    assert_close((entropy, gradient), (stats.norm(0, math.exp(-20)).entropy(), np.zeros(2)))


def test_std_is_not_taken_for_log_std():
    mean, log_std = Gaussian((), std=0.25).mean_and_log_std(np.float32([3]))
    assert_close((mean, log_std), (3, math.log(0.25)))


def test_entropy_grows_by_log_2_per_dimension_when_std_doubles():
    narrow, wide = (Gaussian((3,), std).entropy(np.zeros(3, np.float32)) for std in (1, 2))
    assert_close((narrow, wide - narrow), (1.5 * math.log(2 * math.pi * math.e), 3 * math.log(2)))


def test_kl_is_summed_over_dimensions_not_averaged():
    assert_close(Gaussian((6,)).kl(np.zeros(6, np.float32), np.ones(6, np.float32)), 6 * 0.5)


def test_samples_beyond_the_bounds_are_kept_and_scored_unclipped():
    distribution, mean = Gaussian((), bounds=(-1, 1)), np.zeros(1, np.float32)
    point = distribution.sample_with(mean, np.float32(3))
    assert_close((point, distribution.log_prob(mean, point)), (3, stats.norm.logpdf(3)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"std": 0}, "std must be a number above 0"),
        ({"learn_std": True}, "learn_std must be one of None, 'free'"),
        ({"mean_activation": "relu"}, "mean_activation must be one of"),
        ({"log_std_limits": (2, -20)}, r"log_std_limits must be \(least, greatest\)"),
        ({"log_std_limits": 2}, r"log_std_limits must be \(least, greatest\)"),
        ({"mean_scale": [1, 2, 3]}, "mean_scale must be one number or have the actions' shape"),
        ({"squash": True, "bounds": (0, np.inf)}, "squash needs a finite range"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(UsageError, match=f"Gaussian.{message}"):
        Gaussian((2,), **options)
