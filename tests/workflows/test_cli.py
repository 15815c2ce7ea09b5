"""The command line, and gin files as people write them."""

import functools
import json
import subprocess
import sys
import time

import gin
import pytest

import trax_rl_ext as rl
from benchmarks import adaptation
from tests.trainers import catalog
from tests.trainers.catalog import summary
from tests.workflows import export_samples
from trax_rl_ext import cli, workflows

pytestmark = pytest.mark.integration

SMALL = """\
train_rl.trainer = @PPOTrainer
train_rl.n_epochs = 2
RLTask.env = 'CartPole-v1'
RLTask.n_envs = 4
PPOTrainer.n_interactions_per_epoch = 64
PPOTrainer.n_eval_episodes = 1
PPOTrainer.policy_model = @Policy
PPOTrainer.value_model = @Value
PPOTrainer.policy_optimizer = @policy/Adam
RATE = 0.01
policy/Adam.learning_rate = %RATE
"""
TRAIN = ["train", "--config_file=small.gin", "--output_dir=run"]


@pytest.fixture(autouse=True)
def _work_beside_a_config(tmp_path, monkeypatch):
    (tmp_path / "small.gin").write_text(SMALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def digest(folder="run"):
    return summary(folder)["weights_sha256"]


def test_training_resumes_to_a_larger_budget_and_its_config_repeats_it(capsys):
    assert cli.main(TRAIN) == 0
    assert "compiled JAX twin" in capsys.readouterr().err
    first = digest()
    assert cli.main(TRAIN) == 0
    assert (digest(), summary()["status"]) == (first, "finished")
    assert cli.main([*TRAIN, "--config", "train_rl.n_epochs = 4"]) == 0
    notices = capsys.readouterr().err
    assert "Resuming run at 128" in notices
    assert "other settings" not in notices

    assert cli.main(["train", "--config_file=run/config.gin", "--output_dir=again"]) == 0
    assert digest("again") == digest() != first
    assert "no effect" not in capsys.readouterr().err
    # Defaults are in it too.
    assert gin.query_parameter("PPOTrainer.epsilon") == 0.2
    assert gin.query_parameter("td_lambda.lambda_") == 0.95


def test_the_config_of_a_subclass_has_no_default_that_hides_a_binding_of_its_base():
    gin.configurable(type("Heir", (catalog.VPG,), {"train_steps_per_epoch": 2}))
    gin.parse_config("PolicyGradientTrainer.entropy_coeff = 0.5")
    catalog.train(gin.get_configurable("Heir")(rl.RLTask("CartPole-v1"), output_dir="run"))
    workflows.load_config(["run/config.gin"])
    again = workflows.train_rl(None, dry_run=True)
    assert type(again).__name__ == "Heir"
    assert (again.entropy_coeff, again.train_steps_per_epoch) == (0.5, 2)


def test_the_config_has_the_bindings_with_which_the_trainer_was_made():
    gin.parse_config("Adam.learning_rate = 0.25")
    trainer = catalog.make_small(catalog.VPG, output_dir="run")
    gin.parse_config("Adam.learning_rate = 0.5")
    rl.optimizers.Adam()
    catalog.train(trainer)
    workflows.load_config(["run/config.gin"])
    assert gin.query_parameter("Adam.learning_rate") == 0.25


def test_the_config_of_a_run_from_python_repeats_it():
    adam = functools.partial(rl.optimizers.Adam, learning_rate=0.03)
    catalog.train(catalog.make_small(catalog.VPG, optimizer=adam, output_dir="run", seed=7), 2)
    repeat = ["train", "--config_file=run/config.gin", "--output_dir=again", "--seed=7"]
    assert cli.main(repeat) == 0
    assert digest("again") == digest()


def test_the_config_of_a_run_with_a_python_object_is_not_repeated_without_it(capsys):
    adam = rl.optimizers.Adam(0.03)
    catalog.train(catalog.make_small(catalog.VPG, optimizer=adam, output_dir="run"))
    assert cli.main(["train", "--config_file=run/config.gin", "--output_dir=again"]) == 1
    assert "optimizer" in capsys.readouterr().err


def test_a_config_brings_the_users_environment_wrapper_and_loss(tmp_path):
    (tmp_path / "my_lab.py").write_text(
        "import gin, gymnasium\n"
        "from trax_rl_ext import layers as tl\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:PendulumEnv')\n"
        "@gin.configurable\n"
        "def pay(env, amount): return gymnasium.wrappers.TransformReward(env, lambda _: amount)\n"
        "@gin.configurable\n"
        "def Paid(): return tl.Fn('Paid', lambda rewards: rewards)\n"
        "@gin.configurable\n"
        "def Calm(): return tl.Fn('Calm', lambda greedy_actions: greedy_actions**2)\n"
    )
    (tmp_path / "mine.gin").write_text(
        "import my_lab\n"
        "include 'small.gin'\n"
        "RLTask.env = 'my_lab:Mine-v0'\n"
        "RLTask.env_kwargs = {'g': 3.0}\n"
        "RLTask.max_steps = 5\n"
        "RLTask.wrappers = [@pay]\n"
        "pay.amount = 2.0\n"
        "PPOTrainer.extra_metrics = {'policy/paid': @Paid()}\n"
        "PPOTrainer.extra_losses = {'policy/calm': @Calm()}\n"
    )
    assert cli.main(["train", "--config_file=mine.gin", "--output_dir=run"]) == 0
    assert summary()["backend"] == "gymnasium"
    # Returns are the environment's own, and the wrapper's rewards are what is learnt from.
    assert -5 * 17 < summary()["eval_return"] < 0
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["metrics/paid"] == 2
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["metrics/calm"] > 0
    assert cli.main(["train", "--config_file=run/config.gin", "--output_dir=again"]) == 0
    assert digest("again") == digest()


def test_sigterm_saves_and_ends_the_binary(tmp_path):
    command = [sys.executable, "-m", "trax_rl_ext.rl_trainer", *TRAIN[1:]]
    reports = tmp_path / "run/metrics.jsonl"
    with subprocess.Popen([*command, "--config=train_rl.n_epochs = 1e9"]) as process:
        while process.poll() is None and not (reports.exists() and reports.stat().st_size):
            time.sleep(0.1)
        process.terminate()
    assert process.returncode == -15
    assert summary()["status"] == "interrupted"
    assert (tmp_path / f"run/checkpoints/{summary()['n_epochs']}").is_dir()


def test_check_prints_networks_and_losses_and_writes_nothing(tmp_path, capsys):
    assert cli.main(["check", "--config_file=small.gin"]) == 0
    output = capsys.readouterr()
    for part in ("Update 'value'", "10 weights", "Dense_2", "PPOLoss", "clip_fraction"):
        assert part in output.out
    assert [path.name for path in tmp_path.iterdir()] == ["small.gin"]


def test_list_has_a_line_for_each_shipped_config(capsys):
    assert cli.main(["list"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(lines) == list(workflows.shipped_configs())
    assert lines["ppo_cartpole"].startswith("PPO on CartPole")
    assert "bench/ppo_cartpole" in lines


@pytest.mark.parametrize("name", workflows.shipped_configs())
def test_a_shipped_config_is_valid_and_uses_all_its_bindings(name, capsys, monkeypatch):
    if name == "ppo_cartpole_balance":
        pytest.importorskip("mujoco_playground")
    if dataset := {"iql_pendulum": "mixed-v0", "td3_bc_pendulum": "noisy-v0"}.get(name):
        monkeypatch.setenv("MINARI_DATASETS_PATH", "datasets")
        assert cli.main(["check", f"--config_file={name}"]) == 1
        assert "trax-rl evaluate --record" in capsys.readouterr().err
        assert cli.main([*TRAIN, "--config=RLTask.env = 'Pendulum-v1'"]) == 0
        assert cli.main(["evaluate", "run", "--n_episodes=1", f"--record=pendulum/{dataset}"]) == 0
    if low := adaptation.LOW_LEVELS.get(name):
        assert cli.main(["check", f"--config_file={name}"]) == 1
        assert f"train --config_file={low} --output_dir=runs/{low}" in capsys.readouterr().err
        flags = [f"--config_file={low}", "--config=train_rl.n_epochs = 1"]
        assert cli.main(["train", *flags, f"--output_dir=runs/{low}"]) == 0
    assert cli.main(["check", f"--config_file={name}"]) == 0
    notices = capsys.readouterr().err
    assert "no effect" not in notices
    assert "replaces" not in notices


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config_file=ppo_cartpol", "Did you mean 'ppo_cartpole'"),
        ("--config=RLTask.env = 'CartPol-v1'", "CartPole"),
        ("--config=RLTask.env = 'no_such_module:X-v0'", "no_such_module"),
        ("--config=RLTask.env = CartPole-v1", "text needs quotes"),
        ("--config=RLTask.gamma = 1.5", "gamma must be a number from 0 to 1"),
        ("--config=RLTask.env_kwargs = {'wings': 2}", "wings"),
        ("--config=PPOTrainer.epsilom = 0.1", "Did you mean 'epsilon'"),
        ("--config=PPOTrainr.epsilon = 0.1", "Did you mean 'PPOTrainer'"),
        ("--config=train_rl.trainer = @PPOTrainr", "No configurable matching"),
        ("--config=RLTask.env = @Steering", "If Steering is yours, decorate it with @gin.conf"),
        ("--config=train_rl.trainer = 'PPOTrainer'", "in gin: @name"),
        ("--config=train_rl.trainer = @PPOTrainer()", "leave the brackets out"),
        ("--config=train_rl.trainer = None", "No trainer is configured"),
        ("--config=train_rl.n_epochs = None", "needs a budget"),
        ("--config=PPOTrainer.epsilon = %EPSILON", "The macro %EPSILON has no value"),
        ("--config=PPOTrainer.policy_lr_schedule = @linear_decay", "linear_decay.max_value"),
        ("--config=PPOTrainer.policy_distribution = @Gaussian", "as in Gaussian.std = 0.3"),
        ("--config=train_rl.trainer = @ActorCriticTrainer", "must set on_policy"),
        ("--config=PPOTrainer.n_replay_epochs = 2", "on-policy"),
        ("--config=include 'missing.gin'", "missing.gin"),
        ("--config=import no_such_module", "no_such_module"),
        ("--config=AWRTrainer.beta = 2", "AWRTrainer.beta would have no effect"),
        ("--config=train_rl.n_epochs = 2.000", "could mean 2 or 2_000"),
        ("--sweep=train_rl.n_epochs = [2.000]", "could mean 2 or 2_000"),
        ("--import=my_terms", '--config="import my_terms"'),
        ("--seed=-1", "--seed must be"),
        ("--n_seeds=two", "--n_seeds"),
        ("--output_dir=", "needs --output_dir"),
        ("--output_dir=small.gin/run", "Cannot write"),
        ("--outptu_dir=run", "Did you mean: output_dir"),
        ("ppo_cartpole", "A config goes after --config_file="),
    ],
)
def test_a_mistake_gets_a_few_lines_and_writes_nothing(argument, message, tmp_path, capsys):
    assert cli.main([*TRAIN, argument]) != 0
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) <= 6
    assert [path.name for path in tmp_path.iterdir()] == ["small.gin"]


def test_a_run_is_reported_and_exported(tmp_path, capsys):
    assert cli.main([*TRAIN, "--config=PPOTrainer.normalize_observations = True"]) == 0
    assert cli.main(["report", "run", "--out=report.html"]) == 0
    assert "CartPole-v1" in (tmp_path / "report.html").read_text("utf-8")
    assert cli.main(["export", "run", "--format=onnx", "--out=policy.onnx"]) == 0
    assert "Wrote policy.onnx, and checked" in capsys.readouterr().out
    export_samples.assert_same_actions(rl.load_policy("run"), tmp_path / "policy.onnx")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export run --out=policy.onnx", "--format=onnx"),
        ("export --format=onnx --out=policy.onnx", "one run folder"),
        ("export run --format=tflite --out=policy", "saved_model"),
        ("export run --format=onnx --out=policy.onnx", "run"),
        ("report . --out=report.html", "metrics.jsonl"),
        ("report .", "--out"),
    ],
)
def test_a_mistake_in_a_report_or_an_export_writes_nothing(command, message, tmp_path, capsys):
    assert cli.main(command.split()) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["small.gin"]


def test_an_unknown_command_gets_the_nearest_and_help_lists_the_flags(capsys):
    assert cli.main(["trian"]) == 1
    assert "Did you mean 'train'" in capsys.readouterr().err
    assert cli.main(["--help"]) == 0
    assert "--n_seeds" in capsys.readouterr().out
