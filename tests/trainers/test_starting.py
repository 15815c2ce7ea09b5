"""`init_from`, and the evaluation of a run folder."""

import functools
from pathlib import Path

import gin
import gymnasium
import jax
import numpy as np
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, make_small, train
from trax_rl_ext import cli
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.trainers import PPOTrainer
from trax_rl_ext.workflows.evaluation import describe_returns, evaluate_run

pytestmark = pytest.mark.integration


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@catalog.for_each([x for x in catalog.TRAINERS if x is not catalog.MAML], [PPOTrainer, catalog.DQN])
def test_a_run_starts_from_anothers_weights_and_resumes_without_it(cls, tmp_path):
    first = train(make_small(cls, output_dir=tmp_path / "first", normalize_observations=True), 3)
    before = contents(tmp_path / "first")
    settings = {"output_dir": tmp_path / "second", "seed": 1, "normalize_observations": True}
    second = make_small(cls, init_from=tmp_path / "first", **settings)
    np.testing.assert_equal(*(jax.device_get(x.to_policy().variables) for x in (first, second)))
    networks = {k: v for k, v in second.weights.items() if k.startswith(("policy", "value"))}
    np.testing.assert_equal(networks, {path: first.weights[path] for path in networks})
    copies = jax.device_get(second._state.target_weights)
    np.testing.assert_equal(copies, {path: first.weights[path] for path in copies})
    assert train(second, 3).current_epoch == 3
    assert contents(tmp_path / "first") == before

    (tmp_path / "first").rename(tmp_path / "moved")
    assert have_same_weights(make_small(cls, init_from=tmp_path / "first", **settings), second)


def test_another_algorithm_can_take_the_policy_but_another_model_cannot(tmp_path, caplog):
    first = train(make_small(catalog.VPG, output_dir=tmp_path))
    assert have_same_weights(first, make_small(PPOTrainer, init_from=tmp_path))
    assert "has no critic like this trainer's" in caplog.text
    with pytest.raises(RunFolderError, match=r"(?s)does not fit.*a run with this model"):
        make_small(PPOTrainer, init_from=tmp_path, body=lambda: tl.Dense(3))


def test_a_start_never_drops_a_stored_layer_or_changes_the_model_in_silence(tmp_path, caplog):
    def make(*layers, **settings):
        return make_small(catalog.VPG, body=lambda: [layer() for layer in layers], **settings)

    dense = functools.partial(tl.Dense, 4)
    train(make(dense, tl.Tanh, dense, output_dir=tmp_path, normalize_observations=True))
    make(dense, tl.Tanh, dense, init_from=tmp_path, normalize_observations=True)
    assert "differs" not in caplog.text
    make(dense, tl.Relu, dense, init_from=tmp_path, normalize_observations=True)
    assert "Its weights fit, but may act otherwise" in caplog.text
    with pytest.raises(RunFolderError, match=r"Normalize.*needed nothing"):
        make(dense, tl.Tanh, dense, init_from=tmp_path)
    with pytest.raises(RunFolderError, match=r"Dense.*needed nothing"):
        make(dense, tl.Tanh, init_from=tmp_path, normalize_observations=True)


def test_evaluate_scores_a_run_from_python_by_its_stored_policy(tmp_path, capsys):
    idle = {"policy/idle": tl.Fn("Idle", lambda entropy: 0 * entropy)}
    task = rl.RLTask("CartPole-v1", n_envs=4, max_steps=60)
    trainer = train(make_small(PPOTrainer, task, output_dir=tmp_path, extra_losses=idle))
    before = contents(tmp_path)
    assert cli.main(["evaluate", str(tmp_path), "--n_episodes=5", "--seed=3"]) == 0
    assert capsys.readouterr().out.strip() == describe_returns(trainer.evaluate(5, seed=3))
    assert contents(tmp_path) == before


def test_evaluate_builds_the_users_own_layers_from_the_config(tmp_path):
    (tmp_path / "own_bodies.py").write_text(
        "import gin\nfrom trax_rl_ext import layers as tl\n"
        "@gin.configurable\ndef Cube():\n    return tl.Fn('Cube', lambda x: x**3)\n"
    )
    (tmp_path / "own.gin").write_text(
        "import own_bodies\ntrain_rl.trainer = @PolicyGradientTrainer\ntrain_rl.n_epochs = 1\n"
        "RLTask.env = 'CartPole-v1'\nRLTask.max_steps = 40\nPolicy.body = @Cube\n"
        "PolicyGradientTrainer.model_fn = @Policy"
    )
    rl.workflows.load_config([tmp_path / "own.gin"])
    expected = rl.workflows.train_rl(tmp_path / "run", seed=2).evaluate(4)
    np.testing.assert_array_equal(evaluate_run(tmp_path / "run", 4), expected)


def test_evaluate_finds_the_evaluation_task_of_a_subclass(tmp_path):
    @gin.configurable
    class OwnInit(catalog.VPG):
        def __init__(self, task, **settings):
            super().__init__(task, **settings)

    bindings = ["train_rl.trainer = @OwnInit", "train_rl.n_epochs = 1", "eval/RLTask.max_steps = 3"]
    bindings += ["RLTask.env = 'CartPole-v1'", "PolicyGradientTrainer.eval_task = @eval/RLTask"]
    rl.workflows.load_config([], bindings)
    rl.workflows.train_rl(tmp_path)
    assert evaluate_run(tmp_path, 2).tolist() == [3, 3]


def test_evaluate_names_what_it_cannot_use(tmp_path, caplog):
    short = rl.RLTask("CartPole-v1", max_steps=3)
    train(make_small(catalog.VPG, output_dir=tmp_path, eval_task=short))
    assert evaluate_run(tmp_path, 2).tolist() == [3, 3]

    def evaluate(binding):
        return evaluate_run(
            tmp_path, 1, bindings=["PolicyGradientTrainer.eval_task = None", binding]
        )

    assert evaluate("RLTask.max_steps = 2").tolist() == [2]
    for binding, message in [
        ("evl/RLTask.max_steps = 2", "Nothing enters the scope 'evl'"),
        ("RLTask.max_steps = %LIMIT", "%LIMIT has no value"),
        ("RLTask.env = 'Acrobot-v1'", "The policy was trained with Box"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluate(binding)


def test_evaluate_adapts_a_meta_trained_run(tmp_path):
    task = rl.RLTask(rl.envs.bandit_tasks)
    sizes = {"n_tasks_per_epoch": 2, "n_eval_tasks": 2, "n_eval_episodes": 4}
    trainer = train(catalog.MAML(task, output_dir=tmp_path, seed=5, **sizes))
    (tmp_path / "summary.json").unlink()
    np.testing.assert_array_equal(evaluate_run(tmp_path, 3), trainer.evaluate(3))


def test_the_interval_is_students_and_one_episode_has_none():
    # The standard error is 1, and t for 3 degrees of freedom is 3.182.
    returns = np.array([8.0, 8, 8, 12]) + 1
    assert describe_returns(returns).endswith("10 (95% interval: 6.81755 to 13.1824)")
    assert "interval" not in describe_returns(returns[:1])


def test_pixels_are_scaled_once_if_the_model_does_that_itself():
    frames = gymnasium.spaces.Box(0, 255, (8, 8, 1), np.uint8)
    env = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), None, frames)
    env.func = lambda observation: np.full(frames.shape, 255, np.uint8)
    body = functools.partial(rl.models.AtariCnn, 1, (2, 2), 3)
    trainer = make_small(PPOTrainer, rl.RLTask(env, n_envs=2), body=body)
    model, white = rl.models.Value(body), env.func(None)
    critic = trainer._algorithm.update_named("value").networks[0]
    model.weights = critic.nested(trainer._state.variables, critic.layer.sublayers[1])[0]
    assert trainer.values([white]) == pytest.approx(model(white[None, None]).item(), rel=1e-5)
    assert trainer.values([white]) != 0
