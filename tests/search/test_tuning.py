"""`trax-rl tune`, from the command to a winner that trains."""

import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import gin
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.runtime import samples as populations
from tests.search.samples import FAR, RATES, far, trials
from tests.trainers import catalog
from tests.trainers.test_offline import bandit
from trax_rl_ext import cli
from trax_rl_ext.config import loading
from trax_rl_ext.errors import RunFolderError, TrainingError, UsageError
from trax_rl_ext.records.search_folder import SearchFolder
from trax_rl_ext.workflows import train_seeds, tune
from trax_rl_ext.workflows.search.arena import Arena, Entrant
from trax_rl_ext.workflows.sweeps import Choice

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
ON_HOST = "RLTask.env = @FarOnHost"


def files(folder):
    return {name: Path(folder, name).read_text() for name in ("best.gin", "trials.jsonl")}


@pytest.mark.parametrize("method", ["halving", "pbt", "tpe"])
def test_the_command_finds_a_config_that_trains_as_reported(method, capsys, caplog):
    Path("far.gin").write_text(FAR)
    flags = ["--config_file=far.gin", f"--search={RATES}", "--n_trials=9", "--n_fresh_seeds=3"]
    with populations.programs_of_epochs(caplog) as programs:
        assert cli.main(["tune", *flags, f"--method={method}", "--output_dir=search"]) == 0
    assert len(programs) == 3  # For all rounds, for the start and for the winner.
    shown = capsys.readouterr()
    assert "Round 2 of" in shown.err
    assert "The result is better." in shown.out
    assert [x["trial"] for x in trials()] == list(range(9))
    assert sum(x["is_winner"] for x in trials()) == 1

    assert cli.main(["train", "--config_file=search/best.gin", "--seed=2", "--output_dir=own"]) == 0
    own = catalog.summary("own")
    assert own["weights_sha256"] == catalog.summary("search/best/seed_2")["weights_sha256"]
    assert own["eval_return"] > -2 > -15 > catalog.summary("search/start/seed_2")["eval_return"]
    assert cli.main(["evaluate", "own", "--import=tests.search.samples"]) == 0


@pytest.mark.parametrize("bindings", [(), (ON_HOST,)], ids=["jax", "host"])
def test_survivors_of_halving_are_the_runs_that_they_would_be_alone(bindings, kind, caplog):
    far(*bindings)
    with populations.programs_of_epochs(caplog) as programs:
        tune("search", RATES, n_trials=9, n_seeds=2, n_fresh_seeds=2)
    assert len(programs) == 3
    assert sorted(x["n_interactions"] // 16 for x in trials()) == [2] * 6 + [6] * 2 + [18]
    (winner,) = (x for x in trials() if x["is_winner"])
    rl.workflows.load_config(["search/best.gin"])
    alone = train_seeds("alone", seed=100_000, n_seeds=2)
    assert winner["returns"] == pytest.approx([x["eval_return"] for x in alone], abs=1e-3)


@catalog.on_both_paths(catalog.TRAINERS, {"jax": [catalog.MAML], "gymnasium": [catalog.DQN]})
def test_any_trainer_goes_on_from_round_to_round_with_its_own_numbers(cls, backend):
    populations.configure(cls, backend, n_epochs=5)
    choices = [Choice({"RLTask.gamma": x}) for x in ("0.5", "0.99")]
    with loading.variations() as vary:
        arena = Arena(vary, ["RLTask.gamma"])
        first = arena.train([Entrant("", x, 0) for x in choices], 0.5, keeps_states=True)
        entrants = [Entrant("", x, 0, first[0].state) for x in choices]
        second = arena.train([*entrants, entrants[0]], keeps_states=True)
        is_shared = arena.arrays_at(choices[0], range(1)) == {"RLTask.gamma"}
    assert is_shared == (cls is not catalog.MAML or backend == "jax")
    assert [int(x.state["epoch"]) for x in second] == [5, 5, 5]
    kept, changed, again = (
        np.concatenate([x for name, x in end.state.items() if "weights" in name], None)
        for end in second
    )
    np.testing.assert_array_equal(kept, again)
    assert not np.array_equal(kept, changed)


def test_trials_on_a_dataset_share_a_program(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    task, *_ = bandit(catalog.DQN, is_locked=False)
    populations.configure(catalog.DQN)
    gin.bind_parameter("RLTask.env", task.make_env)
    gin.parse_config(["RLTask.backend = 'gymnasium'", "DQNTrainer.dataset = 'bandit-v0'"])
    gin.bind_parameter("DQNTrainer.n_warmup_interactions", 0)
    choices = [Choice({"Adam.learning_rate": x}) for x in ("0.0", "0.1")]
    with loading.variations() as vary, populations.programs_of_epochs(caplog) as programs:
        arena = Arena(vary, ["Adam.learning_rate"])
        ends = arena.train([Entrant("", x, 0) for x in choices], keeps_states=True)
    assert len(programs) == 1
    (bias,) = (name for name in ends[0].state if re.match(r"variables:weights:.*:1$", name))
    assert [bool(end.state[bias].any()) for end in ends] == [False, True]


@pytest.mark.parametrize("key", ["FarOnHost.target", "Gaussian.std"])
def test_on_the_host_what_acting_or_the_environment_reads_is_compiled_apart(key):
    far(ON_HOST, "Adam.learning_rate = 0.1")
    choices = [Choice({key: x, "Adam.b1": x}) for x in ("0.25", "0.75")]
    with loading.variations() as vary:
        arena = Arena(vary, [key, "Adam.b1"])
        ends = arena.train([Entrant("", x, 0) for x in choices])
        assert arena.arrays_at(choices[1], range(1)) == {"Adam.b1"}
    gin.parse_config(choices[1].bindings)
    assert ends[1].eval_return == pytest.approx(train_seeds("run")[0]["eval_return"], abs=1e-3)


def test_a_copy_takes_its_parents_shapes_and_a_diverged_trial_is_replaced():
    far("PolicyGradientTrainer.extra_losses = {'policy/breaks': @BreaksAbove}")
    search = ["Position.n_copies = choice(1, 30)", "BreaksAbove.value = uniform(0, 1.5)"]
    result = tune("search", search, 6, "pbt", n_rounds=3, n_fresh_seeds=2)
    assert result.bindings["Position.n_copies"] == "30"
    rounds = [x["rounds"] for x in trials()]
    assert sum(own[0]["score"] is None for own in rounds) == 2
    for own in rounds:
        assert [x["score"] is None for x in own] == [
            x["values"]["BreaksAbove.value"] > 1 for x in own
        ]
        parent = rounds[own[1]["parent"]][0]
        assert parent["score"] is not None
        assert own[1]["values"]["Position.n_copies"] == parent["values"]["Position.n_copies"]
    with pytest.raises(TrainingError, match="All 3 trials of round 1 have diverged"):
        tune("hopeless", "BreaksAbove.value = uniform(2, 3)", 3)


def test_pbt_beats_every_fixed_rate_where_the_best_rate_falls():
    """Far from the target a step should be long, and near it the noise of long steps costs."""
    far("train_rl.n_epochs = 200", "Far.target = 20.0", "Adam.b1 = 0.0")
    result = tune("search", RATES, 16, "pbt", n_seeds=4, n_rounds=20, n_fresh_seeds=32)
    stages = gin.config_parser.ConfigParser(
        result.bindings["Adam_learning_rate/in_stages.values"], None
    ).parse_value()
    assert stages[max(stages)] < stages[0] / 3
    rates = np.geomspace(1e-3, 1, 25).round(5).tolist()
    fixed = train_seeds("fixed", n_seeds=8, sweep=[f"Adam.learning_rate = {rates}"])
    best_fixed = np.reshape([x["eval_return"] for x in fixed], (25, 8)).mean(axis=1).max()
    assert result.comparisons[0].estimates["best"].low > best_fixed


@pytest.mark.parametrize("method", ["halving", "pbt", "tpe"])
def test_a_search_that_broke_off_after_any_round_ends_as_an_unbroken_one(method, monkeypatch):
    far()
    options = {"n_trials": 9, "method": method, "n_rounds": 3, "n_fresh_seeds": 2}
    whole = tune("whole", RATES, **options)
    save = SearchFolder.save_round

    def save_and_break(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(SearchFolder, "save_round", save_and_break)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            tune("search", RATES, **options)
    assert tune("search", RATES, **options)[1:] == whole[1:]
    assert files("search") == files("whole")


def test_a_killed_search_resumes_to_the_same_winner(monkeypatch):
    Path("far.gin").write_text(FAR + "train_rl.n_epochs = 2000")
    flags = ["tune", "--config_file=far.gin", f"--search={RATES}", "--method=pbt", "--n_trials=4"]
    flags += ["--n_rounds=50", "--n_fresh_seeds=2"]
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    command = [sys.executable, "-m", "trax_rl_command", *flags, "--output_dir=search"]
    with subprocess.Popen(command) as process:
        while not Path("search/trials.jsonl").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < len(json.loads(Path("search/search.json").read_text())["history"]) < 50
    assert rl.workflows.reports.write_report("search", "under_way.html").exists()
    for folder in ("search", "whole"):
        assert cli.main([*flags, f"--output_dir={folder}"]) == 0
    assert files("search") == files("whole")


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("RLTask.gamma = uniform(0.9, 1.5)", "at 1.5: .*gamma must be a number from 0 to 1"),
        ("SGD.learning_rate = uniform(0.1, 1)", "No run uses SGD.learning_rate"),
        ("PolicyGradientTrainer.n_eval_episodes = choice(0, 1)", "at 0: .*n_eval_episodes above 0"),
    ],
)
def test_a_range_that_cannot_train_is_refused_before_anything_is_written(search, message):
    far()
    with pytest.raises(UsageError, match=f"(?s){re.escape(search)}.*{message}"):
        tune("search", ["Adam.b1 = uniform(0, 0.9)", search])
    assert not Path("search").exists()


def test_only_the_same_search_resumes_and_no_other_folder_is_touched(monkeypatch):
    far()
    with pytest.raises(TrainingError, match="Narrow the ranges"):  # Which leaves the folder free.
        tune("search", "Adam.learning_rate = uniform(1e37, 1e38)", 2)
    monkeypatch.setattr(SearchFolder, "write_trials", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        tune("search", RATES)
    with pytest.raises(RunFolderError, match="n_trials was 27, and is 9"):
        tune("search", RATES, 9)
    for binding in ("Far.target = 5.0", "train_rl.n_epochs = 19"):
        gin.clear_config()
        far(binding)
        with pytest.raises(RunFolderError, match=binding.replace("=", "was .*, and is")):
            tune("search", RATES)
    Path("best.gin").write_text("Mine.")
    with pytest.raises(RunFolderError, match=r"not the folder of a search, and has best\.gin"):
        tune(".", RATES)
    assert Path("best.gin").read_text() == "Mine."


def test_a_winner_leaves_out_what_its_choice_has_made_idle():
    Path("far.gin").write_text(FAR + "RATE = 1e-4\nAdam.learning_rate = %RATE")
    rl.workflows.load_config(["far.gin"])
    search = ["PolicyGradientTrainer.optimizer = choice(@Adam, @SGD)"]
    result = tune("search", [*search, "SGD.learning_rate = choice(0.1, 0.2)"], n_fresh_seeds=2)
    assert result.bindings["PolicyGradientTrainer.optimizer"] == "@SGD"
    assert not re.search("Adam|RATE", result.best_config.read_text())
    assert cli.main(["check", "--config_file=search/best.gin"]) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["tune", f"--search={RATES}", "--method=grid"], "one of 'halving', 'pbt', 'tpe'"),
        (["tune", f"--search={RATES}", "--n_trials=20000"], "the limit is 10,000"),
        (["tune", f"--search={RATES}", "--n_fresh_seeds=1"], "from 2 to"),
        (["tune", "--sweep=A=[1]"], "--sweep has no effect on tune"),
        (["train", f"--search={RATES}"], "--search has no effect on train"),
        (["discover", "--n_trials=3"], "--n_trials has no effect on discover"),
    ],
)
def test_bad_flags_get_a_line(flags, message, capsys):
    assert cli.main([*flags, "--config_file=ppo_cartpole", "--output_dir=search"]) == 1
    assert message in capsys.readouterr().err


def test_a_trial_that_was_cut_stands_in_for_a_survivor_that_diverges_late():
    far("PolicyGradientTrainer.extra_losses = {'policy/breaks': @BreaksPast}")
    result = tune("search", "Adam.learning_rate = choice(0.001, 0.01, 0.2)", n_fresh_seeds=2)
    assert [(len(x["rounds"]), x["score"] is None) for x in trials()] == [(1, 0), (2, 0), (2, 1)]
    assert result.bindings == {"Adam.learning_rate": "0.01"}
