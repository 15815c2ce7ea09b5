"""The loop around one run, and what it keeps from being lost."""

import json
import shutil
import threading

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.runtime import samples
from tests.runtime.samples import in_both_kinds, toy
from tests.trainers.catalog import VPG, summary
from trax_rl_ext import layers as tl
from trax_rl_ext import workflows
from trax_rl_ext.core.compiled_evaluation import CompiledEvaluation
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.runtime import compile_cache, memory_estimate, pacing
from trax_rl_ext.runtime.threads import Writer


def contents(folder):
    return {x: x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_a_run_whose_checkpoints_are_gone_keeps_its_records(tmp_path):
    toy()
    workflows.train_rl(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")
    before = contents(tmp_path)
    with pytest.raises(RunFolderError, match="its checkpoints are gone"):
        workflows.train_rl(tmp_path)
    assert contents(tmp_path) == before


def test_another_tools_summary_is_not_taken_for_a_runs(tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"status": "ok", "n_epochs": 0}))
    toy()
    with pytest.raises(RunFolderError, match=r"is not a run folder.*its summary\.json"):
        workflows.train_rl(tmp_path)


def test_the_logs_of_an_attempt_without_a_checkpoint_are_set_aside(tmp_path):
    toy("train_rl.report_every = 1", "train_rl.eval_every = 1")
    workflows.train_rl(tmp_path)
    shutil.rmtree(tmp_path / "checkpoints")  # As after a kill before the first.
    (tmp_path / "summary.json").write_text(json.dumps(summary(tmp_path) | {"n_epochs": 0}))
    before = {x.relative_to(tmp_path): data for x, data in contents(tmp_path).items() if data}
    toy("train_rl.n_epochs = 1")
    workflows.train_rl(tmp_path)
    (aside,) = (tmp_path / "set_aside").iterdir()
    assert {x.relative_to(aside): data for x, data in contents(aside).items()} == before
    assert len(samples.record(tmp_path)) == 1


class Awkward(samples.Signs):
    """Its state has an empty array and a typed key, from which it draws its rewards."""

    def reset(self, key):
        state, observation = super().reset(key)
        return (state, jnp.zeros((0, 3)), jax.random.wrap_key_data(key)), observation

    def step(self, state, action, key):
        inner, observation, reward, ends = super().step(state[0], action, key)
        own = jax.random.fold_in(state[2], 1)
        return (
            (inner, state[1], own),
            observation,
            reward * jax.random.uniform(own) + key[0] % 3,
            ends,
        )


@in_both_kinds
def test_a_state_with_an_empty_array_and_a_typed_key_resumes(tmp_path):
    toy("PolicyGradientTrainer.n_trajectories_per_epoch = None")
    gin.parse_config("PolicyGradientTrainer.n_interactions_per_epoch = 16")
    gin.bind_parameter("RLTask.env", Awkward)
    for folder, n_epochs in [("parts", 1), ("parts", 3), ("whole", 3)]:
        gin.bind_parameter("train_rl.n_epochs", n_epochs)
        workflows.train_seeds(tmp_path / folder, n_seeds=2)
    assert samples.digests(tmp_path / "parts") == samples.digests(tmp_path / "whole")


def test_a_run_is_saved_and_stopped_before_its_count_of_steps_overflows(tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_MOST_STEPS", 7)
    toy("PolicyGradientTrainer.train_steps_per_epoch = 2", "train_rl.n_epochs = 100")
    for _ in range(2):
        with pytest.raises(UsageError, match="at most 7 optimiser steps"):
            workflows.train_rl(tmp_path)
        assert (summary(tmp_path)["n_epochs"], summary(tmp_path)["n_updates"]) == (3, 6)


def test_steps_count_towards_the_limit_after_a_resume_with_fewer_in_an_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_MOST_STEPS", 7)
    toy("PolicyGradientTrainer.train_steps_per_epoch = 5", "train_rl.n_epochs = 100")
    for n_epochs, n_steps in [(1, 5), (3, 7)]:
        with pytest.raises(UsageError, match="at most 7 optimiser steps"):
            workflows.train_rl(tmp_path, allow_changes=True)
        assert (summary(tmp_path)["n_epochs"], summary(tmp_path)["n_updates"]) == (
            n_epochs,
            n_steps,
        )
        gin.parse_config("PolicyGradientTrainer.train_steps_per_epoch = 1")


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", Awkward], ids=str)
def test_the_devices_evaluation_plays_the_episodes_of_evaluate(env):
    task = rl.RLTask(env, n_envs=3, max_steps=200)
    trainer = VPG(task, model_fn=rl.models.Policy, n_eval_episodes=5, seed=4)
    evaluation = trainer.compiled_evaluation(is_batched=False)
    returns, _ = jax.jit(evaluation.play)(trainer._learned, evaluation.starts(4))
    np.testing.assert_allclose(returns, trainer.evaluate(5, seed=4), rtol=1e-4)
    assert len(set(returns.tolist())) > 1


def test_an_observation_that_is_not_finite_fails_the_devices_evaluation():
    class Blinding(samples.Signs):
        def step(self, state, action, key):
            state, observation, reward, ends = super().step(state, action, key)
            return state, observation * jnp.nan, reward, ends

    toy("train_rl.eval_every = 1")
    gin.bind_parameter("PolicyGradientTrainer.eval_task", rl.RLTask(Blinding()))
    with pytest.raises(TrainingError, match="rl/eval_return is not finite"):
        workflows.train_rl(None)


@in_both_kinds
def test_an_evaluation_that_fails_on_the_device_loses_no_epoch(tmp_path, monkeypatch):
    monkeypatch.setattr(CompiledEvaluation, "returns", lambda *_: 1 / 0)
    toy()
    with pytest.raises(ZeroDivisionError):
        workflows.train_seeds(tmp_path, n_seeds=2)
    ends = [summary(tmp_path / f"seed_{k}") for k in range(2)]
    assert [(x["status"], x["n_epochs"]) for x in ends] == [("failed", 4)] * 2


def test_writing_goes_on_in_order_and_drops_only_the_failed_owners_jobs():
    done, gate = [], threading.Event()
    writer = Writer(most_waiting=10)
    writer.submit("a", gate.wait)
    for owner, number in [("a", 1), ("b", 0), ("b", 2), ("a", 4)]:
        writer.submit(owner, lambda number: done.append(1 / number), number)
    assert done == []
    gate.set()
    writer.wait()
    assert (done, list(writer.errors)) == ([1, 0.25], ["b"])


def test_an_entry_of_the_cache_whose_writing_broke_off_is_removed(tmp_path):
    for name in ("whole-cache", "whole-atime", "half-cache"):
        (tmp_path / name).write_bytes(b"12345678")
    compile_cache._remove_half_written(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*-*")) == ["whole-atime", "whole-cache"]


def test_a_containers_limit_counts_as_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_estimate, "_CONTAINER_LIMITS", [limit := tmp_path / "memory.max"])
    whole = memory_estimate.of_host()
    limit.write_text("max\n")
    assert memory_estimate.of_host() == whole
    limit.write_text("1000000\n")
    assert memory_estimate.of_host() == 10**6 < whole


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
def test_a_run_is_refused_by_the_compilers_figure_for_its_memory(backend, tmp_path, monkeypatch):
    def run(width):
        # No lower bound sees what a term takes.
        term = tl.Fn("Wide", lambda rewards: jnp.sort(jnp.outer(rewards, jnp.arange(width))).std())
        task = rl.RLTask("CartPole-v1", n_envs=2, max_steps=5, backend=backend)
        settings = {"extra_metrics": {"policy/wide": term}, "n_eval_episodes": 0}
        VPG(task, model_fn=samples.Linear, output_dir=tmp_path, **settings).run(1)

    monkeypatch.setattr(memory_estimate, "available", lambda n_devices: 10**8)
    with pytest.raises(UsageError, match=r"needs [\d.]+ GB of memory, but there are 0.1 GB"):
        run(10**7)
    run(10)
    assert summary(tmp_path)["status"] == "finished"


def test_reports_do_not_depend_on_how_many_epochs_a_call_takes(tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_SECONDS_PER_RUN", 0)
    toy("train_rl.n_epochs = 30", "train_rl.report_every = 300")
    for seconds in (1e-9, 1e3):
        monkeypatch.setattr(pacing, "_SECONDS_PER_ROUND", seconds)
        workflows.train_rl(tmp_path / str(seconds))
    one_by_one, at_once = map(samples.record, tmp_path.iterdir())
    assert len(one_by_one) > 2
    assert one_by_one == at_once
