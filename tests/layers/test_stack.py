import pytest

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError


def test_select_takes_each_name_once():
    layer = tl.Select(["returns", "mask", "returns"])
    assert layer.input_names == ("returns", "mask")
    assert layer((1, 2)) == (1, 2, 1)


@pytest.mark.parametrize(
    "arguments", [("mask",), (1,), ([0, "mask"],), ([-1],), ([2], 2), (["mask"], 2)], ids=str
)
def test_select_refuses_unclear_indices(arguments):
    with pytest.raises(UsageError, match="Select"):
        tl.Select(*arguments)


@pytest.mark.parametrize("make", [tl.Concatenate, tl.Split])
def test_at_least_one_item_is_needed(make):
    with pytest.raises(UsageError, match="n_items must be"):
        make(0)
