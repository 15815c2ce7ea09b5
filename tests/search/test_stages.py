"""Settings that change in the course of a run."""

import gin
import pytest

import trax_rl_ext as rl
from tests.runtime import samples as populations
from tests.search.samples import far
from tests.trainers import catalog
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.workflows import train_rl, train_seeds

pytestmark = pytest.mark.integration

RATES = ["Adam.learning_rate = @in_stages()", "in_stages.values = {0: 0.5, 32: 0.0, 50: 0.25}"]
EACH_EPOCH = ["train_rl.report_every = 1", "train_rl.n_epochs = 6"]


def rates(reports):
    return [x["training/policy/learning_rate"] for x in reports]


@pytest.mark.parametrize("env", ["@Far", "@FarOnHost"])
def test_a_value_holds_from_the_first_epoch_that_begins_in_its_stage(env, tmp_path):
    far(*RATES, *EACH_EPOCH, f"RLTask.env = {env}")
    train_rl("whole")
    assert rates(populations.record(tmp_path / "whole")) == [0.5, 0.5, 0, 0, 0.25, 0.25]
    for n_epochs in (3, 6):
        gin.bind_parameter("train_rl.n_epochs", n_epochs)
        train_rl("resumed")
    assert len(set(populations.digests(tmp_path).values())) == 1
    gin.parse_config("in_stages.values = {0: 0.4, 50: 0.25}")
    with pytest.raises(RunFolderError, match=r"in_stages\.values was"):
        train_rl("whole")


def test_stages_hold_for_seeds_and_in_a_sweep(kind, tmp_path):
    far(*RATES, *EACH_EPOCH)
    runs = train_seeds("runs", n_seeds=2, sweep=["Far.target = [-4.0, 4.0]"])
    for run in runs:
        assert rates(populations.record(tmp_path / run["output_dir"])) == [
            0.5,
            0.5,
            0,
            0,
            0.25,
            0.25,
        ]
    assert [populations.weights(x["output_dir"]).item() > 0 for x in runs] == [0, 0, 1, 1]


def test_an_environment_in_jax_follows_stages_and_is_evaluated_at_the_last(tmp_path):
    far("Far.target = @in_stages()", "in_stages.values = {0: 100.0, 16: 3.0}", *EACH_EPOCH)
    trainer = train_rl("run")
    assert [x < -9000 for _, x in trainer.history["rl/avg_return"]] == [True] + [False] * 5
    assert catalog.summary()["eval_return"] == pytest.approx(-9, abs=0.1)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["in_stages.values = {10: 0.1}"], "from 0 on"),
        (["in_stages.values = {0: -0.1, 10: 0.1}"], "learning_rate must be a number of at least 0"),
        (
            ["RLTask.n_envs = @n/in_stages()", "n/in_stages.values = {0: 2, 9: 4}"],
            "decides no shape",
        ),
        (["RLTask.env = @FarOnHost", "FarOnHost.target = @in_stages()"], "environment on the host"),
        (
            [
                "RLTask.env = @FarOnHost",
                "Gaussian.std = @s/in_stages()",
                "s/in_stages.values = {0: 1, 9: 2}",
            ],
            "must act without",
        ),
    ],
)
def test_what_cannot_follow_stages_is_refused(bindings, message):
    far(*RATES, *bindings)
    with pytest.raises(UsageError, match=message):
        train_rl(None)


def test_a_trainer_that_gin_cannot_make_again_does_not_ignore_stages():
    far(*RATES)
    with pytest.raises(UsageError, match=r"Adam\.learning_rate changes in stages"):
        rl.trainers.PolicyGradientTrainer(rl.RLTask())
