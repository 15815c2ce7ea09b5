"""What holds for every layer with memory, and what is particular to recurrent cells."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.layers.samples import NO_VARIABLES, X, assert_close, normal, random_variables, steps_of
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

INPUTS = normal(2, 4, 3)
STARTS = np.array([[1, 0, 1, 0], [0, 0, 0, 1]], bool)


@pytest.fixture(scope="module", params=[tl.GRU, tl.LSTM, tl.FFM, tl.LRU, tl.S5, tl.LinearAttention])
def run(request):
    """Maps (inputs, starts, memory) to (outputs, memory), for two stacked layers."""
    network = tl.Network(tl.Serial(request.param(3), request.param(3)))
    variables = random_variables(network, INPUTS)

    @jax.jit
    def run(inputs, starts, memory):
        steps = tl.Steps(jnp.ones_like(starts), starts)
        result = network.apply(variables._replace(memory=memory), inputs, steps=steps)
        return result.outputs, result.variables.memory

    return run


def test_stepping_with_memory_equals_the_scan(run):
    outputs, memory = [], {}
    for t in range(4):
        output, memory = run(INPUTS[:, t : t + 1], STARTS[:, t : t + 1], memory)
        outputs.append(output)
    assert len(memory) == 2
    assert_close((np.concatenate(outputs, axis=1), memory), run(INPUTS, STARTS, {}))


def test_an_episode_starts_as_if_nothing_came_before(run):
    spoiled = INPUTS.copy()
    spoiled[0, :2] = np.nan
    outputs, _ = run(spoiled, STARTS, {})
    moved_to_front, _ = run(np.roll(INPUTS, -2, axis=1), np.zeros_like(STARTS), {})
    assert_close(np.asarray(outputs)[0, 2:], np.asarray(moved_to_front)[0, :2])


def test_gradients_reach_back_to_the_episodes_start_and_no_further(run):
    gradient = jax.jit(jax.grad(lambda x: run(x, STARTS, {})[0][:, -1].sum()))(INPUTS)
    assert np.any(np.asarray(gradient), axis=-1).tolist() == [[0, 0, 1, 1], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("cell", "carry_size", "expected"),
    [(tl.GRUCell(1, forget_bias=2), 1, [2, 0]), (tl.LSTMCell(1), 2, [0, 0, 1, 0])],
    ids=["GRU", "LSTM"],
)
def test_forget_bias_goes_to_the_gate_that_keeps_memory(cell, carry_size, expected):
    weights, _ = jax.jit(cell.init)((X, X[:, :carry_size]))
    assert weights[0][1].tolist() == expected


def test_mark_starts_appends_the_flag():
    result = tl.Network(tl.MarkStarts()).apply(NO_VARIABLES, INPUTS, steps=steps_of(starts=STARTS))
    assert_close(result.outputs, np.dstack([INPUTS, STARTS]))


def test_any_cell_can_be_made_recurrent():
    running_sum = tl.Recurrent(tl.Serial(tl.Add(), tl.Dup()), carry_size=3)
    for _ in range(2):  # A plain call remembers nothing.
        assert_close(jax.jit(running_sum)(INPUTS), INPUTS.cumsum(axis=1))


def test_one_layer_cannot_keep_two_memories():
    layer = tl.Recurrent(tl.Serial(tl.Add(), tl.Dup()), carry_size=3)
    network = tl.Network(tl.Serial(layer, layer))
    with pytest.raises(tl.LayerError, match="used twice"):
        jax.eval_shape(lambda: network.apply(NO_VARIABLES, INPUTS, steps=steps_of(starts=STARTS)))


def test_inputs_without_a_time_axis_are_refused():
    with pytest.raises(tl.LayerError, match=r"\[batch, time, features\]"):
        tl.GRU(3).init(X)


@pytest.mark.parametrize("make", [tl.GRU, tl.LSTM])
def test_predict_mode_is_refused_since_a_plain_call_keeps_no_memory(make):
    with pytest.raises(UsageError, match=f"{make.__name__}.mode must be one of"):
        make(3, mode="predict")
