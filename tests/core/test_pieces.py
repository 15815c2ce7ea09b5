"""A pass in pieces gives what the whole pass gives, in less memory and without the padding."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.core import pieces

KEY = jax.random.PRNGKey(0)
assert_close = functools.partial(
    jax.tree.map, functools.partial(np.testing.assert_allclose, atol=2e-5)
)


def rows(layer, lengths=(37, 3, 0, 70, 41), n_steps=70):
    """Returns (network, variables, inputs, steps), with memory from before the first step."""
    random = np.random.default_rng(0)
    mask = np.arange(n_steps) < np.array(lengths)[:, None]
    steps = tl.Steps(jnp.array(mask), jnp.array(random.random(mask.shape) < 0.05))
    inputs = jnp.array(random.normal(size=(*mask.shape, 2)), "float32")
    network = tl.Network(layer)
    return network, network.init(tl.Variables({}, {}), inputs, KEY, steps).variables, inputs, steps


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("room", [1, 500, 1500])
def test_memory_is_carried_from_piece_to_piece(room, monkeypatch):
    network, variables, inputs, steps = rows(tl.Serial(tl.FrameStack(3), tl.GRU(2)))
    whole = network.apply(variables, inputs, steps=steps).outputs
    monkeypatch.setattr(pieces, "LARGEST_ARRAY", room)
    found, _ = pieces.over_steps(network, variables, inputs, steps)
    assert_close(found[steps.mask], whole[steps.mask])
    assert whole[1, -1].any()
    assert not found[1, -1].any()


def test_statistics_count_each_real_step_once(monkeypatch):
    network, variables, inputs, steps = rows(tl.Normalize())
    monkeypatch.setattr(pieces, "LARGEST_ARRAY", 500)
    (state,) = pieces.over_steps(network, variables, inputs, steps, mode="collect")[1].values()
    real = inputs[steps.mask]
    assert_close(state, ((real.mean(axis=0), 151), (real.var(axis=0), 151)))


@pytest.mark.parametrize("layer", [tl.GRU(2), tl.BatchNorm(axis=(0, 1))], ids=["GRU", "BatchNorm"])
def test_a_batch_in_pieces_has_the_same_gradient_and_state(layer, monkeypatch):
    network, variables, inputs, steps = rows(tl.Serial(tl.Dense(2), layer))

    @functools.partial(jax.grad, has_aux=True)
    def gradient(weights):
        here = variables._replace(weights=weights)
        result = pieces.over_batch(network, here, inputs, KEY, "train", steps)
        return jnp.sin(result.outputs).mean(), result

    whole = gradient(variables.weights)
    monkeypatch.setattr(pieces, "LARGEST_ARRAY", 2000)
    monkeypatch.setattr(pieces, "MOST_STEPS_UNCHECKED", 0)
    assert_close(gradient(variables.weights), whole)


def _values(network, variables, inputs, steps):
    return pieces.over_steps(network, variables, inputs, steps)[0]


def _gradient(network, variables, inputs, steps):
    def loss(variables):
        return pieces.over_batch(network, variables, inputs, KEY, "train", steps).outputs.sum()

    return jax.grad(loss)(variables)


def _gradient_over_tasks(network, variables, inputs, steps):
    def loss(variables):
        return pieces.over_tasks(lambda x: network.apply(variables, x).outputs, inputs).sum()

    return jax.grad(loss)(variables)


@pytest.mark.parametrize("function", [_values, _gradient, _gradient_over_tasks])
def test_more_steps_take_no_memory_for_their_activations(function):
    layer = tl.Serial(tl.Dense(512), tl.Tanh(), tl.Dense(512), tl.Tanh(), tl.Dense(1))
    needs = []
    for n_rows in (256, 2560):
        network, variables, inputs, steps = rows(layer, [1], n_steps=128)
        many = jax.tree.map(lambda x, n=n_rows: x.repeat(n, axis=0), (inputs, steps))
        needs.append(temporary_bytes(functools.partial(function, network), variables, *many))
    assert (needs[1] - needs[0]) / (2304 * 128) < 100  # One layer's outputs take 2,048 for a step.


def _with_memory(cls, **settings):
    return make_small(cls, body=lambda: tl.GRU(2), normalize_observations=True, **settings)


def _reward_from_features():
    reward = tl.Fn("Reward", lambda rewards, features: rewards + features.sum(axis=-1))
    return _with_memory(
        rl.trainers.A2CTrainer,
        reward_layer=reward,
        n_trajectories_per_epoch=5,
        n_interactions_per_epoch=None,
    )


@pytest.mark.integration
@pytest.mark.parametrize(
    "make",
    [
        lambda: _with_memory(rl.trainers.AWRTrainer, n_replay_epochs=3),
        lambda: _with_memory(catalog.SAMPLING_AWR, n_replay_epochs=3),
        _reward_from_features,
        lambda: make_small(rl.trainers.TRPOTrainer),
        lambda: make_small(rl.trainers.MAMLTrainer, baseline="critic"),
    ],
    ids=["AWR", "sampling AWR", "reward layer", "TRPO", "MAML"],
)
def test_a_trainer_learns_the_same_in_pieces(make, monkeypatch):
    whole = train(make(), 2).weights
    monkeypatch.setattr(pieces, "LARGEST_ARRAY", 100)
    monkeypatch.setattr(pieces, "MOST_STEPS_UNCHECKED", 0)
    assert_close(train(make(), 2).weights, whole)
