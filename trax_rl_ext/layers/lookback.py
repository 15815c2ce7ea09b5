"""Layers that read the last few steps of an episode, which they keep as their memory."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.checks import Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.core import Affine
from trax_rl_ext.layers.frame import entered, running_frame
from trax_rl_ext.layers.initializers import GLOROT_UNIFORM, ZEROS, Initializer
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, ShapeDtype


class Lookback(Layer):
    """The base of layers on [B, T, ...] whose output at a step depends on a few before it."""

    horizon: int | None = None
    """If set, how many steps it may see, the present one included. Earlier ones are zeros."""

    def last_steps(self, inputs: Array, n_steps: int) -> tuple[Array, Array]:
        """Returns (windows [B, T, n_steps, ...] that end at each step, how many of those are real).

        Zeros stand for the steps before an episode's start.
        """
        inputs, n_earlier = jnp.asarray(inputs), min(n_steps, self.horizon or n_steps) - 1
        steps, (n_rows, length) = running_frame().steps, inputs.shape[:2]
        times = np.arange(length)
        joined, ages = inputs, jnp.zeros((n_rows, length), jnp.int32)
        if n_earlier:
            if steps is not None and steps.starts.shape != (n_rows, length):
                raise UsageError("its input must begin with [batch, time]. Leave batch_axes out.")
            blank = jnp.zeros((n_rows, n_earlier, *inputs.shape[2:]), inputs.dtype), ages[:, 0]
            past, age = self.memory or blank
            starts = ages != 0 if steps is None else steps.starts
            origins = jax.lax.cummax(jnp.where(starts, times[None], -age[:, None]), axis=1)
            ages = jnp.minimum(times[None] - origins, n_earlier).astype(jnp.int32)
            joined = jnp.concatenate([past, inputs], axis=1)
            self.memory = joined[:, length:], jnp.minimum(ages[:, -1] + 1, n_earlier)
        lags = np.arange(n_steps)[::-1]
        windows = joined[:, np.maximum(np.subtract.outer(times + n_earlier, lags), 0)]
        is_real = lags[None, None] <= ages[..., None]
        return shapes.select(is_real, windows, jnp.zeros_like(windows)), ages + 1


@shipped
class FrameStack(Lookback):
    """Joins each step and the `n_frames - 1` before it along the last axis, the newest first."""

    @checked
    def __init__(self, n_frames: Size = 4) -> None:
        super().__init__(name=f"FrameStack_{n_frames}")
        self._n_frames = n_frames

    def forward(self, inputs: Array) -> Array:
        windows, _ = self.last_steps(inputs, self._n_frames)
        return jnp.concatenate(jnp.unstack(windows, axis=2)[::-1], axis=-1)


@shipped
class ShiftRight(Lookback):
    """Gives each step the input from `n_positions` steps before, in every `mode`."""

    @checked
    def __init__(self, n_positions: Size = 1, mode: str = "train") -> None:
        super().__init__(name=f"ShiftRight({n_positions})")
        self._n_positions = n_positions

    def forward(self, inputs: Array) -> Array:
        return self.last_steps(inputs, self._n_positions + 1)[0][:, :, 0]


@shipped
class CausalConv(Affine, Lookback):
    """A convolution over time, which sees each step and the `kernel_width - 1` before it.

    Weights: (W [kernel_width, features, filters], b [filters]).
    """

    @checked
    def __init__(
        self,
        filters: Size,
        kernel_width: Size = 3,
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer = ZEROS,
        use_bias: bool = True,
    ) -> None:
        bias = bias_initializer if use_bias else None
        super().__init__("CausalConv", kernel_initializer or GLOROT_UNIFORM, bias, False)
        self._filters, self._width = filters, kernel_width

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        self._create_weights((self._width, input_signature.shape[-1], self._filters))

    def _linear(self, inputs: Array, kernel: Array) -> Array:
        return jnp.tensordot(self.last_steps(inputs, self._width)[0], kernel, axes=2)


@shipped
class Window(Lookback):
    """Lets a causal layer on whole sequences, such as a Transformer, act step by step.

    In a trainer or policy, each step's output is the last of `layer` on that step and up to
    `n_steps - 1` before it in its episode, which costs `n_steps` times as much as one pass. A
    `horizon` replaces `n_steps`. A plain call passes the whole sequence to `layer`.
    """

    @checked
    def __init__(self, layer: Layer, n_steps: Size = 16) -> None:
        super().__init__(name=f"Window_{n_steps}")
        self._sublayers = [layer]
        self._n_steps = n_steps

    def forward(self, inputs: Array) -> Any:
        (layer,), frame = self.sublayers, running_frame()
        if frame.steps is None:
            return layer(inputs)
        n_steps = self.horizon or self._n_steps
        windows, lengths = (jax.lax.collapse(x, 0, 2) for x in self.last_steps(inputs, n_steps))
        # The real steps come first, so that positions count from the oldest of them.
        sequences = jax.vmap(lambda window, n: jnp.roll(window, n, axis=0))(windows, lengths)
        with entered(dataclasses.replace(frame, steps=None, memory={}, next_memory={})):
            outputs = layer(sequences)
        last = outputs[jnp.arange(len(lengths)), lengths - 1]
        return last.reshape(*inputs.shape[:2], *last.shape[1:])


def lookbacks(layer: Layer) -> list[Lookback]:
    """Returns those in a layer, depth first."""
    return [part for part in layer.walk() if isinstance(part, Lookback)]
