"""Layers with weights, and random ones."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import hyperparams
from trax_rl_ext.checks import Fraction, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.convolution import convolve
from trax_rl_ext.layers.frame import Mode
from trax_rl_ext.layers.initializers import (
    GLOROT_UNIFORM,
    ZEROS,
    Initializer,
    ScaledInitializer,
)
from trax_rl_ext.layers.products import in_bfloat16, matmul
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, ShapeDtype


class Affine(Layer):
    """A layer whose weights are (kernel, bias), or the bare kernel if it has no bias."""

    def __init__(
        self,
        name: str,
        kernel_initializer: Initializer,
        bias_initializer: Initializer | None,
        use_bfloat16: bool,
    ) -> None:
        super().__init__(name=name)
        self._use_bfloat16 = use_bfloat16
        self._kernel_initializer = kernel_initializer
        self._bias_initializer = bias_initializer

    def _create_weights(
        self, kernel_shape: tuple[int, ...], bias_shape: tuple[int, ...] | None = None
    ) -> None:
        kernel_key, bias_key = jax.random.split(self.rng)
        kernel = self._kernel_initializer(kernel_shape, kernel_key)
        if self._bias_initializer is None:
            self.weights = kernel
        else:
            bias = self._bias_initializer(bias_shape or kernel_shape[-1:], bias_key)
            self.weights = (kernel, bias)

    def _linear(self, inputs: Array, kernel: Array) -> Array:
        raise NotImplementedError

    def forward(self, inputs: Array) -> Array:
        linear = in_bfloat16(self._linear) if self._use_bfloat16 else self._linear
        if self._bias_initializer is None:
            return linear(inputs, self.weights)
        kernel, bias = self.weights
        outputs = linear(inputs, kernel)
        return outputs + jnp.broadcast_to(bias, outputs.shape)


@shipped
class Dense(Affine):
    """x @ W + b on the last axis. Weights: (W [n_inputs, n_units], b [n_units])."""

    @checked
    def __init__(
        self,
        n_units: Size,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = ZEROS,
        use_bias: bool = True,
        use_bfloat16: bool = False,
    ) -> None:
        super().__init__(
            f"Dense_{n_units}",
            kernel_initializer,
            bias_initializer if use_bias else None,
            use_bfloat16,
        )
        self._n_units = n_units

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        self._create_weights((input_signature.shape[-1], self._n_units))

    def _linear(self, inputs: Array, kernel: Array) -> Array:
        # As one matrix product: XLA's CPU backend is slower on a product with more axes.
        rows = jnp.reshape(inputs, (-1, inputs.shape[-1]))
        return matmul(rows, kernel).reshape(*inputs.shape[:-1], self._n_units)


@shipped
class Conv(Affine):
    """A convolution over [..., *spatial, channels], with a spatial axis for each kernel size.

    Weights: (W [*kernel_size, channels, filters], b [filters]).
    """

    @checked
    def __init__(
        self,
        filters: Size,
        kernel_size: Sequence[int],
        strides: Sequence[int] | None = None,
        padding: str | Sequence[tuple[int, int]] = "VALID",
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer = ZEROS,
        use_bias: bool = True,
        use_bfloat16: bool = False,
    ) -> None:
        if isinstance(kernel_size, int) or not 1 <= len(kernel_size) <= 3:
            raise UsageError(
                "Conv.kernel_size needs a size for each of one to three spatial axes, such as "
                f"(3, 3), but is {kernel_size}."
            )
        super().__init__(
            "Conv",
            kernel_initializer or GLOROT_UNIFORM,
            bias_initializer if use_bias else None,
            use_bfloat16,
        )
        self._filters = filters
        self._kernel_size = tuple(kernel_size)
        self._strides = tuple(strides or (1,) * len(kernel_size))
        self._padding = padding

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        *sides, n_channels = input_signature.shape[-len(self._kernel_size) - 1 :]
        if self._padding == "VALID" and any(map(operator.lt, sides, self._kernel_size)):
            raise UsageError(
                f"its kernel {self._kernel_size} is larger than the image {tuple(sides)}. If the "
                "channels come first, put them last, as AtariCnnBody.channels_first = True does. "
                "Otherwise use a smaller kernel, or the padding 'SAME'."
            )
        self._create_weights((*self._kernel_size, n_channels, self._filters))

    def _linear(self, inputs: Array, kernel: Array) -> Array:
        n_spatial = len(self._kernel_size)
        leading, image = inputs.shape[: -n_spatial - 1], inputs.shape[-n_spatial - 1 :]
        outputs = convolve(inputs.reshape(-1, *image), kernel, self._strides, self._padding)
        return outputs.reshape(*leading, *outputs.shape[1:])


@shipped
class LocallyConnected1d(Affine):
    """A convolution over [..., positions, channels] that has other weights at each position.

    `padding` "WRAP" joins the two ends. Weights, laid out as in Trax: (W [the input's positions,
    kernel_size, channels, filters], b [the output's positions, filters]).
    """

    @checked
    def __init__(
        self,
        filters: Size,
        kernel_size: Size,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = ZEROS,
        use_bias: bool = True,
        padding: Literal["VALID", "SAME", "WRAP"] = "VALID",
    ) -> None:
        bias = bias_initializer if use_bias else None
        super().__init__(f"LocallyConnected1d_{filters}", kernel_initializer, bias, False)
        self._filters, self._size, self._padding = filters, kernel_size, padding

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        length, n_channels = input_signature.shape[-2:]
        n_outputs = length - (self._size - 1 if self._padding == "VALID" else 0)
        shape = (length, self._size, n_channels, self._filters)
        self._create_weights(shape, bias_shape=(n_outputs, self._filters))

    def _linear(self, inputs: Array, kernel: Array) -> Array:
        products, taps = jnp.einsum("...pc,pkcf->...pkf", inputs, kernel), np.arange(self._size)
        if self._padding != "VALID":
            widths = [(0, 0)] * products.ndim
            widths[-3] = ((self._size - 1) // 2, self._size // 2)
            products = jnp.pad(products, widths, "wrap" if self._padding == "WRAP" else "constant")
        offsets = taps[::-1] if self._padding == "VALID" else taps
        positions = np.add.outer(np.arange(products.shape[-3] - self._size + 1), offsets)
        return products[..., positions, taps[None], :].sum(axis=-2)


@shipped
class Embedding(Layer):
    """Maps integers to trained vectors. Weights: [vocab_size, d_feature]."""

    @checked
    def __init__(
        self, vocab_size: Size, d_feature: Size, kernel_initializer: Initializer | None = None
    ) -> None:
        super().__init__(name=f"Embedding_{vocab_size}_{d_feature}")
        self._shape = (vocab_size, d_feature)
        self._initializer = kernel_initializer or ScaledInitializer(
            -1, -2, 1.0, "fan_out", "uniform"
        )

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        self.weights = self._initializer(self._shape, self.rng)

    def forward(self, inputs: Array) -> Array:
        return jnp.take(self.weights, inputs, axis=0, mode="clip")


@shipped
class Weights(Layer):
    """Takes no input, and pushes a trained array."""

    def __init__(self, initializer: Initializer = ZEROS, shape: Sequence[int] = ()) -> None:
        super().__init__(n_in=0)
        self._initializer = initializer
        self._shape = tuple(shape)

    def init_weights_and_state(self, input_signature: Any) -> None:
        self.weights = self._initializer(self._shape, self.rng)

    def forward(self, inputs: Any) -> Array:
        return jnp.reshape(self.weights, self._shape)


@shipped
class RandomUniform(Layer):
    """Takes no input, and pushes numbers drawn evenly between `min_val` and `max_val`."""

    def __init__(
        self, min_val: float = 0.0, max_val: float = 1.0, shape: Sequence[int] = ()
    ) -> None:
        super().__init__(n_in=0)
        self._limits, self._shape = (min_val, max_val), tuple(shape)

    def forward(self, inputs: Any) -> Array:
        return jax.random.uniform(self.rng, self._shape, jnp.float32, *self._limits)


@shipped
class Dropout(Layer):
    """In training, zeroes each value with probability `rate` and scales up the rest.

    Values along `shared_axes` are dropped together. Acting and evaluation drop nothing.
    """

    @checked
    def __init__(
        self, rate: Fraction = 0.0, shared_axes: Sequence[int] | None = None, mode: Mode = "train"
    ) -> None:
        if hyperparams.surely(rate == 1):
            raise UsageError("Dropout.rate must be below 1, or nothing would be left.")
        super().__init__()
        self._rate = rate
        self._shared_axes = shared_axes or ()
        self._mode = mode

    def forward(self, inputs: Array) -> Array:
        if self.mode != "train" or hyperparams.surely(self._rate == 0):
            return inputs
        shape = list(inputs.shape)
        for axis in self._shared_axes:
            shape[axis] = 1
        is_kept = jax.random.bernoulli(self.rng, 1 - self._rate, shape)
        return jnp.where(is_kept, inputs / (1 - self._rate), 0)
