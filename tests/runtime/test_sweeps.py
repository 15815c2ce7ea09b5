"""Sweeps, whose numbers are arrays in the state, so that their points share one program."""

import dataclasses
import functools
import typing
from pathlib import Path

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.runtime import samples
from tests.runtime.samples import configure, in_both_kinds, programs_of_epochs, record, toy, weights
from tests.trainers import catalog
from tests.trainers.catalog import VPG, summary
from tests.workflows.test_cli import SMALL
from trax_rl_ext import checks, cli, workflows
from trax_rl_ext import layers as tl
from trax_rl_ext.config import loading
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOTrainer
from trax_rl_ext.workflows import sweeps

traces = []


@gin.configurable
def Counted(factor=1.0):
    """A term that notes each time that it is traced."""
    return tl.Fn("Counted", lambda entropy: traces.append(0) or factor * entropy)


@gin.configurable
class OwnTrainer(VPG):
    @property
    def policy_loss_given_log_probs(self):
        return tl.Serial(rl.losses.A2CLoss(), tl.Scale(2.0))


@in_both_kinds
@pytest.mark.parametrize("trainer", ["PolicyGradientTrainer", "OwnTrainer"])
def test_a_hundred_learning_rates_are_traced_once_as_a_single_run_is(trainer, caplog):
    config = samples.TOY + "PolicyGradientTrainer.extra_losses = {'policy/counted': @Counted}"
    gin.parse_config(config.replace("PolicyGradientTrainer", trainer))
    traces.clear()
    workflows.train_seeds(None)
    of_one_run = len(traces)
    traces.clear()
    rates = [(k + 1) / 1000 for k in range(100)]
    reports = []
    gin.bind_parameter("train_rl.callback", reports.append)
    with programs_of_epochs(caplog) as programs:
        workflows.train_seeds(None, sweep=[f"Adam.learning_rate = {rates}"])
    assert (len(traces), len(programs)) == (of_one_run, 1)
    used = {report["training/policy/learning_rate"] for report in reports}
    assert {round(rate, 6) for rate in used} == set(rates)


NUMBERS = {
    "a layer's own": ("Counted.factor", [0.5, -2]),
    "an environment's": ("Signs.pay", [0.5, -3.0]),
    "a coefficient that may be 0": ("PolicyGradientTrainer.entropy_coeff", [0, 1]),
    "a macro": ("WEIGHT", [0.25, 3.0]),
    "a schedule's scale": ("linear_decay.max_value", [0.1, 0.3]),
    "one inside a value": (
        "PolicyGradientTrainer.extra_losses",
        [
            "{'policy/a': (@Counted, %WEIGHT), 'policy/b': (@Counted, " + x + ")}"
            for x in ("1", "-5")
        ],
    ),
}


@pytest.mark.integration
@pytest.mark.parametrize(("key", "values"), NUMBERS.values(), ids=NUMBERS)
def test_any_number_is_a_value_at_run_time(key, values, stacking, tmp_path, caplog):
    terms = "PolicyGradientTrainer.extra_losses = {'policy/counted': (@Counted, %WEIGHT)}"
    decay = ["linear_decay.max_value = 0.2", "linear_decay.n_steps = 9"]
    toy(terms, "WEIGHT = 0.5", "PolicyGradientTrainer.lr_schedule = @linear_decay", *decay)
    sweep = [f"{key} = [{', '.join(map(str, values))}]"]
    with programs_of_epochs(caplog) as programs:
        first, last = (
            Path(x["output_dir"]) for x in workflows.train_seeds(tmp_path / "all", sweep=sweep)
        )
    assert len(programs) == 1
    assert not np.allclose(weights(first), weights(last), atol=1e-3)
    gin.parse_config(f"{key} = {values[-1]}")
    workflows.train_seeds(tmp_path / "alone")
    samples.assert_same_to_rounding(last, tmp_path / "alone")


@gin.configurable
def Branching(factor=1.0):
    return tl.Fn("Branching", lambda entropy: entropy if factor > 0 else -entropy)


def test_only_a_number_that_decides_a_branch_splits_the_sweep(tmp_path, caplog):
    toy("PolicyGradientTrainer.extra_losses = {'policy/term': @Branching}")
    sweep = [
        "Branching.factor = [1.0, -1.0]",
        "RLTask.gamma = [0.5, 0.9]",
        "train_rl.n_epochs = [1, 2]",
    ]
    with caplog.at_level("INFO", "trax_rl_ext"), programs_of_epochs(caplog) as programs:
        results = workflows.train_seeds(tmp_path, sweep=sweep)
    assert len(programs) == 2
    assert caplog.text.count("is compiled apart") == 1
    assert "Each value of Branching.factor is compiled apart" in caplog.text
    signs = [np.sign(record(Path(x["output_dir"]))[-1]["metrics/term"]) for x in results]
    assert signs == [1] * 4 + [-1] * 4
    assert [x["n_epochs"] for x in results] == [1, 2] * 4


def fractional_settings(cls):
    kinds = {checks.Real, checks.Positive, checks.NonNegative, checks.Fraction}
    fields = (x for x in dataclasses.fields(cls) if kinds & {x.type, *typing.get_args(x.type)})
    return {field.name for field in fields} - {"updates_per_step"}  # That counts steps.


@pytest.mark.integration
@catalog.for_each(catalog.TRAINERS)
def test_every_fractional_setting_can_be_swept_in_one_program(cls):
    configure(cls)
    keys = [f"{cls.__name__}.{name}" for name in fractional_settings(cls)]
    keys += ["RLTask.gamma", "Adam.learning_rate", "Adam.clip_grad_norm", "Adam.b1"]
    keys += ["td_lambda.lambda_"] * (cls in catalog.WITH_CRITIC)
    # Two points that differ in all of them, where a sweep would cross them.
    choices = [sweeps.Choice(dict.fromkeys(keys, value)) for value in ("0.25", "0.5")]
    with loading.variations() as vary:
        made = workflows.points.points(choices, [None, None], range(1), vary)
        (group,) = workflows.groups.grouped(list(made))
    assert group.driver.signature.hyperparams.keys() == set(keys)


@pytest.mark.integration
@catalog.for_each(catalog.TRAINERS, quick=[PPOTrainer])
def test_numbers_share_one_program_and_each_point_is_its_own_run(cls, tmp_path, caplog):
    configure(cls, n_epochs=3)
    gin.bind_parameter("Adam.learning_rate", 0.02)
    sweep = ["RLTask.gamma = [0.5, 0.9]", "Adam.learning_rate=[0.01, 0.03]"]
    with programs_of_epochs(caplog) as programs:
        workflows.train_seeds(tmp_path, sweep=sweep)
    assert len(programs) == 1
    assert gin.query_parameter("Adam.learning_rate") == 0.02
    assert len({summary(folder)["weights_sha256"] for folder in tmp_path.iterdir()}) == 4
    point = tmp_path / "Adam.learning_rate=0.01,RLTask.gamma=0.9"
    assert "RLTask.gamma = 0.9\n" in (point / "config.gin").read_text()
    gin.parse_config(["RLTask.gamma = 0.9", "Adam.learning_rate = 0.01"])
    workflows.train_seeds(tmp_path / "alone")
    np.testing.assert_allclose(weights(point), weights(tmp_path / "alone"), atol=1e-4)


@pytest.mark.slow
def test_other_values_run_in_turn_crossed_with_seeds_and_resume(tmp_path):
    (tmp_path / "small.gin").write_text(SMALL.replace("@Policy", "@MLPPolicy"))
    flags = ["train", f"--config_file={tmp_path}/small.gin", f"--output_dir={tmp_path}"]
    flags += ["--n_seeds=2", "--sweep=MLPPolicy.layer_widths = [(), (3,)]"]
    flags += ["--config=train_rl.n_epochs = 1", "--config=PPOTrainer.n_eval_episodes = 0"]
    assert cli.main(flags) == 0
    runs = sorted(tmp_path.glob("*/seed_*"))
    assert sorted(len(weights(run)) for run in runs) == [10, 10, 23, 23]
    assert cli.main([*flags, "--config=train_rl.n_epochs = 2"]) == 0
    assert [summary(run)["n_epochs"] for run in runs] == [2] * 4
    assert cli.main(flags[:3]) == 1


@gin.configurable
def amount(value=0.0):
    return value


@gin.configurable
class Paying(rl.envs.CartPole):
    """Pays `fixed`, or else what `source` says at each step."""

    def __init__(self, source=None, fixed=None):
        super().__init__()
        self._source = source or (lambda: fixed)

    def step(self, state, action, key):
        state, observation, _, _ = super().step(state, action, key)
        return state, observation, self._source(), False


def paying_on_the_host():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda _: amount())


def amount_by_callback():
    return jax.pure_callback(lambda: np.float32(amount()), jnp.float32(0), vmap_method="sequential")


SINGLETON = "RLTask.env = @one/gin.singleton()\none/gin.singleton.constructor = @Paying"
READERS = {
    "in a jitted function": (functools.partial(Paying, jax.jit(amount)), "amount.value", 2),
    "on the host": (paying_on_the_host, "amount.value", 2),
    "in a callback": (functools.partial(Paying, amount_by_callback), "amount.value", 2),
    "once, in a singleton": (None, "Paying.fixed", 1),
}


@pytest.mark.integration
@pytest.mark.parametrize(("env", "key", "n_programs"), READERS.values(), ids=READERS)
def test_the_users_code_reads_its_own_points_value(env, key, n_programs, tmp_path, caplog):
    configure(VPG, "auto", n_epochs=1)
    gin.bind_parameter("RLTask.env", env) if env else gin.parse_config(SINGLETON)
    with programs_of_epochs(caplog) as programs:
        results = workflows.train_seeds(tmp_path, sweep=[f"{key} = [1.0, 2.0]"])
    assert len(programs) == n_programs
    assert [x["eval_return"] for x in results] == [12, 24]
    assert [record(Path(x["output_dir"]))[0]["rl/avg_return"] for x in results] == [12, 24]
    assert results[1]["values"] == {key: "2.0"}
    assert f"{key} = 2.0" in (tmp_path / f"{key}=2.0/config.gin").read_text()


def test_a_sweep_that_a_scope_overrides_is_named(tmp_path, capsys):
    (tmp_path / "small.gin").write_text(SMALL)
    check = ["check", f"--config_file={tmp_path}/small.gin", "--sweep=Adam.learning_rate = [0.1]"]
    assert cli.main(check) == 0
    assert "leaves policy/Adam.learning_rate as it is bound" in capsys.readouterr().err
    assert cli.main([*check, "--config=PPOTrainer.value_optimizer = @SGD"]) == 1
    assert "since policy/Adam.learning_rate is bound too" in capsys.readouterr().err
    assert cli.main([*check[:2], "--sweep=RATE = [0.1]"]) == 0


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        (["RLTask.gamma = 0.9"], "needs a list of values"),
        (["RLTask.gamma = []"], "needs a list of values"),
        (["RLTask.gamma = [0.9, 0.90]"], "repeats a key or a value"),
        (["RLTask.gamma = [0.9]", "RLTask.gamma = [0.8]"], "repeats a key or a value"),
        (["RLTask.gamma = [0.9, 0.8"], "Cannot parse --sweep"),
        (["import os"], "must be one binding"),
        (["RLTask.gama = [0.9]"], "(?s)--sweep.*Did you mean 'gamma'"),
        (["RLTask.gamma = [0.9, 1.5]"], "gamma must be"),
        (["SACTrainer.tau = [0.1, 0.2]"], "No run uses SACTrainer.tau"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_point_trains(sweep, message, tmp_path):
    configure(VPG)
    with pytest.raises(UsageError, match=message):
        workflows.train_seeds(tmp_path, sweep=sweep)
    assert not list(tmp_path.iterdir())


def test_every_value_gets_a_folder_of_its_own_inside_the_output_dir():
    sweep = f"a/b.c = ['../x', '..\\\\x', @f, @f(), %m, [1], (1,), '{'y' * 300}', '{'y' * 301}']"
    choices = sweeps.choices([sweep], 1)
    assert choices[3].bindings == ["a/b.c = @f()"]
    names = {choice.folder for choice in choices}
    assert len(names) == 9
    assert all(name.startswith("a_b.c=") and "/" not in name and len(name) < 140 for name in names)
