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
_LAST_SIDE, _KERNEL, _LEAST_BOARD_SIDE = 8, 3, 5
_INITIALIZER = tl.OrthogonalInitializer(math.sqrt(2))


def image_axis(shape: tuple[int, ...]) -> int | None:
    """Returns the axis of an image's height, which its width follows, or None if it is no image."""
    axes = [axis for axis in range(len(shape) - 1) if min(shape[axis : axis + 2]) >= LEAST_SIDE]
    if len(shape) < 3 or not axes:
        return None
    return max(axes, key=lambda axis: shape[axis] * shape[axis + 1])


def board_axis(shape: tuple[int, ...]) -> int | None:
    """Returns the axis of the height of a board or a grey image, or None if it is neither."""
    if len(shape) == 2:  # Other shapes are more often a stack of vectors.
        least = LEAST_SIDE if shape[0] == shape[1] else 2 * LEAST_SIDE
        return 0 if min(shape) >= least else None
    if len(shape) != 3 or image_axis(shape) is not None:
        return None
    axes = [axis for axis in (0, 1) if min(shape[axis : axis + 2]) >= _LEAST_BOARD_SIDE]
    return max(axes, key=lambda axis: shape[axis] == shape[axis + 1], default=None)


@gin.configurable
@shipped
class Perception(tl.Layer):
    """Maps an array, or a dictionary of them, to one vector. What is no image is only flattened.

    An image has at least three axes, of which two neighbours have at least 16 entries; all others
    count as channels. It passes 3×3 convolutions of stride 2 and rectifiers, until no side is above
    8. The first has half of `n_filters`.

    With `sees_boards`, a large array with two axes is a grey image too. One with three axes, of
    which two neighbours have at least 5 entries, is a board. That passes one 3×3 convolution with
    half of `n_filters`, a layer norm and a rectifier, so the scale of its numbers does not matter.

    Weights: for each image or board, (kernel, bias) of each convolution.
    """

    sees_boards = False
    """A trainer sets this, unless its run began with a network that flattens them."""

    @checked
    def __init__(self, n_filters: Size = 32, use_bfloat16: Flag = False) -> None:
        super().__init__()
        self._n_filters = n_filters
        self._convolve = in_bfloat16(_convolve) if use_bfloat16 else _convolve

    def init_weights_and_state(self, input_signature: Tree) -> None:
        shapes = [x.shape[n_batch_axes(default=1) :] for x in jax.tree.leaves(input_signature)]
        images = [(x, axis) for x in shapes if (axis := self._axis(x)) is not None]
        if images:
            keys = jax.random.split(self.rng, len(images))
            self.weights = tuple(self._drawn(*x, key) for x, key in zip(images, keys, strict=True))

    def lacks_variables(self) -> bool:
        return False  # Without an image it needs none.

    def forward(self, inputs: Tree) -> Array:
        n_kept, weights, vectors = n_batch_axes(default=1), list(self.weights), []
        for part in jax.tree.leaves(inputs):
            batch_shape, shape = part.shape[:n_kept], part.shape[n_kept:]
            if (axis := self._axis(shape)) is not None:
                if not weights:
                    raise UsageError("it has no weights for this image. Call init first.")
                part = self._convolved(part.reshape(-1, *shape), axis + 1, weights.pop(0))
                shape = part.shape[1:]
            vectors.append(jnp.reshape(part, (*batch_shape, math.prod(shape))))
        return jnp.concatenate(vectors, axis=-1)

    def _axis(self, shape: tuple[int, ...]) -> int | None:
        axis = image_axis(shape)
        return board_axis(shape) if axis is None and self.sees_boards else axis

    def _drawn(self, shape: tuple[int, ...], axis: int, key: Array) -> Tree:
        sides = shape[axis : axis + 2]
        n_layers = 1 if _is_board(sides) else math.ceil(math.log2(max(sides) / _LAST_SIDE))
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
        if _is_board(images.shape[1:3]):
            ((kernel, bias),) = weights
            features = convolve(images, kernel, (1, 1), "VALID")
            return jax.nn.relu(jax.nn.standardize(features, epsilon=1e-6) + bias[None, None, None])
        for kernel, bias in weights:
            images = jax.nn.relu(self._convolve(images, kernel) + bias[None, None, None])
        return images


def _is_board(sides: tuple[int, ...]) -> bool:
    return min(sides) < LEAST_SIDE


def _convolve(images: Array, kernel: Array) -> Array:
    return convolve(images.astype(kernel.dtype), kernel, (2, 2), "SAME")
