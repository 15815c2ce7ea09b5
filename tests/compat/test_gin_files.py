"""Trax's gin files, through the command line."""

import re

import gin
import pytest

import trax_rl_ext as rl
from tests.compat import samples
from tests.compat.samples import TRAX_CONFIGS, needs_traxs_configs, reports, summary, train
from trax_rl_ext import cli

pytestmark = pytest.mark.integration

FILES = sorted(TRAX_CONFIGS.glob("*/*.gin"))
QUICK = ("1.4/dqn_cartpole_regression.gin", "2020/light_joint_cartpole_transformer.gin")

OF_2020 = """
import trax.lr_schedules
import trax.models
unused = 3
PureMLP.layer_widths = (4,)
PolicyAndValue.body = @trax.models.PureMLP
rate/MultifactorSchedule.constant = 0.125
rate/MultifactorSchedule.factors = 'constant'
nowhere/MultifactorSchedule.constant = 1.0
RLTask.env = "CartPole-v0"
RLTask.initial_trajectories = 1000
RLTask.max_steps = 12
AWRTrainer.no_such_thing = 1
PPOJointTrainer:
  joint_model = @trax.models.PolicyAndValue
  lr_schedule = @rate/MultifactorSchedule
  collect_per_epoch = 3
  train_steps_per_epoch = 2
train_rl.light_rl = True
train_rl.light_rl_trainer = @trax.rl.PPOJointTrainer
train_rl.n_epochs = 2
"""


def check(tmp_path, text, *bindings):
    (path := tmp_path / "trax.gin").write_text(text)
    rl.workflows.load_config([path], bindings)
    return rl.workflows.train_rl(None, dry_run=True)


def _case(path):
    name = path.relative_to(TRAX_CONFIGS).as_posix()
    return pytest.param(path, id=name, marks=[pytest.mark.slow] * (name not in QUICK))


@needs_traxs_configs
@pytest.mark.parametrize("path", [_case(path) for path in FILES])
def test_each_of_traxs_files_trains_with_smaller_sizes(path, tmp_path):
    assert train(tmp_path, path, *samples.small_sizes(path)) == 0
    assert [report["rl/n_epochs"] for report in reports(tmp_path / "run")] == [1, 2]
    assert summary(tmp_path / "run")["n_updates"] > 0


@needs_traxs_configs
@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["light_ppo_cartpole_regression_test", "light_cartpole", "dqn_cartpole_regression"]
)
def test_unchanged_files_learn(name, tmp_path):
    assert train(tmp_path, TRAX_CONFIGS / f"1.4/{name}.gin") == 0
    returns = [x["rl/avg_return"] for x in reports(tmp_path / "run") if "rl/avg_return" in x]
    assert max(returns) >= 190
    assert sum(returns[-10:]) / 10 >= 3 * returns[0]


@needs_traxs_configs
def test_every_binding_that_traxs_files_have_is_taken_or_out_of_scope():
    text = (TRAX_CONFIGS.parent / "interface.md").read_text("utf-8")
    table = text.partition("| configurable | parameter |")[2].partition("## Flags")[0]
    rows = re.findall(r"(?m)^\| ([\w/]+) \| (\w+) \| \d+ \| (.*) \|$", table)
    assert len(rows) > 250
    refused = set()
    for owner, parameter, values in rows:
        chosen = [f"train_rl.light_rl_trainer = @{owner}"] * bool(
            re.search("AWR|PPO|A2C|DQN|Ex", owner)
        )
        for value in re.findall("`(.*?)`", values):
            try:
                rl.workflows.load_config(
                    [], ["import trax", *chosen, f"{owner}.{parameter} = {value}"]
                )
            except rl.errors.UsageError as error:
                refused.add((owner, "out of scope" in str(error)))
    supervised = "SerializedModelEvaluation TimeSeriesModel TransformerLM sine_inputs train"
    assert refused == {(owner, True) for owner in supervised.split()}


def test_a_file_of_2020_trains_says_what_is_idle_once_and_repeats_from_its_config(tmp_path, capsys):
    assert train(tmp_path, OF_2020, flags=["--use_tpu", "--train_batch_size=8"]) == 0
    notices = capsys.readouterr().err
    for name in ("unused", "nowhere/", "no_such_thing", "initial_trajectories", "--use_tpu"):
        assert notices.count(name) == 1
    first, last = reports(tmp_path / "run")
    assert (first["rl/n_trajectories"], last["rl/n_trajectories"]) == (3, 6)
    assert last["training/joint/learning_rate"] == 0.125
    assert {"metrics/preferred_move", "metrics/ppo_objective_mean"} <= last.keys()

    (again := tmp_path / "again").mkdir()
    assert train(again, tmp_path / "run/config.gin") == 0
    assert summary(again / "run")["weights_sha256"] == summary(tmp_path / "run")["weights_sha256"]


def test_a_silent_file_gets_traxs_defaults_and_a_notice_where_they_are_wrong(tmp_path, caplog):
    text = "import trax.rl\nRLTask.env = 'Pendulum-v0'\nRLTask.max_steps = 900"
    ppo = check(
        tmp_path,
        text,
        "train_rl.light_rl_trainer = @trax.rl.PPO",
        "PPO.n_interactions_per_epoch = 9",
    )
    assert (ppo.policy_batch_size, ppo.value_train_steps_per_epoch) == (64, 500)
    assert (ppo.task.n_envs, ppo.task.max_steps, ppo.task.env_name) == (1, 200, "Pendulum-v1")
    assert ppo._policy_dist.n_inputs == 1  # Its σ is not learned.
    assert "zero advantages" in caplog.text
    assert "Pendulum-v0 is retired" in caplog.text
    assert type(check(tmp_path, text)).__name__ == "PolicyGradient"
    assert gin.query_parameter("train_rl.n_epochs") == 10_000


def test_later_bindings_and_including_files_win_under_either_name(tmp_path):
    (tmp_path / "inner.gin").write_text(OF_2020)
    text = "include 'inner.gin'\nPPOJointTrainer.epsilon = 0.3\nRLTask.n_envs = 2"
    agent = check(tmp_path, text, "PPOJoint.n_trajectories_per_epoch = 5")
    assert (agent.epsilon, agent.n_trajectories_per_epoch, agent.task.n_envs) == (0.3, 5, 2)


def test_our_own_files_keep_their_meaning_and_strictness_afterwards(tmp_path):
    check(tmp_path, OF_2020)
    text = "train_rl.trainer = @PPOTrainer\ntrain_rl.n_epochs = 1\nRLTask.env = 'CartPole-v1'"
    trainer = check(tmp_path, text)
    assert (type(trainer), trainer.task.n_envs) == (rl.trainers.PPOTrainer, 16)
    with pytest.raises(rl.errors.UsageError, match="Nothing uses the macro"):
        check(tmp_path, text, "unused = 3")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("PPOJointTrainer.epsilom = 1", r"line 22: PPOJoint has no 'epsilom'. Did you mean 'eps"),
        ("PureMLP.widths = 1", "widths"),
        ("train.steps = 3", "line 22: train belongs to supervised training, which is out of scope"),
        ("RLTask.env = @trax.rl.RawSimulatedEnvProblem", "simulated-environment"),
        ("batcher.data_streams = None", "data pipeline"),
        ("train_rl.light_rl = False", "out of scope"),
        ("Policy.body = @trax.models.Resnet50", "Resnet50 has no counterpart"),
        ("PPOJoint.batch_size = %missing", "%missing has no value"),
        ("RLTask.timestep_to_np = @Relu", "timestep_to_np is not supported"),
    ],
)
def test_mistakes_are_named(line, message, tmp_path, capsys):
    assert train(tmp_path, OF_2020 + line) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not (tmp_path / "run").exists()


def test_a_sweep_takes_the_names_of_2020(tmp_path):
    (tmp_path / "trax.gin").write_text(OF_2020)
    sweep = "--sweep=PPOJointTrainer.collect_per_epoch=[1, 2]"
    assert cli.main(["check", f"--config_file={tmp_path / 'trax.gin'}", sweep]) == 0


def test_plain_gin_reads_a_file_after_install(tmp_path):
    rl.compat.install()
    from trax import rl_trainer

    (tmp_path / "trax.gin").write_text(OF_2020)
    gin.parse_config_files_and_bindings([str(tmp_path / "trax.gin")], ["RLTask.max_steps = 5"])
    agent = rl_trainer.train_rl(None, n_epochs=1)
    assert (type(agent).__name__, agent.avg_returns) == ("PPOJoint", [5.0])
