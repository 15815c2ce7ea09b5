"""Learned losses, and `trax-rl discover`."""

import json
from pathlib import Path

import gin
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.runtime import samples as populations
from tests.search.samples import FAR, Pull, far
from tests.trainers import catalog
from trax_rl_ext import cli, losses, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.search_folder import SearchFolder
from trax_rl_ext.workflows import discover

PULLED = """
PolicyGradientTrainer.extra_losses = {'policy/pull': @Learned}
Learned.layer = @Pull
Adam.learning_rate = 0.5
Adam.b1 = 0.5
train_rl.n_epochs = 60
discover.n_generations = 60
discover.n_members = 4
discover.noise = 0.1
discover.learning_rate = 0.2
discover.n_fresh_seeds = 3
"""


def batch():
    log_probs, advantages, old = np.random.default_rng(0).normal(size=(3, 4, 5)).astype("f")
    return 0.3 * log_probs, advantages, 0.3 * old, np.ones((4, 5), bool)


def value_and_gradient(layer):
    inputs = batch()
    layer.init(shapes.signature(inputs))
    return jax.value_and_grad(lambda x: layer((x, *inputs[1:])))(inputs[0])


def test_the_drift_network_starts_as_ppo_in_value_and_gradient():
    (ours, gradient), (ppo, expected) = map(
        value_and_gradient, (losses.DriftLoss(), losses.PPOLoss(0.2))
    )
    assert ours == pytest.approx(float(ppo), abs=1e-4)
    np.testing.assert_allclose(gradient, expected, atol=1e-6)


def test_the_drift_network_has_the_published_size_and_is_flat_at_a_ratio_of_one():
    rng = np.random.default_rng(1)
    weights = rng.normal(size=(8, 128)), rng.normal(size=(128, 1)) / 10
    (layer := losses.Learned(losses.DriftLoss(epsilon=None), weights)).init(
        shapes.signature(batch())
    )
    assert sum(x.size for x in jax.tree.leaves(layer.weights)) == 1152
    old, advantages, _, mask = batch()
    slope = jax.grad(lambda x: layer((x, advantages, old, mask)))(old)
    np.testing.assert_allclose(slope, -advantages / 20, rtol=1e-5)


def test_weights_that_do_not_fit_are_refused():
    with pytest.raises(UsageError, match=r"shapes \[\(2,\)\], but its layer needs \[\(8, 128\)"):
        value_and_gradient(losses.Learned(weights=[[1.0, 2.0]]))
    for weights in ("loss.npz", [[float("nan")]], [[1, [2]]], 3):
        with pytest.raises(UsageError, match="list of arrays of finite numbers"):
            losses.Learned(weights=weights)


@pytest.mark.integration
@catalog.for_each(catalog.TRAINERS, quick=[catalog.VPG, catalog.DQN, catalog.MAML])
def test_no_trainer_changes_a_learned_loss(cls):
    cost = tl.Fn("Cost", lambda scale, outputs: scale * outputs**2)
    field = "q_values" if cls in catalog.Q_NETWORKS else "entropy"
    field = "greedy_q_values" if cls is rl.trainers.TD3Trainer else field
    loss = losses.Learned(tl.Serial(tl.Select([field]), tl.Weights(), cost), [0.25])
    extra_losses = {f"{catalog.policy_update(cls).replace('joint', 'policy')}/own": loss}
    trainer = catalog.train(catalog.make_small(cls, extra_losses=extra_losses), 3)
    assert [x for path, x in trainer.weights.items() if "terms/own" in path] == [0.25]
    assert catalog.latest(trainer, "gradients/own") > 0


@pytest.mark.integration
def test_the_command_learns_the_known_best_weight_of_a_users_loss(kind, capsys, caplog):
    Path("far.gin").write_text(FAR + PULLED)
    with populations.programs_of_epochs(caplog) as programs:
        assert cli.main(["discover", "--config_file=far.gin", "--output_dir=search"]) == 0
    assert len(programs) == 3
    shown = capsys.readouterr()
    assert "Generation 60 of 60" in shown.err
    assert "The result is better." in shown.out
    weights = np.load("search/loss.npz", allow_pickle=False)
    assert weights["arr_0"] == pytest.approx(4, abs=0.3)

    tested = populations.weights("search/best/seed_1")
    assert cli.main(["train", "--config_file=search/best.gin", "--seed=1", "--output_dir=own"]) == 0
    np.testing.assert_allclose(populations.weights("own"), tested, atol=1e-3)
    loss = losses.Learned(Pull(), weights)
    gin.bind_parameter("PolicyGradientTrainer.extra_losses", {"policy/pull": loss})
    gin.parse_config("Learned.weights = None")
    trainer = rl.trainers.PolicyGradientTrainer(rl.RLTask(), output_dir="python", seed=1)
    catalog.train(trainer, 60)
    np.testing.assert_allclose(populations.weights("python"), tested, atol=1e-3)


@pytest.mark.integration
def test_a_discovery_over_two_tasks_serves_both_and_resumes_exactly(monkeypatch):
    far(PULLED, "RLTask.env = @FarOnHost", "train_rl.n_epochs = 5", "discover.n_generations = 3")
    sweep = ["FarOnHost.target = [-2.0, -3.0]"]
    whole = discover("whole", sweep=sweep)
    assert [x.task for x in whole.comparisons] == [f"FarOnHost.target = {x}" for x in (-2.0, -3.0)]
    assert "FarOnHost.target = -2.0" in whole.best_config.read_text()
    assert np.load("whole/loss.npz")["arr_0"] < 0
    save = SearchFolder.save_round

    def save_and_break(self, history, states):
        save(self, history, states)
        if len(history) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(SearchFolder, "save_round", save_and_break)
    with pytest.raises(KeyboardInterrupt):
        discover("search", sweep=sweep)
    assert discover("search", sweep=sweep)[1:] == whole[1:]


@pytest.mark.integration
def test_ppo_gets_the_drift_network_by_default_and_its_shape_is_recorded():
    Path("own.gin").write_text("PPOTrainer.epsilon = 0.1\ndiscover.noise = 1.0")
    rl.workflows.load_config(["own.gin"])
    populations.configure(rl.trainers.PPOTrainer, n_epochs=2)
    gin.bind_parameter("RLTask.max_steps", 100)  # So that the members' returns differ.
    result = discover("search", n_generations=1, n_fresh_seeds=2)
    assert "discover.noise = 1.0" in result.best_config.read_text()
    assert result.bindings["PPOTrainer.surrogate_loss"] == "@Learned"
    assert "%gin.REQUIRED  # Given in Python" in result.best_config.read_text()
    variants = rl.workflows.reports.load_runs("search")["variant"]
    assert set(variants) == {"the loss of start", "the loss of best"}
    start = json.loads(Path("search/search.json").read_text())["shapes"]["start"]
    ratios = np.array(start["ratios"])
    expected = [np.minimum(ratios, 1.1), -np.maximum(ratios, 0.9)]
    np.testing.assert_allclose(start["objectives"], expected, atol=2e-4)


@gin.configurable
def GivenInPython():
    return losses.Learned(Pull(), [1.0])


@gin.configurable
def Weightless():
    return tl.Fn("Weightless", lambda log_probs: log_probs)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ([], "needs one loss in a Learned layer, and PolicyGradientTrainer has 0"),
        ([PULLED, "discover.n_members = 3"], "must be even"),
        ([PULLED, "discover.noise = 0"], "noise must be a number above 0"),
        ([PULLED, "Learned.layer = @Weightless"], "from 1 to 20,000 weights, and this one has 0"),
        (
            ["PolicyGradientTrainer.extra_losses = {'policy/own': @GivenInPython}"],
            "does not reach the loss",
        ),
    ],
)
def test_what_cannot_be_discovered_is_refused_before_anything_is_written(bindings, message):
    far(*bindings)
    with pytest.raises(UsageError, match=message):
        discover("search")
    assert not Path("search").exists()
