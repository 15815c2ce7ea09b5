"""What the reference cases leave out about wiring layers together."""

import pytest

from tests.layers.samples import Calls, X, assert_close, initialized
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError


def test_a_layer_without_inputs_pushes_onto_the_stack():
    model = tl.Serial(tl.Branch([], tl.Weights(tl.ConstantInitializer(4.0))), tl.Multiply())
    assert (model.n_in, model.n_out) == (1, 1)
    assert_close(initialized(model)(X), 4 * X)


def test_a_dictionary_is_one_item():
    model = tl.Serial(tl.Swap(), tl.Fn("Pick", lambda item: item["a"]), tl.SubtractTop())
    assert model((10, {"a": 3})) == 7


def test_a_serial_asks_for_names_only_if_its_first_layer_names_every_input():
    assert tl.Serial(tl.Select(["values", "mask"]), tl.Add()).input_names == ("values", "mask")
    assert tl.Serial(tl.Select(["values"]), tl.Add()).input_names is None


@pytest.mark.parametrize(
    ("layer", "n_given"),
    [(tl.Serial(tl.Add(), tl.Add()), 2), (tl.Parallel([], []), 1), (tl.Parallel([], []), 3)],
)
def test_a_wrong_number_of_inputs_is_refused(layer, n_given):
    with pytest.raises(tl.LayerError, match=f"takes {layer.n_in} inputs, but got {n_given}"):
        layer((X,) * n_given)


def test_a_sublayer_that_returns_too_few_outputs_is_named():
    liar = Calls(lambda self, x: x)
    liar._n_out = 2
    with pytest.raises(tl.LayerError, match=r"sublayer Calls .* returned 1 values"):
        tl.Serial(liar)(X)


def test_a_layer_maker_that_was_not_called_is_refused():
    with pytest.raises(UsageError, match="Call it to make the layer"):
        tl.Serial(tl.Relu)
