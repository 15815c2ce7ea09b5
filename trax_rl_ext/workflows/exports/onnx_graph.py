"""A graph of ONNX nodes in the making, as plain Python objects."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# Runtimes lack most operators on these types, so their values travel in wider ones.
_CARRIERS = {
    **dict.fromkeys(["float16", "bfloat16"], "float32"),
    **dict.fromkeys(["int8", "int16", "uint8", "uint16"], "int32"),
    "uint32": "int64",
}


def carrier(dtype: Any) -> np.dtype:
    """Returns the type in which the graph holds values of `dtype`."""
    return np.dtype(_CARRIERS.get(np.dtype(dtype).name, dtype))


class Value(NamedTuple):
    """An array of a program for one row. In the graph it has one more axis, before the others.

    That axis has the batch's length, or for a constant the length 1.
    """

    source: str | np.ndarray
    """The name of a node's output, or else the constant."""
    shape: tuple[int, ...]
    dtype: np.dtype


class Node(NamedTuple):
    """An operator with one output."""

    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """Collects nodes and constants. The input `first_input` gives the batch's length."""

    def __init__(self, first_input: str) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, np.ndarray] = {}
        self._first_input = first_input
        self._batch_length: str | None = None

    def add(self, operator: str, *inputs: Value | str | Sequence[int], **attributes: Any) -> str:
        """Adds a node, and returns its output's name. Lists, as of axes, become constants."""
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(Node(operator, list(map(self._name, inputs)), output, attributes))
        return output

    def add_output(self, name: str, source: str) -> None:
        """Gives a node's output a name of the interface."""
        self.nodes.append(Node("Identity", [source], name, {}))

    def cast(self, source: Value | str, old: Any, new: Any) -> str:
        """Converts from one type to another, if they differ."""
        return self._name(source) if old == new else self.add("Cast", source, to=np.dtype(new))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """Gives each row this shape."""
        if tuple(shape) == x.shape:
            return x
        if isinstance(x.source, np.ndarray):
            return Value(x.source.reshape(shape), tuple(shape), x.dtype)
        return Value(self.add("Reshape", x, [0, *shape]), tuple(shape), x.dtype)

    def batched(self, x: Value) -> str:
        """Returns `x` with a row for each of the batch's, for operators that do not broadcast."""
        if isinstance(x.source, str):
            return x.source
        self._batch_length = self._batch_length or self.add("Shape", self._first_input, end=1)
        return self.add("Expand", x, self.add("Concat", self._batch_length, x.shape, axis=0))

    def constant(self, array: np.ndarray) -> str:
        """Returns the name of an array without a batch axis. Equal ones are stored once."""
        array = array.astype(carrier(array.dtype))
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes())
        name = f"constant_{digest.hexdigest()[:16]}"
        self.constants[name] = array
        return name

    def _name(self, x: Value | str | Sequence[int]) -> str:
        if not isinstance(x, Value):
            return x if isinstance(x, str) else self.constant(np.array(x, np.int64))
        if isinstance(x.source, str):
            return x.source
        return self.constant(x.source[None])
