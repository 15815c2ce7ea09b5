"""Several seeds in one program: each is a run of its own."""

import contextlib
import json
import re
import signal

import gin
import gymnasium
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import DQN, MAML, VPG, make_small, summary
from trax_rl_ext import workflows
from trax_rl_ext.engine import team
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.trainers import PPOTrainer, footprint


def configure(cls, backend="jax", n_epochs=4):
    """Binds the settings of `make_small`, for the class itself."""
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    task = {"env": env, "n_envs": 4, "max_steps": 12, "backend": backend}
    plan = {"trainer": cls, "n_epochs": n_epochs, "report_every": 100}
    for owner, values in [("RLTask", task), ("train_rl", plan), (cls.__name__, catalog.small(cls))]:
        for name, value in values.items():
            gin.bind_parameter(f"{owner}.{name}", value)


@contextlib.contextmanager
def programs_of_epochs(caplog):
    """Yields a list that ends up with what was logged of each compilation, in any thread."""
    found = []
    jax.config.update("jax_log_compiles", True)
    try:
        yield found
    finally:
        jax.config.update("jax_log_compiles", False)
    found += [x for x in caplog.messages if re.match(r"Compiling jit\((epochs|_learn)\)", x)]


def record(folder):
    reports = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in x.items() if "per_second" not in k} for x in reports]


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


@pytest.mark.slow
def test_seeds_resume_from_wherever_each_stands(tmp_path):
    configure(VPG, n_epochs=2)
    workflows.train_seeds(tmp_path / "parts", n_seeds=2)
    gin.bind_parameter("train_rl.n_epochs", 5)
    workflows.train_seeds(tmp_path / "parts/seed_1", seed=1)
    for name in ("parts", "whole"):
        workflows.train_seeds(tmp_path / name, n_seeds=3)
    for k in range(3):
        parts, whole = (summary(tmp_path / name / f"seed_{k}") for name in ("parts", "whole"))
        assert (parts["n_epochs"], parts["weights_sha256"]) == (5, whole["weights_sha256"])


@pytest.fixture
def stacking(monkeypatch):
    """Takes the way of accelerators."""
    monkeypatch.setattr(team, "stacks_runs", lambda device: True)


@catalog.for_each([cls for cls in catalog.TRAINERS if cls is not MAML], quick=[VPG])
def test_stacked_seeds_agree_with_separate_ones_to_rounding(cls, tmp_path, request, caplog):
    configure(cls, n_epochs=3)
    workflows.train_seeds(tmp_path / "threads", n_seeds=3)
    gin.bind_parameter("train_rl.n_epochs", 2)  # So that this one ends before the others.
    workflows.train_seeds(tmp_path / "stack/seed_0")
    gin.bind_parameter("train_rl.n_epochs", 3)
    request.getfixturevalue("stacking")
    with programs_of_epochs(caplog) as programs:
        workflows.train_seeds(tmp_path / "stack", n_seeds=3)
    assert ["int32[3,2]" in text for text in programs] == [True]
    for k in range(3):
        ours, theirs = (rl.load_policy(tmp_path / x / f"seed_{k}") for x in ("stack", "threads"))
        for pair in zip(*map(jax.tree.leaves, (ours.weights, theirs.weights)), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_seed_that_diverges_does_not_end_the_others(is_stacked, tmp_path, request):
    def make(task, output_dir, seed):
        task = rl.RLTask(probes.OneState(np.nan if seed == 0 else 1.0))
        return make_small(VPG, task, output_dir=output_dir, seed=seed)

    if is_stacked:
        request.getfixturevalue("stacking")
    gin.parse_config("train_rl.n_epochs = 3\nRLTask.env = 'CartPole-v1'")
    gin.bind_parameter("train_rl.trainer", make)
    with pytest.raises(TrainingError, match=r"1 of 2 runs failed.\n.*seed_0: .*rewards is not"):
        workflows.train_seeds(tmp_path, n_seeds=2)
    ends = [summary(tmp_path / f"seed_{k}") for k in range(2)]
    assert [(x["status"], x["n_epochs"]) for x in ends] == [("failed", 0), ("finished", 3)]
    assert rl.load_policy(tmp_path / "seed_1").act([0]) in (0, 1)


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


@pytest.mark.two_devices
def test_seeds_are_spread_over_the_devices(monkeypatch):
    seen, advance = [], team.Team.advance

    def spy(self, orders):
        seen.append([order.state.epoch.devices() for order in orders])
        return advance(self, orders)

    monkeypatch.setattr(team.Team, "advance", spy)
    configure(VPG, n_epochs=2)
    workflows.train_seeds(None, n_seeds=3)
    assert seen[-1] == [{jax.devices()[i]} for i in (0, 1, 0)]


def test_too_many_runs_and_another_layout_are_refused_before_anything_is_written(
    tmp_path, monkeypatch
):
    configure(PPOTrainer)
    with pytest.raises(UsageError, match="10,001 runs, but the limit is 10,000"):
        workflows.train_seeds(tmp_path, n_seeds=10_001)
    monkeypatch.setattr(footprint, "available", lambda n_devices: 10**6)
    with pytest.raises(UsageError, match="Training 5000 runs at once needs at least"):
        workflows.train_seeds(tmp_path, n_seeds=5000)
    assert not list(tmp_path.iterdir())
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(RunFolderError, match="holds a single run"):
        workflows.train_seeds(tmp_path, n_seeds=2)


def test_a_subclass_is_made_for_each_seed_and_its_own_loop_is_refused():
    seen = []

    class Noting(VPG):
        def __post_init__(self):
            seen.append(self.seed)
            super().__post_init__()

    configure(VPG)
    gin.bind_parameter("train_rl.trainer", Noting)
    workflows.train_seeds(None, seed=3, n_seeds=2, dry_run=True)
    assert seen == [3, 4]
    Noting.run_until = lambda self, **options: None
    with pytest.raises(UsageError, match="Noting has its own run_until"):
        workflows.train_seeds(None, n_seeds=2)
