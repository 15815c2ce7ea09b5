"""The ONNX operators that stand for JAX's primitives. `onnx_rewrites` reduces others to these.

A rule takes the graph, the shape and dtype of its result, and the primitive's operands and
parameters. It returns the result's name. Every axis moves up by one, to make room for the batch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trax_rl_ext.workflows.exports.onnx_graph import Graph, Value, carrier

Result = jax.core.ShapedArray
Rule = Callable[..., str]

_NAMESAKES = (
    "abs acos acosh add asin asinh atan atanh ceil cos cosh div erf exp floor log max min mul neg "
    "pow round sign sin sinh sqrt sub tan tanh"
)
_ELEMENTWISE = {name: name.title() for name in _NAMESAKES.split()} | {
    "add_any": "Add",
    "eq": "Equal",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "logistic": "Sigmoid",
    "lt": "Less",
}


def _aligned(graph: Graph, result: Result, operands: Sequence[Value]) -> list[Value]:
    """ONNX broadcasts from the last axis, so a scalar's batch axis would meet one of features."""
    return [graph.reshape(x, x.shape or (1,) * result.ndim) for x in operands]


def _after_batch(axes: Sequence[int]) -> list[int]:
    return [int(axis) + 1 for axis in axes]


def _elementwise(operator: str, graph: Graph, result: Result, *operands: Value, **_: Any) -> str:
    return graph.add(operator, *_aligned(graph, result, operands))


def _logical(operator: str, graph: Graph, result: Result, *operands: Value) -> str:
    prefix = "" if result.dtype == bool else "Bitwise"
    return _elementwise(prefix + operator, graph, result, *operands)


def _remainder(graph: Graph, result: Result, *operands: Value) -> str:
    return graph.add("Mod", *_aligned(graph, result, operands), fmod=1)


def _convert(graph: Graph, result: Result, x: Value, **_: Any) -> str:
    return graph.cast(x, carrier(x.dtype), carrier(result.dtype))


def _select(graph: Graph, result: Result, flags: Value, if_false: Value, if_true: Value) -> str:
    return _elementwise("Where", graph, result, flags, if_true, if_false)


def _reduce(
    operator: str, graph: Graph, result: Result, x: Value, axes: Sequence[int], **_: Any
) -> str:
    return graph.add(operator, x, _after_batch(axes), keepdims=0, noop_with_empty_axes=1)


def _arg_reduce(
    operator: str, graph: Graph, result: Result, x: Value, axes: Sequence[int], **_: Any
) -> str:
    numbers = graph.cast(x, bool, np.int32) if x.dtype == bool else x
    indices = graph.add(operator, numbers, axis=axes[0] + 1, keepdims=0)
    return graph.cast(indices, np.int64, carrier(result.dtype))


def _matmul(graph: Graph, result: Result, left: Value, right: Value, **_: Any) -> str:
    if isinstance(right.source, np.ndarray) and len(right.shape) == 2:
        # Runtimes multiply a whole batch by a plain matrix much faster than row by row.
        return graph.add("MatMul", left, graph.constant(right.source))
    return graph.add("MatMul", left, right)


def _convolve(
    graph: Graph,
    result: Result,
    images: Value,
    kernel: Value,
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    rhs_dilation: Sequence[int],
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> str:
    if not isinstance(kernel.source, np.ndarray) or batch_group_count != 1:
        raise NotImplementedError("with batch groups or a kernel that depends on the observation")
    outputs = graph.add(
        "Conv",
        graph.add("Reshape", images, [-1, *images.shape[1:]]),
        graph.constant(kernel.source),
        strides=list(window_strides),
        pads=[int(pair[side]) for side in (0, 1) for pair in padding],
        dilations=list(rhs_dilation),
        group=feature_group_count,
    )
    return graph.add("Reshape", outputs, [-1, *result.shape])


def _scatter(
    reduction: str, graph: Graph, result: Result, x: Value, places: Value, updates: Value, **_: Any
) -> str:
    operands = map(graph.batched, (x, graph.reshape(places, updates.shape), updates))
    return graph.add("ScatterElements", *operands, axis=1, reduction=reduction)


def _reshape(graph: Graph, result: Result, x: Value, **_: Any) -> str:
    return graph.batched(graph.reshape(x, result.shape))


def _broadcast(
    graph: Graph, result: Result, x: Value, broadcast_dimensions: Sequence[int], **_: Any
) -> str:
    lengths = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = graph.reshape(x, [lengths.get(axis, 1) for axis in range(result.ndim)])
    is_whole = x.shape == result.shape
    return graph.batched(x) if is_whole else graph.add("Expand", x, [1, *result.shape])


def _transpose(graph: Graph, result: Result, x: Value, permutation: Sequence[int]) -> str:
    return graph.add("Transpose", x, perm=[0, *_after_batch(permutation)])


def _concatenate(graph: Graph, result: Result, *parts: Value, dimension: int) -> str:
    filled = [graph.batched(x) for x in parts if math.prod(x.shape)]
    return graph.add("Concat", *filled, axis=dimension + 1)


def _slice(
    graph: Graph,
    result: Result,
    x: Value,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
) -> str:
    if x.shape == result.shape:
        return graph.batched(x)
    axes = _after_batch(range(result.ndim))
    return graph.add("Slice", x, start_indices, limit_indices, axes, strides or [1] * len(axes))


def _reverse(graph: Graph, result: Result, x: Value, dimensions: Sequence[int]) -> str:
    backwards, ends = [-1] * len(dimensions), [-1 - x.shape[axis] for axis in dimensions]
    return graph.add("Slice", x, backwards, ends, _after_batch(dimensions), backwards)


def _take(graph: Graph, result: Result, vector: Value, places: Value, **_: Any) -> str:
    places = graph.reshape(places, result.shape)
    if isinstance(vector.source, np.ndarray):
        return graph.add("Gather", graph.constant(vector.source), places)
    if isinstance(places.source, str):
        return graph.add("GatherElements", vector, places, axis=1)
    if np.array_equal(places.source, np.arange(*vector.shape)):  # As a frame stack's window is.
        return graph.batched(vector)
    return graph.add("Gather", vector, graph.constant(places.source), axis=1)


def _family(rule: Rule, operators: dict[str, str]) -> dict[str, Rule]:
    return {name: functools.partial(rule, operator) for name, operator in operators.items()}


MOVES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "gather": _take,
    "reshape": _reshape,
    "rev": _reverse,
    "select_n": _select,
    "slice": _slice,
    "squeeze": _reshape,
    "transpose": _transpose,
}
"""The rules that only move values, whose results therefore need no rounding."""

RULES: dict[str, Rule] = {
    **MOVES,
    **_family(_elementwise, _ELEMENTWISE),
    **_family(_logical, {name: name.title() for name in ("and", "not", "or", "xor")}),
    **_family(
        _reduce, {f"reduce_{x}": f"Reduce{x.title()}" for x in ("max", "min", "prod", "sum")}
    ),
    **_family(_arg_reduce, {"argmax": "ArgMax", "argmin": "ArgMin"}),
    **_family(_scatter, {f"scatter-{x}": x for x in ("add", "max", "min", "mul")}),
    "scatter": functools.partial(_scatter, "none"),
    "conv_general_dilated": _convolve,
    "convert_element_type": _convert,
    "dot_general": _matmul,
    "rem": _remainder,
}
