import functools
import math

import jax
import numpy as np
import pytest
from scipy import stats

from tests.layers.samples import KEY, OTHER_KEY
from trax_rl_ext.buffers import shuffled_passes

N_DRAWS = 60_000
# A fair shuffle fails a test with this chance, so the tests hold for any key.
SIGNIFICANCE = 1e-6


@functools.partial(jax.jit, static_argnums=2)
def draw(key, n_items, n_draws=N_DRAWS):
    return shuffled_passes(key, n_items, n_draws)


def whole_passes(n_items):
    return np.asarray(draw(KEY, n_items))[: N_DRAWS // n_items * n_items].reshape(-1, n_items)


def is_uniform(values, n_kinds):
    counts = np.unique(values, axis=0, return_counts=True)[1]
    return len(counts) == n_kinds and stats.chisquare(counts).pvalue > SIGNIFICANCE


def test_each_pass_is_a_permutation_for_any_traced_size():
    for n_items in [*range(1, 40), 255, 256, 257, 1000, 4099, 59_999]:
        assert (np.sort(whole_passes(n_items)) == np.arange(n_items)).all(), n_items


@pytest.mark.parametrize("n_items", [N_DRAWS + 1, 2**24 + 1, 2**31 - 1])
def test_a_partial_pass_repeats_nothing_and_covers_the_whole_range(n_items):
    indices = np.asarray(draw(KEY, n_items), np.int64)
    assert len(np.unique(indices)) == N_DRAWS
    assert 0 <= indices.min() <= indices.max() < n_items
    assert is_uniform(indices * 10 // n_items, 10)


def slow_draws(key, n_items, n_draws):
    def mix(x):
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            x = (x ^ x >> shift) * factor % 2**32
        return x ^ x >> 16

    def permute(index, salts):
        row, column = divmod(index, width)
        for row_salt, column_salt in zip(salts[::2], salts[1::2], strict=True):
            row = (row + mix((column + row_salt) % 2**32)) % height
            column = (column + mix((row + column_salt) % 2**32)) % width
        index = row * width + column
        return index if index < n_items else permute(index, salts)

    width = math.ceil(math.sqrt(n_items))
    height, bits = math.ceil(n_items / width), jax.random.bits(key, (6,), np.uint32).tolist()
    return [permute(i % n_items, [mix(i // n_items ^ x) for x in bits]) for i in range(n_draws)]


@pytest.mark.parametrize("n_items", [1, 7, 64, 2048])
def test_the_order_is_that_of_a_feistel_network_on_plain_integers(n_items):
    assert draw(KEY, n_items)[:3000].tolist() == slow_draws(KEY, n_items, 3000)


def test_no_items_give_index_zero():
    assert not np.any(draw(KEY, 0))


def test_the_key_and_the_pass_decide_the_order():
    first, second = whole_passes(1000)[:2]
    assert np.mean(first == second) < 0.02
    assert np.mean(first == draw(OTHER_KEY, 1000)[:1000]) < 0.02
    np.testing.assert_array_equal(draw(KEY, 1000, 1000), first)


@pytest.mark.parametrize("n_items", [16, 30, 50])
def test_every_item_is_as_likely_at_every_position(n_items):
    passes = whole_passes(n_items)
    for position in (0, 1, n_items // 2, n_items - 1):
        assert is_uniform(passes[:, position], n_items)


@pytest.mark.parametrize("n_items", [2, 3, 5, 7, 10])
def test_a_few_items_are_placed_roughly_evenly(n_items):
    # Three rounds on a tiny grid leave a bias that enough passes can detect, so bound its size.
    passes = whole_passes(n_items)
    shares = np.array([np.mean(passes == item, axis=0) for item in range(n_items)])
    np.testing.assert_allclose(shares, 1 / n_items, rtol=0.2)


def test_neighbours_in_the_data_are_not_drawn_together():
    passes = whole_passes(1000)
    distances = (passes[:, 1::2] - passes[:, ::2]) % 1000
    assert is_uniform((distances.ravel() - 1) // 27, 37)
