"""Several seeds in one population: each is a run of its own."""

import shutil
import signal

import gin
import gymnasium
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.runtime import samples
from tests.runtime.samples import configure, in_both_kinds, programs_of_epochs, record, toy
from tests.trainers import catalog
from tests.trainers.catalog import DQN, VPG, make_small, summary
from trax_rl_ext import workflows
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.runtime import memory_estimate
from trax_rl_ext.runtime.separate import SeparateRuns
from trax_rl_ext.trainers import PPOTrainer


@pytest.mark.integration
@catalog.on_both_paths(catalog.TRAINERS, quick={"jax": [DQN], "gymnasium": [VPG]})
def test_each_seed_is_the_run_that_it_would_be_alone(cls, backend, tmp_path, caplog):
    configure(cls, backend)
    with programs_of_epochs(caplog) as programs:
        results = workflows.train_seeds(tmp_path / "all", seed=5, n_seeds=3)
    assert len(programs) == 1
    workflows.train_seeds(tmp_path / "alone", seed=6)
    digests = [summary(tmp_path / f"all/seed_{k}")["weights_sha256"] for k in (5, 6, 7)]
    assert len(set(digests)) == 3
    assert digests[1] == summary(tmp_path / "alone")["weights_sha256"]
    assert record(tmp_path / "all/seed_6") == record(tmp_path / "alone")
    assert results[1]["eval_return"] == summary(tmp_path / "alone")["eval_return"]


@in_both_kinds
def test_seeds_resume_from_wherever_each_stands(tmp_path):
    toy("train_rl.n_epochs = 2")
    workflows.train_seeds(tmp_path / "parts", n_seeds=3)
    shutil.rmtree(tmp_path / "parts/seed_2")
    toy("train_rl.n_epochs = 5")
    workflows.train_seeds(tmp_path / "whole", n_seeds=3)
    shutil.rmtree(tmp_path / "parts/seed_1")
    shutil.copytree(tmp_path / "whole/seed_1", tmp_path / "parts/seed_1")
    workflows.train_seeds(tmp_path / "parts", n_seeds=3)
    assert [summary(tmp_path / f"parts/seed_{k}")["n_epochs"] for k in range(3)] == [5] * 3
    assert samples.digests(tmp_path / "parts") == samples.digests(tmp_path / "whole")


def test_a_seeds_folder_loads_reports_and_resumes_by_itself_wherever_it_is_moved(kind, tmp_path):
    toy("train_rl.n_epochs = 2")
    workflows.train_seeds(tmp_path / "all", n_seeds=3)
    moved = shutil.move(tmp_path / "all/seed_1", tmp_path / "moved")
    shutil.rmtree(tmp_path / "all")
    assert rl.load_policy(moved, best=True).act([1.0]) in (0, 1)
    workflows.reports.write_report([moved], tmp_path / "report.csv")
    assert "PolicyGradientTrainer" in (tmp_path / "report.csv").read_text("utf-8-sig")
    workflows.load_config([moved / "config.gin"], ["train_rl.n_epochs = 5"])
    for folder in (moved, tmp_path / "unbroken"):
        workflows.train_seeds(folder, seed=1)
    ours, theirs = samples.weights(moved), samples.weights(tmp_path / "unbroken")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6 if kind == "stack" else 0)


@in_both_kinds
def test_a_seed_that_diverges_does_not_end_the_others(tmp_path, caplog):
    def make(task, output_dir, seed):
        task = rl.RLTask(probes.OneState(jax.numpy.where(seed == 0, np.nan, 1.0)))
        return make_small(VPG, task, output_dir=output_dir, seed=seed)

    gin.parse_config("train_rl.n_epochs = 3\nRLTask.env = 'CartPole-v1'")
    gin.bind_parameter("train_rl.trainer", make)
    message = r"1 of 2 runs failed.\n.*seed_0: .*rewards is not"
    with programs_of_epochs(caplog) as programs, pytest.raises(TrainingError, match=message):
        workflows.train_seeds(tmp_path, n_seeds=2)
    assert len(programs) == 1
    ends = [summary(tmp_path / f"seed_{k}") for k in range(2)]
    assert [(x["status"], x["n_epochs"]) for x in ends] == [("failed", 0), ("finished", 3)]
    assert rl.load_policy(tmp_path / "seed_1").act([0]) in (0, 1)


@in_both_kinds
@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_an_environments_bug_saves_every_seed(failure, tmp_path):
    steps = iter(range(10**6))

    def pay(reward):
        if next(steps) == 400:
            return (
                signal.raise_signal(signal.SIGINT) or 0 if failure is KeyboardInterrupt else 1 / 0
            )
        return reward

    configure(VPG, "gymnasium", n_epochs=1000)
    gin.bind_parameter("RLTask.wrappers", [lambda x: gymnasium.wrappers.TransformReward(x, pay)])
    with pytest.raises(failure):
        workflows.train_seeds(tmp_path, n_seeds=2)
    ends = [summary(tmp_path / f"seed_{k}") for k in range(2)]
    assert "interrupted" in [x["status"] for x in ends]
    assert all(3 <= x["n_epochs"] <= 5 for x in ends)
    gin.parse_config(f"train_rl.n_epochs = {ends[0]['n_epochs']}")
    workflows.train_seeds(tmp_path / "unbroken")
    saved, unbroken = (samples.weights(tmp_path / name) for name in ("seed_0", "unbroken"))
    if failure is ZeroDivisionError:  # The other changes a reward.
        np.testing.assert_allclose(saved, unbroken, atol=1e-6)


@in_both_kinds
def test_a_callback_ends_one_seed_while_the_others_go_on(tmp_path):
    toy("train_rl.report_every = 1")
    gin.bind_parameter("train_rl.callback", lambda x: x["rl/n_epochs"] == x["seed"] + 1)
    results = workflows.train_seeds(tmp_path / "all", n_seeds=3)
    assert [x["n_epochs"] for x in results] == [1, 2, 3]
    workflows.train_seeds(tmp_path / "alone", seed=1)
    samples.assert_same_to_rounding(tmp_path / "all/seed_1", tmp_path / "alone")


@pytest.mark.two_devices
def test_seeds_are_spread_over_the_devices(monkeypatch):
    seen, advance = [], SeparateRuns.advance

    def spy(self, limits):
        seen.append([self.state(index).epoch.devices() for index in limits])
        return advance(self, limits)

    monkeypatch.setattr(SeparateRuns, "advance", spy)
    toy("train_rl.eval_every = 1")
    workflows.train_seeds(None, n_seeds=3)
    assert seen[-1] == [{jax.devices()[i]} for i in (0, 1, 0)]


@in_both_kinds
def test_runs_that_do_not_fit_in_memory_train_in_parts_and_say_so(tmp_path, monkeypatch, caplog):
    toy()
    workflows.train_seeds(tmp_path / "whole", n_seeds=30)
    assert "parts" not in caplog.text
    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 30_000)
    workflows.train_seeds(tmp_path / "parts", n_seeds=30)
    assert "30 runs do not fit in memory together, so they train in" in caplog.text
    for seed in (0, 17, 29):
        samples.assert_same_to_rounding(
            *(tmp_path / x / f"seed_{seed}" for x in ("parts", "whole"))
        )


def test_too_many_runs_and_another_layout_are_refused_before_anything_is_written(
    tmp_path, monkeypatch
):
    configure(PPOTrainer)
    with pytest.raises(UsageError, match="10,001 runs, but the limit is 10,000"):
        workflows.train_seeds(tmp_path, n_seeds=10_001)
    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 1000)
    with pytest.raises(UsageError, match="PPOTrainer needs at least"):
        workflows.train_seeds(tmp_path, n_seeds=5000)
    assert not list(tmp_path.iterdir())
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(RunFolderError, match="holds a single run"):
        workflows.train_seeds(tmp_path, n_seeds=2)


def test_a_subclass_is_made_for_each_seed_and_its_own_loop_is_refused():
    seen = []

    class Noting(VPG):
        def __post_init__(self):
            seen.append(int(self.seed))
            super().__post_init__()

    configure(VPG)
    gin.bind_parameter("train_rl.trainer", Noting)
    workflows.train_seeds(None, seed=3, n_seeds=2, dry_run=True)
    assert seen == [3, 4]
    Noting.run_until = lambda self, **options: None
    with pytest.raises(UsageError, match="Noting has its own run_until"):
        workflows.train_seeds(None, n_seeds=2)


def test_a_trainer_computes_with_its_seed_as_python_would(caplog):
    def make(task, output_dir, seed):
        task = rl.RLTask(probes.OneState(seed - 2 + 10**-seed))
        return VPG(task, output_dir=output_dir, seed=seed, model_fn=samples.Linear)

    gin.parse_config("train_rl.n_epochs = 1\ntrain_rl.eval_every = 1\nRLTask.env = 'CartPole-v1'")
    gin.bind_parameter("train_rl.trainer", make)
    with programs_of_epochs(caplog) as programs:
        results = workflows.train_seeds(None, n_seeds=2)
    assert len(programs) == 1
    assert [x["eval_return"] for x in results] == pytest.approx([5 * -1, 5 * -0.9])


def test_a_trainer_that_branches_on_its_seed_gets_a_program_for_each(caplog):
    def make(task, output_dir, seed):
        return VPG(
            rl.RLTask(probes.OneState(2.0 if seed else 1.0)), output_dir=output_dir, seed=seed
        )

    toy("train_rl.eval_every = 1")
    gin.bind_parameter("train_rl.trainer", make)
    with programs_of_epochs(caplog) as programs:
        results = workflows.train_seeds(None, n_seeds=2)
    assert (len(programs), [x["eval_return"] for x in results]) == (2, [5, 10])
