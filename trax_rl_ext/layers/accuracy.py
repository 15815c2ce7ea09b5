"""Metrics of classifiers. Those with weights take (outputs, integer targets, weights)."""

import jax
import jax.numpy as jnp

from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.layers.combinators import Serial
from trax_rl_ext.layers.masking import MaskedMean, is_real
from trax_rl_ext.layers.reductions import ArgMax, Mean
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, assert_same_shape


@shipped
def Accuracy(classifier: Layer | None = None) -> Layer:
    """The weighted share of targets that `classifier`, by default `ArgMax`, gets right."""
    return Serial(
        classifier or ArgMax(), _IsRight(), MaskedMean(), name="Accuracy", sublayers_to_print=[]
    )


@shipped
def SequenceAccuracy(classifier: Layer | None = None) -> Layer:
    """The share of rows in which `classifier` gets every target with a weight right."""

    def share_of_rows(is_right: Array, weights: Array) -> Array:
        is_fine = is_right | ~is_real(is_right, weights)
        return jnp.mean(is_fine.reshape(len(is_fine), -1).all(axis=1))

    layers = classifier or ArgMax(), _IsRight(), Fn("ShareOfRows", share_of_rows)
    return Serial(layers, name="SequenceAccuracy", sublayers_to_print=[])


@shipped
def CategoryAccuracy() -> Layer:
    """The share of targets that are the greatest of their outputs, without weights."""
    return Serial(ArgMax(), _IsRight(), Mean(axis=None), name="CategoryAccuracy")


@shipped
def WeightedCategoryAccuracy() -> Layer:
    """`Accuracy` under its newer name in Trax."""
    return Accuracy()


@shipped
def MaskedSequenceAccuracy() -> Layer:
    """`SequenceAccuracy` under its newer name in Trax."""
    return SequenceAccuracy()


@shipped
def MacroAveragedFScore(beta: float = 1.0, initial_category_index: int = 0) -> Layer:
    """The mean F-score of the categories from that index on, of (outputs, targets)."""

    def mean(outputs: Array, targets: Array) -> Array:
        return _f_scores(outputs, targets, beta)[0][initial_category_index:].mean()

    return Fn("MacroAveragedFScore", mean)


@shipped
def WeightedFScore(beta: float = 1.0, initial_category_index: int = 0) -> Layer:
    """The same, with each category weighted by how many targets it has."""

    def mean(outputs: Array, targets: Array) -> Array:
        scores, counts = (x[initial_category_index:] for x in _f_scores(outputs, targets, beta))
        return jnp.sum(scores * counts) / jnp.maximum(counts.sum(), 1)

    return Fn("WeightedFScore", mean)


def _IsRight() -> Layer:
    def is_right(predictions: Array, targets: Array) -> Array:
        assert_same_shape(predictions, targets)
        return predictions == targets

    return Fn("IsRight", is_right)


def _f_scores(outputs: Array, targets: Array, beta: float) -> tuple[Array, Array]:
    """Returns each category's score, which is 0 without a hit, and its number of targets."""
    predicted, wanted = (
        jax.nn.one_hot(jnp.ravel(x), outputs.shape[-1]) for x in (outputs.argmax(axis=-1), targets)
    )
    n_hits, n_wanted = (predicted * wanted).sum(axis=0), wanted.sum(axis=0)
    total = beta**2 * n_wanted + predicted.sum(axis=0)
    return (1 + beta**2) * n_hits / jnp.where(total == 0, 1, total), n_wanted
