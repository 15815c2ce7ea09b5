"""The guarantees that depend on the device, checked on JAX's default one with nothing turned off.

`make test-accelerator` runs these. Without an accelerator they take its code paths on the CPU.
"""

import functools
import os
import signal
import subprocess
import sys

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trax_rl_ext as rl
from tests.runtime import samples
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, make_small, summary, train
from trax_rl_ext import layers as tl
from trax_rl_ext import workflows
from trax_rl_ext.core import compiling
from trax_rl_ext.errors import TrainingError, UsageError

pytestmark = pytest.mark.accelerator

PPO, SAC = rl.trainers.PPOTrainer, rl.trainers.SACTrainer


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    samples.take_a_gpus_paths(monkeypatch)


class Speckles:
    """Shows random pixels, and pays for naming the brighter half."""

    observation_space = Box(0, 255, (16, 16, 3), np.uint8)
    action_space = Discrete(2)
    max_steps = 6

    def reset(self, key):
        image = jax.random.bits(key, (16, 16, 3), jnp.uint8)
        return image, image

    def step(self, image, action, key):
        return *self.reset(key), 1.0 * (action == (image[:8].mean() > image[8:].mean())), False


def convolutions():
    return [tl.Conv(8, (3, 3)), tl.Relu(), tl.Conv(8, (3, 3), (2, 2)), tl.Flatten(2)]


def on_pixels(cls, **settings):
    return make_small(cls, rl.RLTask(Speckles(), n_envs=4), body=convolutions, **settings)


MAKERS = {
    "PPO with convolutions": functools.partial(on_pixels, PPO),
    "DQN with convolutions": functools.partial(on_pixels, catalog.DQN),
    "DQN with memory": functools.partial(make_small, catalog.DQN, body=lambda: tl.GRU(8)),
    "SAC": functools.partial(make_small, SAC),
    "TRPO": functools.partial(make_small, catalog.TRPO),
    "MAML": functools.partial(make_small, catalog.MAML),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_run_repeats_and_resumes_bit_for_bit_however_often_it_reports(make, tmp_path):
    unbroken = train(make(), 6)
    first_part = train(make(output_dir=tmp_path), 2, report_every=1, eval_every=1)
    assert not have_same_weights(first_part, unbroken)
    assert have_same_weights(train(make(output_dir=tmp_path), 4), unbroken)


def train_until_killed(name, folder):
    def kill_at_epoch_4(report):
        if report["rl/n_epochs"] == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    samples.take_a_gpus_paths(pytest.MonkeyPatch())
    options = {"report_every": 1, "checkpoint_every_seconds": 0, "callback": kill_at_epoch_4}
    train(MAKERS[name](output_dir=folder), 6, **options)


@pytest.mark.parametrize("name", ["PPO with convolutions", "MAML"])
def test_a_killed_process_that_compiled_its_own_programs_is_resumed_bit_for_bit(name, tmp_path):
    code = f"import sys, {__name__} as tests; tests.train_until_killed(*sys.argv[1:])"
    variables = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "0"}
    with subprocess.Popen([sys.executable, "-c", code, name, tmp_path], env=variables) as killed:
        unbroken = train(MAKERS[name](), 6)
    assert killed.returncode == -signal.SIGKILL
    resumed = MAKERS[name](output_dir=tmp_path)
    assert resumed.current_epoch == 3
    assert have_same_weights(train(resumed, 3), unbroken)


@pytest.mark.parametrize("cls", [PPO, SAC])
def test_how_kernels_are_launched_changes_no_bit_of_a_long_run(cls, monkeypatch):
    quick = train(make_small(cls), 300, report_every=10**6)
    monkeypatch.setattr(compiling, "_GPU_GRAPH", {"xla_gpu_enable_command_buffer": ""})
    assert have_same_weights(train(make_small(cls), 300, report_every=10**6), quick)


@pytest.mark.parametrize(
    ("cls", "backend"), [(PPO, "jax"), (catalog.DQN, "jax"), (SAC, "jax"), (PPO, "gymnasium")]
)
def test_a_stacks_runs_are_those_that_they_would_be_alone_to_rounding(cls, backend, tmp_path):
    samples.configure(cls, backend, n_epochs=3)
    with jax.default_matmul_precision("highest"):  # A GPU would round to about three digits.
        workflows.train_seeds(tmp_path / "all", n_seeds=8, sweep=["RLTask.gamma = [0.5, 0.9]"])
        gin.bind_parameter("RLTask.gamma", 0.9)
        workflows.train_seeds(tmp_path / "alone", seed=5)
    ours, theirs = tmp_path / "all/RLTask.gamma=0.9/seed_5", tmp_path / "alone"
    np.testing.assert_allclose(samples.weights(ours), samples.weights(theirs), atol=1e-4)


def test_a_stack_with_convolutions_resumes_bit_for_bit(tmp_path):
    samples.configure(PPO)
    settings = catalog.small(PPO, body=convolutions)
    gin.bind_parameter("RLTask.env", Speckles)
    for name in ("policy_model", "value_model"):
        gin.bind_parameter(f"PPOTrainer.{name}", settings[name])
    for folder, n_epochs in [("parts", 2), ("parts", 5), ("whole", 5)]:
        gin.bind_parameter("train_rl.n_epochs", n_epochs)
        workflows.train_seeds(tmp_path / folder, n_seeds=16)
    assert samples.digests(tmp_path / "parts") == samples.digests(tmp_path / "whole")
    assert len(set(samples.digests(tmp_path / "whole").values())) == 16


def test_a_run_that_diverges_is_named_and_leaves_its_neighbours_alone(tmp_path):
    samples.toy()
    with pytest.raises(TrainingError, match=r"1 of 2 runs failed.\n.*pay=3e\+38"):
        workflows.train_seeds(tmp_path / "all", sweep=["Signs.pay = [1.0, 3e38]"])
    workflows.train_seeds(tmp_path / "alone")
    samples.assert_same_to_rounding(tmp_path / "all/Signs.pay=1.0", tmp_path / "alone")


class BrokenAtStep3(samples.Signs):
    def reset(self, key):
        return jnp.zeros((), int), jnp.zeros(1)

    def step(self, state, action, key):
        return state + 1, jnp.zeros(1), jnp.where(state == 2, jnp.nan, 1.0), False


def test_an_environments_nan_is_named_with_its_place():
    with pytest.raises(TrainingError, match="rewards is not finite in environment 0, at step 3"):
        train(make_small(PPO, rl.RLTask(BrokenAtStep3(), n_envs=4)), 3)


def test_a_layer_can_call_the_host_from_compiled_code():
    seen = []

    def note(entropy):
        jax.debug.callback(seen.append, entropy)
        return entropy

    train(make_small(PPO, extra_metrics={"policy/noted": tl.Fn("Note", note)}), 2)
    assert seen
    assert np.isfinite(seen).all()


def test_what_cannot_fit_on_the_device_is_refused():
    with pytest.raises(UsageError, match="Lower buffer_size"):
        make_small(catalog.DQN, buffer_size=10**13)


def test_a_population_learns_cartpole(tmp_path):
    workflows.load_config(["ppo_cartpole"])
    results = workflows.train_seeds(tmp_path, n_seeds=8)
    assert np.median([result["eval_return"] for result in results]) >= 475
    assert summary(tmp_path / "seed_7")["status"] == "finished"


def test_an_export_with_convolutions_acts_as_its_policy_does(tmp_path):
    pytest.importorskip("onnxruntime")
    policy = train(on_pixels(PPO), 2).to_policy()
    assert workflows.export_policy(policy, "onnx", tmp_path / "policy.onnx").is_checked
