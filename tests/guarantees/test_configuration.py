"""Gin files: what is misspelt is named, what is untidy is read, and what is changed is listed."""

import sys
from pathlib import Path

import gin
import jax
import pytest

import trax_rl_ext as rl
from tests.trainers.catalog import summary
from trax_rl_ext import cli, workflows
from trax_rl_ext.config import gin_tables, validation
from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows import idle_bindings

CONFIG = """\
train_rl.trainer = @PolicyGradientTrainer
train_rl.n_epochs = %EPOCHS
RLTask.env = 'CartPole-v1'
RLTask.max_steps = 5
PolicyGradientTrainer.optimizer = @policy/Adam
PolicyGradientTrainer.lr_schedule = @policy/lr_schedules.constant
policy/lr_schedules.constant.value = %RATE
policy/Adam.b1 = 0.5
MLPPolicy.layer_widths = [%WIDTH]
EPOCHS = 1
RATE = 0.01
WIDTH = 2
"""
TRAIN = ["train", "--config_file=my.gin", "--output_dir=run"]


@pytest.fixture(autouse=True)
def _work_beside_a_config(tmp_path, monkeypatch):
    (tmp_path / "my.gin").write_text(CONFIG)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("right", "wrong", "line", "advice"),
    [
        ("RLTask.max", "RLTsk.max", 4, "Did you mean 'RLTask'"),
        ("max_steps", "max_step", 4, "Did you mean 'max_steps'"),
        ("@policy/Adam", "@policy/Adma", 5, "Did you mean 'Adam'"),
        ("policy/Adam.b1", "polcy/Adam.b1", 8, "scope 'polcy'. Did you mean 'policy'"),
        (
            "policy/lr_schedules.constant.value",
            "polcy/lr_schedules.constant.value",
            7,
            "Did you mean 'policy'",
        ),
        ("@policy/Adam", "@polcy/Adam", 5, "Did you mean 'policy'"),
        ("@policy/lr_schedules.", "@policy/", 6, "as in lr_schedules.constant"),
        ("%RATE", "%RTAE", 7, "%RTAE has no value. Did you mean 'RATE'"),
        ("%EPOCHS", "%EPOCH", 2, "Did you mean 'EPOCHS'"),
        ("WIDTH = 2", "WIDTH = 2\nWIDHT = 3", 13, "macro WIDHT. Did you mean 'WIDTH'"),
        ("WIDTH = 2", "WIDTH = 2\nmax_steps = 3", 13, "as in RLTask.max_steps"),
        ("WIDTH = 2", "WIDTH = %WIDTH", 12, "Macros form a cycle"),
        ("WIDTH = 2", "WIDTH = 2\ninclude 'my.gin'", 13, "my.gin includes my.gin"),
    ],
)
def test_a_mistake_is_named_with_file_and_line(right, wrong, line, advice, capsys):
    Path("my.gin").write_text(CONFIG.replace(right, wrong))
    Path("top.gin").write_text("include 'my.gin'")
    assert cli.main(["train", "--config_file=top.gin", "--output_dir=run"]) == 1
    error = capsys.readouterr().err
    assert f"my.gin, line {line}" in error.replace('"', "")
    assert advice in error
    assert not Path("run").exists()


def check(*bindings, file="my.gin"):
    return cli.main(["check", f"--config_file={file}", *(f"--config={x}" for x in bindings)])


def test_what_a_later_binding_leaves_idle_only_warns(capsys):
    bindings = [
        "PolicyGradientTrainer.lr_schedule = None",
        "PolicyGradientTrainer.optimizer = @SGD",
    ]
    assert check(*bindings) == 0
    warning = capsys.readouterr().err
    for part in ("RATE (my.gin, line 11)", "policy/Adam.b1 (my.gin, line 8)"):
        assert part in warning


@pytest.fixture(scope="module")
def trainer():
    gin.clear_config()  # This runs before the fixture that does so for each test.
    return rl.trainers.PolicyGradientTrainer(rl.RLTask("CartPole-v1", max_steps=5))


@pytest.fixture
def refuse_dropped(trainer):
    """Makes the calls that making the trainer would, in a thousandth of the time."""

    def refuse(*bindings, top=None):
        Path("top.gin").write_text(top or "")
        workflows.load_config(["top.gin" if top else "my.gin"], bindings)
        with gin.config_scope("policy"):
            rl.optimizers.Adam()
        idle = [x for x in validation.check_scopes() if x.startswith(("SAC", "Adam", "SGD"))]
        idle += [x for x in validation.check_scopes() if x.endswith(".seed")]
        idle_bindings.refuse_dropped(idle, trainer)

    return refuse


BASE = "include 'my.gin'\n"


@pytest.mark.parametrize(
    ("in_file", "top", "flags", "message"),
    [
        ("", None, ["SACTrainer.tau = 0.1"], "--config=.*the trainer is PolicyGradientTrainer"),
        ("", None, ["SACTrainer.n_eval_episodes = 1"], "Bind PolicyGradientTrainer.n_eval_ep"),
        ("", None, ["SGD.learning_rate = 0.1"], "nothing in this run uses SGD"),
        ("", None, ["Adam.b1 = 0.1"], "since policy/Adam.b1 is bound too"),
        ("", BASE + "SGD.learning_rate = 0.1", [], "top.gin, line 2"),
        ("SGD.learning_rate = 0.1", BASE, [], "my.gin, line 13"),
        ("SGD.learning_rate = 0.1", None, ["EPOCHS = 2"], "my.gin, line 13"),
        ("SACTrainer.tau = 0.1", None, ["RLTask.env = 'Acrobot-v1'"], "my.gin, line 13"),
        ("PolicyGradientTrainer.seed = 5", BASE + "EPOCHS = 2", [], "Give --seed instead"),
    ],
)
def test_a_binding_that_the_run_drops_is_refused(in_file, top, flags, message, refuse_dropped):
    Path("my.gin").write_text(CONFIG + in_file)
    with pytest.raises(UsageError, match=message):
        refuse_dropped(*flags, top=top)


@pytest.mark.parametrize(
    ("in_file", "top", "flags"),
    [
        ("SACTrainer.tau = 0.1", BASE + "EPOCHS = 2", []),
        ("SACTrainer.tau = 0.1", None, ["train_rl.trainer = @PolicyGradientTrainer"]),
        ("Adam.b2 = 0.1", None, ["policy/Adam.b2 = 0.2"]),
        ("", "include 'sac_pendulum.gin'", []),
    ],
)
def test_a_base_that_is_overridden_may_have_idle_bindings(in_file, top, flags, refuse_dropped):
    Path("my.gin").write_text(CONFIG + in_file)
    refuse_dropped(*flags, top=top)


def test_a_binding_from_python_is_refused_too_but_no_argument_of_train_rl():
    workflows.load_config(["my.gin"])
    workflows.train_rl(None, n_epochs=3, trainer=rl.trainers.A2CJointTrainer, dry_run=True)
    gin.parse_config("PPOTrainer.epsilon = 0.1")
    with pytest.raises(UsageError, match=r"In the binding of PPOTrainer\.epsilon"):
        workflows.train_rl(None, dry_run=True)


def test_a_setting_that_the_trainer_takes_in_vain_is_refused():
    workflows.load_config(["dqn_cartpole"], ["DQNTrainer.n_offline_epochs = 3"])
    with pytest.raises(UsageError, match=r"no effect without a dataset\. Remove it"):
        workflows.check_config()
    workflows.load_config(["dqn_cartpole"])
    with pytest.raises(UsageError, match=r"no effect without a dataset\. Vary"):
        workflows.train_seeds(None, sweep=["DQNTrainer.n_offline_epochs = [None, 3]"], dry_run=True)


def test_a_rate_that_schedules_replace_is_refused_also_in_a_sweep():
    workflows.load_config(["my.gin"], ["policy/Adam.learning_rate = %RATE"])
    with pytest.raises(UsageError, match="learning_rate would have no effect beside a schedule"):
        workflows.check_config()
    workflows.load_config(["my.gin"])
    with pytest.raises(UsageError, match="learning_rate would have no effect beside a schedule"):
        workflows.train_seeds(None, sweep=["Adam.learning_rate = [0.001, 0.1]"], dry_run=True)


def test_a_rate_may_serve_the_update_that_has_no_schedule(caplog):
    bindings = [
        "train_rl.trainer = @A2CTrainer",
        "train_rl.n_epochs = 1",
        "RLTask.env = 'CartPole-v1'",
    ]
    bindings += [
        "A2CTrainer.policy_lr_schedule = @lr_schedules.constant",
        "Adam.learning_rate = 0.1",
    ]
    workflows.load_config([], [*bindings, "lr_schedules.constant.value = 0.2"])
    workflows.check_config()
    assert "no effect" not in caplog.text


@gin.configurable
def Forgotten(coefficient=0.0):
    return rl.layers.Fn("Forgotten", lambda entropy: coefficient * entropy)


@gin.configurable
def patience(n_reports=1):
    return n_reports


@gin.configurable
def stop_late(report):
    return patience() < 0


@pytest.mark.parametrize("binding", ["Forgotten.coefficient = 0.1", "patience.n_reports = 3"])
def test_a_binding_for_own_code_that_the_run_never_calls_is_refused(binding):
    workflows.load_config(["my.gin"], [binding])
    with pytest.raises(UsageError, match="would have no effect, since nothing in this run uses"):
        workflows.check_config()


@gin.configurable
def Stubborn():
    return Forgotten(coefficient=0.5)


def test_a_binding_for_an_own_layer_that_is_passed_another_value_is_refused():
    terms = "PolicyGradientTrainer.extra_losses = {'policy/bonus': @Stubborn()}"
    workflows.load_config(["my.gin"], [terms, "Forgotten.coefficient = 0.1"])
    with pytest.raises(UsageError, match="the code that calls Forgotten passes its own coeff"):
        workflows.check_config()


def test_a_binding_that_own_code_reads_later_passes(caplog):
    workflows.load_config(["my.gin"], ["patience.n_reports = 3", "train_rl.callback = @stop_late"])
    workflows.check_config()
    assert "no effect" not in caplog.text


def test_the_checks_bear_a_traced_binding():
    def make(rate):
        gin.bind_parameter("SGD.learning_rate", rate)
        gin.bind_parameter("%WIDTH", rate)
        validation.check_macros()
        assert "SGD.learning_rate" in validation.check_scopes(["SGD.learning_rate"])
        assert validation.unfilled() == []
        assert not validation.is_supplied("SGD.learning_rate")

    workflows.load_config(["my.gin"])
    jax.eval_shape(make, 0.1)


def test_gins_tables_read_as_gin_prints_them():
    values = {"b": ["x" * 60, "y " * 60], "a": (1.5, None)}
    workflows.load_config(["my.gin"], [f"RLTask.env_kwargs = {values}", "a/b/Adam.b1 = [@SGD()]"])
    printed = gin.config_str(max_line_length=100)
    texts = gin_tables.texts(gin_tables.bound())
    assert len(texts) == 14
    assert all(f"\n{key} = {text}\n" in printed for key, text in texts.items())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("RLTask.gamma = 0,99  # Not false.", "decimal point, not a comma. Write 0.99"),
        ("train_rl.n_interactions = 100,000", "Write 100_000"),
        ("train_rl.n_interactions = 1.000.000", "Write 1_000_000"),
        ("train_rl.n_interactions = 100 000", "Write 100_000"),
        ("train_rl.n_interactions = 100.000", "could mean 100 or 100_000"),
        ("EPOCHS = 1.000", "could mean 1 or 1_000"),
        ("MLPPolicy.layer_widths = [\n1,000]", "1,000 would be read as several numbers"),
        ("RLTask.env = “CartPole-v1”", "left double quotation mark"),
        ("RLTask.gamma = \N{MINUS SIGN}0.5", "minus sign"),
        ("RLTask.gamma = 0.9,", "Remove the last comma"),
        ("RLTask.gamma = 0.9 // Or less.", "A comment begins with #"),
        ("train_rl.n_interactions = 10**6", "Write the number itself"),
        ("train_rl.n_interactions = 1M", "Write the number itself"),
        ("RLTask.use_action_mask = false", "Write False"),
        ("RLTask.env_kwargs = {'true': null}", "Write None"),
    ],
)
def test_a_value_in_another_spelling_gets_its_cause(line, message):
    Path("my.gin").write_text(CONFIG + line)
    with pytest.raises(UsageError, match=rf"(?s)my\.gin, line 1[34].*{message}"):
        workflows.load_config(["my.gin"])
    with pytest.raises(UsageError, match=message):
        workflows.load_config([], [CONFIG, line])


def test_numbers_that_only_look_grouped_are_read():
    lines = ["RLTask.gamma = 1.000", "RATE = 2.500", "MLPPolicy.layer_widths = (64,128)"]
    workflows.load_config(["my.gin"], [*lines, "RLTask.max_steps = 1e3  # Or 1.000."])
    assert gin.query_parameter("MLPPolicy.layer_widths") == (64, 128)


def test_a_scope_that_only_python_enters_is_no_mistake(caplog):
    def make(task, **arguments):
        with gin.config_scope("mine"):
            return rl.trainers.PolicyGradientTrainer(task, **arguments)

    workflows.load_config(["my.gin"], ["mine/MLPPolicy.layer_norm = True"])
    assert "LayerNorm" in workflows.train_rl(None, trainer=make, dry_run=True).describe()
    assert "layer_norm" not in caplog.text


def test_untidy_files_read_as_clean_ones_from_any_directory(tmp_path, monkeypatch, caplog):
    workflows.load_config(["my.gin"])
    clean = gin.config_str()
    (folder := tmp_path / "my configs/é").mkdir(parents=True)
    texts = {
        "my configs/top.gin": "include 'é/middle one.gin'",
        "my configs/é/middle one.gin": "include\t'base.gin'  # 学习率",
        "my configs/é/base.gin": CONFIG.replace(" = ", "\t=\t"),
        "base.gin": "RLTask.gamma = 0.5",
    }
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    for directory in (tmp_path, folder, tmp_path.parent):
        monkeypatch.chdir(directory)
        workflows.load_config([tmp_path / "my configs/top.gin"])
        assert gin.config_str() == clean
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 1_000_001, "past the limit of 1,000,000 characters"),
        ("include 'my.gin'\n" * 200, "in 200 files"),
        ("A = " + "[" * 5000 + "]" * 5000, "too deeply|too many nested"),
        ("A = 'é'".encode("utf-16"), "is not UTF-8 text"),
    ],
    ids=["size", "files", "depth", "encoding"],
)
def test_a_file_past_a_limit_is_refused(text, message):
    Path("odd.gin").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(UsageError, match=message):
        workflows.load_config(["odd.gin"])


def test_a_stored_config_with_another_optimiser_warns_only_of_what_the_user_wrote(capsys):
    assert cli.main(TRAIN) == 0
    assert "policy/Adam.b2 = 0.999" in Path("run/config.gin").read_text()
    other = ["--config_file=run/config.gin", "--config=PolicyGradientTrainer.optimizer = @SGD"]
    capsys.readouterr()
    assert cli.main(["train", *other, "--output_dir=other"]) == 0
    notices = capsys.readouterr().err
    assert "policy/Adam.b1" in notices
    assert "policy/Adam.b2" not in notices


def test_a_resume_takes_a_longer_budget_and_any_other_change_only_when_told(capsys):
    assert cli.main(TRAIN) == 0
    first = Path("run/config.gin").read_text()
    assert "MLPPolicy.activation_fn = @Tanh" in first, "gin itself leaves this default out"
    same = [
        "EPOCHS = 2",
        "MLPPolicy.layer_widths = (2,)",
        "policy/lr_schedules.constant.value = 1e-2",
    ]
    assert cli.main([*TRAIN, *(f"--config={x}" for x in same)]) == 0
    assert cli.main(["train", "--config_file=run/config.gin", "--output_dir=run"]) == 0
    second = Path("run/config.gin").read_text()
    capsys.readouterr()

    changed = [*TRAIN, "--config=EPOCHS = 3", "--config=RATE = 0.5"]
    changed += ["--config=MLPPolicy.activation_fn = @Relu"]
    assert cli.main(changed) == 1
    assert capsys.readouterr().err.splitlines()[2:4] == [
        "  MLPPolicy.activation_fn was @Tanh, and is @Relu",
        "  policy/lr_schedules.constant.value was 0.01, and is 0.5",
    ]
    # The checkpoint knows its settings, so changing the folder's own file hides nothing.
    Path("run/config.gin").write_text(second.replace("gamma = 0.99", "gamma = 0.9"))
    assert cli.main(["train", "--config_file=run/config.gin", "--output_dir=run"]) == 1
    assert summary()["n_epochs"] == 2

    n_before = summary()["n_interactions"]
    assert cli.main([*changed, "--allow_changes"]) == 0
    assert Path(f"run/config.until_{n_before}.gin").read_text() == second
    assert "allow_changes" not in Path("run/config.gin").read_text()
    assert (cli.main(changed), summary()["n_epochs"]) == (0, 3)


CELL = """
import gin
import trax_rl_ext as rl
from trax_rl_ext import layers as tl

CALLS = globals().get("CALLS", [])

def noted(value, log):
    log.append(len(log))
    return value

@gin.configurable
def Bonus(coefficient=0.0):
    return tl.Fn("Bonus", lambda entropy: noted(coefficient * entropy, CALLS))

@gin.configurable
class CellTrainer(rl.trainers.PolicyGradientTrainer):
    pass

gin.parse_config('''
Bonus.coefficient = -0.25
CellTrainer.extra_losses = {"policy/bonus": @Bonus()}
''')
trainer = CellTrainer(
    rl.RLTask("CartPole-v1", max_steps=5),
    output_dir="run",
    model_fn=lambda policy_distribution: tl.Dense(2),
    lr_schedule=lambda step: 0.01 + 0 * step,
)
trainer.run(n_epochs=1)
"""


def test_a_notebooks_cell_can_run_twice():
    namespace = {"__name__": "notebook"}
    for _ in range(2):
        exec(CELL, namespace)
    assert namespace["trainer"].current_epoch == 2
    with pytest.raises(
        rl.errors.RunFolderError, match=r"<lambda>\[0.01\], and is <lambda>\[0.02\]"
    ):
        exec(CELL.replace("0.01 +", "0.02 +"), namespace)
    with pytest.raises(rl.errors.RunFolderError, match="extra_losses: Bonus has been edited"):
        exec(CELL.replace("coefficient * entropy", "coefficient + entropy"), namespace)


@pytest.mark.parametrize("binding", ["n_epochs = -1", "report_every = 0", "n_interactions = '9'"])
def test_an_impossible_budget_or_interval_is_refused_before_anything_is_written(
    binding, tmp_path, capsys
):
    flags = ["--config_file=ppo_cartpole", f"--config=train_rl.{binding}"]
    assert cli.main(["train", *flags, f"--output_dir={tmp_path}/run"]) == 1
    assert f"{binding.partition(' ')[0]} must be" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
