"""The layers against values measured in Trax."""

import jax
import numpy as np
import pytest

from tests.reference import assert_matches, for_each_case
from trax_rl_ext import layers as tl
from trax_rl_ext import shapes

FUNCTIONS = {
    "double": (lambda x: x * 2, 1),
    "inc": (lambda x: x + 1, 1),
    "sub": (lambda x, y: x - y, 1),
    "sum_diff": (lambda x, y: (x + y, x - y), 2),
    "fma": (lambda x, y, z: x * y + z, 1),
    "fan": (lambda x: (x, x * x, -x), 3),
    "acc": (lambda x, c: (x + c / 2, x + c / 2), 2),
    "acc2": (lambda x, y, a, b: (x * y + a, a + x, b * 0.5 + y), 3),
}


def build(spec):
    if isinstance(spec, list):
        return [build(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if "fn" in spec:
        return tl.Fn(spec["fn"], *FUNCTIONS[spec["fn"]])
    keywords = {name: build(value) for name, value in spec.get("kwargs", {}).items()}
    return getattr(tl, spec["layer"])(*build(spec.get("args", [])), **keywords)


def inputs_of(case):
    arrays = tuple(np.array(item, np.float32) for item in case["inputs"])
    return arrays[0] if len(arrays) == 1 else arrays


def assert_stack_matches(outputs, expected):
    stack = outputs if isinstance(outputs, tuple) else (outputs,)
    for output, expected_output in zip(stack, expected, strict=True):
        assert_matches(output, expected_output)


@for_each_case("stack")
def test_stack_semantics(case):
    layer, expected = build(case["params"]["spec"]), case["expected"]
    outputs = layer(inputs_of(case))
    assert (layer.n_in, layer.n_out) == (expected["n_in"], expected["n_out"])
    assert isinstance(outputs, tuple) == expected["output_is_tuple"]
    assert_stack_matches(outputs, expected["outputs"])


@for_each_case("stack_error")
def test_bad_combinators_are_refused(case):
    assert case["expected"]["raises"] == "ValueError"
    with pytest.raises(ValueError, match=r"at least two|is not a layer"):
        build(case["params"]["spec"])


@for_each_case("layer")
def test_layers_with_assigned_weights(case):
    layer, inputs = build(case["params"]["spec"]), inputs_of(case)
    flat = [np.array(weight, np.float32) for weight in case["params"]["flat_weights"]]
    drawn, _ = jax.eval_shape(lambda: layer.init(shapes.signature(inputs)))
    assert [x.shape for x in jax.tree.leaves(drawn)] == [x.shape for x in flat]
    layer.weights = jax.tree.unflatten(jax.tree.structure(drawn), flat)
    assert_stack_matches(jax.jit(layer)(inputs), case["expected"])


@for_each_case("metric")
def test_metrics(case):
    inputs = tuple(np.array(item) for item in case["inputs"].values())
    assert_matches(jax.jit(build(case["params"]))(inputs), case["expected"])
