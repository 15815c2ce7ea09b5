"""Fisher-vector products and the trust region step, against dense matrices and a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from tests.layers.samples import normal
from trax_rl_ext import core, losses, lr_schedules, optimizers
from trax_rl_ext.core.natural_gradient import NaturalGradient
from trax_rl_ext.core.objective import Evaluation
from trax_rl_ext.distributions import Categorical, Gaussian

MASK = np.float32([[1, 1, 1], [1, 1, 0]])
IS_REAL = MASK != 0
INPUTS = np.where(IS_REAL[..., None], normal(2, 3, 2), 1e3).astype(np.float32)
START = 0.3 * normal(2, 4, seed=1)
ACTIONS, ADVANTAGES = np.array([[0, 3, 1], [2, 0, 0]]), normal(2, 3, seed=2)
CHOICE, DAMPING, MAX_KL = Categorical(4), 0.01, 0.01
OTHER = core.GradientStep("other", optimizers.SGD(), lr_schedules.constant(0.5))


def choice_fisher(logits):
    chances = special.softmax(logits)
    return np.diag(chances) - np.outer(chances, chances)


def gaussian_fisher(inputs):
    """Summed over the two dimensions of an action, not averaged."""
    return np.diag([*np.exp(-2 * inputs[2:]), 2, 2])


def dense_fisher(of_outputs):
    each = [np.kron(np.outer(x, x), of_outputs(x @ START)) for x in INPUTS[IS_REAL].astype(float)]
    return np.mean(each, axis=0) + DAMPING * np.eye(START.size)


def linear_policy(cost):
    def loss(weights):
        weights = {"w": 1.0} | weights
        outputs = INPUTS @ weights["policy"]
        return cost(outputs, weights), Evaluation({}, {"dist_inputs": outputs, "mask": MASK}, {})

    return loss


def surrogate(outputs, weights=None):
    new, old = (CHOICE.log_prob(x, ACTIONS) for x in (outputs, INPUTS @ START))
    return losses.SurrogateLoss()((new, ADVANTAGES, old, MASK))


def step(cost, **more_weights):
    natural = NaturalGradient(CHOICE, DAMPING, 20)
    rule = core.TrustRegionStep(natural, MAX_KL, 10, 0.8, frozenset(["policy"]), OTHER)
    weights = {"policy": START, **more_weights}
    return jax.jit(lambda x: rule.step(linear_policy(cost), x, rule.init(x), jnp.int32(0)))(weights)


def slow_kl(kernel):
    old, new = (special.softmax(INPUTS[IS_REAL] @ x, axis=-1) for x in (START, kernel))
    return special.rel_entr(old, new).sum(axis=-1).mean()


@pytest.mark.parametrize(
    ("distribution", "of_outputs"),
    [(CHOICE, choice_fisher), (Gaussian((2,), learn_std="log"), gaussian_fisher)],
    ids=["categorical", "gaussian"],
)
def test_the_product_is_that_with_the_fisher_matrix(distribution, of_outputs):
    def multiply(vector):
        natural, loss = NaturalGradient(distribution, DAMPING, 1), linear_policy(lambda *_: 0.0)
        return natural.fisher_product(loss, {"policy": START})({"policy": vector})["policy"]

    vector = normal(2, 4, seed=3)
    expected = dense_fisher(of_outputs) @ vector.ravel()
    assert jax.jit(multiply)(vector).ravel() == pytest.approx(expected, abs=1e-5)


def overshooting(outputs, weights):
    """Its minimum is far nearer than the bound on the KL."""
    return surrogate(outputs) + 3 * jnp.sum((weights["policy"] - START) ** 2)


@pytest.mark.parametrize(("cost", "is_shortened"), [(surrogate, False), (overshooting, True)])
def test_the_step_is_the_longest_that_lowers_the_loss_within_the_bound(cost, is_shortened):
    def loss(kernel):
        return cost(INPUTS @ kernel, {"policy": kernel})

    fisher = dense_fisher(choice_fisher)
    direction = np.linalg.solve(fisher, jax.jit(jax.grad(loss))(START).ravel())
    full = direction.reshape(2, 4) * np.sqrt(2 * MAX_KL / (direction @ fisher @ direction))
    fraction = next(
        fraction
        for fraction in 0.8 ** np.arange(11)
        if loss(START - fraction * full) < loss(START) and slow_kl(START - fraction * full) < MAX_KL
    )
    taken = step(cost)
    assert (fraction < 1) == is_shortened
    assert taken.weights["policy"] == pytest.approx(START - fraction * full, abs=1e-3)
    assert taken.logs["step_fraction"] == pytest.approx(fraction)
    assert taken.logs["kl"] == pytest.approx(slow_kl(taken.weights["policy"]), rel=1e-3)


def test_a_step_whose_kl_outgrows_its_quadratic_model_is_shortened():
    """Only log σ is learned. Lowering it by x gives a KL of (exp(2x) − 1) / 2 − x, not x²."""

    def loss(weights):
        outputs = jnp.array([[[0, weights["log_std"]]]])
        fields = {"dist_inputs": outputs, "mask": jnp.ones((1, 1))}
        return weights["log_std"], Evaluation({}, fields, {})

    natural = NaturalGradient(Gaussian((), learn_std="log"), 1e-9, 5)
    rule = core.TrustRegionStep(natural, 1.0, 10, 0.8, frozenset(["log_std"]), OTHER)
    taken = jax.jit(lambda x: rule.step(loss, x, {}, jnp.int32(0)))({"log_std": 0.0})
    # At x = 0.8 the KL is 1.18.
    assert taken.weights["log_std"] == pytest.approx(-0.64)
    assert taken.logs["kl"] == pytest.approx(np.expm1(1.28) / 2 - 0.64, rel=1e-5)


@pytest.mark.parametrize(
    "cost",
    [lambda outputs: 0 * surrogate(outputs), surrogate],
    ids=["no gradient", "no length helps"],
)
def test_a_failed_search_keeps_the_policy_but_steps_the_weights_of_losses(cost):
    def total(outputs, weights):
        return cost(outputs) + 1e6 * jnp.sum((weights["policy"] - START) ** 2) + weights["w"]

    taken = step(total, w=jnp.ones(()))
    assert np.array_equal(taken.weights["policy"], START)
    assert (taken.logs["step_fraction"], taken.logs["kl"], taken.weights["w"]) == (0, 0, 0.5)
