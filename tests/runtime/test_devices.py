"""One run on several devices, and on several hosts."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.runtime import samples
from tests.trainers import catalog
from tests.trainers.catalog import DQN, MAML, VPG, latest, make_small, summary, train
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.trainers import PPOTrainer

pytestmark = [pytest.mark.integration, pytest.mark.two_devices]


def on_one_device(*arguments, **settings):
    with jax.default_device(jax.devices()[0]):
        return make_small(*arguments, **settings)


def assert_alike(first, second):
    for pair in zip(*map(jax.tree.leaves, (first.weights, second.weights)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-4)


@catalog.on_both_paths(catalog.TRAINERS, quick={"jax": [VPG], "gymnasium": []})
def test_a_sharded_run_agrees_with_one_device_to_rounding(cls, backend):
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    task = rl.RLTask(env, n_envs=4, max_steps=12, backend=backend)
    sharded, single = (
        train(make(cls, task, normalize_observations=True), 3, eval_every=100)
        for make in (make_small, on_one_device)
    )
    assert_alike(sharded, single)
    assert sharded.n_interactions == single.n_interactions
    state = sharded._state
    assert len(state.epoch.devices()) == (1 if (cls, backend) == (MAML, "gymnasium") else 2)
    for array in jax.tree.leaves((state.envs, state.buffer)):
        assert 2 * len(array.addressable_data(0)) == len(array)


def test_each_device_takes_half_a_batch_and_none_gathers_the_buffer():
    trainer = make_small(DQN, batch_size=38, buffer_size=4 * 997, body=lambda: rl.layers.Dense(7))
    driver, state = trainer._driver, trainer._state
    text = driver.epochs.lower(state, np.ones(2, np.int32)).compile().as_text()
    n_slots = state.buffer.n_slots
    assert set(re.findall(rf"\[(\d+),{n_slots}\b", text)) <= {"1", "2"}
    assert f"[2,{n_slots}" in text
    assert "f32[19,7]" in text
    assert "f32[38,7]" not in text


@pytest.mark.slow
def test_a_run_moves_between_numbers_of_devices_also_if_nothing_divides(tmp_path):
    task = rl.RLTask("CartPole-v1", n_envs=3)
    settings = {"batch_size": 7, "n_interactions_per_epoch": 63}
    unbroken = train(on_one_device(VPG, task, **settings), 3)
    for make in (make_small, on_one_device, make_small):
        moved = train(make(VPG, task, output_dir=tmp_path, **settings))
    assert_alike(moved, unbroken)


@pytest.mark.slow
def test_a_sharded_run_learns_and_compiles_once(caplog):
    task = probes.rooms_task("jax", probes.TWO_ACTIONS, n_envs=4)
    rates = rl.lr_schedules.constant(0.05)
    trainer = train(make_small(PPOTrainer, task, lr_schedule=rates), 2, report_every=1)
    first = latest(trainer, "rl/avg_return")
    with jax.log_compiles():
        train(trainer, 40, report_every=500)
    assert not [message for message in caplog.messages if message.startswith("Compiling")]
    assert latest(trainer, "rl/avg_return") > first + 0.3


CONFIG = """
train_rl.trainer = @DQNTrainer
train_rl.n_epochs = 16
train_rl.report_every = 500
train_rl.checkpoint_every_seconds = 0
RLTask.env = 'CartPole-v1'
RLTask.n_envs = 4
DQNTrainer.n_interactions_per_epoch = 64
DQNTrainer.n_warmup_interactions = 64
DQNTrainer.value_train_steps_per_epoch = 1
DQNTrainer.buffer_size = 1000
DQNTrainer.n_eval_episodes = 1
MLPBody.layer_widths = (8,)
"""


@pytest.fixture
def start_hosts(tmp_path):
    """Starts the binary twice on loopback."""
    (tmp_path / "run.gin").write_text(CONFIG)
    started = []

    def start(name, *more):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = [f"--config_file={tmp_path}/run.gin", f"--output_dir={tmp_path / name}", *more]
        flags += [f"--coordinator_address={address}", "--num_processes=2"]
        command = [sys.executable, "-m", "trax_rl_ext.rl_trainer", *flags]
        settings = {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        environment = os.environ | settings | {"JAX_COORDINATOR_BIND_ADDRESS": address}
        started.extend(
            subprocess.Popen([*command, f"--process_id={i}"], env=environment) for i in range(2)
        )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.wait()


def statuses(hosts):
    return [host.wait(timeout=240) for host in hosts]


def wait_for_a_save(folder, epoch, hosts):
    while max(RunFolder(folder).checkpoints.numbers(), default=0) < epoch:
        assert [host.poll() for host in hosts] == [None, None]
        time.sleep(0.01)


@pytest.mark.parametrize("backend", ["jax", pytest.param("gymnasium", marks=pytest.mark.slow)])
def test_two_hosts_are_killed_and_resume(backend, start_hosts, tmp_path):
    flag = f"--config=RLTask.backend = '{backend}'"
    hanging = ["import tests.runtime.samples", "train_rl.callback = @hang_at_epoch_16"]
    hosts = start_hosts("run", flag, *(f"--config={x}" for x in hanging))
    wait_for_a_save(tmp_path / "run", 2, hosts)
    for host in hosts:
        host.kill()
    assert statuses(hosts) == [-signal.SIGKILL] * 2
    assert summary(tmp_path / "run")["n_epochs"] < 16
    assert statuses(start_hosts("run", flag)) == [0, 0]
    end = summary(tmp_path / "run")
    assert (end["status"], end["n_interactions"], len(end["devices"])) == ("finished", 16 * 64, 2)
    assert len((tmp_path / "run/metrics.jsonl").read_text().splitlines()) == 2
    if backend == "jax":
        rl.workflows.load_config([tmp_path / "run.gin"])
        unbroken = rl.workflows.train_rl(None).to_policy()
        assert_alike(rl.load_policy(tmp_path / "run"), unbroken)


@pytest.mark.slow
def test_a_signal_to_one_host_has_both_save_and_end(start_hosts, tmp_path):
    hosts = start_hosts("run", "--config=train_rl.n_epochs = 100_000")
    wait_for_a_save(tmp_path / "run", 2, hosts)
    hosts[1].terminate()
    assert statuses(hosts)[1] == -signal.SIGTERM
    assert summary(tmp_path / "run")["status"] == "interrupted"


def test_a_host_that_dies_leaves_the_others_seeds_alone(start_hosts, tmp_path):
    (tmp_path / "run.gin").write_text(samples.TOY)
    hosts = start_hosts(
        "run", "--sweep=RLTask.n_envs = [2, 3]", "--config=train_rl.n_epochs = 3000"
    )
    while not list(tmp_path.glob("run/*=3/summary.json")):
        assert hosts[1].poll() is None
        time.sleep(0.01)
    hosts[1].kill()
    assert statuses(hosts) == [0, -signal.SIGKILL]
    assert [summary(x)["status"] for x in sorted(tmp_path.glob("run/*"))] == ["finished", "running"]


def test_hosts_each_train_a_share_of_the_seeds(start_hosts, tmp_path, stacking):
    (tmp_path / "run.gin").write_text(samples.TOY)
    assert statuses(start_hosts("run", "--n_seeds=5")) == [0, 0]
    commands = [summary(tmp_path / f"run/seed_{k}")["command"] for k in range(5)]
    assert [command.rpartition("--process_id=")[2] for command in commands] == list("01010")
    samples.toy()
    rl.workflows.train_seeds(tmp_path / "one_host", n_seeds=5)
    for k in range(5):
        samples.assert_same_to_rounding(*(tmp_path / x / f"seed_{k}" for x in ("run", "one_host")))


@pytest.mark.slow
def test_two_hosts_share_the_tasks_of_a_meta_learner(start_hosts, tmp_path):
    (tmp_path / "run.gin").write_text("include 'maml_bandit.gin'\ntrain_rl.n_epochs = 2\n")
    assert statuses(start_hosts("run")) == [0, 0]
    assert summary(tmp_path / "run")["status"] == "finished"
