"""What a command waits for before it begins."""

import os
import subprocess
import sys

import pytest

from tests.workflows.test_cli import SMALL

pytestmark = pytest.mark.integration


def python(*arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def imported(*arguments):
    lines = python("-X", "importtime", *arguments).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_no_jax_and_the_package_none_of_what_only_some_runs_need():
    assert imported("-m", "trax_rl_command", "--help") & {"absl", "jax", "numpy"} == {"absl"}
    heavy = {"orbax", "tensorboardX", "matplotlib", "envpool", "gymnax", "loky", "fsspec", "mujoco"}
    assert imported("-c", "import trax_rl_ext") & {"jax", *heavy} == {"jax"}


def test_a_second_run_finds_its_programs_in_the_cache(tmp_path):
    (tmp_path / "small.gin").write_text(SMALL.replace("PPOTrainer.n_eval_episodes = 1", ""))
    variables = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"TRAX_RL_EXT_CACHE_DIR": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    variables |= {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    command = ["-m", "trax_rl_command", "train", "--config_file=small.gin"]
    logs = [
        python(*command, f"--seed={k}", f"--output_dir={k}", cwd=tmp_path, env=variables).stderr
        for k in range(2)
    ]
    assert ["cache hit for 'jit_epochs'" in log for log in logs] == [False, True]
