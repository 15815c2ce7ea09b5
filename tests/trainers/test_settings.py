"""Settings whose effect is on batches and counts, and settings that are refused."""

import functools
import logging

import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext import trainers
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOTrainer

pytestmark = pytest.mark.integration


def test_the_catalog_lists_every_trainer():
    shipped = {getattr(trainers, name) for name in trainers.__all__ if name.endswith("Trainer")}
    bases = {cls for cls in shipped if getattr(cls, "on_policy", True) is None}
    assert shipped - bases - {rl.Trainer} == set(catalog.TRAINERS)


@catalog.for_each(catalog.FAMILIES)
def test_counts_shapes_and_rates_are_those_asked_for(cls):
    spies = {name: catalog.Spy("observations") for name in catalog.updates(cls)}
    prefixes = {"policy": "policy", "value": "value", "joint": "value"}
    trainer = make_small(
        cls,
        batch_size=5,
        max_slice_length=2,
        train_steps_per_epoch=4,
        evals_per_epoch=2,
        eval_steps=3,
        lr_schedule=lambda step: 1e-3 * step,
        extra_metrics={f"{prefixes[name]}/{name}": spy.layer for name, spy in spies.items()},
    )
    train(train(trainer))
    assert (trainer.current_epoch, trainer.n_interactions) == (2, 128)
    for name, spy in spies.items():
        assert [batch["observations"].shape for batch in spy.batches] == [(5, 2, 4)] * (2 * 2 * 3)
        assert latest(trainer, f"training/{name}/steps_per_epoch") == 4
        assert latest(trainer, f"training/{name}/learning_rate") == pytest.approx(5.5e-3)


def test_each_update_has_its_own_counts_and_evaluations_are_spread_over_its_steps():
    spy = catalog.Spy("dist_inputs")
    trainer = make_small(
        PPOTrainer,
        batch_size=None,
        policy_train_steps_per_epoch=4,
        policy_evals_per_epoch=2,
        value_evals_per_epoch=0,
        extra_metrics={"policy/spy": spy.layer},
    )
    history = train(trainer).history
    halfway, at_the_end = (batch["dist_inputs"] for batch in spy.batches)
    assert not np.allclose(halfway, at_the_end, atol=1e-4)
    assert "metrics/value_loss" not in history
    assert latest(trainer, "training/value/steps_per_epoch") == 3
    assert latest(trainer, "training/policy/steps_per_epoch") == 4


def test_default_models_can_share_their_body_and_the_critic_alone_then_moves_the_policy():
    task = rl.RLTask("CartPole-v1")
    trainer = PPOTrainer(task, n_shared_layers=1, policy_train_steps_per_epoch=0)
    before = trainer.weights
    after = train(trainer).weights
    assert [kernel.shape for kernel, _ in after.values()] == [(4, 64), (64, 64), (64, 2), (64, 1)]
    moved = [not np.array_equal(before[path][0], after[path][0]) for path in after]
    assert moved == [True, True, False, True]


def test_an_epoch_is_rounded_up_to_whole_rows_with_a_notice(caplog):
    with caplog.at_level(logging.WARNING):
        trainer = make_small(catalog.VPG, n_interactions_per_epoch=61)
    assert "rounded up to 64" in caplog.text
    assert train(trainer).n_interactions == 64


def test_policy_gradient_collects_whole_episodes_and_so_asks_for_a_time_limit():
    limited = train(catalog.VPG(probes.rooms_task(), n_eval_episodes=0))
    assert (limited.n_trajectories_per_epoch, limited.n_interactions_per_epoch) == (8, None)
    assert 8 <= limited.n_interactions <= 8 * probes.TIME_LIMIT
    with pytest.raises(UsageError, match=r"Rooms has no time limit.*Set RLTask\.max_steps"):
        catalog.VPG(rl.RLTask(probes.Rooms))


def test_a_subclass_changes_a_default_by_assigning_it_and_a_made_trainer_is_fixed():
    class Mine(catalog.VPG):
        entropy_coeff = 0.5
        n_eval_batches = 2

        def __init__(self, task, **settings):
            self.n_eval_episodes = 3
            super().__init__(task, **settings)

    trainer = Mine(probes.rooms_task(), n_eval_batches=4)
    assert (trainer.entropy_coeff, trainer.n_eval_episodes, trainer.n_eval_batches) == (0.5, 3, 4)
    with pytest.raises(UsageError, match=r"Mine\.entropy_coeff is fixed"):
        trainer.entropy_coeff = 0.1


def test_a_rate_that_a_schedule_replaces_gets_a_notice(caplog):
    schedule = rl.lr_schedules.constant(0.1)
    make_small(catalog.VPG, optimizer=rl.optimizers.SGD(), lr_schedule=schedule)
    assert caplog.text == ""
    make_small(catalog.VPG, optimizer=rl.optimizers.Adam(0.01), lr_schedule=schedule)
    assert "lr_schedule replaces the optimiser's learning_rate" in caplog.text


def test_memory_gets_longer_slices_or_else_a_notice(caplog):
    spy = catalog.Spy("mask")
    train(make_small(catalog.VPG, body=tl.GRU(2), extra_metrics={"policy/spy": spy.layer}))
    assert (spy.batches[0]["mask"].shape, caplog.text) == ((16, 16), "")
    make_small(catalog.VPG, body=tl.FFM(2), max_slice_length=1)
    assert "max_slice_length is 1" in caplog.text


@catalog.for_each([cls for cls in catalog.ON_STORED_ACTIONS if cls.on_policy])
def test_on_policy_trainers_refuse_replay(cls):
    with pytest.raises(UsageError, match=r"on-policy.*n_replay_epochs"):
        make_small(cls, n_replay_epochs=2)


def value_on(*layers):
    return functools.partial(rl.models.Value, body=list(layers))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilom": 0.1}, "PPOTrainer has no setting 'epsilom'. Did you mean 'epsilon'"),
        ({"epsilon": -1}, "PPOTrainer.epsilon must be a number above 0"),
        ({"policy_batch_size": 0.5}, "policy_batch_size must be a whole number"),
        ({"normalize_rewards": "yes"}, "must be True or False"),
        ({"n_trajectories_per_epoch": 2, "n_interactions_per_epoch": 64}, "has both"),
        ({"n_shared_layers": 2}, "n_shared_layers is 2, .* only 1 top-level"),
        ({"n_shared_layers": 1, "value_model": value_on(tl.Dense(3))}, "only 0 top-level"),
        ({"share_optimizer_state": True}, "needs shared layers"),
        (
            {
                "n_shared_layers": 1,
                "share_optimizer_state": True,
                "value_optimizer": rl.optimizers.SGD,
            },
            "one kind of optimiser",
        ),
        ({"policy_model": tl.Dense(3)}, r"policy_model must map .* to \[B, T, 2\]"),
        ({"value_model": tl.Dense(2)}, r"value_model must map .* to \[B, T, 1\]"),
        ({"policy_optimizer": "Adam"}, r"policy_optimizer must be one from"),
        ({"value_lr_schedule": 1e-3}, "value_lr_schedule must be a schedule"),
        (
            {"policy_lr_schedule": lambda step: 1e-3 if step < 9 else 0},
            "policy_lr_schedule failed: it runs host code",
        ),
        ({"advantage_estimator": "gae"}, "advantage_estimator must be a function"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_and_nothing_is_written(settings, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        PPOTrainer(rl.RLTask("CartPole-v1"), output_dir=tmp_path / "run", **settings)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (lambda: "CartPole-v1", {}, "task must be an RLTask"),
        (lambda: rl.RLTask("CartPole-v1", gamma=1), {"scale_value_targets": True}, "gamma below 1"),
        (lambda: rl.RLTask("CliffWalking-v1"), {"n_trajectories_per_epoch": 2}, "a time limit"),
    ],
)
def test_a_task_that_does_not_suit_the_settings_is_refused(task, settings, message):
    with pytest.raises(UsageError, match=message):
        PPOTrainer(task(), **settings)
