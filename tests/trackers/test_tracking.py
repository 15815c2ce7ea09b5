"""What training gives to any tracker, and `trainer.settings`."""

import functools
import json
import shutil
import signal
from pathlib import Path

import gin
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.runtime.samples import Linear, Signs, toy, weights
from tests.trackers.samples import InMemory
from tests.trainers.catalog import summary
from trax_rl_ext import workflows
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.checkpoints import Checkpoints
from trax_rl_ext.trainers import PolicyGradientTrainer

pytestmark = pytest.mark.integration


@pytest.fixture
def tracker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return InMemory(tmp_path / "policies")


def small(cls=PolicyGradientTrainer, **settings):
    task = rl.RLTask(Signs, n_envs=4)
    return cls(task, model_fn=Linear, n_trajectories_per_epoch=6, n_eval_episodes=2, **settings)


def test_a_run_goes_on_wherever_it_is_moved_and_anew_once_its_settings_change(tracker):
    small(output_dir="run").run(2, report_every=1)
    trainer = small(output_dir="run")
    trainer.run(1, report_every=1, tracker=tracker)
    assert "tracker" not in Path("run/config.gin").read_text()
    shutil.move("run", "moved")
    small(output_dir="moved").run(1, report_every=1, tracker=tracker)
    (first,) = tracker.runs.values()
    first.assert_holds_the_reports_of("moved")
    assert (len(first.steps), first.statuses) == (4, ["finished"] * 2)
    assert first.settings == trainer.settings

    change = {"optimizer": functools.partial(rl.optimizers.Adam, learning_rate=0.5)}
    small(output_dir="moved", allow_changes=True, **change).run(0, tracker=tracker)
    small(output_dir="moved", allow_changes=True, **change).run(1, tracker=tracker)
    _, second = tracker.runs.values()
    second.assert_holds_the_reports_of("moved")
    assert (len(first.steps), len(second.steps)) == (4, 5)
    assert second.settings["PolicyGradientTrainer_optimizer/Adam.learning_rate"] == 0.5


def test_a_finished_run_of_an_earlier_release_is_sent_once(tracker):
    shutil.copytree(Path(__file__).parents[1] / "data/format_1/ppo", "run")
    workflows.load_config(["run/config.gin"], [])
    for _ in range(2):
        workflows.train_rl("run", summary()["seed"], tracker=tracker)
    (stored,) = tracker.runs.values()
    stored.assert_holds_the_reports_of("run")
    np.testing.assert_array_equal(weights(stored.policy), weights("run"))


@pytest.mark.slow
def test_each_seed_at_each_point_is_a_run_with_its_own_final_policy(tracker, monkeypatch):
    monkeypatch.setenv("TRAX_RL_EXT_STACK_RUNS", "1")  # It computes on with runs that have ended.
    toy("train_rl.n_epochs = None", "train_rl.n_interactions = 100")
    options = {"n_seeds": 2, "sweep": ["Adam.learning_rate = [0.1, 0.2]"], "tracker": tracker}
    for _ in range(2):
        results = workflows.train_seeds("all", **options)
    assert len(tracker.runs) == 4
    for result in results:
        (stored,) = tracker.named(folder := result["output_dir"])
        rate = float(result["values"]["Adam.learning_rate"])
        assert stored.group == f"all/Adam.learning_rate={rate}"
        assert stored.settings["seed"] == result["seed"]
        assert stored.settings["Adam.learning_rate"] == rate
        stored.assert_holds_the_reports_of(folder)
        policies = [weights(x, model=Linear) for x in (stored.policy, folder)]
        np.testing.assert_array_equal(*policies)


def test_a_run_without_a_folder_is_tracked_with_how_it_ended(tracker):
    trainer = small(seed=3)
    stop = {"callback": lambda report: signal.raise_signal(signal.SIGINT)}
    with pytest.raises(KeyboardInterrupt):
        trainer.run(9, report_every=1, tracker=tracker, **stop)
    with pytest.raises(ZeroDivisionError):
        trainer.run(9, report_every=1, tracker=tracker, callback=lambda report: 1 / 0)
    (stored,) = tracker.named("PolicyGradientTrainer on Signs: Seed 3")
    assert stored.policy is None
    trainer.run(1, tracker=tracker)
    assert stored.statuses == ["interrupted", "failed", "finished"]
    assert stored.steps == [step for step, _ in trainer.history["rl/n_epochs"]]
    (kernel,) = jax.tree.leaves(trainer.to_policy().weights)
    np.testing.assert_array_equal(weights(stored.policy, model=Linear), np.ravel(kernel))


def test_a_broken_tracker_loses_nothing_and_holds_up_no_other(tracker, caplog):
    broken = InMemory(tracker.folder, before=lambda call: 1 / 0)
    small(output_dir="run").run(2, report_every=1, tracker=[broken, tracker])
    assert (summary()["status"], summary()["n_epochs"]) == ("finished", 2)
    assert "InMemory lacks part of run: ZeroDivisionError" in caplog.text
    broken.before = lambda call: None
    small(output_dir="run").run_until(2, tracker=broken)
    for each in (broken, tracker):
        each.named("run")[0].assert_holds_the_reports_of("run")

    # Its folder cannot name another run of the tracker's, nor be where a tracker finds settings.
    checkpoints = Checkpoints(Path("run/checkpoints"), "run", n_kept=2)
    number, facts, items = checkpoints.load("state", "policy")
    shutil.rmtree("run/checkpoints")
    checkpoints.save(number, facts | {"run_id": "precious"}, **items)
    small(output_dir="run").run_until(2, tracker=tracker)
    assert len(tracker.runs) == 2
    assert "precious" not in tracker.runs
    with pytest.raises(UsageError, match="working directory is inside the run folder"):
        small(output_dir=".").run(1, tracker=tracker)


def test_the_settings_are_plain_and_those_that_the_trainer_was_made_with():
    rl.trainers.A2CTrainer(rl.RLTask(Signs))
    gin.parse_config(["RATE = 0.25", "Adam.learning_rate = %RATE", "Signs.pay = 2"])
    trainer = small(seed=7, optimizer=rl.optimizers.Adam, frozen=[])
    gin.parse_config("RATE = 0.5")
    small(optimizer=rl.optimizers.Adam)
    settings = trainer.settings
    expected = {
        "trainer": "PolicyGradientTrainer",
        "env": "Signs",
        "seed": 7,
        "Adam.learning_rate": 0.25,
        "Signs.pay": 2,
        "RLTask.gamma": 0.99,
        "PolicyGradientTrainer.model_fn": "@Linear",
        "PolicyGradientTrainer.frozen": "()",
        "PolicyGradientTrainer.normalize_observations": False,
        "PolicyGradientTrainer.eval_task": None,
    }
    assert {key: settings[key] for key in expected} == expected
    assert json.loads(json.dumps(settings, allow_nan=False)) == settings
    assert not [key for key in settings if key.startswith("A2CTrainer")]
    assert gin.query_parameter("%RATE") == 0.5


def test_a_run_until_that_takes_no_tracker_is_named(tracker):
    class Old(PolicyGradientTrainer):
        def run_until(self, n_epochs, n_interactions, report_every, eval_every):
            pass

    with pytest.raises(UsageError, match=r"Old\.run_until takes no tracker"):
        workflows.train_rl(
            None, trainer=lambda *_, **__: small(Old), task=object, n_epochs=1, tracker=tracker
        )


def test_a_subclass_keeps_an_attribute_named_settings(tracker):
    class Assigns(PolicyGradientTrainer):
        def __init__(self, task, **settings):
            assert not hasattr(self, "settings")
            self.settings = "mine"
            super().__init__(task, **settings)

    @rl.settings
    class Declares(PolicyGradientTrainer):
        settings: str = "default"

    class Mixin:
        settings = "mine"

    class Inherits(PolicyGradientTrainer, Mixin):
        pass

    trainers = small(Assigns), small(Declares, settings="mine"), small(Inherits)
    assert [trainer.settings for trainer in trainers] == ["mine"] * 3
    trainers[0].run(0, tracker=tracker)
    assert [x.settings["trainer"] for x in tracker.runs.values()] == ["Assigns"]
