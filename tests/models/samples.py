"""Runs a model as a trainer does."""

import jax

from tests.layers.samples import KEY, NO_VARIABLES, normal, steps_of
from trax_rl_ext import layers as tl

OBSERVATIONS = normal(2, 3, 4)
STEPS = steps_of(mask=[[True] * 3] * 2)


def run(model, observations=OBSERVATIONS):
    """Returns the `Result` of a new model, and its weights as a list in the layers' order."""
    network = tl.Network(model)

    @jax.jit
    def init():
        result = network.init(NO_VARIABLES, observations, KEY, STEPS)
        return result, jax.tree.leaves(network.nested(result.variables)[0])

    return jax.device_get(init())


def shapes_of(model, observations=OBSERVATIONS):
    """Returns the shapes of the outputs and of the kernels, without computing anything."""
    network = tl.Network(model)

    def init():
        result = network.init(NO_VARIABLES, observations, KEY, STEPS)
        return result.outputs, jax.tree.leaves(network.nested(result.variables)[0])

    outputs, weights = jax.eval_shape(init)
    return jax.tree.map(lambda x: x.shape, outputs), [x.shape for x in weights if x.ndim == 2]
