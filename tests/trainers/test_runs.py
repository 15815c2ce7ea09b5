"""Budgets, reports, interruption and resuming."""

import itertools
import os
import re
import signal
import sys

import gymnasium
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, make_small, summary, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.trainers import PPOTrainer

SPEED = "rl/n_interactions_per_second"


def steps_of(trainer, tag="rl/n_epochs"):
    return [step for step, _ in trainer.history[tag]]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@catalog.for_each(
    catalog.TRAINERS,
    quick=[PPOTrainer, rl.trainers.AWRJointTrainer, catalog.DQN, rl.trainers.SACTrainer],
)
def test_a_resumed_run_equals_an_unbroken_one(cls, tmp_path):
    def make(output_dir):
        more = {"normalize_rewards": True} if hasattr(cls, "normalize_rewards") else {}
        if cls is catalog.DQN:
            more |= {"body": lambda: tl.GRU(3), "exploration_rate": lambda step: 0.99**step}
        if cls is PPOTrainer:
            more |= {"body": lambda: tl.Dense(3), "n_shared_layers": 1}
        schedule = rl.lr_schedules.linear_decay(0.01, 30)
        return make_small(
            cls, output_dir=output_dir, normalize_observations=True, lr_schedule=schedule, **more
        )

    unbroken = train(make(None), 6, report_every=128)
    first_part = train(make(tmp_path), 2, report_every=128)
    assert not have_same_weights(first_part, unbroken)
    resumed = train(make(tmp_path), 4, report_every=128)
    assert have_same_weights(resumed, unbroken)
    expected = {tag: values for tag, values in unbroken.history.items() if tag != SPEED}
    assert {tag: resumed.history[tag] for tag in expected} == expected


@probes.on_both_paths
def test_how_a_run_is_divided_reported_and_saved_changes_no_weight(backend, tmp_path):
    def make(**settings):
        task = rl.RLTask("CartPole-v1", n_envs=4, max_steps=12, backend=backend)
        return make_small(PPOTrainer, task, **settings)

    plain, busy = train(make(), 5), make(output_dir=tmp_path)
    for n_epochs in (2, 3):
        train(busy, n_epochs, report_every=1, eval_every=100, checkpoint_every_seconds=0)
        busy.to_policy().act(np.zeros(4), temperature=1)
    assert have_same_weights(plain, busy)
    assert not have_same_weights(plain, train(make(seed=1), 5))


def test_budgets_and_reports_fall_on_the_first_epoch_boundary_past_their_count():
    trainer = make_small(PPOTrainer)
    trainer.run(n_interactions=500, report_every=150, eval_every=400, show_progress=False)
    assert steps_of(trainer) == [192, 320, 448, 512]
    assert steps_of(trainer, "rl/eval_return") == [448]
    trainer.run(n_interactions=1, show_progress=False)
    assert trainer.n_interactions == 576
    trainer.run(n_epochs=1, n_interactions=10**12, show_progress=False)
    trainer.run_until(n_interactions=100)
    assert (trainer.current_epoch, trainer.n_interactions) == (10, 640)
    with pytest.raises(UsageError, match="needs a budget"):
        trainer.run()


def test_progress_shows_the_return_and_the_speed(capsys, monkeypatch):
    trainer = make_small(PPOTrainer)
    trainer.run(n_interactions=640)
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith(
        f"640/640 steps, return {catalog.latest(trainer, 'rl/avg_return'):.5g}, "
    )
    assert line.endswith(" steps/s")

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    trainer.run(n_interactions=640)
    bar = capsys.readouterr().err.splitlines()[-1]
    assert re.fullmatch(r"100%.* 1,280/1,280 steps .*return .* steps/s\] *", bar)


class Interrupting(gymnasium.Wrapper):
    """Sends this process a Ctrl-C in the third epoch."""

    n_steps = 0

    def step(self, action):
        Interrupting.n_steps += 1
        if Interrupting.n_steps == 150:
            os.kill(os.getpid(), signal.SIGINT)
        return super().step(action)


def test_ctrl_c_saves_at_the_end_of_the_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(Interrupting, "n_steps", 0)
    task = rl.RLTask("CartPole-v1", n_envs=4, max_steps=12, wrappers=[Interrupting])
    trainer = make_small(PPOTrainer, task, output_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        train(trainer, 10)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert (summary(tmp_path)["status"], summary(tmp_path)["n_epochs"]) == ("interrupted", 3)

    resumed = make_small(PPOTrainer, task, output_dir=tmp_path)
    assert have_same_weights(resumed, trainer)
    resumed.run_until(10, show_progress=False)
    assert (summary(tmp_path)["status"], summary(tmp_path)["n_epochs"]) == ("finished", 10)


@pytest.mark.parametrize("n_epochs", [1, 5], ids=["evaluating", "collecting"])
def test_an_environment_that_raises_loses_no_finished_epoch(n_epochs, tmp_path):
    steps = itertools.count()

    class Failing(gymnasium.Wrapper):
        def step(self, action):
            if next(steps) == 64:
                raise ConnectionError
            return super().step(action)

    task = rl.RLTask("CartPole-v1", n_envs=4, wrappers=[Failing])
    trainer = make_small(catalog.VPG, task, output_dir=tmp_path)
    with pytest.raises(ConnectionError):
        train(trainer, n_epochs)
    assert (summary(tmp_path)["status"], summary(tmp_path)["n_epochs"]) == ("failed", 1)
    assert have_same_weights(make_small(catalog.VPG, task, output_dir=tmp_path), trainer)


def test_a_loss_that_the_last_step_broke_is_no_success():
    task = rl.RLTask("Pendulum-v1", n_envs=4)
    overflowing = {"optimizer": rl.optimizers.SGD(1e38), "advantage_normalization": False}
    trainer = make_small(catalog.VPG, task, train_steps_per_epoch=1, **overflowing)
    with pytest.raises(TrainingError, match=r"not finite: metrics/.*policy_loss"):
        train(trainer)


def test_a_trainer_does_not_write_over_what_another_saved_meanwhile(tmp_path):
    first, second = (make_small(catalog.VPG, output_dir=tmp_path, seed=seed) for seed in (0, 1))
    train(first, 2)
    before = contents(tmp_path)
    with pytest.raises(RunFolderError, match="have changed since this trainer read them"):
        train(second)
    assert contents(tmp_path) == before


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    def make(reward):
        return make_small(PPOTrainer, rl.RLTask(probes.OneState(reward)), output_dir=tmp_path)

    good = train(make(1.0), 2)
    with pytest.raises(TrainingError, match=r"not finite: .*training/value/loss"):
        train(make(np.nan), 5, checkpoint_every_seconds=0)
    assert summary(tmp_path)["status"] == "failed"
    assert have_same_weights(make(1.0), good)


def test_another_run_in_the_same_folder_is_refused_and_changes_nothing(tmp_path):
    train(make_small(PPOTrainer, output_dir=tmp_path))
    before = contents(tmp_path)
    for cls, settings, message in [
        (rl.trainers.A2CTrainer, {}, "whose trainer is PPOTrainer, not A2CTrainer"),
        (PPOTrainer, {"seed": 3}, "whose seed is 0, not 3"),
        (PPOTrainer, {"task": rl.RLTask("Acrobot-v1")}, "whose env is CartPole-v1"),
        (PPOTrainer, {"body": lambda: tl.Dense(3)}, "does not fit"),
    ]:
        with pytest.raises(RunFolderError, match=message):
            make_small(cls, output_dir=tmp_path, **settings)
    assert contents(tmp_path) == before


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.gin").write_text("# mine")
    with pytest.raises(RunFolderError, match=r"would overwrite its config\.gin"):
        make_small(PPOTrainer, output_dir=tmp_path)
    with pytest.raises(RunFolderError, match="is a file"):
        make_small(PPOTrainer, output_dir=tmp_path / "config.gin")
    assert (tmp_path / "config.gin").read_text() == "# mine"
