"""The package works away from its checkout, with the configs inside it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trax_rl_ext as rl

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.slow
def test_a_wheel_trains_a_shipped_config_in_a_new_environment(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*-info"))
    run(sys.executable, "-m", "build", f"--outdir={tmp_path}", cwd=source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", *tmp_path.glob("*.whl"), cwd=tmp_path)

    lines = run("venv/bin/trax-rl", "list", cwd=tmp_path).splitlines()
    assert [line.split()[0] for line in lines] == list(rl.workflows.shipped_configs())
    run("venv/bin/trax-rl", "train", "--config_file=ppo_cartpole", "--output_dir=run", cwd=tmp_path)
    summary = json.loads((tmp_path / "run/summary.json").read_bytes())
    assert (summary["status"], summary["backend"]) == ("finished", "jax")
    assert summary["eval_return"] >= 475
