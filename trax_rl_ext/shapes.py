"""Signatures: the shape and dtype of arrays, without their values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

__all__ = [
    "Array",
    "ShapeDtype",
    "Tree",
    "assert_same_shape",
    "assert_shape_equals",
    "select",
    "signature",
]

Array = jax.Array
"""An array of JAX."""
Tree = Any
"""Arrays nested in tuples, lists and dictionaries."""


class ShapeDtype:
    """The signature of one array."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Sequence[int], dtype: Any = np.float32) -> None:
        if not isinstance(shape, tuple | list):
            raise TypeError(f"shape must be a tuple or list, but is {shape!r}.")
        self.shape = tuple(shape)
        self.dtype = dtype
        if not is_key(self):  # NumPy does not know that dtype.
            self.dtype = np.dtype(dtype)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ShapeDtype) and self.as_tuple() == other.as_tuple()

    def __hash__(self) -> int:
        return hash(self.as_tuple())

    def __repr__(self) -> str:
        return f"ShapeDtype{{shape:{self.shape}, dtype:{self.dtype}}}"

    def __len__(self) -> int:
        """Returns 1, the number of stack items, as `len` does for a tuple of signatures."""
        return 1

    def as_tuple(self) -> tuple[tuple[int, ...], np.dtype]:
        """Returns (shape, dtype)."""
        return self.shape, self.dtype

    def replace(self, **changes: Any) -> "ShapeDtype":
        """Returns a copy with another `shape` or `dtype`."""
        return ShapeDtype(**{"shape": self.shape, "dtype": self.dtype, **changes})


def signature(obj: Tree) -> Tree:
    """Returns `obj` with each array replaced by its `ShapeDtype`."""

    def of_array(array: Any) -> ShapeDtype:
        array = array if hasattr(array, "shape") else np.asarray(array)
        return ShapeDtype(array.shape, array.dtype)

    return jax.tree.map(of_array, obj)


def zeros(signatures: Tree) -> Tree:
    """Returns arrays of zeros with the given signatures, in the precision that JAX is set to."""

    def of_signature(s: ShapeDtype) -> Array:
        dtype = s.dtype if is_key(s) else jax.dtypes.canonicalize_dtype(s.dtype)
        return jnp.zeros(s.shape, dtype)

    return jax.tree.map(of_signature, signature(signatures))


def describe(obj: Tree) -> str:
    """Returns the signature of `obj` in short, for messages.

    >>> describe((np.zeros((2, 3), np.float32), np.int32(1)))
    '(float32[2, 3], int32[])'
    """
    texts = jax.tree.map(lambda s: f"{s.dtype}{list(s.shape)}", signature(obj))
    return repr(texts).replace("'", "")


def assert_shape_equals(array: Any, shape: Sequence[int]) -> None:
    """Raises `AssertionError` unless `array` has this shape."""
    if array.shape != tuple(shape):
        raise AssertionError(f"Invalid shape {array.shape}; expected {tuple(shape)}.")


def assert_same_shape(array1: Any, array2: Any) -> None:
    """Raises `AssertionError` unless the two arrays have the same shape."""
    assert_shape_equals(array1, array2.shape)


def n_rows(tree: Tree) -> int:
    """Returns the length of the first axis, which all arrays of the tree have in common."""
    return len(jax.tree.leaves(tree)[0])


def index(tree: Tree, indices: Any) -> Tree:
    """Returns `array[indices]` of every array."""
    return jax.tree.map(lambda array: array[indices], tree)


def along_leading_axes(flags: Any, array: Any) -> Array:
    """Gives `flags` trailing axes of size 1, so that it broadcasts against `array`."""
    return jnp.reshape(flags, jnp.shape(flags) + (1,) * (jnp.ndim(array) - jnp.ndim(flags)))


def select(flags: Any, if_true: Tree, if_false: Tree) -> Tree:
    """Chooses between two trees, by flags that cover the leading axes of every array."""
    return jax.tree.map(
        lambda a, b: jnp.where(along_leading_axes(flags, a), a, b), if_true, if_false
    )


def n_bytes(tree: Tree) -> int:
    """Returns the size of all arrays in a tree, or in its signature."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def when(flag: Array, change: Callable[[Tree], Tree], tree: Tree) -> Tree:
    """Applies `change` if `flag` is set.

    As a loop it works in place, where `cond` would copy, and under `vmap` would run both branches.
    """
    return jax.lax.fori_loop(0, flag.astype(int), lambda _, tree: change(tree), tree)


def small_steps_per_turn() -> int:
    """Returns the `unroll` for a scan of a few operations, whose turns cost a GPU the most."""
    return 16 if jax.default_backend() == "gpu" else 1


def is_key(array: Any) -> bool:
    """Whether this is an array from `jax.random.key`, or its signature."""
    dtype = getattr(array, "dtype", None)
    return not isinstance(dtype, np.dtype | None) and jax.dtypes.issubdtype(
        dtype, jax.dtypes.prng_key
    )
