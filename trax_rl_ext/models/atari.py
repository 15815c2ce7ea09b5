"""Convolutional bodies for frames [B, T, height, width, channels] of pixels from 0 to 255.

They stack `n_frames` themselves. Set that to 1 where the environment does, which stores less.
`channels_first` is for frames [B, T, channels, height, width], as envpool and ALE's vector
environment give them. `mode` has no effect.
"""

from collections.abc import Sequence
from typing import Any

import gin
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.initializers import Initializer
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


@shipped
class ScalePixels(tl.Layer):
    """Maps pixels to [0, 1]. A trainer leaves that to a model with this layer."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, inputs: Array) -> Array:
        return jnp.asarray(inputs, jnp.float32) / 255


@shipped
class ChannelsLast(tl.Layer):
    """Maps [..., channels, height, width] to [..., height, width, channels]."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, inputs: Array) -> Array:
        return jnp.moveaxis(inputs, -3, -1)


@gin.configurable
@checked
def AtariCnn(
    n_frames: Size = 4,
    hidden_sizes: Sequence[int] = (32, 32),
    output_size: Size = 128,
    mode: str = "train",
    channels_first: Flag = False,
) -> tl.Layer:
    """Two 5×5 convolutions of stride 2 and a dense layer, all rectified."""
    body = _layers("AtariCnn", n_frames, hidden_sizes, [(5, 2)] * 2, output_size, "SAME", None)
    return tl.Serial([ChannelsLast()] if channels_first else [], body, name="AtariCnn")


@gin.configurable
@checked
def AtariCnnBody(
    n_frames: Size = 4,
    hidden_sizes: Sequence[int] = (32, 64, 64),
    output_size: Size = 512,
    mode: str = "train",
    kernel_initializer: Initializer | None = None,
    padding: str = "VALID",
    channels_first: Flag = False,
) -> tl.Layer:
    """Three convolutions and a dense layer, all rectified (Mnih et al. 2015)."""
    kernels = [(8, 4), (4, 2), (3, 1)]
    body = _layers(
        "AtariCnnBody", n_frames, hidden_sizes, kernels, output_size, padding, kernel_initializer
    )
    return tl.Serial([ChannelsLast()] if channels_first else [], body, name="AtariCnnBody")


@gin.configurable
@checked
def BoardBody(n_filters: Size = 16, width: Size = 128, layer_norm: Flag = True) -> tl.Layer:
    """A 3×3 convolution and a dense layer, both rectified, for boards such as MinAtar's.

    With `layer_norm`, a `LayerNorm` comes before each rectifier.
    """
    he = tl.KaimingNormalInitializer()
    linear = [
        tl.Conv(n_filters, (3, 3), kernel_initializer=he),
        [tl.Flatten(2), tl.Dense(width, he)],
    ]
    blocks: list[Any] = [[x, [tl.LayerNorm()] if layer_norm else [], tl.Relu()] for x in linear]
    return tl.Serial(blocks, name="BoardBody")


def _layers(
    name: str,
    n_frames: int,
    widths: Sequence[int],
    sides_and_strides: Sequence[tuple[int, int]],
    output_size: int,
    padding: str,
    initializer: Initializer | None,
) -> list[Any]:
    if len(widths) != len(sides_and_strides):
        raise UsageError(
            f"{name}.hidden_sizes must have {len(sides_and_strides)} numbers, one for each "
            f"convolution, but is {widths!r}."
        )
    convolutions = [
        [tl.Conv(width, (side, side), (stride, stride), padding, initializer), tl.Relu()]
        for width, (side, stride) in zip(widths, sides_and_strides, strict=True)
    ]
    dense = [tl.Flatten(2), tl.Dense(output_size), tl.Relu()]
    return [ScalePixels(), tl.FrameStack(n_frames), convolutions, dense]
