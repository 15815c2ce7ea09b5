"""The accelerator's kind of population: one state, with a first axis of runs."""

import contextlib
import gc
import json
import random
import shutil
import subprocess
import sys
import time

import gin
import jax
import numpy as np
import pytest
from jax._src.array import ArrayImpl

from tests.runtime import samples
from tests.runtime.samples import configure, in_both_kinds, programs_of_epochs, toy
from tests.trainers import catalog
from tests.trainers.catalog import DQN, MAML, VPG, summary
from trax_rl_ext import workflows
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.checkpoints import Checkpoints
from trax_rl_ext.runtime import memory_estimate
from trax_rl_ext.runtime.stack import Stack, StackPrograms


@pytest.mark.integration
@catalog.on_both_paths(catalog.TRAINERS, quick={"jax": [VPG, DQN, MAML], "gymnasium": [DQN]})
def test_stacked_seeds_agree_with_separate_ones_to_rounding(
    cls, backend, tmp_path, request, caplog
):
    configure(cls, backend, n_epochs=3)
    if cls is MAML:  # So that a rival joins, and the last group of held-out tasks is smaller.
        sizes = {"n_initializations": 2, "n_epochs_per_initialization": 2, "n_eval_tasks": 3}
        sizes |= {"n_eval_adaptation_steps": 1}
        gin.parse_config([f"MAMLTrainer.{name} = {value!r}" for name, value in sizes.items()])
    workflows.train_seeds(tmp_path / "threads", n_seeds=3)
    if backend == "jax":  # So that this one ends before the others.
        gin.bind_parameter("train_rl.n_epochs", 2)
        workflows.train_seeds(tmp_path / "stack/seed_0")
        gin.bind_parameter("train_rl.n_epochs", 3)
    request.getfixturevalue("stacking")
    with programs_of_epochs(caplog) as programs:
        workflows.train_seeds(tmp_path / "stack", n_seeds=3)
    is_stacked = (cls, backend) != (MAML, "gymnasium")
    assert ["int32[3,2]" in text for text in programs] == [is_stacked]
    for k in range(3):
        ours, theirs = (tmp_path / x / f"seed_{k}" for x in ("stack", "threads"))
        np.testing.assert_allclose(samples.weights(ours), samples.weights(theirs), atol=1e-4)
        assert summary(ours)["n_interactions"] == summary(theirs)["n_interactions"]
        assert summary(ours)["eval_return"] == pytest.approx(summary(theirs)["eval_return"], 1e-3)


@pytest.mark.parametrize("devices", ["one", pytest.param("two", marks=pytest.mark.two_devices)])
def test_each_run_of_a_stack_reports_and_ends_at_its_own_counts(devices, tmp_path, request):
    toy("train_rl.n_epochs = None", "train_rl.n_interactions = 300", "train_rl.eval_every = 120")
    workflows.train_seeds(tmp_path / "separate", n_seeds=5)
    request.getfixturevalue("stacking")
    results = workflows.train_seeds(tmp_path / "stack", n_seeds=5)
    assert len({x["n_interactions"] for x in results}) > 1
    for k in range(5):
        ours, theirs = (tmp_path / x / f"seed_{k}" for x in ("stack", "separate"))
        samples.assert_same_to_rounding(ours, theirs)
        best = [samples.weights(folder, best=True) for folder in (ours, theirs)]
        np.testing.assert_allclose(*best, atol=1e-6)


@pytest.mark.two_devices
def test_each_device_has_its_share_of_the_runs_and_waits_for_no_other(stacking, monkeypatch):
    seen, advance = [], Stack.advance

    def spy(self, limits):
        seen.append(self)
        return advance(self, limits)

    monkeypatch.setattr(Stack, "advance", spy)
    toy()
    workflows.train_seeds(None, n_seeds=5)
    state, programs = seen[-1].state, seen[-1]._programs
    for array in jax.tree.leaves(state):
        assert [len(shard.data) for shard in array.addressable_shards] == [3, 3]
    limits = programs.rows_like(np.zeros(2, np.int32))
    text = programs.epochs.lower(state, limits).compile().as_text()
    assert "while(" in text
    assert not any(word in text for word in ("all-reduce", "all-gather", "collective"))


def test_weights_slots_and_buffers_cross_to_the_host_only_for_a_checkpoint(
    stacking, tmp_path, monkeypatch
):
    """The guard refuses implicit transfers. On a CPU it passes reads, so those are watched."""
    events, value = [], ArrayImpl._value
    monkeypatch.setattr(
        ArrayImpl, "_value", property(lambda x: events.append(x.shape) or value.fget(x))
    )
    configure(DQN, n_epochs=6)
    gin.parse_config(["DQNTrainer.n_eval_episodes = 3", "train_rl.report_every = 1"])
    gin.bind_parameter("DQNTrainer.value_body", lambda: samples.tl.Dense(37))
    guard = contextlib.ExitStack()

    def watch(report):
        if report["seed"] == 0 and report["rl/n_epochs"] in (1, 6):
            events.append("between")
            guard.close()
            if report["rl/n_epochs"] == 1:
                guard.enter_context(jax.transfer_guard("disallow"))

    def crossing(output_dir):
        """Returns the sizes for one run of what crosses while it trains, and after."""
        events.clear()
        workflows.train_seeds(output_dir, n_seeds=10)
        first, last = (i for i, event in enumerate(events) if event == "between")
        parts = events[first + 1 : last], events[last + 1 :]
        return [{shape[1:] for shape in part if 37 in shape or 50 in shape} for part in parts]

    gin.bind_parameter("train_rl.callback", watch)
    gin.bind_parameter("train_rl.eval_every", 1)
    assert crossing(None) == [set(), set()]
    assert events.count((10, 3)) >= 6 + 6  # The three episodes' returns, at least, did.
    gin.bind_parameter("train_rl.eval_every", None)
    gin.bind_parameter("DQNTrainer.n_eval_episodes", 0)
    during, after = crossing(tmp_path)
    assert not during
    assert {(4, 37), (4, 50, 4)} <= after  # A kernel, and the buffer's observations.


def test_a_stack_narrows_until_the_compilers_figure_fits(stacking, monkeypatch):
    figures, peak_bytes = {}, StackPrograms.peak_bytes

    def spy(self):
        figures[self.width] = peak_bytes(self) + 10_000 * self.width
        return figures[self.width]

    monkeypatch.setattr(StackPrograms, "peak_bytes", spy)
    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 100_000)
    toy("train_rl.n_epochs = 1")
    assert len(workflows.train_seeds(None, n_seeds=12)) == 12
    *too_wide, chosen = figures
    assert too_wide == [12]
    assert 10_000 * chosen < figures[chosen] <= 80_000 < figures[12]


def test_a_part_lets_go_of_its_arrays_before_the_next(stacking, monkeypatch):
    n_alive, compile_ = [], Stack.compile

    def spy(self, evaluates):
        n_alive.append(sum(type(x) is Stack for x in gc.get_objects()))
        compile_(self, evaluates)

    monkeypatch.setattr(Stack, "compile", spy)
    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 30_000)
    toy("train_rl.n_epochs = 1")
    gc.collect()
    workflows.train_seeds(None, n_seeds=30)
    assert len(n_alive) > 1
    assert set(n_alive) == {1}


@pytest.mark.parametrize("n_seeds", [1, 2])
def test_checkpoints_that_are_written_while_training_goes_on_hold_their_own_epoch(
    n_seeds, tmp_path, monkeypatch
):
    toy("train_rl.report_every = 1", "train_rl.checkpoint_every_seconds = 0")
    workflows.train_seeds(tmp_path / "cpu", n_seeds=n_seeds)
    samples.take_a_gpus_paths(monkeypatch)
    save = Checkpoints.save
    monkeypatch.setattr(Checkpoints, "save", lambda *x, **y: time.sleep(0.05) or save(*x, **y))
    workflows.train_seeds(tmp_path / "gpu", n_seeds=n_seeds)
    runs = [tmp_path / name / ("seed_1" if n_seeds > 1 else "") for name in ("gpu", "cpu")]
    for run in runs:
        shutil.rmtree(run / "checkpoints/4")
    samples.assert_same_to_rounding(*runs)


def test_another_choice_of_population_is_refused(monkeypatch):
    monkeypatch.setenv("TRAX_RL_EXT_STACK_RUNS", "yes")
    toy()
    with pytest.raises(UsageError, match="TRAX_RL_EXT_STACK_RUNS must be 1, 0 or unset"):
        workflows.train_seeds(None, n_seeds=2)


@in_both_kinds
@pytest.mark.parametrize(
    "n_kills",
    [pytest.param(2, marks=pytest.mark.integration), pytest.param(20, marks=pytest.mark.slow)],
)
def test_a_killed_population_ends_as_an_unbroken_one(n_kills, tmp_path):
    budget = ["train_rl.n_epochs = None", f"train_rl.n_interactions = {600 * n_kills}"]
    bindings = [*budget, "train_rl.eval_every = 130", "train_rl.checkpoint_every_seconds = 0"]
    (tmp_path / "toy.gin").write_text("\n".join([samples.TOY, *bindings]))
    command = [sys.executable, "-m", "trax_rl_command", "train", "--n_seeds=6"]
    command += [f"--config_file={tmp_path}/toy.gin", "--sweep=Adam.learning_rate=[0.01, 0.03]"]
    unbroken, killed, generator = tmp_path / "unbroken", tmp_path / "killed", random.Random(0)

    def epochs_saved():
        return {
            path: json.loads(path.read_bytes())["n_epochs"]
            for path in killed.glob("*/*/summary.json")
        }

    subprocess.run([*command, f"--output_dir={unbroken}"], check=True)
    for _ in range(n_kills):
        n_before = sum(epochs_saved().values())
        with subprocess.Popen([*command, f"--output_dir={killed}"]) as process:
            while sum(epochs_saved().values()) <= n_before + 12:
                assert process.poll() is None, "the runs have ended before their kill"
                time.sleep(0.001)
            time.sleep(generator.uniform(0, 0.05))
            process.kill()
    assert "running" in {summary(path.parent)["status"] for path in epochs_saved()}
    subprocess.run([*command, f"--output_dir={killed}"], check=True)
    assert samples.digests(killed) == samples.digests(unbroken)
    assert len(samples.digests(killed)) == 12
    for run in samples.digests(killed):
        assert samples.record(killed / run) == samples.record(unbroken / run)
