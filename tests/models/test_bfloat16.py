"""Products in bfloat16, between weights and activations in float32."""

import gin
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.trainers.catalog import VPG, make_small, train
from trax_rl_ext import layers as tl

LAYERS = {
    "Dense": lambda **options: tl.Dense(3, **options),
    "Conv": lambda **options: tl.Conv(3, (2, 2), **options),
    "Perception": lambda **options: rl.models.Perception(4, **options),
}


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_outputs_and_gradients_are_float32_and_differ_only_by_rounding(make):
    images = np.random.default_rng(0).normal(size=(2, 16, 16, 2)).astype(np.float32)

    @jax.jit(static_argnums=0)
    def results(use_bfloat16):
        network = tl.Network(make(use_bfloat16=use_bfloat16))
        variables = network.init(tl.Variables({}, {}), images, jax.random.key(0)).variables
        outputs, pull_back = jax.vjp(
            lambda weights: network.apply(variables._replace(weights=weights), images).outputs,
            variables.weights,
        )
        return outputs, jax.tree.leaves(pull_back(outputs))[0]

    for rounded, exact in zip(results(True), results(False), strict=True):
        assert rounded.dtype == np.float32
        assert 1e-4 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 2e-2


def test_one_binding_reaches_the_default_body_and_its_saved_policy(tmp_path):
    gin.parse_config("MLP.use_bfloat16 = True")
    train(make_small(VPG, body=lambda: rl.models.MLPBody([5]), output_dir=tmp_path))
    gin.clear_config()
    policy = rl.load_policy(tmp_path)
    program = jax.make_jaxpr(policy.actor.network.apply)(policy.variables, np.ones((1, 1, 4)))
    assert "bf16[1,5]" in str(program)
    assert {x.dtype.name for x in jax.tree.leaves(policy.weights)} == {"float32"}
