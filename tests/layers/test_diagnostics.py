import inspect

import jax
import numpy as np
import pytest

from tests.layers.samples import Calls, X
from trax_rl_ext import layers as tl


def this_line():
    return inspect.currentframe().f_back.f_lineno


def test_an_error_names_the_layer_its_origin_its_inputs_and_its_parents():
    add, add_line = tl.Add(), this_line()
    model, model_line = tl.Serial(add, name="Model"), this_line()
    with pytest.raises(tl.LayerError) as caught:
        model((X, np.zeros((2, 4), np.int32)))
    first, *others = str(caught.value).splitlines()
    assert first.startswith("Layer Add failed: ValueError")
    assert others == [
        f"  created at {__file__}:{add_line}",
        "  given (float32[2, 3], int32[2, 4])",
        f"  inside Model, created at test_diagnostics.py:{model_line}",
    ]
    assert type(caught.value.__cause__) is ValueError


def test_the_origin_is_the_line_that_asked_for_the_layer():
    layers, line = [Calls(None), *tl.GRU(2).walk(), *tl.L2Loss().walk()], this_line()
    assert {layer.creation_site for layer in layers} == {f"{__file__}:{line}"}


def test_an_error_in_init_is_not_put_down_to_missing_weights():
    with pytest.raises(tl.LayerError, match=r"(?s)Dense_2 failed: IndexError.*given float32\[\]"):
        tl.Serial(tl.Dense(2)).init(np.float32(0))


@pytest.mark.parametrize("layer", [tl.Dense(2), tl.LayerNorm(), tl.Normalize()], ids=repr)
def test_a_call_before_init_says_so(layer):
    with pytest.raises(tl.LayerError, match=r"no weights or state yet.*Call init"):
        layer(X)


def test_init_finds_a_sublayer_that_is_not_listed():
    dense = tl.Dense(2)
    with pytest.raises(tl.LayerError, match=r"must be listed in that one's self\._sublayers"):
        tl.Serial(Calls(lambda self, x: dense(x))).init(X)


@pytest.mark.parametrize("function", [lambda x: np.tanh(x), lambda x: x if x.sum() else -x])
def test_host_code_under_a_trace_gets_advice(function):
    with pytest.raises(tl.LayerError, match=r"host code on a traced array.*Use jax\.numpy"):
        jax.jit(tl.Fn("Host", function))(X)


def test_a_random_key_among_the_inputs_does_not_hide_the_error():
    with pytest.raises(tl.LayerError, match=r"(?s)ZeroDivisionError.*given key<fry>\[\]"):
        tl.Fn("Fails", lambda key: 1 / 0)(jax.random.key(0))
