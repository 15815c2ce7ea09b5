import jax
import numpy as np
import pytest

from tests.layers.samples import assert_close
from tests.models.samples import OBSERVATIONS, STEPS, run, shapes_of
from trax_rl_ext import layers as tl
from trax_rl_ext import models
from trax_rl_ext.distributions import Categorical, Gaussian
from trax_rl_ext.errors import UsageError

CHOICE = Categorical(5)
for_each_head = pytest.mark.parametrize(
    "build",
    [lambda **options: models.Policy(CHOICE, **options), models.Value],
    ids=["policy", "value"],
)


def body():
    return [tl.Dense(6), tl.Tanh()]


@pytest.mark.parametrize(
    ("learn_std", "n_outputs", "n_units"),
    [(None, 2, 2), ("free", 4, 2), ("log", 4, 4), ("separate", 4, 4), ("shared", 3, 3)],
)
def test_the_distribution_decides_the_size_of_the_head(learn_std, n_outputs, n_units):
    policy = models.Policy(Gaussian((2,), learn_std=learn_std))
    assert shapes_of(policy) == ((2, 3, n_outputs), [(4, n_units)])


@for_each_head
def test_a_network_is_normalizer_body_and_head_and_exposes_its_features(build):
    model = build(body=body, normalizer=tl.Negate)
    result, (kernel, bias, head_kernel, head_bias) = run(model)
    features = np.tanh(-OBSERVATIONS @ kernel + bias)
    assert len(model.sublayers) == 3
    assert_close(result.exposed, {"features": features})
    assert_close(result.outputs, features @ head_kernel + head_bias)


@for_each_head
def test_the_head_takes_a_range_before_an_initializer(build):
    ones = tl.ConstantInitializer(1)
    assert (run(build(head_initializer=ones))[1][0] == 1).all()
    kernel = run(build(head_initializer=ones, head_init_range=0.01))[1][0]
    assert 0 < np.abs(kernel).max() <= 0.01


@for_each_head
def test_batch_axes_merges_batch_and_time_for_the_body(build):
    seen = []
    spy = tl.Fn("Spy", lambda x: seen.append(x.shape) or x)
    outputs, _ = shapes_of(build(body=spy, batch_axes=1))
    assert (set(seen), outputs[:2]) == ({(6, 4)}, (2, 3))


def test_a_free_std_is_a_weight_of_the_policy_that_gradients_reach():
    distribution = Gaussian((2,), 0.5, "free")
    policy = models.Policy(distribution)
    result, weights = run(policy)
    assert_close(weights[-1], np.zeros(2))
    assert not result.outputs[..., 2:].any()
    network = tl.Network(policy)

    def entropy(weights):
        variables = result.variables._replace(weights=weights)
        outputs = network.apply(variables, OBSERVATIONS, steps=STEPS).outputs
        return distribution.entropy(outputs).mean()

    gradients = jax.jit(jax.grad(entropy))(result.variables.weights)
    assert_close([x for x in jax.tree.leaves(gradients) if np.any(x)], [np.ones(2)])


def test_a_joint_body_feeds_both_heads():
    result, weights = run(models.PolicyAndValue(CHOICE, body, normalizer=tl.Negate))
    kernel, bias, policy_kernel, policy_bias, value_kernel, value_bias = weights
    features = np.tanh(-OBSERVATIONS @ kernel + bias)
    expected = (features @ policy_kernel + policy_bias, features @ value_kernel + value_bias)
    assert_close(result.outputs, expected)


def test_separate_bodies_have_their_own_weights_and_one_normalizer():
    result, weights = run(models.PolicyAndValue(CHOICE, body, normalizer=tl.Negate, joint=False))
    assert (weights[0] != weights[4]).all()
    for outputs, own in zip(result.outputs, (weights[:4], weights[4:]), strict=True):
        assert_close(outputs, np.tanh(-OBSERVATIONS @ own[0] + own[1]) @ own[2] + own[3])


@pytest.mark.parametrize("made", [tl.Dense(6), body()], ids=["layer", "list"])
def test_separate_bodies_cannot_be_one_layer(made):
    with pytest.raises(UsageError, match="would be shared by policy and value"):
        models.PolicyAndValue(CHOICE, made, joint=False)


def test_each_top_may_have_layers_of_its_own():
    model = models.PolicyAndValue(
        CHOICE,
        body,
        policy_top=lambda distribution: models.Policy(distribution, tl.Dense(7)),
        value_top=lambda mode: models.Value(tl.Dense(8), mode=mode),
    )
    assert shapes_of(model)[1] == [(4, 6), (6, 7), (7, 5), (6, 8), (8, 1)]
