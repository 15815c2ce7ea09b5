import jax
import numpy as np
import pytest
from scipy import special, stats

from tests.layers.samples import KEY, assert_close, normal
from trax_rl_ext.distributions import Categorical
from trax_rl_ext.errors import UsageError

SIZES = {"one": np.array(4), "equal": np.array([3, 3]), "unequal": np.array([[2, 4], [1, 3]])}


def probabilities(inputs, sizes):
    """Returns one vector for each choice."""
    logits = inputs.astype(float).reshape(sizes.size, -1)
    return [special.softmax(row[:size]) for row, size in zip(logits, sizes.flat, strict=True)]


@pytest.mark.parametrize("sizes", SIZES.values(), ids=SIZES)
def test_formulas_agree_with_scipy(sizes):
    distribution = Categorical(sizes, sizes.shape)
    inputs, others = 2 * normal(2, 5, distribution.n_inputs)
    points = np.random.default_rng(0).integers(sizes, size=(5, *sizes.shape))

    @jax.jit
    def compute(inputs):
        return (
            distribution.log_prob(inputs, points),
            distribution.entropy(inputs),
            distribution.kl(inputs, others),
            distribution.mode(inputs),
        )

    for i, actual in enumerate(zip(*jax.device_get(compute(inputs)), strict=True)):
        ps, qs = probabilities(inputs[i], sizes), probabilities(others[i], sizes)
        expected = (
            sum(np.log(p[choice]) for p, choice in zip(ps, points[i].flat, strict=True)),
            sum(map(stats.entropy, ps)),
            sum(map(stats.entropy, ps, qs)),
            np.reshape([p.argmax() for p in ps], sizes.shape),
        )
        assert_close(actual, expected)


@pytest.mark.parametrize("temperature", [1.0, 2.5])
def test_samples_are_independent_and_follow_the_tempered_probabilities(temperature):
    sizes, inputs, n_samples = np.array([2, 3]), normal(6), 20_000
    sample = jax.jit(lambda x: Categorical(sizes, (2,)).sample(x, temperature, KEY))
    first, second = np.asarray(sample(np.tile(inputs, (n_samples, 1)))).T
    assert (first.max(), second.max()) == (1, 2)
    expected = n_samples * np.outer(*probabilities(inputs / temperature, sizes)).ravel()
    assert stats.chisquare(np.bincount(3 * first + second), expected).pvalue > 1e-6


@pytest.mark.parametrize("logit", [-np.inf, -1e30, -1e4])
def test_a_category_that_a_network_rules_out_leaves_everything_finite(logit):
    distribution = Categorical(3)

    def total(x):
        return distribution.entropy(x) + distribution.log_prob(x, 0) + distribution.kl(x, x)

    value, gradient = jax.jit(jax.value_and_grad(total))(np.float32([0, 0, logit]))
    assert_close((value, gradient), (0, np.array([0.5, -0.5, 0])))


def test_unused_logits_get_no_gradient():
    distribution = Categorical(np.array([2, 3]), (2,))
    gradient = jax.jit(jax.grad(distribution.entropy))(normal(6))
    assert (np.asarray(gradient) != 0).tolist() == [True, True, False, True, True, True]


@pytest.mark.parametrize("n_categories", [0, np.array([2, 0]), np.array([2, 3, 4])], ids=str)
def test_impossible_sizes_are_refused(n_categories):
    with pytest.raises(UsageError, match=r"Categorical\.n_categories must be"):
        Categorical(n_categories, (2,))
