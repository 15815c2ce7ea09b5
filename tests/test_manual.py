"""The README, the pages of the manual and the notebooks run, and say what is there."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import trax_rl_ext as rl
from docs import hooks
from tests.test_public_names import exported
from tests.trainers import catalog
from trax_rl_ext import workflows
from trax_rl_ext.runtime import members

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
ALGORITHMS = sorted(ROOT.glob("docs/algorithms/*.md"))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def for_each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


@pytest.mark.integration
@for_each([page for page in PAGES if blocks(page, "python")])
def test_the_examples_of_a_page_run_in_order(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # So that a page's own value is taken back.
    namespace = {"__name__": path.stem}
    for block in blocks(path, "python"):
        exec(compile(block, path, "exec"), namespace)


@pytest.mark.integration
@for_each(sorted(ROOT.glob("examples/*.py")))
def test_an_example_runs_as_a_script(path, tmp_path):
    output = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    assert (tmp_path / output.stdout.split()[-1]).stat().st_size  # Each names what it has written.


@for_each(PAGES)
def test_links_lead_to_files_and_headings(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text("utf-8")):
        linked = path.parent / (target or path.name)
        assert linked.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_setting_and_every_config_is_in_the_manual():
    settings = {field.name for cls in catalog.TRAINERS for field in dataclasses.fields(cls)}
    settings = {name for name in settings if not name.startswith("_")}
    shared = [ROOT / f"docs/{page}.md" for page in ("trainers", "replay", "q_networks", "offline")]
    text = "".join(page.read_text("utf-8") for page in shared + ALGORITHMS)
    named = set(re.findall(r"`(\w+)`", text))
    prefixes = ("", "policy_", "value_", "supervised_")
    assert settings <= {prefix + name for prefix in prefixes for name in named}
    results = (ROOT / "docs/results.md").read_text("utf-8")
    assert [name for name in workflows.shipped_configs() if f"`{name}`" not in results] == []


@catalog.for_each(catalog.TRAINERS)
def test_a_trainer_has_a_page_that_explains_each_of_its_tags(cls):
    index = (ROOT / "docs/trainers.md").read_text("utf-8")
    (name,) = re.findall(rf"(?m)^\| \[.*?\]\((.*?)\) .*`{cls.__name__}`", index)
    page, *shared = ((ROOT / "docs" / x).read_text("utf-8") for x in (name, "runs.md", "replay.md"))
    for heading in ("Objective", "Returns", "What to watch", "Departures from"):
        assert f"\n## {heading}" in page
    env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
    with members.being_made([None]):  # Which traces nothing.
        updates = cls(rl.RLTask(env))._algorithm.updates
    tags = {tag for update in updates for tag in update.tags if tag.startswith("metrics/")}
    assert tags
    assert [tag for tag in tags if f"`{tag}`" not in "".join([page, *shared])] == []


@pytest.mark.integration
@for_each(sorted(ROOT.glob("notebooks/*.ipynb")))
def test_a_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS", raising=False)  # They train in earnest.
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.integration
def test_an_interrupted_cell_leaves_the_trainer_usable(tmp_path):
    cells = [
        "import trax_rl_ext as rl\n"
        "trainer = rl.trainers.PolicyGradientTrainer(rl.RLTask('CartPole-v1', max_steps=20))\n"
        "trainer.run(1)",
        "import os, signal, threading\n"
        "threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()  # As Jupyter does.\n"
        "trainer.run(10**9)",
        "before = trainer.current_epoch\ntrainer.run(2)\n"
        "print(before > 1, trainer.current_epoch - before)",
        "trainer",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path, timeout=300, allow_errors=True)
    _, interrupted, going_on, shown = (cell.outputs for cell in notebook.cells)
    assert interrupted[-1].ename == "KeyboardInterrupt"
    assert "True 2\n" in [output.get("text") for output in going_on]
    assert "<polyline" in shown[0].data["text/html"]


def test_every_public_name_has_a_docstring_and_a_place_in_the_reference():
    pages = "\n".join(map(hooks.reference, hooks.public_modules())).splitlines()
    names = [name for name, _ in exported()]
    assert [x for x in names if f"::: trax_rl_ext.{x}" not in pages] == []
    assert [x for x in names if not hooks.sources()[x].docstring] == []
    assert "| `target_kl` | `None` |" in hooks.reference(rl.trainers)
