"""Finding runs, reading what state they are in, and grouping them into variants."""

import os
import re
import shutil
import sys

import fsspec
import gin
import pytest

import trax_rl_ext as rl
from tests.workflows.run_folders import EVALUATION, RETURN, STEP, write_run, write_seeds
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows import reports

TERM = "PPOTrainer.extra_losses = {'policy/smooth': @Smooth()}"
IN_PYTHON = "PPOTrainer.extra_losses = %gin.REQUIRED  # Given in Python: "


def labels_of(folder, configs):
    """Returns the variant of each config, which is a list of bindings."""
    for number, bindings in enumerate(configs):
        write_run(folder / str(number), (1, 2), *bindings, seed=number)
    runs = reports.load_runs(folder).drop_duplicates("run").sort_values("seed")
    return runs["variant"].tolist()


def test_the_frame_has_a_row_for_each_report(tmp_path):
    write_run(tmp_path / "a", (1, 2), "RLTask.gamma = 0.9", seed=3, score=7, logs={"loss": [5, 4]})
    write_run(tmp_path / "b", (8,), "RLTask.gamma = 0.5", status="running")
    runs = reports.load_runs(str(tmp_path))
    assert runs.fillna(-1).to_dict("list") == {
        "run": [str(tmp_path / name) for name in "baa"],
        "variant": ["gamma=0.5", "gamma=0.9", "gamma=0.9"],
        "trainer": ["PPOTrainer"] * 3,
        "environment": ["CartPole-v1"] * 3,
        "seed": [0, 3, 3],
        "status": ["running", "finished", "finished"],
        "RLTask.gamma": [0.5, 0.9, 0.9],
        STEP: [100, 100, 200],
        "loss": [-1, 5, 4],
        RETURN: [8, 1, 2],
        EVALUATION: [-1, -1, 7],
    }


@pytest.mark.parametrize(
    ("configs", "labels"),
    [
        (
            [["PPOTrainer.epsilon = 0.1"], ["PPOTrainer.epsilon = 0.2"]],
            ["epsilon=0.1", "epsilon=0.2"],
        ),
        ([["Adam.eps = 1"], ["Adam.eps = 2"]], ["Adam.eps=1", "Adam.eps=2"]),
        (
            [["a/Adam.eps = %E", "E = 1"], ["a/Adam.eps = %E", "E = 2"]],
            ["a/Adam.eps=1", "a/Adam.eps=2"],
        ),
        ([["f.x = @a/Adam"], ["f.x = [@SGD(), %M]"]], ["f.x=@a/Adam", "f.x=[@SGD(), %M]"]),
        ([["Adam.eps = 0.5"], []], ["Adam.eps=0.5", "without Adam.eps"]),
        (
            [[], [TERM], ["PPOTrainer.extra_losses = {'value/calm': @Calm}"]],
            ["without smooth or calm", "with smooth", "with calm"],
        ),
        ([["noise.size = 3"], []], ["noise.size=3", "without noise.size"]),
        (
            [["PPOTrainer.extra_losses = None"], ["import terms", TERM, "Smooth.weight = 0.1"]],
            ["without smooth", "with smooth"],
        ),
        (
            [[], [TERM, "Smooth.weight = 0.1"], [TERM, "Smooth.weight = 0.5"]],
            ["without smooth", "with smooth, Smooth.weight=0.1", "with smooth, Smooth.weight=0.5"],
        ),
        (
            [[IN_PYTHON + f"(policy/a=A[{x}], value/b=B(c=1, d=2))"] for x in (0.1, 0.2)],
            ["a=A[0.1]", "a=A[0.2]"],
        ),
        (
            [[f"PPOTrainer.{name} = {x}" for name in "abcde"] for x in (1, 2)],
            ["a=1, b=1, c=1, and 2 more", "a=2, b=2, c=2, and 2 more"],
        ),
        (
            [[f"RLTask.x = {x}", f"PPOTrainer.x = {x}"] for x in (1, 2)],
            ["PPOTrainer.x=1, RLTask.x=1", "PPOTrainer.x=2, RLTask.x=2"],
        ),
    ],
)
def test_variants_are_named_by_what_differs(tmp_path, configs, labels):
    assert labels_of(tmp_path, configs) == labels


@pytest.mark.parametrize(
    "configs",
    [
        [[f"train_rl.{x} = {n}" for x in ("n_epochs", "report_every", "eval_every")] for n in "12"],
        [["train_rl.n_interactions = 5", "train_rl.checkpoint_every_seconds = 1"], []],
        [["PPOTrainer.extra_metrics = {'policy/a': @A}", "PPOTrainer.n_eval_episodes = 3"], []],
        [["f.x = (1, {'a': 2, 'b': 3})"], ["f.x = \\\n    [1.0,\n     {'b': 3, 'a': 2}]"]],
        [["f.x = %RATE", "RATE = 1e-3"], ["f.x = 0.001"]],
        [[f"train_rl.init_from = 'first/seed_{seed}'"] for seed in (0, 1)],
        [["td_lambda.lambda_ = 0.95", "DQNTrainer.value_optimizer = @Adam"], []],
    ],
)
def test_what_does_not_change_the_method_makes_no_variant(tmp_path, configs):
    assert labels_of(tmp_path, configs) == ["PPOTrainer"] * 2


def test_long_values_that_differ_in_the_middle_stay_apart(tmp_path):
    one, other = labels_of(tmp_path, [[f"f.x = '{'a' * 99}{x}{'a' * 99}'"] for x in "bc"])
    assert one != other
    assert len(one) < 70


def test_a_variant_is_followed_across_environments_with_settings_of_their_own(tmp_path):
    for env, gamma in [("A", "RLTask.gamma = 0.9"), ("B", "RLTask.gamma = 0.99")]:
        write_run(tmp_path / env / "plain", (1, 2), gamma, env=env)
        write_run(tmp_path / env / "term", (1, 2), gamma, TERM, env=env)
        write_run(tmp_path / env / "dqn", (1, 2), f"DQNTrainer.x = '{env}'", env=env, trainer="DQN")
    environments = reports.load_runs(tmp_path).groupby("variant")["environment"].agg(set)
    labels = ["DQN", "PPOTrainer, without smooth", "PPOTrainer, with smooth"]
    assert environments.to_dict() == {label: {"A", "B"} for label in labels}


def test_variants_are_in_the_order_of_their_numbers(tmp_path):
    labels_of(tmp_path, [[f"RLTask.x = {x}"] for x in (10, 0.001, 2, 3e-5, -1, None)])
    expected = ["x=None", "x=-1", "x=3e-05", "x=0.001", "x=2", "x=10"]
    assert list(reports.load_runs(tmp_path)["variant"].unique()) == expected


def test_nothing_in_a_config_is_imported_or_bound(tmp_path, monkeypatch):
    folder = write_run(
        tmp_path / "a", (1,), "import planted", "include 'x.gin'", "RLTask.gamma = 0"
    )
    (folder / "planted.py").write_text("")
    monkeypatch.syspath_prepend(folder)
    assert reports.load_runs(tmp_path)["variant"].tolist() == ["PPOTrainer"]
    assert "planted" not in sys.modules
    assert "gamma" not in gin.config_str()


@pytest.mark.parametrize(
    "text", [None, "f.x = (", "f.x = 1 +", "f.x = %A\nA = %A", "\0", "f.x = {[]: 1}"]
)
def test_runs_with_unknown_settings_are_pooled_with_no_others(tmp_path, text, caplog):
    for name in ("known", "unknown"):
        write_seeds(tmp_path / name, [1, 2])
    for path in tmp_path.glob("unknown/*/config.gin"):
        path.unlink() if text is None else path.write_text(text)
    counts = reports.load_runs(tmp_path).groupby("variant")["run"].nunique()
    assert counts.to_dict() == {"PPOTrainer": 2, f"unknown settings of {tmp_path / 'unknown'}": 2}
    assert "config.gin cannot be read" in caplog.text


def test_a_half_written_last_line_is_skipped_in_silence(tmp_path, caplog):
    folder = write_run(tmp_path / "a", (1, 2), status="running")
    with (folder / "metrics.jsonl").open("a") as lines:
        lines.write('{"rl/n_interactions": 300, "rl/avg_return": 3')
    assert reports.load_runs(folder)[RETURN].tolist() == [1, 2]
    assert not caplog.text


def test_damage_is_skipped_and_noted(tmp_path, caplog):
    folder = write_run(tmp_path / "a", (1, None, float("nan"), float("inf"), "x", 10**400, 7))
    path = folder / "metrics.jsonl"
    path.write_bytes(b'\xff\x00\n[1]\n{"rl/n_interactions": null}\n' + path.read_bytes())
    (folder / "summary.json").write_text("{")
    (folder / "config.until_100.gin").touch()
    runs = reports.load_runs(folder)
    assert runs[RETURN].fillna(0).tolist() == [1, 0, 0, 0, 0, 0, 7]
    assert set(runs["status"]) == {"unknown"}
    for note in ["skipped: 1, 2, 3.", f"not finite are skipped in {RETURN}", "summary", "changed"]:
        assert note in caplog.text


def test_a_run_that_has_not_reported_is_there(tmp_path):
    write_run(tmp_path / "a", (), status="failed")
    assert reports.load_runs(tmp_path)[["status", STEP]].values.tolist() == [["failed", 0]]


def test_a_tag_does_not_replace_a_column(tmp_path):
    write_run(tmp_path / "a", (1,), seed=4, logs={"seed": [9]})
    assert reports.load_runs(tmp_path)[["seed", "seed (logged)"]].values.tolist() == [[4, 9]]


def test_a_run_that_is_reached_in_several_ways_counts_once(tmp_path, monkeypatch, caplog):
    write_seeds(tmp_path / "runs", [1, 2])
    (tmp_path / "link").symlink_to(tmp_path / "runs")
    (tmp_path / "runs/cycle").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path)
    runs = reports.load_runs(["runs", tmp_path, "link", "runs/../runs/seed_1"])
    assert list(runs["run"].unique()) == [os.path.join("runs", f"seed_{k}") for k in (0, 1)]
    assert not caplog.text


def test_a_copy_and_a_shorter_repeat_are_no_further_samples(tmp_path, caplog):
    write_run(tmp_path / "a_short", (1, 2, 2.5))
    shutil.copytree(write_run(tmp_path / "long", (1, 2, 3, 4)), tmp_path / "long_copy")
    assert set(reports.load_runs(tmp_path)["run"]) == {str(tmp_path / "long")}
    assert caplog.text.count("it repeats") == 2


def test_runs_of_one_seed_with_other_results_are_kept_with_a_note(tmp_path, caplog):
    write_run(tmp_path / "a", (1, 2))
    write_run(tmp_path / "b", (1, 3))
    assert reports.load_runs(tmp_path)["run"].nunique() == 2
    assert "not independent" in caplog.text


def test_runs_are_read_from_an_object_store(tmp_path):
    write_seeds(tmp_path / "runs", [4, 6])
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path / "runs"), url, recursive=True)
    remote, local = reports.load_runs([url, f"{url}/seed_1/"]), reports.load_runs(tmp_path)
    assert list(remote["run"].unique()) == [f"{url}/seed_0", f"{url}/seed_1"]
    assert remote.drop(columns="run").equals(local.drop(columns="run"))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "needs a folder"),
        (["run", "empty"], "no run in or below .*empty"),
        (["absent"], "absent does not exist"),
        (["run/config.gin"], "is a file"),
    ],
)
def test_a_folder_without_runs_is_refused(tmp_path, names, message):
    write_run(tmp_path / "run")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UsageError, match=message):
        reports.load_runs([tmp_path / name for name in names])


def test_a_real_run_is_told_from_itself_without_its_term(tmp_path):
    trainer = rl.trainers.PolicyGradientTrainer(
        rl.RLTask("CartPole-v1", n_envs=2, max_steps=20),
        output_dir=tmp_path / "real",
        extra_losses={"policy/explore": tl.Fn("Explore", lambda entropy: -0.01 * entropy)},
        n_eval_episodes=2,
    )
    trainer.run(n_epochs=1)
    config = shutil.copytree(tmp_path / "real", tmp_path / "edited") / "config.gin"
    config.write_text(re.sub("extra_losses = .*", "extra_losses = None", config.read_text()))

    runs = reports.load_runs(tmp_path)
    scores = reports.summarize_scores(runs).set_index("variant")["iqm"]
    assert list(scores.index) == ["without explore", "with explore"]
    assert scores["with explore"] == trainer.history[EVALUATION][-1][1]
    logged = runs.query("variant == 'with explore'")[[STEP, "metrics/explore"]]
    assert list(logged.itertuples(index=False, name=None)) == trainer.history["metrics/explore"]
