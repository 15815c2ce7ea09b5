import jax
import numpy as np
import pytest

from tests.layers.samples import KEY, NO_VARIABLES, X, assert_close, initialized, normal
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

ONES = np.ones((100, 100), np.float32)


def test_dense_uses_its_initialisers_and_takes_a_single_vector():
    dense = initialized(tl.Dense(2, tl.ConstantInitializer(3), tl.ConstantInitializer(5)))
    assert_close(dense(X[0]), np.full(2, 3 * X[0].sum() + 5))


@pytest.mark.parametrize(("padding", "widths"), [("VALID", (0, 0)), ([(2, 1)], (2, 1))])
def test_conv_slides_over_pixels_behind_any_leading_axes(padding, widths):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3, 7, 2), dtype=np.uint8)
    kernel, bias = normal(3, 2, 4) / 256, normal(4)
    padded = np.pad(pixels, [(0, 0), (0, 0), widths, (0, 0)])
    windows = [padded[:, :, start : start + 3] for start in range(0, padded.shape[2] - 2, 2)]
    expected = np.stack([np.tensordot(window, kernel, 2) + bias for window in windows], axis=2)
    conv = tl.Conv(4, (3,), strides=(2,), padding=padding)
    assert_close(jax.jit(conv)(pixels, weights=(kernel, bias)), expected)


def test_embedding_looks_rows_up_and_trains_only_those():
    ids = np.array([[2, 0, 2]])
    embedding = initialized(tl.Embedding(3, 3), ids)
    assert_close(embedding(ids), np.asarray(embedding.weights)[ids])
    gradient = jax.jit(jax.grad(lambda w: embedding(ids, weights=w).sum()))(embedding.weights)
    assert gradient.tolist() == [[1] * 3, [0] * 3, [2] * 3]


def test_weights_pushes_its_array():
    layer = initialized(tl.Weights(tl.ConstantInitializer(-0.5), shape=[3]), ())
    assert layer(()).tolist() == [-0.5] * 3


def test_dropout_drops_its_share_and_keeps_the_mean():
    outputs = np.asarray(tl.Dropout(0.2)(ONES))
    assert set(outputs.ravel()) == {0, 1.25}
    assert np.mean(outputs == 0) == pytest.approx(0.2, abs=0.015)


def test_dropout_drops_along_shared_axes_together():
    outputs = np.asarray(jax.jit(tl.Dropout(0.5, shared_axes=[0]))(ONES))
    assert set(outputs.sum(axis=0)) == {0, 200}


@pytest.mark.parametrize("created_for", ["train", "eval"])
@pytest.mark.parametrize("called_in", ["train", "eval", "collect", "predict"])
def test_dropout_drops_only_in_training(created_for, called_in):
    network = tl.Network(tl.Dropout(0.2, mode=created_for))
    outputs = network.apply(NO_VARIABLES, ONES, KEY, called_in).outputs
    assert np.array_equal(outputs, ONES) != (created_for == called_in == "train")


@pytest.mark.parametrize(
    ("make", "arguments", "culprit"),
    [
        (tl.Dense, (0,), "Dense.n_units"),
        (tl.Conv, (0, (3,)), "Conv.filters"),
        (tl.Conv, (4, 3), "Conv.kernel_size"),
        (tl.Conv, (4, ()), "Conv.kernel_size"),
        (tl.Embedding, (2.5, 3), "Embedding.vocab_size"),
        (tl.Dropout, (1,), "Dropout.rate"),
        (tl.Dropout, (-0.1,), "Dropout.rate"),
        (tl.Dropout, (0.1, None, "test"), "Dropout.mode"),
    ],
)
def test_bad_arguments_are_named(make, arguments, culprit):
    with pytest.raises(UsageError, match=culprit):
        make(*arguments)
