"""Losses whose weights are learned across whole runs, and stay as they are within one."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gin
import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.frame import running_frame
from trax_rl_ext.losses.by_name import GIVEN_LOG_PROBS, reading
from trax_rl_ext.shapes import Array

_DEAD_ZONE = 1e-4
"""Keeps the drift flat around ρ = 1."""


@gin.configurable
@checked
def DriftLoss(n_units: Size = 128, epsilon: Positive | None = 0.2) -> tl.Layer:
    """−⟨ρ·A − drift⟩, whose drift is the network of LPO (Lu et al. 2022). Put it in `Learned`.

    It takes (log_probs, advantages, old_log_probs, mask), with normalised advantages. The network
    f has no biases, and reads log ρ, 1 − ρ, their squares, and those four times A.

    Args:
        n_units: of its one layer of tanh.
        epsilon: the drift is max(PPO's drift with this clip range + f − 1e-4, 0), and f starts at
            0. With None, PPO's drift is left out, and f starts small.
    """

    def features(log_probs: Array, advantages: Array, old_log_probs: Array) -> tuple[Array, ...]:
        log_ratios = log_probs - old_log_probs
        gaps = -jnp.expm1(log_ratios)
        plain = jnp.stack([log_ratios, log_ratios**2, gaps, gaps**2], axis=-1)
        return jnp.concatenate([plain, plain * advantages[..., None]], -1), 1 - gaps, advantages

    def cost(outputs: Array, ratios: Array, advantages: Array) -> Array:
        drift = outputs[..., 0] - _DEAD_ZONE
        if epsilon is not None:
            drift += jax.nn.relu((ratios - jnp.clip(ratios, 1 - epsilon, 1 + epsilon)) * advantages)
        return jax.nn.relu(drift) - ratios * advantages

    # With both layers at zero, a change of the weights and its opposite would give the same loss.
    last = tl.RandomNormalInitializer(0.01) if epsilon is None else tl.ConstantInitializer(0.0)
    return tl.Serial(
        reading(*GIVEN_LOG_PROBS),
        tl.Fn("DriftInputs", features, n_out=3),
        tl.Dense(n_units, tl.LeCunNormalInitializer(), use_bias=False),
        tl.Tanh(),
        tl.Dense(1, last, use_bias=False),
        tl.Fn("Cost", cost),
        tl.MaskedMean(),
        name="DriftLoss",
    )


@gin.configurable
class Learned(tl.Serial):
    """A loss whose weights `trax-rl discover` learns. No trainer's gradients change them.

    Args:
        layer: the loss, or a function that makes it. One that asks for `distribution` gets it.
        weights: its arrays in order, such as `np.load("loss.npz")`. With None it starts as usual.
        distribution: the policy's, which a trainer passes to an extra loss.
    """

    def __init__(
        self,
        layer: tl.Layer | Callable[..., tl.Layer] = DriftLoss,
        weights: Sequence[Any] | Mapping[str, Any] | None = None,
        distribution: Any = None,
    ) -> None:
        if callable(layer) and not isinstance(layer, tl.Layer):
            asks = "distribution" in inspect.signature(layer).parameters
            layer = layer(distribution=distribution) if asks else layer()
        super().__init__(layer, name="Learned")
        self.given = None if weights is None else _as_arrays(weights)

    def forward(self, inputs: Any) -> Any:
        outputs = super().forward(inputs)
        if self.given is not None and running_frame().initialized is not None:
            drawn, layout = jax.tree.flatten(self.weights)
            needed, found = ([x.shape for x in arrays] for arrays in (drawn, self.given))
            if needed != found:
                raise UsageError(
                    f"its weights have the shapes {found}, but its layer needs {needed}. Give it "
                    "the layer that they were learned with."
                )
            given = (jnp.asarray(x, like.dtype) for x, like in zip(self.given, drawn, strict=True))
            self.weights = jax.tree.unflatten(layout, given)
        return outputs


def _as_arrays(weights: Any) -> list[np.ndarray]:
    try:
        items = weights.values() if isinstance(weights, Mapping) else weights
        arrays = [np.array(x, np.float32) for x in items]
    except (TypeError, ValueError):
        arrays = []
    if isinstance(weights, str) or not (arrays and all(np.isfinite(x).all() for x in arrays)):
        raise UsageError(
            "Learned.weights must be a list of arrays of finite numbers. In Python give "
            "np.load('DIR/loss.npz'), and in gin include 'DIR/best.gin'."
        )
    return arrays
