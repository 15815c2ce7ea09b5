import jax
import numpy as np
import pytest

from tests.layers.samples import X, assert_close, normal
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

TARGETS = 2 * normal(2, 3, seed=1)
WEIGHTS = np.array([[1, 2, 0], [0.5, 0, 0]], np.float32)
LOGITS = normal(2, 3, 4)
LOG_PROBS = LOGITS - np.log(np.exp(LOGITS).sum(axis=-1, keepdims=True))
LABELS = np.array([[3, 0, 1], [2, 2, 0]], np.int32)


def huber(x, target):
    return (x - target) ** 2 / 2 if abs(x - target) < 1 else abs(x - target) - 0.5


def cross_entropy(logits, label, smoothing=0.0):
    wanted = (1 - smoothing) * np.eye(4)[label] + smoothing / 4
    return -wanted @ np.log(np.exp(logits) / np.exp(logits).sum())


def smoothed(logits, label):
    return cross_entropy(logits, label, smoothing=0.2)


@pytest.mark.parametrize(
    ("layer", "outputs", "targets", "per_step"),
    [
        (tl.L2Loss(), X, TARGETS, lambda x, target: (x - target) ** 2),
        (tl.SmoothL1Loss(), X, TARGETS, huber),
        (tl.CrossEntropyLoss(), LOG_PROBS, LABELS, cross_entropy),
        (tl.CrossEntropyLossWithLogSoftmax(), LOGITS, LABELS, cross_entropy),
        (tl.WeightedCategoryCrossEntropy(0.2), LOGITS, LABELS, smoothed),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_loss_is_the_weighted_mean_whatever_the_padding_holds(layer, outputs, targets, per_step):
    loss = jax.jit(jax.value_and_grad(lambda x, target: layer((x, target, WEIGHTS))))
    expected = sum(WEIGHTS[at] * per_step(outputs[at], targets[at]) for at in np.ndindex(2, 3))
    spoiled_outputs, spoiled_targets = outputs.copy(), targets.copy()
    spoiled_outputs[WEIGHTS == 0] = np.nan
    spoiled_targets[WEIGHTS == 0] = 99 if targets is LABELS else np.nan
    assert_close(loss(outputs, targets)[0], expected / WEIGHTS.sum())
    assert_close(loss(spoiled_outputs, spoiled_targets), loss(outputs, targets))


def test_weighted_sum_ignores_padding():
    spoiled = np.where(WEIGHTS, X, np.nan)
    assert_close(jax.jit(tl.WeightedSum())((spoiled, WEIGHTS)), np.sum(X * WEIGHTS))


def test_binary_cross_entropy_survives_large_logits():
    logits, targets = np.array([-200, -1, 0.5, 200.0]), np.array([1, 0, 1, 1.0])
    probabilities = 1 / (1 + np.exp(np.where(targets, -logits, logits)))
    loss = jax.jit(tl.BinaryCrossEntropy())((logits, targets))
    assert_close(loss, -np.log(probabilities).mean())


@pytest.mark.parametrize(
    ("layer", "inputs"),
    [
        (tl.L2Loss(), (X[..., None], X, WEIGHTS)),
        (tl.SmoothL1Loss(), (X, X[..., None], WEIGHTS)),
        (tl.WeightedSum(), (X[..., None], WEIGHTS)),
        (tl.CrossEntropyLoss(), (LOG_PROBS, LABELS[..., None], WEIGHTS)),
        (tl.CategoryCrossEntropy(), (LOGITS, LABELS[:, :1])),
        (tl.BinaryCrossEntropy(), (X[:, :1], X)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_shapes_that_would_broadcast_are_refused(layer, inputs):
    with pytest.raises(tl.LayerError, match=r"must have (the )?shape"):
        layer.output_signature(inputs)


def test_label_smoothing_is_a_fraction():
    with pytest.raises(UsageError, match="label_smoothing"):
        tl.CategoryCrossEntropy(label_smoothing=1.5)
