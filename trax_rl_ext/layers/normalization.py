"""Normalisation of each vector by itself, and of observations by running statistics."""

import jax
import jax.numpy as jnp

from trax_rl_ext.checks import NonNegative, Positive, checked
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.frame import Mode, n_batch_axes, running_frame
from trax_rl_ext.layers.masking import clear_padding
from trax_rl_ext.recipes import shipped
from trax_rl_ext.shapes import Array, ShapeDtype


@shipped
class LayerNorm(Layer):
    """Normalises the last axis, then scales and shifts it. Weights: (scale, bias)."""

    @checked
    def __init__(self, center: bool = True, epsilon: NonNegative = 1e-6) -> None:
        super().__init__()
        self._center = center
        self._epsilon = epsilon

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        shape = input_signature.shape[-1:]
        self.weights = (jnp.ones(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def forward(self, inputs: Array) -> Array:
        scale, bias = (jnp.broadcast_to(weight, inputs.shape) for weight in self.weights)
        centred = inputs - jnp.mean(inputs, axis=-1, keepdims=True) if self._center else inputs
        variance = jnp.mean(centred**2, axis=-1, keepdims=True)
        return centred * jax.lax.rsqrt(variance + self._epsilon) * scale + bias


@shipped
class Normalize(Layer):
    """Maps [B, T, ...] to (x - mean) / (std + epsilon), optionally limited to ±`clip`.

    The statistics cover all real steps seen in "collect" mode, and stop changing once
    `sample_limit` steps are in. A trainer makes one such call per epoch, after learning, so the
    policy that learns from a batch starts as the one that collected it.

    State: ((mean, count), (variance, count)).
    """

    @checked
    def __init__(
        self,
        sample_limit: float = float("inf"),
        epsilon: NonNegative = 1e-5,
        mode: Mode = "train",
        clip: Positive | None = None,
    ) -> None:
        super().__init__()
        self._sample_limit = sample_limit
        self._epsilon = epsilon
        self._mode = mode
        self._clip = clip

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        shape = input_signature.shape[n_batch_axes(default=2) :]
        # A float count cannot overflow.
        count = jnp.zeros((), jnp.float32)
        self.state = ((jnp.zeros(shape, jnp.float32), count), (jnp.ones(shape, jnp.float32), count))

    def forward(self, inputs: Array) -> Array:
        (mean, count), (variance, _) = self.state
        if self.mode == "collect":
            self._absorb(inputs, mean, variance, count)
        std = jnp.sqrt(variance) + self._epsilon
        outputs = (inputs - jnp.broadcast_to(mean, inputs.shape)) / jnp.broadcast_to(
            std, inputs.shape
        )
        return outputs if self._clip is None else jnp.clip(outputs, -self._clip, self._clip)

    def _absorb(self, inputs: Array, mean: Array, variance: Array, count: Array) -> None:
        """Merges the batch's moments into the running ones (Chan et al. 1979)."""
        steps = running_frame().steps
        samples = jnp.reshape(inputs, (-1, *mean.shape))
        mask = jnp.ones(len(samples), bool) if steps is None else steps.mask.reshape(-1) != 0
        mask &= count + jnp.cumsum(mask) <= self._sample_limit
        n_new = jnp.sum(mask)
        new_mean = jnp.sum(clear_padding(samples, mask), axis=0) / jnp.maximum(n_new, 1)
        new_squares = jnp.sum(clear_padding(samples - new_mean[None], mask) ** 2, axis=0)
        share = n_new / jnp.maximum(count + n_new, 1)
        variance = (1 - share) * (variance + share * (new_mean - mean) ** 2)
        variance = variance + new_squares / jnp.maximum(count + n_new, 1)
        mean = mean + share * (new_mean - mean)
        self.state = ((mean, count + n_new), (variance, count + n_new))
