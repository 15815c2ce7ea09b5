"""The first layer of the default networks, which sees images through convolutions."""

import itertools
import math

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.convolution import convolve
from trax_rl_ext.layers.frame import n_batch_axes
from trax_rl_ext.layers.products import in_bfloat16
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, Tree

LEAST_SIDE = 16
_LAST_SIDE, _KERNEL = 8, 3
_INITIALIZER = tl.OrthogonalInitializer(math.sqrt(2))


def image_axis(shape: tuple[int, ...]) -> int | None:
    """Returns the axis of an image's height, which its width follows, or None if it is no image."""
    axes = [axis for axis in range(len(shape) - 1) if min(shape[axis : axis + 2]) >= LEAST_SIDE]
    if len(shape) < 3 or not axes:
        return None
    return max(axes, key=lambda axis: shape[axis] * shape[axis + 1])


@gin.configurable
@shipped
class Perception(tl.Layer):
    """Maps an array, or a dictionary of them, to one vector. What is no image is only flattened.

    An image has at least three axes, of which two neighbours have at least 16 entries; all others
    count as channels. It passes 3×3 convolutions of stride 2 and rectifiers, until no side is above
    8. The first has half of `n_filters`.

    Weights: for each image, (kernel, bias) of each convolution.
    """

    @checked
    def __init__(self, n_filters: Size = 32, use_bfloat16: Flag = False) -> None:
        super().__init__()
        self._n_filters = n_filters
        self._convolve = in_bfloat16(_convolve) if use_bfloat16 else _convolve

    def init_weights_and_state(self, input_signature: Tree) -> None:
        shapes = [x.shape[n_batch_axes(default=1) :] for x in jax.tree.leaves(input_signature)]
        images = [(x, axis) for x in shapes if (axis := image_axis(x)) is not None]
        if images:
            keys = jax.random.split(self.rng, len(images))
            self.weights = tuple(self._drawn(*x, key) for x, key in zip(images, keys, strict=True))

    def lacks_variables(self) -> bool:
        return False  # Without an image it needs none.

    def forward(self, inputs: Tree) -> Array:
        n_kept, weights, vectors = n_batch_axes(default=1), list(self.weights), []
        for part in jax.tree.leaves(inputs):
            batch_shape, shape = part.shape[:n_kept], part.shape[n_kept:]
            if (axis := image_axis(shape)) is not None:
                if not weights:
                    raise UsageError("it has no weights for this image. Call init first.")
                part = self._convolved(part.reshape(-1, *shape), axis + 1, weights.pop(0))
                shape = part.shape[1:]
            vectors.append(jnp.reshape(part, (*batch_shape, math.prod(shape))))
        return jnp.concatenate(vectors, axis=-1)

    def _drawn(self, shape: tuple[int, ...], axis: int, key: Array) -> Tree:
        sides = shape[axis : axis + 2]
        n_layers = math.ceil(math.log2(max(sides) / _LAST_SIDE))
        widths = [math.prod(shape) // math.prod(sides), math.ceil(self._n_filters / 2)]
        widths += [self._n_filters] * (n_layers - 1)
        return tuple(
            (_INITIALIZER((_KERNEL, _KERNEL, n_in, n_out), key), jnp.zeros(n_out, jnp.float32))
            for (n_in, n_out), key in zip(
                itertools.pairwise(widths), jax.random.split(key, n_layers), strict=True
            )
        )

    def _convolved(self, images: Array, axis: int, weights: Tree) -> Array:
        images = jnp.moveaxis(images, (axis, axis + 1), (1, 2))
        images = images.reshape(*images.shape[:3], -1)
        for kernel, bias in weights:
            images = jax.nn.relu(self._convolve(images, kernel) + bias[None, None, None])
        return images


def _convolve(images: Array, kernel: Array) -> Array:
    return convolve(images.astype(kernel.dtype), kernel, (2, 2), "SAME")
