import jax
import numpy as np
import pytest

from tests.layers.samples import (
    KEY,
    OTHER_KEY,
    Gain,
    Noise,
    Total,
    X,
    assert_close,
    initialized,
    network_of,
    normal,
    steps_of,
)
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError


def test_scan_passes_state_from_step_to_step():
    total = Total()
    model = initialized(tl.Serial(tl.Scan(total, axis=1, n_carry=0), total))
    assert total.state == 0
    model(X)
    assert_close(total.state, (3 + X.sum()) + (1 + X.sum()))


def test_each_step_of_each_scan_has_its_own_key():
    scan = tl.Scan(Noise(), n_carry=0)
    draw = jax.jit(lambda key: tl.Branch(scan, scan)(X, rng=key))
    assert len(set(np.ravel([draw(KEY), draw(OTHER_KEY)]))) == 8


@pytest.mark.parametrize("remat", [False, True])
def test_the_gradient_through_a_scan_is_that_of_the_loop(remat):
    cell = tl.Serial(tl.Add(), Gain(0.5), Total(), tl.Dup())
    inputs = (X, np.zeros(2, np.float32))
    network, variables = network_of(tl.Scan(cell, axis=-1, remat=remat), inputs)

    def last_carry(weights):
        return network.apply(variables._replace(weights=weights), inputs).outputs[1].sum()

    with jax.checking_leaks():
        (gradient,) = jax.jit(jax.grad(last_carry))(variables.weights).values()
    # The last carry is w³x₀ + w²x₁ + wx₂.
    assert_close(gradient, (X @ [3 * 0.5**2, 2 * 0.5, 1]).sum())


def test_scans_nest():
    model = initialized(tl.Scan(tl.Scan(tl.Serial(Total(), Gain(2)), n_carry=0), n_carry=0))
    assert_close(model(X), 2 * X)
    assert_close(jax.tree.leaves(model.state), [6 + X.sum()])


@pytest.mark.parametrize("arguments", [{"n_carry": 1}, {"n_carry": -1}, {"mode": "predict"}])
def test_scan_refuses_what_it_cannot_do(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        tl.Scan(tl.Relu(), **arguments)


@pytest.mark.parametrize(("n_kept", "merged"), [(0, (24,)), (1, (6, 4)), (2, (2, 3, 4))])
def test_batch_leading_axes_merges_and_restores(n_kept, merged):
    seen, inputs = [], normal(2, 3, 4)

    def record(x, y):
        seen.extend([x.shape, y.shape])
        return y, x

    outputs = tl.BatchLeadingAxes(tl.Fn("Record", record, 2), n_kept)((inputs, -inputs))
    assert seen == [merged, merged]
    assert_close(outputs, (-inputs, inputs))


def test_batch_leading_axes_merges_the_steps_too():
    inputs, steps = normal(2, 3, 2, 2), steps_of(np.ones((2, 3)))
    network, variables = network_of(tl.BatchLeadingAxes(tl.Flatten(), 2), inputs, steps)
    assert_close(network.apply(variables, inputs, steps=steps).outputs, inputs.reshape(2, 3, 4))
