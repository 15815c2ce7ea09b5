import jax
import numpy as np
import pytest

from trax_rl_ext import shapes
from trax_rl_ext.shapes import ShapeDtype


def test_signatures_are_equal_by_shape_and_dtype():
    signature = ShapeDtype([2, 3])
    assert {signature, ShapeDtype((2, 3), "float32")} == {signature}
    assert signature != ShapeDtype((2, 3), np.int32)
    assert signature != ShapeDtype((3, 2))
    assert signature != signature.as_tuple()


def test_replace_and_repr():
    signature = ShapeDtype((2,)).replace(dtype=np.int32)
    assert repr(signature) == "ShapeDtype{shape:(2,), dtype:int32}"
    assert signature.replace(shape=()) == ShapeDtype((), np.int32)


def test_a_number_is_not_a_shape():
    with pytest.raises(TypeError, match="tuple or list"):
        ShapeDtype(3)


def test_signature_keeps_the_nesting():
    tree = (np.zeros((2, 3), np.uint8), {"flag": True}, [ShapeDtype((4,))])
    expected = (ShapeDtype((2, 3), np.uint8), {"flag": ShapeDtype((), bool)}, [ShapeDtype((4,))])
    assert shapes.signature(tree) == expected
    assert shapes.describe(tree) == "(uint8[2, 3], {flag: bool[]}, [float32[4]])"


@pytest.mark.filterwarnings("error")
def test_zeros_have_the_precision_of_jax():
    (zeros,) = shapes.zeros([ShapeDtype((2,), np.float64)])
    assert (zeros.dtype, zeros.tolist()) == (np.float32, [0, 0])


def test_random_keys_have_signatures():
    key = jax.random.key(0)
    assert shapes.zeros(shapes.signature(key)).dtype == key.dtype


def test_shape_assertions_show_both_shapes():
    shapes.assert_shape_equals(np.zeros((2, 1)), [2, 1])
    with pytest.raises(AssertionError, match=r"\(2, 1\); expected \(2,\)"):
        shapes.assert_same_shape(np.zeros((2, 1)), np.zeros(2))


def test_select_chooses_along_the_leading_axes():
    ones = {"matrix": np.ones((2, 2)), "vector": np.ones(2)}
    chosen = shapes.select(np.array([True, False]), ones, jax.tree.map(np.negative, ones))
    assert chosen["matrix"].tolist() == [[1, 1], [-1, -1]]
    assert chosen["vector"].tolist() == [1, -1]
