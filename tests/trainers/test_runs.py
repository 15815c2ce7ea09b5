"""Budgets, reports, and interruption."""

import itertools
import os
import re
import signal
import sys

import gymnasium
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, make_small, summary, train
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOTrainer


def steps_of(trainer, tag="rl/n_epochs"):
    return [step for step, _ in trainer.history[tag]]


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
