"""`Memoroid`, and the four models on it against loops over their equations, in complex numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

from tests.layers.samples import KEY, assert_close, normal, random_variables, steps_of
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

EPISODE = normal(7, 3)
sigmoid = scipy.special.expit


def dense(weights, x):
    return x @ weights[0] + weights[1]


def layer_norm(weights, x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-6) * weights[0] + weights[1]


def gated(weights, x):
    values, gates = np.split(dense(weights, x), 2)
    return values * sigmoid(gates)


def slow_ffm(trace, element, mix, gate, skip, norm):
    """As it is defined: elements (S, t), of which the earlier decays for the later one's t."""
    rates, frequencies = element
    decays = np.exp(-np.abs(rates)[None] + 1j * frequencies[:, None])
    for t, x in enumerate(EPISODE):
        state = sum(decays ** (t - s) * gated(trace, EPISODE[s]) for s in range(t + 1)).ravel()
        z, g = dense(mix, np.concatenate([state.real, state.imag])), sigmoid(dense(gate, x))
        yield layer_norm(norm, z * g) + dense(skip, x) * (1 - g)


def slow_block(discretize, factor, first, norm, element, readout, gate):
    decays, b = discretize(*element[:3], element[3] + 1j * element[4])
    c_re, minus_c_im = np.split(readout[0], 2)
    state = 0
    for x in dense(first, EPISODE):
        u = layer_norm(norm, x)
        state = decays * state + u @ b
        y = factor * (state @ (c_re - 1j * minus_c_im)).real + readout[1] * u
        yield x + gated(gate, y * scipy.special.ndtr(y))


def slow_lru(*weights):
    def discretize(nu, theta, log_kappa, b):
        return np.exp(-np.exp(nu) + 1j * np.exp(theta)), np.exp(log_kappa) * b

    return slow_block(discretize, 1, *weights)


def slow_s5(*weights):
    def discretize(log_rates, frequencies, log_steps, b):
        eigenvalues = -np.exp(log_rates) + 1j * frequencies
        decays = np.exp(eigenvalues * np.exp(log_steps))
        return decays, (decays - 1) / eigenvalues * b

    return slow_block(discretize, 2, *weights)


def slow_attention(key, value, query, hidden, output, skip, norm):
    """As attention: a mean of the values so far, weighted by q·k."""

    def positive(x):
        return np.where(x > 0, 1 + x, np.exp(x))

    for t, x in enumerate(EPISODE):
        seen = EPISODE[: t + 1]
        shares = positive(dense(key, seen)) @ positive(dense(query, x))
        attended = np.average(dense(value, seen), axis=0, weights=shares)
        yield layer_norm(norm, dense(output, dense(hidden, attended).clip(0)) + dense(skip, x))


@pytest.mark.parametrize(
    ("layer", "slow"),
    [
        (tl.FFM(4, n_traces=3, n_contexts=2), slow_ffm),
        (tl.LRU(4, state_size=5), slow_lru),
        (tl.S5(4, state_size=5), slow_s5),
        (tl.LinearAttention(4, key_size=2, value_size=5), slow_attention),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_a_model_agrees_with_its_equations(layer, slow):
    network = tl.Network(layer)
    variables = random_variables(network, EPISODE[None])
    leaves = [network.nested(variables, part)[0] for part in layer.walk() if not part.sublayers]
    expected = np.array(list(slow(*filter(len, leaves))))
    outputs = jax.jit(lambda x: network.apply(variables, x).outputs)(EPISODE[None])
    assert_close(outputs[0], expected, tolerance=1e-4)


def first_weights(layer, name):
    """Returns the initial weights of the sublayer with this name, for 64 features."""
    network = tl.Network(layer)
    weights = jax.jit(lambda x: network.init(tl.Variables({}, {}), x, KEY).variables.weights)
    (found,) = [w for path, w in weights(normal(1, 1, 64)).items() if path.endswith(f"{name}.0")]
    return jax.device_get(found)


def test_ffm_starts_with_evenly_spaced_rates_and_periods():
    rates, frequencies = first_weights(tl.FFM(2, n_traces=3, n_contexts=4), "Element")
    assert rates == pytest.approx([1e-6, 0.25, 0.5], abs=1e-6)
    assert 2 * np.pi / frequencies == pytest.approx([1, 334, 667, 1000])


def test_lru_starts_uniform_on_the_disc_with_a_gain_that_keeps_the_variance():
    nu, theta, log_kappa, *b = first_weights(tl.LRU(64, state_size=2000), "Element")
    squares = np.exp(-np.exp(nu)) ** 2
    for uniform in (squares, np.exp(theta) / (2 * np.pi)):
        assert np.quantile(uniform, [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.25, 0.5, 1], abs=0.04)
    assert np.exp(2 * log_kappa) == pytest.approx(1 - squares, abs=1e-5)
    assert np.var(b) == pytest.approx(1 / 128, rel=0.02)


def test_s5_starts_from_one_of_each_pair_of_the_hippo_eigenvalues():
    log_rates, frequencies, log_steps, *_ = first_weights(tl.S5(2, state_size=4), "Element")
    matrix = [
        [np.sign(k - n) * np.sqrt((2 * n + 1) * (2 * k + 1)) / 2 - (n == k) / 2 for k in range(8)]
        for n in range(8)
    ]
    expected = sorted((x for x in np.linalg.eigvals(matrix) if x.imag > 0), key=np.imag)
    assert -np.exp(log_rates) + 1j * frequencies == pytest.approx(expected, rel=1e-5)
    assert np.all((np.exp(log_steps) >= 1e-3) & (np.exp(log_steps) <= 0.1))


@pytest.mark.parametrize("block_length", [1, 3, None])
def test_a_scan_in_blocks_of_any_length_keeps_values_and_gradients_within_episodes(block_length):
    matrices = normal(2, 11, 2, 2)
    starts = np.isin(np.arange(22).reshape(2, 11), [0, 1, 9, 15])

    def products(x):
        return tl.scan_episodes(jnp.matmul, np.eye(2), x, starts, block_length)

    expected, product = [], np.eye(2)
    for i, matrix in enumerate(matrices.reshape(22, 2, 2)):
        expected.append(product := matrix if starts.flat[i] or i == 11 else product @ matrix)
    assert_close(jax.jit(products)(matrices), np.reshape(expected, matrices.shape), 1e-4)
    gradient = jax.jit(jax.grad(lambda x: products(x)[:, 7].sum()))(matrices)
    assert np.flatnonzero(np.any(gradient, axis=(2, 3))).tolist() == [*range(1, 8), *range(15, 19)]


def test_memory_resets_to_an_identity_that_is_not_zero_and_keeps_the_operators_order():
    matrices = normal(1, 6, 2, 2)
    to_matrix = tl.Fn("ToMatrix", lambda x: x.reshape(*x.shape[:2], 2, 2))
    network = tl.Network(tl.Memoroid(jnp.matmul, np.eye(2), to_matrix))
    steps = steps_of(starts=np.array([[0, 0, 0, 1, 0, 0]], bool))
    run = jax.jit(lambda x: network.apply(tl.Variables({}, {}), x, steps=steps).outputs)
    products = run(matrices.reshape(1, 6, 4))[0]
    assert_close(products[2], np.linalg.multi_dot(matrices[0, :3]))
    assert_close(products[5], np.linalg.multi_dot(matrices[0, 3:]))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (((0, 0), tl.Dense(2)), "2 parts needs an input_map with 1 input and 2 outputs"),
        (((0, 0), tl.Dup(), tl.Relu()), "needs a readout with 2 or 3 inputs"),
    ],
)
def test_parts_that_do_not_fit_are_refused(parts, message):
    with pytest.raises(UsageError, match=message):
        tl.Memoroid(jnp.add, *parts)
