"""The heads' means and errors, by values that are worked out by hand or by plain loops."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

from trax_rl_ext import value_heads
from trax_rl_ext.errors import UsageError


def one_step(*arrays):
    return tuple(jnp.asarray(x, jnp.float32)[None, None] for x in arrays)


def target_chances(pair, n, *fields):
    """At even logits, the gradient of a cross-entropy is 1/n less the target's chances."""
    (logits,) = one_step(np.zeros(n))
    return 1 / n - jax.grad(lambda x: pair.error((x, *one_step(*fields))).sum())(logits)[0, 0]


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.5, 0.5, [0, 0.45, 0.55]),
        (0.0, 1.0, [0.2, 0.5, 0.3]),  # All of it lands exactly on atoms.
        (-0.25, 0.0, [0.25, 0.75, 0]),
        (7.0, 0.9, [0, 0, 1]),
    ],
)
def test_c51_projects_the_moved_distribution(reward, discount, expected):
    chances, mean = np.array([0.2, 0.5, 0.3]), 0.1
    fields = np.log(chances), reward + discount * mean, discount
    found = target_chances(value_heads.categorical(-1, 1, 3), 3, *fields)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_projection_keeps_the_mass_and_the_mean():
    random, atoms = np.random.default_rng(0), np.linspace(-3, 5, 9, dtype=np.float32)
    places, chances = random.uniform(-3, 5, (4, 7)), random.dirichlet(np.ones(7), 4)
    found = np.asarray(value_heads.projected(jnp.array(places), jnp.array(chances), atoms))
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(found @ atoms, (places * chances).sum(axis=1), rtol=1e-4)


@pytest.mark.parametrize(("target", "centre"), [(0.7, 0.7), (1e6, 4)])
def test_hl_gauss_spreads_a_target_over_the_bins_however_far_it_is(target, centre):
    masses = np.diff(stats.norm(centre, 0.75 * 2).cdf([-4, -2, 0, 2, 4]))
    found = target_chances(value_heads.hl_gauss(-4, 4, 4), 4, target)
    np.testing.assert_allclose(found, masses / masses.sum(), atol=1e-6)


def test_the_heads_give_the_means():
    (outputs,) = one_step(np.log([0.25, 0.75]))
    pairs = (
        value_heads.categorical(0, 4, 2),
        value_heads.hl_gauss(0, 4, 2),
        value_heads.quantiles(2),
    )
    means = [pair.head(outputs).item() for pair in pairs]
    assert means == pytest.approx([3, 2.5, float(outputs.mean())])


def test_the_quantile_error_of_each_critic_agrees_with_loops():
    random = np.random.default_rng(0)
    ours, ahead = 2 * random.normal(size=(2, 3)), random.normal(size=3)
    expected = np.zeros(2)
    for critic, i, j in itertools.product(range(2), range(3), range(3)):
        error = 0.3 + 0.9 * ahead[j] - ours[critic, i]
        expected[critic] += abs((i + 0.5) / 3 - (error < 0)) * special.huber(0.8, error) / 3
    fields = one_step(ours, ahead, 0.3 + 0.9 * ahead.mean(), 0.9)
    np.testing.assert_allclose(value_heads.quantiles(3, 0.8).error(fields)[0, 0], expected, 1e-5)


def test_quantiles_recover_those_of_a_known_distribution():
    pair, rule = value_heads.quantiles(4, 0.01), optax.adam(optax.linear_schedule(0.1, 0, 300))
    samples = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    fields = one_step(samples, 0, 1)

    def step(carry, _):
        gradient = jax.grad(lambda x: pair.error((x, *fields)).sum())(carry[0])
        change, slots = rule.update(gradient, carry[1])
        return (carry[0] + change, slots), None

    start = jnp.zeros((1, 1, 4))
    (found, _), _ = jax.lax.scan(step, (start, rule.init(start)), length=300)
    np.testing.assert_allclose(found[0, 0], stats.norm.ppf([1 / 8, 3 / 8, 5 / 8, 7 / 8]), atol=0.02)


def test_an_empty_support_is_refused():
    for arguments in [(1, 1, 5), (0, 1, 1)]:
        with pytest.raises(UsageError, match="v_min below v_max and at least two"):
            value_heads.categorical(*arguments)
