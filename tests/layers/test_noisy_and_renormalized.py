"""`NoisyDense` and `BatchRenorm`, against their formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext import core, distributions
from trax_rl_ext import layers as tl

KEY = jax.random.PRNGKey(0)
INPUTS = np.random.default_rng(0).normal(2, 3, (6, 2, 3)).astype(np.float32)


def made(layer, inputs=INPUTS):
    network = tl.Network(layer, "it")
    return network, network.init(tl.Variables({}, {}), inputs, KEY).variables


def test_a_noisy_layer_has_no_noise_in_evaluation_and_one_draw_for_a_batch_in_training():
    same = np.ones((2, 1, 4), np.float32)
    network, variables = made(tl.NoisyDense(3, std=0.4), same)
    kernel, bias, *stds = variables.weights["it"]
    assert np.abs(kernel).max() <= 0.5
    assert all(np.allclose(x, 0.2) for x in stds)
    plain = kernel.sum(axis=0) + bias
    np.testing.assert_allclose(network.apply(variables, same, KEY).outputs[0, 0], plain, rtol=1e-5)

    noisy = jax.vmap(lambda key: network.apply(variables, same, key, "train").outputs[:, 0])
    outputs = np.asarray(noisy(jax.random.split(KEY, 20_000)))
    np.testing.assert_array_equal(outputs[:, 0], outputs[:, 1])
    square = np.sqrt(2 / np.pi)  # The mean of f(ε)², which is that of |ε|.
    np.testing.assert_allclose(outputs[:, 0].mean(axis=0), plain, atol=0.02)
    np.testing.assert_allclose(outputs[:, 0].var(axis=0), 0.04 * square * (4 * square + 1), 0.06)


def test_in_acting_each_environment_has_new_noise_unless_it_is_greedy():
    distribution, observations = distributions.Categorical(2), jnp.ones((3, 4))
    actor = core.Actor(tl.Network(tl.NoisyDense(2), "policy"), distribution)
    variables = actor.init(KEY, observations)

    def outputs(noise):
        return actor.act(variables, {}, observations, jnp.ones(3, bool), noise).dist_inputs[:, 0]

    first, second = (
        distribution.noise(key, (3,)).at[2].multiply(0) for key in jax.random.split(KEY)
    )
    greedy = outputs(jnp.zeros((3, 2)))
    assert len({*greedy.tolist(), outputs(first)[2].item(), outputs(second)[2].item()}) == 1
    assert len({*outputs(first).tolist(), *outputs(second).tolist()}) == 5


@pytest.mark.parametrize(
    ("n_batches", "mean", "variance"),
    [(0, 1.5, 6.0), (10, 1.5, 6.0), (10, -90.0, 400.0), (10, 9.0, 0.1)],
)
def test_renormalisation_agrees_with_its_formula_on_the_real_steps(n_batches, mean, variance):
    network, variables = made(tl.BatchRenorm(n_warmup_batches=10))
    state = jnp.full(3, mean), jnp.full(3, variance), jnp.int32(n_batches)
    variables = tl.Variables({"it": (jnp.full(3, 2.0), jnp.full(3, 0.5))}, {"it": state})
    mask = np.arange(12).reshape(6, 2) != 11
    result = network.apply(variables, INPUTS, mode="train", steps=tl.Steps(mask, mask))

    real, std = INPUTS[mask], np.sqrt(variance + 1e-3)
    own_mean, own_std = real.mean(axis=0), np.sqrt(real.var(axis=0) + 1e-3)
    r, d = np.clip(own_std / std, 1 / 3, 3), np.clip((own_mean - mean) / std, -5, 5)
    r, d = (r, d) if n_batches else (1, 0)
    expected = 2 * (r * (real - own_mean) / own_std + d) + 0.5
    np.testing.assert_allclose(result.outputs[mask], expected, rtol=1e-4, atol=1e-5)
    new_mean, new_variance, _ = result.variables.state["it"]
    np.testing.assert_allclose(new_mean, 0.99 * mean + 0.01 * own_mean, rtol=1e-5)
    np.testing.assert_allclose(new_variance, 0.99 * variance + 0.01 * real.var(axis=0), rtol=1e-5)


def test_after_the_warm_up_both_modes_give_the_same_values_and_other_gradients():
    network, variables = made(tl.BatchRenorm(n_warmup_batches=0))
    variables.state["it"] = (jnp.full(3, 1.5), jnp.full(3, 6.0), jnp.int32(0))

    def run(mode):
        return jax.value_and_grad(lambda x: network.apply(variables, x, mode=mode).outputs.sum())(
            INPUTS
        )

    (in_training, training_gradient), (in_use, gradient) = run("train"), run("eval")
    np.testing.assert_allclose(in_training, in_use, rtol=1e-4)
    np.testing.assert_allclose(training_gradient, 0, atol=1e-5)
    np.testing.assert_allclose(gradient, 6.001**-0.5, rtol=1e-5)
