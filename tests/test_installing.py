"""The package works away from its checkout, with the configs inside it."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest

import trax_rl_ext as rl
from tests.test_manual import blocks

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def wheel(folder):
    source = folder / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*-info"))
    run(sys.executable, "-m", "build", f"--outdir={folder}", cwd=source)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_examples_of_the_readme_run_in_a_new_environment(package, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", "--no-compile", package(tmp_path), cwd=tmp_path)

    lines = run("venv/bin/trax-rl", "list", cwd=tmp_path).splitlines()
    assert [line.split()[0] for line in lines] == list(rl.workflows.shipped_configs())
    readme = ROOT / "README.md"
    (tmp_path / "example.py").write_text("\n".join(blocks(readme, "python")), "utf-8")
    run("venv/bin/python", "example.py", cwd=tmp_path)
    for command in re.findall(r"(?m)^trax-rl .*", "".join(blocks(readme, "sh"))):
        run(*shlex.split(f"venv/bin/{command}"), cwd=tmp_path)

    assert sorted(path.name for path in tmp_path.glob("*.html")) == ["floor.html", "pendulum.html"]
    summaries = [json.loads(x.read_bytes()) for x in tmp_path.glob("runs/pendulum/*/summary.json")]
    assert statistics.median(summary["eval_return"] for summary in summaries) > -250
