"""Regression and classification losses. Those with weights take (outputs, targets, weights)."""

import jax
import jax.numpy as jnp

from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.activations import LogSoftmax
from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.layers.combinators import Parallel, Serial
from trax_rl_ext.layers.masking import ClearPadding, MaskedMean
from trax_rl_ext.layers.reductions import Mean
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


@shipped
def L2Loss() -> Layer:
    """The weighted mean of (outputs - targets)². All three inputs have one shape."""
    squared_error = Fn("SquaredError", lambda outputs, targets: (outputs - targets) ** 2)
    return _Named("L2Loss", ClearPadding(3, same_shape=True), squared_error, MaskedMean())


@shipped
def SmoothL1Loss() -> Layer:
    """The weighted mean of Huber's loss: d²/2 for errors d within ±1, and |d| - ½ beyond."""

    def huber(outputs: Array, targets: Array) -> Array:
        distance = jnp.abs(outputs - targets)
        return jnp.where(distance < 1, 0.5 * distance**2, distance - 0.5)

    cleared = ClearPadding(3, same_shape=True)
    return _Named("SmoothL1Loss", cleared, Fn("Huber", huber), MaskedMean())


@shipped
def WeightedSum() -> Layer:
    """Maps (values, weights) to the sum of their products."""
    multiply = Fn("Weight", lambda values, weights: jnp.sum(values * weights))
    return Serial(ClearPadding(2, same_shape=True), multiply, name="WeightedSum")


@shipped
def CrossEntropyLoss() -> Layer:
    """The weighted mean cross-entropy of log-probabilities [..., n] and integer targets."""
    return _Named("CrossEntropyLoss", ClearPadding(3), _CrossEntropy(None), MaskedMean())


@shipped
def CrossEntropySum() -> Layer:
    """The same, but the weighted sum."""
    return _Named("CrossEntropySum", ClearPadding(3), _CrossEntropy(None), WeightedSum())


@shipped
def BinaryCrossEntropyLoss() -> Layer:
    """The weighted mean cross-entropy of probabilities and targets of 0 or 1, in one shape."""
    return _Named("BinaryCrossEntropyLoss", _BinaryCrossEntropy(), MaskedMean())


@shipped
def BinaryCrossEntropySum() -> Layer:
    """The same, but the weighted sum."""
    return _Named("BinaryCrossEntropySum", _BinaryCrossEntropy(), WeightedSum())


@shipped
def WeightedCategoryCrossEntropy(label_smoothing: float | None = None) -> Layer:
    """The weighted mean cross-entropy of logits [..., n] and integer targets."""
    return Serial(
        ClearPadding(3),
        Parallel(LogSoftmax(), [], []),
        _CrossEntropy(label_smoothing),
        MaskedMean(),
        name="WeightedCategoryCrossEntropy",
    )


@shipped
def CrossEntropyLossWithLogSoftmax() -> Layer:
    """`WeightedCategoryCrossEntropy` under its older name in Trax."""
    return WeightedCategoryCrossEntropy()


@shipped
def CategoryCrossEntropy(label_smoothing: float | None = None) -> Layer:
    """The mean cross-entropy of (logits [..., n], integer targets), without weights."""
    return Serial(
        LogSoftmax(), _CrossEntropy(label_smoothing), Mean(axis=None), name="CategoryCrossEntropy"
    )


@shipped
def BinaryCrossEntropy() -> Layer:
    """The mean cross-entropy of (logits, targets of 0 or 1), without weights."""

    def cross_entropy(logits: Array, targets: Array) -> Array:
        _check_targets(targets, logits.shape)
        return jax.nn.softplus(logits) - logits * targets

    return Serial(Fn("CrossEntropy", cross_entropy), Mean(axis=None), name="BinaryCrossEntropy")


def _Named(name: str, *layers: Layer) -> Layer:
    return Serial(layers, name=name, sublayers_to_print=[])


def _BinaryCrossEntropy() -> Layer:
    def cross_entropy(chances: Array, targets: Array) -> Array:
        def log(x: Array) -> Array:
            return jnp.log(jnp.maximum(x, jnp.finfo(jnp.float32).tiny))

        return -targets * log(chances) - (1 - targets) * log(1 - chances)

    return Serial(ClearPadding(3, same_shape=True), Fn("CrossEntropy", cross_entropy))


def _CrossEntropy(label_smoothing: float | None) -> Layer:
    if label_smoothing is not None and not 0 <= label_smoothing <= 1:
        raise UsageError(f"label_smoothing must be from 0 to 1, but is {label_smoothing}.")

    def cross_entropy(log_probs: Array, targets: Array) -> Array:
        _check_targets(targets, log_probs.shape[:-1])
        indices = jnp.asarray(targets, jnp.int32)[..., None]
        of_targets = jnp.take_along_axis(log_probs, indices, axis=-1)[..., 0]
        if not label_smoothing:
            return -of_targets
        return -(1 - label_smoothing) * of_targets - label_smoothing * log_probs.mean(axis=-1)

    return Fn("CrossEntropy", cross_entropy)


def _check_targets(targets: Array, shape: tuple[int, ...]) -> None:
    if jnp.shape(targets) != shape:
        raise UsageError(f"the targets must have shape {shape}, but have {jnp.shape(targets)}.")
