import jax
import numpy as np
import pytest

from tests.layers.samples import (
    KEY,
    NO_VARIABLES,
    OTHER_KEY,
    Calls,
    Gain,
    Total,
    X,
    assert_close,
    initialized,
    network_of,
)
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError


def test_init_gives_flat_initial_variables_and_changes_no_layer():
    model = tl.Serial(Gain(2), Total(), Gain(3))
    network, variables = network_of(model)
    assert variables == ({"Serial/Gain.0": 2, "Serial/Gain.1": 3}, {"Serial/Total.0": 0}, {})
    assert network.nested(variables) == ((2, (), 3), ((), 0, ()))
    assert network.nested(variables, model.sublayers[2]) == (3, ())
    assert model.weights == model.state == ((), (), ())


def test_init_draws_what_the_layers_own_init_draws():
    model = tl.Serial(tl.Dense(3))
    network, variables = network_of(model)
    assert_close(network.nested(variables), model.init(X, KEY))


def test_apply_returns_new_state_and_leaves_the_old():
    network, variables = network_of(tl.Serial(Total(), Gain(2)))
    result = network.apply(variables, X)
    assert_close(result.outputs, 2 * X)
    assert_close(result.variables.state, {"Serial/Total.0": 1 + X.sum()})
    assert variables.state == {"Serial/Total.0": 0}


def test_variables_without_memory_can_be_carried_through_compiled_code():
    network, (weights, state, _) = network_of(tl.Serial(Total(), Gain(2)))

    @jax.jit
    def thrice(variables):
        return jax.lax.fori_loop(0, 3, lambda _, v: network.apply(v, X).variables, variables)

    with jax.checking_leaks():
        result = thrice(tl.Variables(weights, state))
    assert_close(result.state, {"Serial/Total.0": 3 * (1 + X.sum())})


def test_networks_with_common_paths_share_a_layer_and_its_gradients_add():
    body, paths = Gain(2), tl.Paths()
    policy = tl.Network(tl.Serial(body, Gain(3)), "policy", paths)
    critic = tl.Network(tl.Serial(body, Gain(5)), "critic", paths)
    variables = critic.init(policy.init(NO_VARIABLES, X, KEY).variables, X, KEY).variables

    def loss(weights):
        return sum(n.apply(tl.Variables(weights, {}), X).outputs.sum() for n in (policy, critic))

    factors = {"policy/Gain.0": 3 + 5, "policy/Gain.1": 2, "critic/Gain.1": 2}
    assert policy.paths & critic.paths == {"policy/Gain.0"}
    assert_close(jax.grad(loss)(variables.weights), {k: v * X.sum() for k, v in factors.items()})


def test_namesakes_with_common_paths_share_nothing():
    paths = tl.Paths()
    first, second = (tl.Network(tl.Serial(Gain(gain)), paths=paths) for gain in (2, 3))
    variables = second.init(first.init(NO_VARIABLES, X, KEY).variables, X, KEY).variables
    assert_close([n.apply(variables, X).outputs for n in (first, second)], [2 * X, 3 * X])


def test_init_keeps_the_variables_it_is_given():
    network, variables = network_of(tl.Dense(3))
    assert_close(network.init(variables, X, OTHER_KEY).variables, variables)


def test_init_starts_from_weights_that_a_layer_holds():
    dense = initialized(tl.Dense(3), rng=OTHER_KEY)
    network, variables = network_of(tl.Serial(dense))
    assert_close(network.nested(variables, dense)[0], dense.weights)


def test_held_weights_of_another_shape_are_refused():
    dense = tl.Dense(3)
    dense.weights = (np.ones((4, 3), np.float32), np.ones(3, np.float32))
    with pytest.raises(tl.LayerError, match=r"holds weights \(float32\[4, 3\].*float32\[3, 3\]"):
        network_of(dense)


def test_the_first_exposed_value_of_a_name_is_returned():
    def show(self, x):
        self.expose("features", x)
        return x

    network, variables = network_of(tl.Serial(Gain(2), Calls(show), Gain(3), Calls(show)))
    assert_close(network.apply(variables, X).exposed, {"features": 2 * X})


def test_an_unknown_mode_is_refused():
    with pytest.raises(UsageError, match="mode must be one of 'train'"):
        tl.Network(tl.Relu()).apply(NO_VARIABLES, X, mode="training")
