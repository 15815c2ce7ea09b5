import jax
import numpy as np
import pytest

from tests.layers.samples import X, assert_close, initialized, network_of, normal, steps_of
from trax_rl_ext import layers as tl

BATCHES = [5 * seed + (1 + seed) * normal(2, 3, 4, seed=seed) for seed in range(3)]
MASK = np.array([[1, 1, 0], [1, 0, 1]], bool)


def collect(layer, batches, mask):
    """Returns the nested state after the batches, in which NaN fills the padding."""
    network, variables = network_of(layer, batches[0], steps_of(mask))
    absorb = jax.jit(lambda v, x: network.apply(v, x, None, "collect", steps_of(mask)).variables)
    for batch in batches:
        variables = absorb(variables, np.where(mask[..., None], batch, np.nan))
    return network.nested(variables)[1]


def state_for(samples):
    return (samples.mean(axis=0), len(samples)), (samples.var(axis=0), len(samples))


@pytest.mark.parametrize("center", [True, False])
def test_layer_norm_starts_as_a_plain_normalisation(center):
    centred = X - center * X.mean(axis=-1, keepdims=True)
    expected = centred / np.sqrt(np.mean(centred**2, axis=-1, keepdims=True) + 0.1)
    assert_close(initialized(tl.LayerNorm(center, epsilon=0.1))(X), expected)


@pytest.mark.parametrize("limit", [float("inf"), 6, 1])
def test_normalize_holds_the_moments_of_the_real_steps_up_to_its_limit(limit):
    samples = np.concatenate([batch[MASK] for batch in BATCHES])
    state = collect(tl.Normalize(sample_limit=limit), BATCHES, MASK)
    assert_close(state, state_for(samples[: min(limit, len(samples))]))


def test_normalize_learns_nothing_from_padding_alone():
    state = collect(tl.Normalize(), BATCHES[:1], np.zeros((2, 3), bool))
    assert_close(state, ((np.zeros(4), 0), (np.ones(4), 0)))


def test_normalize_made_for_collecting_ignores_init_and_then_takes_every_step():
    layer = tl.Normalize(mode="collect")
    model = initialized(tl.Serial(layer), BATCHES[0])
    pixels = np.arange(232, 256, dtype=np.uint8).reshape(2, 3, 4)
    _, (state,) = jax.jit(model.pure_fn)(pixels, (), model.state, None)
    assert_close(state, state_for(pixels.reshape(6, 4)))


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_outside_collection_normalize_only_applies_its_statistics(mode):
    samples = BATCHES[1].reshape(6, 4)
    layer = tl.Normalize(epsilon=0.1, clip=4.0)
    layer.state = state_for(samples)
    network, variables = network_of(layer, BATCHES[1])
    result = network.apply(variables, BATCHES[0], mode=mode)
    expected = (BATCHES[0] - samples.mean(axis=0)) / (samples.std(axis=0) + 0.1)
    assert np.abs(expected).min() < 4 < np.abs(expected).max()
    assert_close(result.outputs, expected.clip(-4, 4))
    assert_close(result.variables, variables)
