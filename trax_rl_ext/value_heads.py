"""Critics that predict a distribution of returns. Each is a pair of layers: a head and its error.

A head maps its `n_outputs` numbers to their mean, and exposes them as `predictions`.
"""

from typing import NamedTuple

import gin
import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, Real, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array

__all__ = ["ValueHead", "categorical", "hl_gauss", "quantiles"]


class ValueHead(NamedTuple):
    """What the setting `value_head` is, or makes."""

    n_outputs: int
    head: tl.Layer
    """Maps [..., n_outputs] to the value, [..., 1], and exposes `predictions`."""
    error: tl.Layer
    """Reads `predictions` and other fields by name, and gives the cost of each prediction."""


@shipped
class Expectation(tl.Layer):
    """Maps the logits of a `support` to their mean, or without one quantiles to theirs."""

    def __init__(self, support: np.ndarray | None = None) -> None:
        super().__init__()
        self._support = support

    def forward(self, inputs: Array) -> Array:
        self.expose("predictions", inputs)
        if self._support is None:
            return inputs.mean(axis=-1, keepdims=True)
        return _mean(jax.nn.softmax(inputs), self._support)


@gin.configurable
@checked
def categorical(v_min: Real = -10.0, v_max: Real = 10.0, n_atoms: Size = 51) -> ValueHead:
    """C51 (Bellemare et al. 2017): chances of evenly spaced atoms, which must span the returns.

    The error is the cross-entropy to the bootstrapped distribution, moved and projected.
    """
    atoms = _evenly(v_min, v_max, n_atoms)

    def error(
        predictions: Array, bootstrap_predictions: Array, returns: Array, discounts: Array
    ) -> Array:
        chances = jax.nn.softmax(bootstrap_predictions)
        places = _moved(
            jnp.broadcast_to(atoms, chances.shape), _mean(chances, atoms), returns, discounts
        )
        return _cross_entropy(predictions, projected(places, chances, atoms))

    return ValueHead(n_atoms, Expectation(atoms), tl.Fn("CategoricalError", error))


@gin.configurable
@checked
def hl_gauss(
    v_min: Real = -10.0, v_max: Real = 10.0, n_bins: Size = 51, sigma: Positive = 0.75
) -> ValueHead:
    """HL-Gauss (Farebrother et al. 2024): chances of bins, which must span the returns.

    The error is the cross-entropy to a Gaussian about the target, `sigma` bins wide. It needs no
    bootstrapped distribution, so it serves every critic.
    """
    edges = _evenly(v_min, v_max, n_bins + 1)

    def error(predictions: Array, returns: Array) -> Array:
        # Far outside the bins, none would have any of the mass.
        distances = edges[None, None] - jnp.clip(returns, edges[0], edges[-1])[..., None]
        masses = jnp.diff(jax.scipy.special.ndtr(distances / (sigma * (edges[1] - edges[0]))))
        return _cross_entropy(predictions, masses / masses.sum(axis=-1, keepdims=True))

    centres = (edges[:-1] + edges[1:]) / 2
    return ValueHead(n_bins, Expectation(centres), tl.Fn("HLGaussError", error))


@gin.configurable
@checked
def quantiles(n_quantiles: Size = 32, huber_threshold: Positive = 1.0) -> ValueHead:
    """QR-DQN (Dabney et al. 2018): the quantiles at the levels (i − ½) / `n_quantiles`.

    The error is Σ_i mean_j |τ_i − 1[u_ij < 0]|·Huber(u_ij), where u_ij = target_j − θ_i.
    """
    levels = (np.arange(n_quantiles, dtype=np.float32) + 0.5) / n_quantiles

    def error(
        predictions: Array, bootstrap_predictions: Array, returns: Array, discounts: Array
    ) -> Array:
        mean = bootstrap_predictions.mean(axis=-1, keepdims=True)
        targets = _like(predictions, _moved(bootstrap_predictions, mean, returns, discounts))
        errors = targets[..., None, :] - predictions[..., None]
        size = jnp.abs(errors)
        within = jnp.minimum(size, huber_threshold)
        weights = jnp.abs(jnp.broadcast_to(levels[:, None], errors.shape) - (errors < 0))
        return (weights * within * (size - within / 2)).mean(axis=-1).sum(axis=-1)

    return ValueHead(n_quantiles, Expectation(), tl.Fn("QuantileError", error))


def projected(places: Array, chances: Array, atoms: np.ndarray) -> Array:
    """Returns the chances of the atoms, among which each place's is shared by nearness.

    >>> projected(jnp.array([0, 0.5, 1]), jnp.array([0.25, 0.5, 0.25]), np.array([-1.0, 0, 1]))
    Array([0. , 0.5, 0.5], dtype=float32)
    """
    places = jnp.clip(places, atoms[0], atoms[-1])[..., None, :]
    distances = jnp.abs(places - jnp.expand_dims(atoms[:, None], range(places.ndim - 2)))
    shares = jnp.maximum(1 - distances / (atoms[1] - atoms[0]), 0)
    return (shares * chances[..., None, :]).sum(axis=-1)


def _moved(places: Array, mean: Array, returns: Array, discounts: Array) -> Array:
    """Returns r + γ·z. Centring it on `returns` takes in an entropy bonus or a λ-return too."""
    return returns[..., None] + discounts[..., None] * (places - mean)


def _mean(chances: Array, support: np.ndarray) -> Array:
    return (chances * jnp.broadcast_to(support, chances.shape)).sum(axis=-1, keepdims=True)


def _cross_entropy(logits: Array, chances: Array) -> Array:
    return -(_like(logits, chances) * jax.nn.log_softmax(logits)).sum(axis=-1)


def _like(predictions: Array, targets: Array) -> Array:
    """Gives targets [B, T, n] the predictions' axis of critics, if they have one."""
    return jnp.expand_dims(jax.lax.stop_gradient(targets), range(2, predictions.ndim - 1))


def _evenly(v_min: float, v_max: float, n: int) -> np.ndarray:
    if not (v_min < v_max and n > 1):
        raise UsageError(
            f"A value_head needs v_min below v_max and at least two places, but has {n} from "
            f"{v_min} to {v_max}."
        )
    return np.linspace(v_min, v_max, n, dtype=np.float32)
