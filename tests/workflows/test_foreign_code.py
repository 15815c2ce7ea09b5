"""Reading a run executes nothing that its folder holds or names."""

import importlib
import shutil
import sys
from pathlib import Path

import gin
import pytest

from tests.workflows.run_folders import write_run
from trax_rl_ext import cli, workflows
from trax_rl_ext.config import user_modules
from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows import reports
from trax_rl_ext.workflows.players import load_player

SAVED_RUN = Path(__file__).parents[1] / "data/format_1/ppo"
MODULES = ("planted", "stray", "own_layers", "run")


@pytest.fixture(autouse=True)
def _work_beside_a_run(tmp_path, monkeypatch):
    shutil.copytree(SAVED_RUN, tmp_path / "run")
    for name in ("planted.py", "run/planted.py", "run/stray.py", "run/__init__.py"):
        (tmp_path / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'a').write({name!r})")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [x for x in sys.path if x not in ("", ".")])
    yield
    user_modules.make_importable([], [], [])
    for name in MODULES:
        sys.modules.pop(name, None)


def add(*lines, first=""):
    path = Path("run/config.gin")
    path.write_text("\n".join([first, path.read_text(), *lines]))


def is_importable(name):
    try:
        return bool(importlib.import_module(name))
    except ImportError:
        return False


@pytest.mark.parametrize("directory", [".", "run"])
def test_a_module_that_the_run_does_not_need_is_not_asked_for(directory, tmp_path, monkeypatch):
    add(
        "PPOTrainer.extra_losses = {'policy/a': @Unheard()}",
        "Unheard.a = 1",
        first="import planted",
    )
    monkeypatch.chdir(directory)
    load_player(tmp_path / "run", bindings=["RLTask.max_steps = 3"])
    assert not any(map(is_importable, MODULES))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["RLTask.env = 'planted:CartPole-v1'"], "--import=planted "),
        (["RLTask.env = 'planted:/x'"], "--import=planted "),
        (["RLTask.env = 'planted.x/y:CartPole-v1'"], "--import=planted"),
        (["RLTask.env = %ID", "ID = 'planted:CartPole-v1'"], "--import=planted "),
        (["RLTask.env_kwargs = {'env_id': 'planted.x:Y-v0'}"], "--import=planted.x "),
        (["import planted", "RLTask.env = 'Planted-v0'"], "--import=planted "),
        (["from planted import x", "RLTask.wrappers = [@unheard]"], "--import=planted.x "),
        (["import planted", "train_rl.trainer = @Unheard"], "--import=planted "),
        (["import planted", "# Version of RLTask.env: 0, by Python 3.11"], "--import=planted "),
        (["RLTask.env = @unheard"], "--import=MODULE"),
        (["include 'other.gin'"], "includes no file"),
        (["RLTask.env = @train_rl"], "must not be @train_rl"),
        (["RLTask.env = %A", "A = @TD3Trainer"], "must not be @TD3Trainer"),
    ],
)
def test_code_that_the_run_needs_is_named_and_not_run(lines, message, capsys):
    sys.path.append(str(Path.cwd()))
    Path("other.gin").write_text("import planted")
    add(*lines)
    assert cli.main(["evaluate", "run"]) == 1
    assert message in capsys.readouterr().err
    assert not Path("ran").exists()


def test_gins_dynamic_registration_reaches_nothing():
    first = "from __gin__ import dynamic_registration\nimport os"
    add("os.makedirs.name = 'ran'", "RLTask.env = @os.makedirs()", first=first)
    with pytest.raises(UsageError, match="No configurable matching"):
        load_player("run")
    assert not Path("ran").exists()


def test_what_the_user_names_is_imported_but_not_from_the_folder(capsys):
    env = gin.config.parse_value(
        Path("run/config.gin").read_text().split("RLTask.env = ")[1].split()[0]
    )
    add(f"RLTask.env = 'planted:{env}'")
    assert load_player("run", bindings=[f"RLTask.env = {env!r}"])[0].env_name == env
    assert load_player("run", imports=["planted"])[0].env_name == env
    assert not is_importable("run")
    for command in ("evaluate run", "report run --out=a.csv", "export run --format=onnx --out=a"):
        assert cli.main([*command.split(), "--import=stray"]) == 1
        assert "A run folder is not searched" in capsys.readouterr().err
    assert Path("ran").read_text() == "planted.py"


@pytest.mark.parametrize("directory", [".", "run"])
def test_training_from_a_runs_config_imports_only_what_that_names(directory, tmp_path, monkeypatch):
    Path("planted.py").unlink()
    add(first="import planted")
    monkeypatch.chdir(directory)
    workflows.load_config([tmp_path / "run/config.gin"])
    assert not is_importable("stray")
    assert not is_importable("run")
    assert (tmp_path / "ran").read_text() == "run/planted.py"


def test_a_users_own_layers_are_evaluated_and_exported_with_the_flag(capsys):
    Path("own_layers.py").write_text(
        "import gin\nfrom trax_rl_ext import layers as tl\n"
        "@gin.configurable\ndef Cubed():\n    return tl.Fn('Cubed', lambda x: x**3)\n"
    )
    bindings = ["import own_layers", "train_rl.trainer = @PolicyGradientTrainer"]
    bindings += ["RLTask.env = 'CartPole-v1'", "RLTask.max_steps = 3", "train_rl.n_epochs = 1"]
    bindings += ["Policy.body = @Cubed", "PolicyGradientTrainer.model_fn = @Policy"]
    workflows.load_config([], bindings)
    workflows.train_rl("own")
    export = ["export", "own", "--format=onnx", "--out=own.onnx"]
    for command in (["evaluate", "own", "--n_episodes=1"], export):
        gin.clear_config()
        gin.config._REGISTRY.pop("own_layers.Cubed")
        del sys.modules["own_layers"]
        assert cli.main(command) == 1
        assert "add --import=own_layers " in capsys.readouterr().err
        assert cli.main([*command, "--import=own_layers"]) == 0
        assert capsys.readouterr().err == "", "Nothing is resumed, and nothing has changed."
    assert Path("own.onnx").is_file()


def test_a_report_keeps_two_versions_of_a_term_apart(tmp_path):
    term = "PPOTrainer.extra_losses = {'policy/mine': @Mine()}"

    def variants(name, versions):
        for seed, version in enumerate(versions):
            note = version and f"# Version of PPOTrainer.extra_losses: {version}"
            write_run(tmp_path / name / str(seed), (1, 2), term, note, seed=seed)
        runs = reports.load_runs(tmp_path / name).drop_duplicates("run").sort_values("seed")
        return runs["variant"].tolist()

    one, other = "aa, by Python 3.11", "bb, by Python 3.11"
    assert variants("edited", [one, one, other]) == [
        f"mine=@Mine() #{x}" for x in ("aa", "aa", "bb")
    ]
    assert set(variants("upgraded", ["", one, "cc, by Python 3.12"])) == {"PPOTrainer"}
