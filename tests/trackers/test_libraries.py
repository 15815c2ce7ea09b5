"""What Weights & Biases and MLflow have stored, offline and in local files."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.samples import TOY, Linear, record, weights
from tests.trackers.samples import in_mlflow, in_wandb
from trax_rl_ext import cli
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.trackers import MLflow, WandB, wandb_files
from trax_rl_ext.trackers.protocols import RunCard

pytestmark = pytest.mark.integration

TRAIN = ["train", "--config_file=toy.gin", "--output_dir=all", "--n_seeds=2"]
TRAIN += ["--tracker=wandb:toys", "--tracker=mlflow:toys"]


@pytest.fixture(autouse=True)
def _store_locally(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")  # A new database takes seconds.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    Path("toy.gin").write_text(TOY + "train_rl.report_every = 1\n")
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()  # It remembers the working directory.


def both():
    downloads = Path("downloads").absolute()
    return in_wandb(Path("wandb"), "toys", downloads), in_mlflow(None, "toys", downloads)


def assert_both_hold_the_folders():
    for runs in both():
        assert sorted(runs) == ["all/seed_0", "all/seed_1"]
        for folder, stored in runs.items():
            stored.assert_holds_the_reports_of(folder)
            assert stored.group == "all"
            policies = [weights(x, model=Linear) for x in (stored.policy, folder)]
            np.testing.assert_array_equal(*policies)


def test_the_flag_logs_each_seed_and_goes_on_from_an_earlier_checkpoint():
    assert cli.main([*TRAIN, "--config=train_rl.checkpoint_every_seconds = 0"]) == 0
    shutil.rmtree("all/seed_1/checkpoints/4")  # As if it had been killed before that.
    assert cli.main([*TRAIN, "--config=train_rl.n_epochs = 6"]) == 0
    # The trackers keep the report of the first attempt, which had ended with an evaluation.
    for runs in both():
        del runs["all/seed_1"].reports[3]["rl/eval_return"]
        for folder, stored in runs.items():
            stored.assert_holds_the_reports_of(folder)
            assert (stored.group, len(stored.steps)) == ("all", 6)
            policies = [weights(x, model=Linear) for x in (stored.policy, folder)]
            np.testing.assert_array_equal(*policies)
    wandb, mlflow = (runs["all/seed_1"] for runs in both())
    assert (wandb.settings["seed"], wandb.settings["RLTask"]["gamma"]) == (1, 0.99)
    assert (mlflow.settings["seed"], mlflow.settings["RLTask.gamma"]) == ("1", "0.99")
    assert (wandb.statuses, mlflow.statuses) == ([0, 0], ["FINISHED"])
    assert cli.main(["evaluate", mlflow.policy, "--import=tests.runtime.samples"]) == 0


def test_long_histories_odd_names_and_a_file_that_was_cut_short():
    odd = {"info/x (m)": 1.0, "info/x [m]": float("nan")}
    reports = [{STEP: step, **odd, "pad/" + "x" * 300: 0.0} for step in range(1, 261)]
    card = RunCard("abc", "run", None, {"env": "e", "env.a": 1, "The dataset's size": "9" * 7000})
    for tracker in (WandB("toys"), MLflow("toys")):
        (run := tracker.open_run(card)).log(reports)
        assert run.last_step() == 260
        run.close("interrupted")
    wandb, mlflow = (runs["run"] for runs in both())
    assert wandb.steps == mlflow.steps == list(range(1, 261))
    assert (wandb.statuses, mlflow.statuses) == ([255], ["KILLED"])
    assert (wandb.settings["env"], wandb.settings["env_"]) == ("e", {"a": 1})
    assert (len(mlflow.reports[0]), len(mlflow.settings)) == (4, 3)

    assert wandb_files.last_step(Path("wandb"), "abc", "toys") == 260
    assert wandb_files.last_step(Path("wandb"), "abc", "other") == -1
    (path,) = Path("wandb").glob("offline-run-*/*.wandb")
    path.write_bytes(path.read_bytes()[:70_000])
    kept = both()[0]["run"].steps
    assert 40 < wandb_files.last_step(Path("wandb"), "abc", "toys") == len(kept) < 260


def test_a_tracker_that_is_set_up_wrongly_stops_the_command_before_it_writes(monkeypatch, capsys):
    import wandb

    monkeypatch.delenv("MLFLOW_ALLOW_FILE_STORE")
    assert cli.main([*TRAIN[:3], "--tracker=mlflow"]) == 1
    assert "Set MLFLOW_TRACKING_URI to a server" in capsys.readouterr().err
    assert not Path("all").exists()
    with pytest.raises(UsageError, match="MLflow cannot use its tracking URI"):
        MLflow(tracking_uri="nonsense://store").prepare()
    with pytest.raises(UsageError, match="Invalid project name"):
        WandB("a/b").prepare()

    def login(verify):
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "login", login)
    with pytest.raises(UsageError, match="Run `wandb login`"):
        WandB(mode="online").prepare()


@pytest.mark.slow
def test_a_killed_command_goes_on_without_duplicate_or_lost_steps():
    root = Path(__file__).parents[2]
    script = f"import sys; sys.path[:0] = [{str(root)!r}]; from trax_rl_ext import cli\n"
    script += "assert not {'wandb', 'mlflow'} & sys.modules.keys(); cli.main()"
    train = [*TRAIN, "--config=train_rl.n_epochs = 20"]
    hang = ["train_rl.callback = @hang_at_epoch_16", "train_rl.checkpoint_every_seconds = 0"]
    command = [sys.executable, "-c", script, *train, *(f"--config={x}" for x in hang)]
    with subprocess.Popen(command) as process:
        try:
            counts = "mlruns/*/*/metrics/rl/n_interactions"
            while sum(len(x.read_text().splitlines()) >= 16 for x in Path().glob(counts)) < 2:
                assert process.poll() is None
                time.sleep(0.2)
        finally:
            process.kill()
    assert cli.main(train) == 0
    assert len(record(Path("all/seed_0"))) == 20
    assert_both_hold_the_folders()
