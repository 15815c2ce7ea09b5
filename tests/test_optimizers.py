import gin
import jax
import numpy as np
import optax
import pytest

from tests.layers.samples import assert_close, normal
from trax_rl_ext import optimizers
from trax_rl_ext.errors import UsageError

WEIGHTS = normal(5)
# Some are longer than the limit of 2 that the tests set, and some are shorter.
GRADIENTS = normal(6, 5, seed=1) * np.array([[3], [0.1], [1], [5], [0], [0.3]], np.float32)
RATES = [0.1, 0.05, 0.2, 0.0, 0.1, 0.3]


def as_tree(vector):
    return {"kernel": vector[:4].reshape(2, 2), "bias": (vector[4],)}


def sgd():
    return lambda gradient: gradient


def momentum(mass, nesterov):
    velocity = 0

    def direction(gradient):
        nonlocal velocity
        velocity = mass * velocity + gradient
        return mass * velocity + gradient if nesterov else velocity

    return direction


def rms_prop(gamma, eps):
    square = 1

    def direction(gradient):
        nonlocal square
        square = gamma * square + (1 - gamma) * gradient**2
        return gradient / (np.sqrt(square) + eps)

    return direction


def adam(b1, b2, eps):
    mean = square = count = 0

    def direction(gradient):
        nonlocal mean, square, count
        mean = b1 * mean + (1 - b1) * gradient
        square = b2 * square + (1 - b2) * gradient**2
        count += 1
        return mean / (1 - b1**count) / (np.sqrt(square / (1 - b2**count)) + eps)

    return direction


CASES = {
    "sgd": (optimizers.SGD, {}, sgd, 0),
    "momentum_defaults": (optimizers.Momentum, {}, lambda: momentum(0.9, True), 1e-5),
    "momentum": (
        optimizers.Momentum,
        {"mass": 0.5, "nesterov": False, "weight_decay_rate": 0.1},
        lambda: momentum(0.5, False),
        0.1,
    ),
    "rms_prop_defaults": (optimizers.RMSProp, {}, lambda: rms_prop(0.9, 1e-8), 0),
    "rms_prop": (optimizers.RMSProp, {"gamma": 0.5, "eps": 0.3}, lambda: rms_prop(0.5, 0.3), 0),
    "adam_defaults": (optimizers.Adam, {}, lambda: adam(0.9, 0.999, 1e-5), 1e-5),
    "adam": (
        optimizers.Adam,
        {"b1": 0.5, "b2": 0.8, "eps": 0.3, "weight_decay_rate": 0.1},
        lambda: adam(0.5, 0.8, 0.3),
        0.1,
    ),
    "any_from_optax": (
        optimizers.Optimizer,
        {"transformation": optax.adam, "weight_decay_rate": 0.2},
        lambda: adam(0.9, 0.999, 1e-8),
        0.2,
    ),
}


@pytest.mark.parametrize("limit", [None, 2.0])
@pytest.mark.parametrize(("factory", "options", "slow", "decay"), CASES.values(), ids=CASES)
def test_steps_agree_with_a_loop(factory, options, slow, decay, limit):
    optimizer = factory(clip_grad_norm=limit, **options)
    step = jax.jit(lambda gradients, *rest: optimizer.update(optimizer.clip(gradients), *rest))
    weights = as_tree(WEIGHTS)
    slots = optimizer.init(weights)
    expected, direction = WEIGHTS.astype(float), slow()
    for gradient, rate in zip(GRADIENTS, RATES, strict=True):
        weights, slots = step(as_tree(gradient), weights, slots, rate)
        if limit and np.linalg.norm(gradient) > limit:
            gradient = gradient * limit / np.linalg.norm(gradient)
        expected = (1 - decay) * expected - rate * direction(gradient.astype(float))
        assert_close(weights, as_tree(expected))


def test_clipping_measures_all_gradients_together():
    clip = optimizers.SGD(clip_grad_norm=1).clip
    assert_close(clip((np.float32(3), np.float32(-4))), (0.6, -0.8))
    assert_close(clip((np.float32(0.3), np.float32(0))), (0.3, 0))


def test_gin_sets_the_arguments():
    gin.parse_config(["Adam.learning_rate = 0.5", "Adam.clip_grad_norm = 3"])
    optimizer = optimizers.Adam()
    assert (optimizer.learning_rate, optimizer.clip_grad_norm) == (0.5, 3)


@pytest.mark.parametrize(
    ("factory", "name", "value"),
    [
        (optimizers.Adam, "learning_rate", -1),
        (optimizers.Adam, "eps", 0),
        (optimizers.Momentum, "weight_decay_rate", 2),
        (optimizers.RMSProp, "gamma", "high"),
        (optimizers.SGD, "clip_grad_norm", 0),
        (optimizers.Optimizer, "transformation", optax.adam(0.1)),
    ],
)
def test_impossible_arguments_are_refused(factory, name, value):
    with pytest.raises(UsageError, match=f"{factory.__name__}.{name} must be"):
        factory(**{name: value})


def test_adafactor_follows_its_definition():
    optimizer = optimizers.Adafactor(do_momentum=True, beta1=0.5, weight_decay_rate=0.1)
    ours = weights = normal(3, 4)
    slots, rows, columns, velocity = optimizer.init(weights), 0, 0, 0
    for step, gradient in enumerate(normal(5, 3, 4, seed=2) * np.arange(1, 6)[:, None, None]):
        ours, slots = optimizer.update(np.float32(gradient), ours, slots, 0.2)
        share = (step + 1) ** -0.8
        rows += share * ((gradient**2).mean(axis=1) - rows)
        columns += share * ((gradient**2).mean(axis=0) - columns)
        direction = gradient / np.sqrt(np.outer(rows, columns) / rows.mean())
        direction /= max(1, np.sqrt(np.mean(direction**2)))
        velocity = (velocity + 0.2 * np.sqrt(np.mean(weights**2)) * direction) / 2
        weights = 0.9 * weights - velocity
        assert_close(ours, weights)


def test_the_norm_is_that_of_all_numbers_in_one_vector():
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in [(), (0,), (3,), (40, 50)]]
    expected = np.linalg.norm(np.concatenate([np.ravel(array) for array in arrays]))
    np.testing.assert_allclose(jax.jit(optimizers.norm)(arrays), expected, rtol=1e-6)
