"""Small layers and arrays that the tests of the layer library have in common."""

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl

KEY = jax.random.PRNGKey(1)
OTHER_KEY = jax.random.PRNGKey(2)
NO_VARIABLES = tl.Variables({}, {})


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


X = normal(2, 3)


def assert_close(actual, expected, tolerance=1e-5):
    """Compares two trees in structure, shapes and values. NaN equals nothing."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for left, right in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(left) == np.shape(right)
        np.testing.assert_allclose(left, right, rtol=tolerance, atol=tolerance, equal_nan=False)


def initialized(layer, inputs=X, rng=None):
    layer.init(inputs, rng)
    return layer


def network_of(layer, inputs=X, steps=None):
    network = tl.Network(layer)
    return network, network.init(NO_VARIABLES, inputs, KEY, steps).variables


def random_variables(network, inputs, steps=None):
    """Returns random weights, biases included, without compiling any initialiser."""
    drawn = jax.eval_shape(lambda: network.init(NO_VARIABLES, inputs, KEY, steps).variables.weights)
    random = np.random.default_rng(0)
    return tl.Variables(
        jax.tree.map(lambda x: np.float32(random.normal(0, 0.5, x.shape)), drawn), {}
    )


def steps_of(mask=None, starts=None):
    shape = np.shape(starts if mask is None else mask)
    return tl.Steps(
        mask=np.ones(shape, bool) if mask is None else np.asarray(mask),
        starts=np.zeros(shape, bool) if starts is None else np.asarray(starts),
    )


class Gain(tl.Layer):
    """Multiplies by one weight."""

    def __init__(self, initial=2.0):
        super().__init__()
        self._initial = np.float32(initial)

    def init_weights_and_state(self, input_signature):
        self.weights = self._initial

    def forward(self, inputs):
        return inputs * self.weights


class Total(tl.Layer):
    """Passes its input on, and adds one plus the input's sum to its state."""

    def init_weights_and_state(self, input_signature):
        self.state = np.float32(0)

    def forward(self, inputs):
        self.state = self.state + 1 + jnp.sum(inputs)
        return inputs


class Noise(tl.Layer):
    """Replaces its input by one random number."""

    def forward(self, inputs):
        return jax.random.uniform(self.rng)


class Calls(tl.Layer):
    """A combinator whose `forward` is `function(self, inputs)`."""

    def __init__(self, function, *sublayers):
        super().__init__()
        self._function = function
        self._sublayers = sublayers

    def forward(self, inputs):
        return self._function(self, inputs)
