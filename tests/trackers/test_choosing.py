"""Only the user chooses a tracker, and a wrong choice is explained."""

import sys

import pytest

import trax_rl_ext as rl
from trax_rl_ext import cli
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trackers import MLflow, WandB
from trax_rl_ext.trackers.choosing import chosen


def test_a_name_may_have_a_project():
    assert chosen(None) == []
    assert chosen("wandb") == [WandB()]
    assert chosen(["wandb:p", "mlflow:/a:b", MLflow()]) == [WandB("p"), MLflow("/a:b"), MLflow()]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: chosen("wand"), "no tracker 'wand'. Did you mean 'wandb'"),
        (lambda: chosen(True), "Give 'wandb'"),
        (lambda: chosen(WandB), r"such as rl.trackers.WandB\(\)"),
        (lambda: chosen(print), "is a callback"),
        (lambda: chosen(["wandb", WandB()]), "given twice"),
        (lambda: WandB(mode="local"), "WandB.mode must be one of"),
        (lambda: WandB(tags="new"), r"as in \['new'\]"),
        (lambda: MLflow(tags=["new"]), "must be a dictionary"),
    ],
)
def test_a_wrong_choice_is_explained(make, message):
    with pytest.raises(UsageError, match=message):
        make()


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_library_is_named(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UsageError, match=f"pip install {name}"):
        chosen(name)[0].prepare()


@pytest.mark.parametrize(
    "line",
    ["train_rl.tracker = 'wandb'", "PPOTrainer.tracker = 'wandb'", "train_rl.callback = @WandB"],
)
def test_no_config_can_choose_a_tracker(line, tmp_path):
    (tmp_path / "config.gin").write_text(line)
    with pytest.raises(UsageError, match=r"tracker|WandB"):
        rl.workflows.load_config([tmp_path / "config.gin"], [])


def test_a_binding_for_a_tracker_is_answered_with_the_flag(capsys):
    assert cli.main(["check", "--config=train_rl.tracker = 'wandb'"]) == 1
    assert "--tracker" in capsys.readouterr().err


def test_other_commands_refuse_the_flag(capsys):
    assert cli.main(["evaluate", "run", "--tracker=wandb"]) == 1
    assert "--tracker is for train" in capsys.readouterr().err
