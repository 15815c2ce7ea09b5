"""What must not grow, recompile or spread over a long run."""

import logging
import os
import subprocess
import sys

import jax
import pytest

from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import make_small, train

pytestmark = pytest.mark.integration


@catalog.on_both_paths(catalog.TRAINERS, quick={"jax": [], "gymnasium": [catalog.DQN]})
def test_nothing_is_compiled_after_the_first_epochs(cls, backend, tmp_path, caplog):
    task = probes.rooms_task(backend, catalog.choice(cls), n_envs=4)
    trainer = make_small(cls, task, output_dir=tmp_path)

    def n_compiled(n_epochs, **intervals):
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            train(trainer, n_epochs, **intervals)
        return sum(message.startswith("Compiling") for message in caplog.messages)

    assert n_compiled(3) > 0
    assert n_compiled(30, report_every=100, eval_every=1000) == 0


def peak_memory(config, n_interactions, folder):
    flags = [f"--config_file={config}", f"--output_dir={folder}"]
    bindings = {"n_interactions": n_interactions, "n_epochs": None, "checkpoint_every_seconds": 5}
    bindings["eval_every"] = n_interactions // 10 if folder.name == "long" else n_interactions
    flags += [f"--config=train_rl.{name} = {value}" for name, value in bindings.items()]
    process = subprocess.Popen([sys.executable, "-m", "trax_rl_ext.rl_trainer", *flags])
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0
    return usage.ru_maxrss


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "n_interactions"),
    [
        ("ppo_cartpole", 200_000),
        ("dqn_cartpole", 20_000),
        ("ppo_lunarlander", 20_000),
        ("maml_bandit", 100_000),
    ],
)
def test_ten_times_the_steps_take_the_same_memory(config, n_interactions, tmp_path):
    # This fills the cache of programs, so that the compiler's peak hides no growth in the others.
    peak_memory(config, n_interactions, tmp_path / "first")
    short = peak_memory(config, n_interactions, tmp_path / "short")
    long = peak_memory(config, 10 * n_interactions, tmp_path / "long")
    print(f"{config}: {short} and {long}")
    assert long < 1.1 * short
