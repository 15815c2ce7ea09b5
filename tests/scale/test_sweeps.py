"""Sweeps, and the merging of programs that lets their points share one."""

import functools
from pathlib import Path

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.scale.test_seeds import configure, programs_of_epochs, record
from tests.trainers import catalog
from tests.trainers.catalog import MAML, VPG, summary
from tests.workflows.test_cli import SMALL
from trax_rl_ext import cli, workflows
from trax_rl_ext.engine import merging
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOTrainer
from trax_rl_ext.workflows import sweeps


def everywhere(number):
    """Returns a function that has the number in every kind of nested program."""

    def function(x):
        def step(total, item):
            return jax.nn.relu(total * number + item), jax.jit(lambda y: y - number)(total)

        total, history = jax.lax.scan(step, x, np.float32([number, 1, 2]), reverse=True)
        total = jax.lax.while_loop(lambda y: y < 9 * number, lambda y: y + x * number, total)
        return history, jax.lax.cond(x > 1, lambda: total / number, lambda: total - 2 * number)

    return function


def test_a_merged_program_computes_what_each_of_its_programs_does():
    functions = [everywhere(number) for number in (0.5, 2.0, 3.5)]
    programs = [jax.make_jaxpr(function)(np.float32(1)) for function in functions]
    assert len({merging.outline(program) for program in programs}) == 1
    merged = jax.jit(jax.vmap(lambda i, x: merging.run_merged(programs, i, x), (0, None)))
    for x in np.float32([0.25, 4]):
        for index, function in enumerate(functions):
            for ours, theirs in zip(merged(jnp.arange(3), x), function(x), strict=True):
                np.testing.assert_allclose(ours[index], theirs, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda n, x: x**n,
        lambda n, x: jnp.ones(n).sum() * x,
        lambda n, x: x + 1 if n == 2 else x - 1,
        lambda n, x: x - x * x if n == 2 else x * x - x,
        lambda n, x: jax.checkpoint(lambda y: y * n)(x),
    ],
    ids=["parameter", "shape", "branch", "wiring", "closed program"],
)
def test_programs_that_differ_in_more_than_open_numbers_have_other_outlines(function):
    programs = [jax.make_jaxpr(lambda x, n=n: function(n, x))(1.0) for n in (2, 3, 3)]
    first, second, third = map(merging.outline, programs)
    assert first != second == third


def weights(folder):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(rl.load_policy(folder).weights)])


@catalog.for_each(catalog.TRAINERS, quick=[PPOTrainer])
def test_numbers_share_one_program_and_each_point_is_its_own_run(cls, tmp_path, caplog):
    configure(cls, n_epochs=3)
    gin.bind_parameter("Adam.learning_rate", 0.02)
    sweep = ["RLTask.gamma = [0.5, 0.9]", "Adam.learning_rate=[0.01, 0.03]"]
    with programs_of_epochs(caplog) as programs:
        workflows.train_seeds(tmp_path, sweep=sweep)
    assert len(programs) == (4 if cls is MAML else 1)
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
