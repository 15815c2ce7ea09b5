"""JAX's primitives that ONNX lacks, in terms of those that it has.

Some, such as `gather`, come in many forms. Those are brought to the one that their rule takes.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from trax_rl_ext.shapes import Array
from trax_rl_ext.workflows.exports.flattening import Rewrites

_Combine = Callable[[Array, Array], Array]
_Sizes = Sequence[int]
_Padding = Sequence[tuple[int, int]]

# Nearer to zero, three terms of a series are more exact in float32 than adding 1 is.
_SMALL = 0.02
_IN_BOUNDS = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def _log1p(x: Array, **_: Any) -> Array:
    return jnp.where(abs(x) < _SMALL, x * (1 - x * (1 / 2 - x / 3)), jnp.log(1 + x))


def _expm1(x: Array, **_: Any) -> Array:
    return jnp.where(abs(x) < _SMALL, x * (1 + x * (1 / 2 + x / 6)), jnp.exp(x) - 1)


def _integer_pow(x: Array, y: int) -> Array:
    power = functools.reduce(lax.mul, [x] * abs(y)) if y else jnp.ones_like(x)
    return 1 / power if y < 0 else power


def _round(x: Array, rounding_method: lax.RoundingMethod) -> Array:
    to_even = lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return to_even
    return jnp.where(abs(x - to_even) == 0.5, x + jnp.sign(x) / 2, to_even)


def _atan2(y: Array, x: Array) -> Array:
    angle = jnp.arctan(jnp.where(y == 0, y, y / x))
    return jnp.where(x < 0, jnp.where(y < 0, angle - math.pi, angle + math.pi), angle)


def _select(which: Array, chosen: Array, *others: Array) -> Array:
    """Chooses between two at a time, and never between booleans, which runtimes refuse."""
    for index, case in enumerate(others, 1):
        flags = which if which.dtype == bool else which == index
        is_logical = case.dtype == bool
        chosen = flags & case | ~flags & chosen if is_logical else lax.select(flags, case, chosen)
    return chosen


def _reshape(x: Array, new_sizes: _Sizes, dimensions: _Sizes | None, **_: Any) -> Array:
    return lax.reshape(x if dimensions is None else x.transpose(dimensions), new_sizes)


def _split(x: Array, sizes: _Sizes, axis: int) -> list[Array]:
    pairs = zip(np.cumsum(sizes).tolist(), sizes, strict=True)
    return [lax.slice_in_dim(x, end - size, end, axis=axis) for end, size in pairs]


def _stack(*parts: Array, axis: int) -> Array:
    return lax.concatenate([lax.expand_dims(x, [axis]) for x in parts], axis)


def _unstack(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, index, axis, keepdims=False) for index in range(x.shape[axis])]


def _tile(x: Array, reps: _Sizes) -> Array:
    for axis, count in enumerate(reps):
        x = lax.concatenate([x] * count, axis)
    return x


def _pad(x: Array, filler: Array, padding_config: Sequence[_Sizes]) -> Array:
    def fill(like: Array, axis: int, length: int) -> Array:
        return lax.broadcast(filler, (*like.shape[:axis], max(length, 0), *like.shape[axis + 1 :]))

    for axis, (before, after, between) in enumerate(padding_config):
        if between and x.shape[axis] > 1:
            apart = lax.expand_dims(x, [axis + 1])
            apart = lax.concatenate([apart, fill(apart, axis + 1, between)], axis + 1)
            x, after = lax.collapse(apart, axis, axis + 2), after - between
        if before or after:
            x = lax.concatenate([fill(x, axis, before), x, fill(x, axis, after)], axis)
            x = lax.slice_in_dim(x, max(-before, 0), x.shape[axis] + min(after, 0), axis=axis)
    return x


def _accumulate(combine: _Combine, x: Array, axis: int, reverse: bool) -> Array:
    return lax.associative_scan(combine, x, reverse, axis)


def _pool(
    combine: _Combine,
    neutral: float,
    x: Array,
    window_dimensions: _Sizes,
    window_strides: _Sizes,
    padding: _Padding,
    base_dilation: _Sizes,
    window_dilation: _Sizes,
) -> Array:
    if jnp.issubdtype(x.dtype, jnp.integer):
        neutral = np.clip(neutral, jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max)
    config = [(*pair, spacing - 1) for pair, spacing in zip(padding, base_dilation, strict=True)]
    x = lax.pad(x, np.array(neutral, x.dtype), config)
    windows = zip(window_dimensions, window_strides, window_dilation, strict=True)
    for axis, (size, stride, spacing) in enumerate(windows):
        span = x.shape[axis] - (size - 1) * spacing
        firsts = range(0, size * spacing, spacing)
        x = functools.reduce(
            combine, [lax.slice_in_dim(x, first, first + span, stride, axis) for first in firsts]
        )
    return x


def _dot(
    left: Array, right: Array, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Array:
    """Makes it a product of matrices, or of stacks of them."""
    (left_summed, right_summed), (left_stacked, right_stacked) = dimension_numbers
    left_free = [a for a in range(left.ndim) if a not in (*left_summed, *left_stacked)]
    right_free = [a for a in range(right.ndim) if a not in (*right_summed, *right_stacked)]
    stack = [left.shape[axis] for axis in left_stacked]
    shape = [*stack, *(left.shape[a] for a in left_free), *(right.shape[a] for a in right_free)]
    dtype = preferred_element_type or jnp.result_type(left, right)

    def matrices(x: Array, stacked: _Sizes, rows: _Sizes, columns: _Sizes) -> Array:
        sides = [math.prod(x.shape[axis] for axis in axes) for axes in (rows, columns)]
        return x.astype(dtype).transpose([*stacked, *rows, *columns]).reshape(*stack, *sides)

    left = matrices(left, left_stacked, left_free, left_summed)
    right = matrices(right, right_stacked, right_summed, right_free)
    axes = range(len(stack))
    product = lax.dot_general(left, right, (([len(stack) + 1], [len(stack)]), (axes, axes)))
    return product.reshape(shape)


def _convolve(
    images: Array,
    kernel: Array,
    dimension_numbers: lax.ConvDimensionNumbers,
    padding: _Padding,
    lhs_dilation: _Sizes,
    **params: Any,
) -> Array:
    """Puts channels first, and spreads or crops the images beforehand."""
    image_axes, kernel_axes, output_axes = dimension_numbers
    images, kernel = images.transpose(image_axes), kernel.transpose(kernel_axes)
    if max(lhs_dilation) > 1 or np.min(padding) < 0:
        config = [(*pair, spacing - 1) for pair, spacing in zip(padding, lhs_dilation, strict=True)]
        images = lax.pad(images, np.zeros((), images.dtype), [(0, 0, 0)] * 2 + config)
        padding = [(0, 0)] * len(padding)
    outputs = lax.conv_general_dilated(images, kernel, padding=padding, **params)
    return outputs.transpose(np.argsort(output_axes).tolist())


def _places(
    shape: _Sizes, starts: Array, numbers: lax.GatherDimensionNumbers, sizes: _Sizes
) -> tuple[Array, Array]:
    """Returns a gather's flat index of each element, and whether its slice is within bounds."""
    places = lax.iota(np.int32, math.prod(shape)).reshape(shape)
    unmoved = lax.gather(places, jnp.zeros_like(starts), numbers, sizes, mode="clip")
    moves, is_inside = jnp.zeros(starts.shape[:-1], np.int32), jnp.ones(starts.shape[:-1], bool)
    for axis, start in zip(numbers.start_index_map, jnp.unstack(starts, axis=-1), strict=True):
        clipped = start.astype(np.int32).clip(0, shape[axis] - sizes[axis])
        moves += clipped * math.prod(shape[axis + 1 :])
        is_inside &= clipped == start
    moves, is_inside = (lax.expand_dims(x, numbers.offset_dims) for x in (moves, is_inside))
    return unmoved + moves, is_inside


def _gather(
    x: Array,
    starts: Array,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: _Sizes,
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Array:
    """Makes it take single elements of a vector."""
    places, is_inside = _places(x.shape, starts, dimension_numbers, slice_sizes)
    elements = lax.GatherDimensionNumbers((), (0,), (0,))
    taken = lax.gather(x.ravel(), places.reshape(-1, 1), elements, (1,), mode=_IN_BOUNDS)
    taken = taken.reshape(places.shape)
    fills = mode == lax.GatherScatterMode.FILL_OR_DROP
    return jnp.where(is_inside, taken, np.array(fill_value, x.dtype)) if fills else taken


def _scatter(
    scatter: Callable[..., Array],
    x: Array,
    starts: Array,
    updates: Array,
    dimension_numbers: Any,
    mode: lax.GatherScatterMode,
    **_: Any,
) -> Array:
    """Makes it update single elements of a vector. One more takes the updates that are dropped."""
    numbers = lax.GatherDimensionNumbers(*dimension_numbers)
    single = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    window = (updates.shape[axis] for axis in numbers.offset_dims)
    sizes = [1 if axis in single else next(window) for axis in range(x.ndim)]
    places, is_inside = _places(x.shape, starts, numbers, sizes)
    if mode != lax.GatherScatterMode.CLIP:
        places = jnp.where(is_inside, places, np.int32(x.size))
    elements = lax.ScatterDimensionNumbers((), (0,), (0,))
    vector = scatter(jnp.pad(x.ravel(), (0, 1)), places.reshape(-1, 1), updates.ravel(), elements)
    return vector[:-1].reshape(x.shape)


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: _Sizes) -> Array:
    axes = tuple(range(x.ndim))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode="clip")


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    axes = tuple(range(x.ndim))
    numbers = lax.ScatterDimensionNumbers(axes, (), axes)
    return lax.scatter(x, jnp.stack(starts), update, numbers, mode="clip")


REWRITES: Rewrites = {
    "atan2": _atan2,
    "cbrt": lambda x, **_: jnp.sign(x) * abs(x) ** (1 / 3),
    "clamp": lambda low, x, high: lax.min(lax.max(x, low), high),
    "conv_general_dilated": _convolve,
    "cummax": functools.partial(_accumulate, lax.max),
    "cummin": functools.partial(_accumulate, lax.min),
    "cumprod": functools.partial(_accumulate, lax.mul),
    "cumsum": functools.partial(_accumulate, lax.add),
    "dot_general": _dot,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(math.log(2) * x),
    "expm1": _expm1,
    "gather": _gather,
    "integer_pow": _integer_pow,
    "is_finite": lambda x: abs(x) < math.inf,
    "log1p": _log1p,
    "ne": lambda x, y: ~lax.eq(x, y),
    "pad": _pad,
    "reduce_and": lambda x, axes, **_: x.astype(np.int32).min(axes) != 0,
    "reduce_or": lambda x, axes, **_: x.astype(np.int32).max(axes) != 0,
    "reduce_window_max": functools.partial(_pool, lax.max, -math.inf),
    "reduce_window_min": functools.partial(_pool, lax.min, math.inf),
    "reduce_window_sum": functools.partial(_pool, lax.add, 0),
    "reshape": _reshape,
    "round": _round,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "scatter": functools.partial(_scatter, lax.scatter),
    "scatter-add": functools.partial(_scatter, lax.scatter_add),
    "scatter-max": functools.partial(_scatter, lax.scatter_max),
    "scatter-min": functools.partial(_scatter, lax.scatter_min),
    "scatter-mul": functools.partial(_scatter, lax.scatter_mul),
    "select_n": _select,
    "split": _split,
    "square": lambda x, **_: x * x,
    "stack": _stack,
    "tile": _tile,
    "unstack": _unstack,
}
