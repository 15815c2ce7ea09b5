"""The default networks convolve boards, but a stored run keeps the networks that it has."""

import gin
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import trax_rl_ext as rl
from tests.runtime import samples
from tests.trainers.catalog import VPG, have_same_weights, train
from trax_rl_ext import layers as tl
from trax_rl_ext import workflows
from trax_rl_ext.models.perception import board_axis


@gin.configurable
class Board:
    observation_space = Dict({"cells": Box(0, 255, (7, 7, 3), np.uint8), "turn": Discrete(2)})
    action_space, max_steps = Discrete(2), 3

    def reset(self, key):
        return (), {"cells": jax.random.randint(key, (7, 7, 3), 0, 10, np.uint8), "turn": 0}

    def step(self, state, action, key):
        return *self.reset(key), 1.0 * action, False


def kernels(trainer):
    return [x.shape for x in jax.tree.leaves(trainer.weights) if x.ndim == 4]


def make(**settings):
    return VPG(rl.RLTask(Board, n_envs=2), n_eval_episodes=0, **settings)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        *[((10, 10, 4), 0), ((10, 10, 7), 0), ((7, 10, 10), 1), ((6, 7, 2), 0), ((3, 6, 7), 1)],
        *[((84, 84), 0), ((28, 28), 0), ((48, 64), 0)],
        *[((4, 8), None), ((16, 17), None), ((4, 3, 8), None), ((84, 84, 4), None), ((9,), None)],
    ],
)
def test_what_counts_as_a_board_or_a_grey_image(shape, axis):
    assert board_axis(shape) == axis


def test_a_board_is_seen_alike_at_any_scale_and_a_grey_image_as_one_with_a_channel():
    layer, plain = rl.models.Perception(), rl.models.Perception()
    layer.sees_boards = True
    board, grey = (np.random.default_rng(0).random(x) for x in [(2, 7, 7, 3), (2, 32, 32)])
    layer.init(board)
    assert layer(board).shape == (2, 5 * 5 * 16)
    np.testing.assert_allclose(layer(100 * board), layer(board), atol=1e-3)
    layer.init(grey), plain.init(grey[..., None])
    np.testing.assert_array_equal(layer(grey), plain(grey[..., None]))


@pytest.mark.integration
def test_a_new_run_convolves_and_loads_and_exports(tmp_path):
    trainer = train(make(output_dir=tmp_path / "run"))
    assert kernels(trainer) == [(3, 3, 3, 16)]
    assert have_same_weights(make(output_dir=tmp_path / "run"), trainer)
    assert workflows.export_policy(tmp_path / "run", "onnx", tmp_path / "policy.onnx").is_checked


@pytest.mark.integration
def test_a_run_that_flattened_goes_on_so_alone_among_seeds_and_as_a_start(tmp_path, monkeypatch):
    def seeds(folder, n_epochs):
        gin.clear_config()
        gin.bind_parameter("RLTask.env", Board)
        gin.parse_config(
            ["train_rl.trainer = @PolicyGradientTrainer", f"train_rl.n_epochs = {n_epochs}"]
        )
        workflows.train_seeds(tmp_path / folder, n_seeds=2)
        gin.clear_config()

    with monkeypatch.context() as earlier:
        earlier.setattr("trax_rl_ext.trainer.sees_boards", lambda *_: False)
        train(make(output_dir=tmp_path / "run"))
        whole = train(make(), 2)
        seeds("parts", 1), seeds("whole", 2)
    assert kernels(whole) == []
    assert have_same_weights(train(make(output_dir=tmp_path / "run")), whole)
    assert have_same_weights(make(init_from=tmp_path / "run"), whole)
    rl.load_policy(tmp_path / "run", rl.models.MLPPolicy)
    seeds("parts", 2)
    assert samples.digests(tmp_path / "parts") == samples.digests(tmp_path / "whole")


@pytest.mark.integration
def test_a_run_resumes_if_only_its_critic_convolves(tmp_path):
    def make_a2c():
        own = tl.Dense(2)
        task = rl.RLTask(Board, n_envs=2)
        return rl.trainers.A2CTrainer(
            task, policy_model=own, output_dir=tmp_path, n_eval_episodes=0
        )

    trainer = train(make_a2c())
    assert kernels(trainer) == [(3, 3, 3, 16)]
    assert have_same_weights(make_a2c(), trainer)
