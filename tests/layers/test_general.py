"""Control flow, pooling, further normalisers and cells, and classifiers' metrics, by value."""

import jax
import numpy as np
import pytest
from scipy import special

from tests.layers.samples import Total, X, assert_close, initialized, network_of, normal, steps_of
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

IMAGES, SEQUENCES = normal(2, 4, 4, 3), normal(2, 5, 3)


@pytest.mark.parametrize("flag", [True, False])
def test_a_condition_runs_and_changes_only_the_chosen_branch(flag):
    branches = tl.Serial(Total(), tl.Dense(3)), Total()
    layer = initialized(tl.Cond(tl.Fn("Flag", lambda x: x), *branches), (np.array(flag), X))
    outputs = layer((np.array(flag), X))
    assert [x != 0 for x in jax.tree.leaves(layer.state)] == [flag, not flag]
    assert_close(outputs, branches[0](X) if flag else X)


def test_a_condition_needs_branches_that_agree():
    with pytest.raises(UsageError, match="Dup with 1 and 2"):
        tl.Cond(tl.Relu(), tl.Relu(), tl.Dup())


@pytest.mark.parametrize(("size", "n_together"), [(2, 2), (4, 6), (0, 6)])
def test_chunks(size, n_together):
    rows, centre = normal(6, 3), tl.Fn("Centre", lambda x: x - x.mean(axis=0, keepdims=True))
    parts = rows.reshape(-1, n_together, 3)
    expected = (parts - parts.mean(axis=1, keepdims=True)).reshape(6, 3)
    assert_close(tl.Chunk(centre, size)(rows), expected)


def test_side_outputs_go_to_the_bottom_in_their_order():
    split = tl.Fn("Split", lambda x: (x + 1, 10 * x), n_out=2)
    assert tl.SerialWithSideOutputs([split, split, split])(1) == (4, 10, 20, 30)


def test_both_directions_have_weights_of_their_own():
    layer = initialized(tl.Bidirectional(tl.GRU(2)), SEQUENCES)
    forwards, backwards, _ = layer.sublayers
    expected = forwards(SEQUENCES), backwards(SEQUENCES[:, ::-1])[:, ::-1]
    assert_close(layer(SEQUENCES), np.concatenate(expected, axis=-1))
    assert not np.allclose(forwards(SEQUENCES), backwards(SEQUENCES))


@pytest.mark.parametrize(
    ("make", "reduce"), [(tl.MaxPool, np.max), (tl.SumPool, np.sum), (tl.AvgPool, np.mean)]
)
def test_pools(make, reduce):
    assert_close(make((2, 2), (2, 2))(IMAGES), reduce(IMAGES.reshape(2, 2, 2, 2, 2, 3), (2, 4)))
    assert_close(make((3, 3), None, "SAME")(IMAGES)[:, 0, 0], reduce(IMAGES[:, :2, :2], (1, 2)))


def test_batch_norm_leaves_padding_out_and_uses_its_averages_outside_training():
    mask = np.arange(5)[None] < np.array([[5], [2]])
    network, variables = network_of(tl.BatchNorm((0, 1), 0.0, momentum=0.75), SEQUENCES)
    result = network.apply(variables, SEQUENCES, mode="train", steps=steps_of(mask))
    real = SEQUENCES[mask]
    assert_close(result.outputs[mask], (real - real.mean(axis=0)) / real.std(axis=0))
    mean, variance = real.mean(axis=0) / 4, 0.75 + real.var(axis=0) / 4
    assert_close(
        network.apply(result.variables, SEQUENCES).outputs, (SEQUENCES - mean) / variance**0.5
    )


def test_filter_response_norm():
    layer = initialized(tl.FilterResponseNorm(None, True, 0.5, 0.25), IMAGES)
    assert_close(layer(IMAGES), IMAGES / np.sqrt((IMAGES**2).mean((1, 2), keepdims=True) + 0.75))


def test_the_simple_recurrent_unit():
    layer = initialized(tl.SRU(3, tl.Tanh()), SEQUENCES)
    kernel, cell = np.asarray(jax.tree.leaves(layer.weights)[0]), 0
    for x, output in zip(SEQUENCES[0], layer(SEQUENCES)[0], strict=True):
        reset, forget, proposal = np.split(x @ kernel, 3)
        reset, forget = special.expit(reset), special.expit(forget)
        cell = forget * cell + (1 - forget) * proposal
        assert_close(output, reset * np.tanh(cell) + (1 - reset) * x * 3**0.5)


@pytest.mark.parametrize("padding", ["VALID", "SAME", "WRAP"])
def test_local_connections_have_weights_for_each_position_of_the_input(padding):
    layer = initialized(tl.LocallyConnected1d(2, 3, padding=padding), SEQUENCES)
    kernel, outputs = np.asarray(layer.weights[0]), layer(SEQUENCES)
    for place in range(outputs.shape[1]):
        sources = [place + 2 - i if padding == "VALID" else place - 1 + i for i in range(3)]
        taps = [(x % 5, i) for i, x in enumerate(sources) if padding == "WRAP" or 0 <= x < 5]
        assert_close(outputs[:, place], sum(SEQUENCES[:, x] @ kernel[x, i] for x, i in taps))


PREDICTED, TARGETS = np.array([[0, 1, 2], [2, 2, 0]]), np.array([[0, 1, 1], [2, 1, 0]])
OUTPUTS, WEIGHTS = np.eye(3)[PREDICTED], np.array([[1.0, 2, 0], [1, 1, 3]])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (tl.Accuracy(), 7 / 8),
        (tl.SequenceAccuracy(), 1 / 2),
        (tl.CategoryAccuracy(), 4 / 6),
        # By category, precision is 1, 1 and 1/3, and recall 1, 1/3 and 1.
        (tl.MacroAveragedFScore(), (1 + 0.5 + 0.5) / 3),
        (tl.MacroAveragedFScore(2, 1), (5 / 13 + 5 / 7) / 2),
        (tl.WeightedFScore(), (2 + 3 * 0.5 + 0.5) / 6),
        (tl.CrossEntropySum(), -7),
    ],
)
def test_metrics_of_classifiers(layer, expected):
    assert layer((OUTPUTS, TARGETS, WEIGHTS)[: layer.n_in]) == pytest.approx(expected)


def test_binary_cross_entropy_of_probabilities():
    inputs = np.array([0.5, 0.75, 1.0]), np.array([1.0, 0, 1]), np.array([1.0, 2, 1])
    assert tl.BinaryCrossEntropySum()(inputs) == pytest.approx(5 * np.log(2))
    assert tl.BinaryCrossEntropyLoss()(inputs) == pytest.approx(5 * np.log(2) / 4)
