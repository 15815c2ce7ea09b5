"""Q networks, the encoding of their actions, and exploration."""

import gin
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from scipy import special

from tests.layers.samples import assert_close, normal, random_variables, steps_of
from trax_rl_ext import layers as tl
from trax_rl_ext import models
from trax_rl_ext.models.encoder import ActionEncoder
from trax_rl_ext.models.exploration import Boltzmann, EpsilonGreedy
from trax_rl_ext.models.quality import QHeads

X = normal(2, 3, 4)
STEPS = steps_of(np.ones((2, 3), bool))
Q_VALUES = np.float32([[100.0, 100.3, 99.0]])


def run(layer, inputs):
    network = tl.Network(layer)
    variables = random_variables(network, inputs, STEPS)
    result = jax.jit(lambda x: network.apply(variables, x, steps=STEPS))(inputs)
    return result, list(variables.weights.values())


def test_a_dueling_head_adds_centred_advantages_to_the_value():
    result, [(kernel, bias)] = run(models.Quality(n_actions=3, dueling=True), X)
    value, advantages = np.split(X @ kernel + bias, [1], axis=-1)
    assert_close(result.outputs, value + advantages - advantages.mean(axis=-1, keepdims=True))


def test_heads_are_averaged_for_acting_and_exposed_for_training():
    result, weights = run(QHeads([tl.Dense(2), tl.Dense(2)], [tl.Dense(2), tl.Dense(2)]), X)
    each = np.stack([X @ kernel + bias for kernel, bias in weights], axis=2)
    assert_close(result.outputs, each[:, :, :2].mean(axis=2))
    expected = {"features": X, "q_values": each[:, :, :2], "log_variances": each[:, :, 2:]}
    assert_close(result.exposed, expected)


def test_actions_are_injected_after_the_body():
    model = models.Value(tl.Dense(5), inject_actions=True, inject_actions_n_layers=0)
    actions = normal(2, 3, 2)
    result, weights = run(model, (X, actions))
    by_n_inputs = {len(kernel): (kernel, bias) for kernel, bias in weights}
    body, of_features, of_actions, head = (by_n_inputs[n] for n in (4, 5, 2, 64))
    features = X @ body[0] + body[1]
    assert_close(result.exposed["features"], features)
    joined = features @ of_features[0] + of_features[1] + actions @ of_actions[0] + of_actions[1]
    assert_close(result.outputs, joined @ head[0] + head[1])


@pytest.mark.parametrize(
    ("space", "action", "expected"),
    [
        (Discrete(3, start=5), 1, [0, 1, 0]),
        (MultiDiscrete([[2, 3]]), [[1, 0]], [0, 1, 1, 0, 0]),
        (MultiBinary(2), [1, 0], [0, 1, 1, 0]),
        (Box(0, 4, ()), 3.0, [0.5]),
        (Box(np.float32([0, 0, 2]), np.float32([4, np.inf, 6])), [9.0, 9.0, 3.0], [1, 8, -0.5]),
    ],
)
def test_a_critic_reads_actions_one_hot_or_clipped_and_scaled(space, action, expected):
    actions = np.broadcast_to(action, (2, 3, *np.shape(action)))
    assert run(ActionEncoder(space), actions)[0].outputs[1, 2].tolist() == expected


@pytest.mark.parametrize(
    ("layer", "parameter", "expected"),
    [
        (EpsilonGreedy, 0.3, [0.1, 0.8, 0.1]),
        (EpsilonGreedy, 0.0, [0, 1, 0]),
        (EpsilonGreedy, 1.0, [1 / 3] * 3),
        (Boltzmann, 2.0, special.softmax([0, 0.6, -2])),
        (Boltzmann, 0.0, [1 / 3] * 3),
    ],
)
def test_exploration_has_these_probabilities_and_a_greedy_mode(layer, parameter, expected):
    logits = np.asarray(layer()(Q_VALUES, state=np.float32(parameter)))[0]
    assert special.softmax(logits) == pytest.approx(expected, abs=1e-4)
    assert np.isfinite(logits).all()
    assert logits.argmax() == 1


def test_softmax_takes_an_inverse_temperature():
    probabilities = tl.Softmax(inverse_temperature=2.0)(Q_VALUES)[0]
    assert probabilities.tolist() == pytest.approx(special.softmax([0, 0.6, -2]), abs=1e-4)


def test_a_memory_body_marks_starts_and_its_default_memory_follows_gin():
    gin.bind_parameter("LRU.n_layers", 3)
    names = [layer.name for layer in models.MemoryBody().walk()]
    assert (names.count("MarkStarts"), names.count("Memoroid")) == (1, 3)
