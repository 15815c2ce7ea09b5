"""Convolutions, in the form that is fastest for their size and device."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.layers.products import matmul
from trax_rl_ext.shapes import Array

Padding = str | Sequence[tuple[int, int]]
_Window = tuple[slice, slice, slice]

_LEAST_PRODUCTS = 2**22
"""Multiplications. Fewer take less time than compiling a loop over patches would."""
_ELEMENTS_IN_CACHE = 2**19


def convolve(images: Array, kernel: Array, strides: Sequence[int], padding: Padding) -> Array:
    """Returns images [N, *spatial, I] convolved with a kernel [*spatial, I, O]."""
    dtype = jnp.result_type(images, kernel)
    images, kernel = jnp.asarray(images, dtype), jnp.asarray(kernel, dtype)
    method = by_patches if _are_patches_faster(images, kernel, strides) else _by_xla
    return method(images, kernel, strides, padding)


def by_patches(images: Array, kernel: Array, strides: Sequence[int], padding: Padding) -> Array:
    """Convolves in two dimensions by matrix products, on as many images as the cache holds.

    That is two to four times as fast as XLA's routine for CPUs.
    """
    sides = kernel.shape[:2]
    if isinstance(padding, str):
        padding = jax.lax.padtype_to_pads(images.shape[1:3], sides, strides, padding)
    images = jax.lax.pad(
        images, jnp.zeros((), images.dtype), [(*x, 0) for x in [(0, 0), *padding, (0, 0)]]
    )
    counts = [(n - k) // s + 1 for n, k, s in zip(images.shape[1:3], sides, strides, strict=True)]
    (down, across), (n_rows, n_columns) = strides, counts
    if sides[0] % down == sides[1] % across == 0:
        # Blocks of one stride become pixels, so that patches are made of fewer and longer pieces.
        images = images[:, : (n_rows - 1) * down + sides[0], : (n_columns - 1) * across + sides[1]]
        images = _in_blocks(images, down, across)
        kernel = _in_blocks(kernel.transpose(3, 0, 1, 2), down, across).transpose(1, 2, 3, 0)
        down = across = 1
    windows = [
        np.s_[:, i : i + n_rows * down : down, j : j + n_columns * across : across]
        for i, j in np.ndindex(kernel.shape[:2])
    ]
    # Either the inputs or the outputs are laid out once for each window, so the narrower are.
    n_inputs, n_outputs = kernel.shape[2:]
    is_narrowing = down == across == 1 and n_outputs < n_inputs
    of_some = functools.partial(_shifted if is_narrowing else _of_patches, kernel, windows)
    width = len(windows) * (n_outputs if is_narrowing else n_inputs)
    n_fitting = _ELEMENTS_IN_CACHE // (n_rows * n_columns * width)
    size = max(n for n in range(1, max(n_fitting, 1) + 1) if len(images) % n == 0)
    if size == len(images):
        return of_some(images)
    # The gradient cuts the patches again, which is quicker than reading them back from memory.
    outputs = jax.lax.map(jax.checkpoint(of_some), images.reshape(-1, size, *images.shape[1:]))
    return jax.lax.collapse(outputs, 0, 2)


def _of_patches(kernel: Array, windows: Sequence[_Window], images: Array) -> Array:
    patches = jnp.concatenate([images[window] for window in windows], axis=-1)
    return _of_pixels(patches, jax.lax.collapse(kernel, 0, 3))


def _shifted(kernel: Array, windows: Sequence[_Window], images: Array) -> Array:
    """Multiplies each pixel by all of the kernel, and adds each share up where it belongs."""
    shares = _of_pixels(images, jax.lax.collapse(jnp.moveaxis(kernel, 2, 0), 1))
    pairs = zip(jnp.split(shares, len(windows), axis=-1), windows, strict=True)
    return functools.reduce(jnp.add, (share[window] for share, window in pairs))


def _of_pixels(images: Array, matrix: Array) -> Array:
    return matmul(jax.lax.collapse(images, 0, 3), matrix).reshape(*images.shape[:3], -1)


def _in_blocks(images: Array, down: int, across: int) -> Array:
    n_images, height, width, _ = images.shape
    blocks = images.reshape(n_images, height // down, down, width // across, -1)
    return jax.lax.collapse(blocks.swapaxes(2, 3), 3)


def _are_patches_faster(images: Array, kernel: Array, strides: Sequence[int]) -> bool:
    # A policy is exported for one image, and keeps a plain convolution.
    if not (jax.default_backend() == "cpu" and len(strides) == 2 and len(images) > 1):
        return False
    n_products = math.prod(images.shape[:3]) * kernel.size // math.prod(strides)
    return kernel.dtype == jnp.float32 and n_products >= _LEAST_PRODUCTS


def _by_xla(images: Array, kernel: Array, strides: Sequence[int], padding: Padding) -> Array:
    spatial = "DHW"[-len(strides) :]
    usual = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")

    def in_layouts(images: Array, kernel: Array, layouts: tuple[str, str, str] = usual) -> Array:
        def turned(array: Array, old: str, new: str) -> Array:
            if old == new:
                return array
            barrier = jax.lax.optimization_barrier
            return barrier(barrier(array).transpose([old.index(axis) for axis in new]))

        images, kernel = map(turned, (images, kernel), usual, layouts)
        outputs = jax.lax.conv_general_dilated(
            images, kernel, strides, padding, None, None, layouts
        )
        return turned(outputs, layouts[2], usual[2])

    # Inside a loop, XLA has a fast routine only for the usual layouts. Those of these derivatives
    # are chosen so that their transposes, the gradients, have the usual ones: ten times as fast.
    on_cpu = jax.custom_jvp(lambda images, kernel: in_layouts(images, kernel))
    on_cpu.defjvps(
        lambda change, _, images, kernel: in_layouts(
            change, kernel, (usual[0], f"{spatial}OI", usual[2])
        ),
        lambda change, _, images, kernel: in_layouts(
            images, change, (f"C{spatial}N", f"I{spatial}O", f"{spatial}NC")
        ),
    )
    product = on_cpu if jax.default_backend() == "cpu" else in_layouts
    return product(images, kernel)
