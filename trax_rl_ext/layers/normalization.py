"""Normalisation of each vector or image by itself, and by running statistics."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext.checks import Count, Flag, Fraction, NonNegative, Positive, checked
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.frame import Mode, n_batch_axes, running_frame
from trax_rl_ext.layers.masking import clear_padding, is_real
from trax_rl_ext.serialization import shipped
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
        # As one matrix: with an image's axes, the gradient takes a CPU three times as long.
        rows = jnp.reshape(inputs, (-1, inputs.shape[-1]))
        scale, bias = (jnp.broadcast_to(weight, rows.shape) for weight in self.weights)
        centred = rows - jnp.mean(rows, axis=-1, keepdims=True) if self._center else rows
        variance = jnp.mean(centred**2, axis=-1, keepdims=True)
        outputs = centred * jax.lax.rsqrt(variance + self._epsilon) * scale + bias
        return outputs.reshape(inputs.shape)


@shipped
class FilterResponseNorm(Layer):
    """Divides each channel of [..., H, W, C] by its root mean square (Singh and Krishnan 2020).

    Weights: (scale, bias), and with `learn_epsilon` an addition to `init_epsilon`.
    """

    @checked
    def __init__(
        self,
        mode: Mode | None = None,
        learn_epsilon: Flag = False,
        init_epsilon: Positive = 1e-6,
        init_learnt_epsilon: Positive = 1e-4,
    ) -> None:
        super().__init__()
        self._epsilon = init_epsilon
        self._learned_epsilons = [init_learnt_epsilon] * learn_epsilon

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        ones = jnp.ones(input_signature.shape[-1:], jnp.float32)
        self.weights = (ones, 0 * ones, *map(jnp.float32, self._learned_epsilons))

    def forward(self, inputs: Array) -> Array:
        scale, bias, *learned = (jnp.broadcast_to(x, inputs.shape) for x in self.weights)
        power = jnp.mean(jnp.square(inputs), axis=(-3, -2), keepdims=True)
        return scale * inputs * jax.lax.rsqrt(power + self._epsilon + sum(map(abs, learned))) + bias


@shipped
class BatchNorm(Layer):
    """Normalises over `axis`: in training by the batch's real steps, and otherwise by averages.

    Weights: (bias if `center`, factor if `scale`). State: (mean, variance, number of batches).
    """

    @checked
    def __init__(
        self,
        axis: int | Sequence[int] = (0, 1, 2),
        epsilon: NonNegative = 1e-5,
        center: Flag = True,
        scale: Flag = True,
        momentum: Fraction = 0.999,
        mode: Mode = "train",
    ) -> None:
        super().__init__()
        self._axes = (axis,) if isinstance(axis, int) else tuple(axis)
        self._epsilon, self._momentum, self._mode = epsilon, momentum, mode
        self._centers, self._scales = center, scale

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        zeros = jnp.zeros(input_signature.shape, jnp.float32).sum(self._axes, keepdims=True)
        kept = zeros.squeeze(self._axes)
        self.weights = (kept if self._centers else (), kept + 1 if self._scales else ())
        self.state = (zeros, zeros + 1, jnp.zeros((), jnp.int32))

    def forward(self, inputs: Array) -> Array:
        mean, variance, n_batches = self.state
        if self.mode == "train":
            steps = running_frame().steps
            real = is_real(inputs, jnp.array(True) if steps is None else steps.mask)
            averages = mean, variance
            mean = jnp.mean(inputs, self._axes, keepdims=True, where=real)
            variance = jnp.mean((inputs - mean) ** 2, self._axes, keepdims=True, where=real)
            moved = (
                self._momentum * old + (1 - self._momentum) * jax.lax.stop_gradient(new)
                for old, new in zip(averages, (mean, variance), strict=True)
            )
            self.state = (*moved, n_batches + 1)
        outputs = (inputs - mean) / jnp.sqrt(variance + self._epsilon)
        outputs = outputs * self.weights[1].reshape(mean.shape) if self._scales else outputs
        return outputs + self.weights[0].reshape(mean.shape) if self._centers else outputs


@shipped
class BatchRenorm(Layer):
    """Batch renormalisation of the last axis (Ioffe 2017), then a scale and a bias.

    Training gives r·(x − μ_B)/σ_B + d, where r and d, held fixed, correct the batch's moments
    towards the running ones: r = σ_B/σ within a factor of `r_max`, d = (μ_B − μ)/σ within `d_max`.
    For `n_warmup_batches` they are 1 and 0. Other modes give (x − μ)/σ.

    Weights: (scale, bias). State: (mean, variance, number of batches).
    """

    @checked
    def __init__(
        self,
        momentum: Fraction = 0.99,
        n_warmup_batches: Count = 100_000,
        r_max: Positive = 3.0,
        d_max: NonNegative = 5.0,
        epsilon: NonNegative = 1e-3,
    ) -> None:
        super().__init__()
        self._momentum, self._n_warmup_batches = momentum, n_warmup_batches
        self._r_max, self._d_max, self._epsilon = r_max, d_max, epsilon

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        zeros = jnp.zeros(input_signature.shape[-1:], jnp.float32)
        self.weights = (zeros + 1, zeros)
        self.state = (jnp.zeros_like(zeros), zeros + 1, jnp.zeros((), jnp.int32))

    def forward(self, inputs: Array) -> Array:
        (scale, bias), (mean, variance, n_batches) = self.weights, self.state
        std = jnp.sqrt(variance + self._epsilon)
        if self.mode == "train":
            steps, axes = running_frame().steps, range(inputs.ndim - 1)
            real = is_real(inputs, jnp.array(True) if steps is None else steps.mask)
            own_mean = jnp.mean(inputs, axes, where=real)
            own_variance = jnp.mean(
                (inputs - jnp.expand_dims(own_mean, axes)) ** 2, axes, where=real
            )
            own_std, is_warm = (
                jnp.sqrt(own_variance + self._epsilon),
                n_batches >= self._n_warmup_batches,
            )
            r = jnp.where(is_warm, jnp.clip(own_std / std, 1 / self._r_max, self._r_max), 1)
            d = jnp.where(is_warm, jnp.clip((own_mean - mean) / std, -self._d_max, self._d_max), 0)
            r, d, *moments = jax.lax.stop_gradient((r, d, own_mean, own_variance))
            moved = optax.incremental_update(moments, [mean, variance], 1 - self._momentum)
            self.state = (*moved, jnp.minimum(n_batches + 1, self._n_warmup_batches))
            mean, std, scale, bias = own_mean, own_std, r * scale, d * scale + bias
        mean, factor, bias = (jnp.broadcast_to(x, inputs.shape) for x in (mean, scale / std, bias))
        return (inputs - mean) * factor + bias


@shipped
class Normalize(Layer):
    """Maps [B, T, ...] to (x - mean) / (std + epsilon), optionally limited to ±`clip`.

    The statistics cover all real steps seen in "collect" mode, and stop changing once
    `sample_limit` steps are in. A trainer shows it each epoch once, after learning, so the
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
