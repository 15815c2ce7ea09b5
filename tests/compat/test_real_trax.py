"""Beside the real Trax. These need `pip install '.[trax]'`, and a process of their own:

pytest -m trax tests/compat/test_real_trax.py
"""

import functools

import gin
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.layers.samples import assert_close, normal
from tests.trainers.catalog import latest, make_small, train
from trax_rl_ext.errors import UsageError

pytestmark = pytest.mark.trax


@pytest.fixture(scope="module")
def trax():
    with jax.numpy_rank_promotion("allow"):
        yield pytest.importorskip("trax")


def test_its_layers_are_a_body_and_a_loss(trax, tmp_path):
    theirs = trax.layers.Serial(trax.layers.Dense(4), trax.layers.LayerNorm(), trax.layers.Tanh())
    term = trax.layers.Fn("PreferFirst", lambda dist_inputs: -100 * dist_inputs[..., 0])
    trainer = make_small(
        rl.trainers.PPOTrainer,
        policy_model=functools.partial(rl.models.Policy, body=rl.compat.from_trax(theirs)),
        extra_losses={"policy/first": rl.compat.from_trax(term)},
        optimizer=rl.optimizers.Adam(0.05),
        output_dir=tmp_path,
    )
    before = trainer.weights
    # That is a logit above 3, where the head starts within about ±1.
    assert latest(train(train(trainer, 20)), "metrics/first") < -300
    (path,) = (path for path in before if "Trax" in path)
    assert not any(map(np.array_equal, before[path], trainer.weights[path]))
    assert not jax.tree.leaves(theirs.weights)


def test_short_gin_names_stay_ours_and_install_is_refused(trax):
    gin.parse_config("Adam.b1 = 0.5\nMLP.layer_widths = (3,)\ntrax.optimizers.Adam.b1 = 0.25")
    assert gin.get_bindings(rl.optimizers.Adam) == {"b1": 0.5}
    assert gin.get_bindings("trax.optimizers.Adam") == {"b1": 0.25}
    assert "\nAdam.b1 = 0.5" in gin.config_str()
    with pytest.raises(UsageError, match="already imported"):
        rl.compat.install()


_Q = {"inject_actions": True, "vocab_size": 3}
_DECODER = {"d_model": 8, "d_ff": 6, "n_layers": 2, "n_heads": 2, "mode": "eval"}
_SEQUENCE, _IMAGES, _TOKENS = (
    normal(2, 5, 4),
    normal(1, 3, 40, 40, 2),
    np.int32([[0, 2, 1, 1, 0]] * 2),
)


@pytest.mark.parametrize(
    ("name", "arguments", "inputs"),
    [
        ("models.TransformerDecoder", _DECODER, _SEQUENCE),
        ("models.TransformerDecoder", _DECODER | {"vocab_size": 3}, _TOKENS),
        ("models.AtariCnn", {}, _IMAGES),
        ("models.AtariCnnBody", {"n_frames": 2}, _IMAGES),
        ("models.FrameStackMLP", {}, _SEQUENCE),
        ("models.Value", _Q | {"is_discrete": True}, (_SEQUENCE, _TOKENS)),
        ("models.Value", _Q | {"multiplicative_action_injection": True}, (_SEQUENCE, _SEQUENCE)),
        ("layers.SRU", {"n_units": 4}, _SEQUENCE),
        ("layers.CausalConv", {"filters": 2}, _SEQUENCE),
        ("layers.BatchNorm", {}, _IMAGES[0]),
        ("layers.FilterResponseNorm", {}, _IMAGES[0]),
        ("layers.LocallyConnected1d", {"filters": 2, "kernel_size": 3}, _SEQUENCE),
        (
            "layers.LocallyConnected1d",
            {"filters": 2, "kernel_size": 3, "padding": "WRAP"},
            _SEQUENCE,
        ),
    ],
)
def test_ours_compute_the_same_from_its_weights(trax, name, arguments, inputs):
    module, builder = name.split(".")
    theirs, ours = (getattr(getattr(x, module), builder)(**arguments) for x in (trax, rl))
    weights, state = theirs.init(trax.shapes.signature(inputs))
    weights = jax.tree.map(lambda x: x + normal(*x.shape) / 10, weights)
    layout = jax.tree.structure(ours.init(inputs)[0])
    ours.weights = jax.tree.unflatten(layout, jax.tree.leaves(weights))
    assert_close(ours(inputs), theirs.pure_fn(inputs, weights, state, ours.rng)[0], 1e-4)
