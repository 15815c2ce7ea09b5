"""Layers that read the last few steps, against loops over each episode."""

import jax
import numpy as np
import pytest

from tests.layers.samples import assert_close, network_of, normal, steps_of
from trax_rl_ext import layers as tl
from trax_rl_ext import models

X = normal(2, 7, 3)
STARTS = np.array([[1, 0, 0, 0, 0, 1, 0], [1, 1, 0, 0, 0, 0, 0]], bool)


def decoder():
    return models.TransformerDecoder(d_model=4, d_ff=3, n_layers=2, n_heads=2, window=3)


LAYERS = [lambda: tl.FrameStack(3), lambda: tl.ShiftRight(2), lambda: tl.CausalConv(2), decoder]


def histories(n_steps):
    """Yields each step's place, and up to so many steps of its episode that end with it."""
    for row, time in np.ndindex(STARTS.shape):
        start = np.flatnonzero(STARTS[row, : time + 1])[-1]
        yield (row, time), X[row, max(start, time + 1 - n_steps) : time + 1]


def padded(history, n_steps):
    return np.concatenate([np.zeros((n_steps - len(history), 3), np.float32), history])


def run(layer):
    network, variables = network_of(layer, X, steps := steps_of(starts=STARTS))
    variables = variables._replace(memory={})
    return network, variables, jax.jit(network.apply)(variables, X, steps=steps).outputs


@pytest.mark.parametrize("horizon", [None, 1, 2])
def test_a_frame_stack_has_the_newest_first_and_zeros_before_its_episode_or_horizon(horizon):
    layer = tl.FrameStack(3)
    layer.horizon = horizon
    outputs = run(layer)[2]
    for place, history in histories(horizon or 3):
        assert_close(outputs[place], padded(history, 3)[::-1].ravel())


def test_a_shift_and_a_causal_convolution():
    shifted = run(tl.ShiftRight(2))[2]
    network, variables, convolved = run(
        tl.CausalConv(2, bias_initializer=tl.ConstantInitializer(1))
    )
    kernel, _ = network.nested(variables)[0]
    for place, history in histories(3):
        assert_close(shifted[place], padded(history, 3)[0])
        assert_close(convolved[place], np.tensordot(padded(history, 3), kernel) + 1)


def test_a_window_gives_each_step_what_a_plain_call_gives_its_last_steps():
    network, variables, outputs = run(decoder())
    plain = jax.jit(lambda x: network.apply(variables, x).outputs)
    for place, history in histories(3):
        assert_close(outputs[place], plain(history[None])[0, -1])


@pytest.mark.parametrize("make", LAYERS)
def test_acting_step_by_step_agrees_with_whole_rows(make):
    network, variables, outputs = run(make())
    apply = jax.jit(network.apply)
    for part in (np.s_[:, :1], np.s_[:, 1:2], np.s_[:, 2:6], np.s_[:, 6:]):
        result = apply(variables, X[part], steps=steps_of(starts=STARTS[part]))
        assert_close(result.outputs, outputs[part])
        variables = result.variables


def test_attention_is_a_softmax_over_earlier_positions_for_each_head():
    layer = tl.CausalAttention(4, n_heads=2)
    *projections, (kernel, bias), _ = jax.device_get(layer.init(X)[0])
    queries, keys, values = (X[0] @ w + b for w, b in projections)
    for time in range(7):
        heads = []
        for head in (np.s_[:2], np.s_[2:]):
            scores = np.exp(keys[: time + 1, head] @ queries[time, head] / np.sqrt(2))
            heads.append(scores @ values[: time + 1, head] / scores.sum())
        assert_close(layer(X)[0, time], np.concatenate(heads) @ kernel + bias)


def test_positions_start_as_sinusoids():
    weights, _ = tl.PositionalEncoding(8).init(normal(1, 2, 4))
    assert_close(weights[3], np.array([np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)]))


@pytest.mark.parametrize(
    ("layer", "advice"),
    [
        (tl.CausalAttention(3), "Window"),
        (tl.PositionalEncoding(), "Window"),
        (tl.Bidirectional(tl.GRU(2)), "later steps"),
        (tl.BatchLeadingAxes(tl.FrameStack()), "batch_axes"),
    ],
)
def test_what_cannot_act_step_by_step_is_refused_in_a_trainers_network(layer, advice):
    with pytest.raises(tl.LayerError, match=advice):
        run(layer)
