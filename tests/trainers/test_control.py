"""Callbacks, frozen layers, shaped rewards, a task to evaluate in, logged infos, and displays."""

import functools

import gin
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import have_same_weights, latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import TrainingError, UsageError
from trax_rl_ext.trainers import PPOTrainer

pytestmark = pytest.mark.integration


def test_a_callback_gets_each_report_and_can_end_the_run_for_now(tmp_path):
    seen = []

    def stop_at_three(report):
        seen.append(report)
        return np.bool_(True) if len(seen) == 3 else "a tracker's receipt"

    trainer = make_small(PPOTrainer, output_dir=tmp_path, seed=5)
    train(trainer, 100, report_every=64, callback=stop_at_three)
    assert [(x["rl/n_interactions"], x["seed"]) for x in seen] == [(64, 5), (128, 5), (192, 5)]
    summary = catalog.summary(tmp_path)
    assert (summary["status"], summary["n_epochs"]) == ("finished", 3)
    assert summary["eval_return"] == trainer.evaluate(2, seed=5).mean()
    assert "callback" not in (tmp_path / "config.gin").read_text().replace("callback = None", "")
    assert have_same_weights(train(trainer), train(make_small(PPOTrainer, seed=5), 4))


def test_a_callback_that_raises_loses_no_epoch(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(
            make_small(PPOTrainer, output_dir=tmp_path),
            9,
            report_every=128,
            callback=lambda _: 1 / 0,
        )
    assert make_small(PPOTrainer, output_dir=tmp_path).current_epoch == 2


def test_a_callback_from_gin_ends_only_its_own_seed():
    gin.external_configurable(lambda report: report["seed"] == 0, "stop_seed_0")
    bindings = [
        "train_rl.callback = @stop_seed_0",
        "train_rl.n_epochs = 3",
        "train_rl.report_every = 1",
    ]
    rl.workflows.load_config(["vpg_cartpole"], bindings)
    assert [run["n_epochs"] for run in rl.workflows.train_seeds(None, n_seeds=2)] == [1, 3]


@catalog.for_each(catalog.TRAINERS, quick=[catalog.TRPO, catalog.DQN])
def test_frozen_layers_keep_their_weights_and_state_and_all_others_learn(cls):
    trainer = make_small(
        cls,
        body=lambda: [tl.Dense(5), tl.Tanh()],
        normalize_observations=True,
        frozen=["*/Dense_5.0", "*/Encoder.0"],
    )
    before = jax.device_get(trainer._learned.variables)
    after = jax.device_get(train(trainer, 4)._learned.variables)
    kept = [
        k
        for k, v in before.weights.items()
        if jax.tree.all(jax.tree.map(np.array_equal, v, after.weights[k]))
    ]
    assert kept == [path for path in before.weights if path.endswith("/Dense_5.0")] != []
    (path,) = (path for path in before.state if "Normalize" in path)
    np.testing.assert_equal(after.state[path], before.state[path])


def test_a_whole_network_can_be_frozen_by_its_layer_and_a_wrong_pattern_lists_the_paths():
    critic = rl.models.Value()
    trainer = make_small(PPOTrainer, value_model=critic, frozen=[critic])
    before = trainer.values([[1, 1, 1, 1]])
    assert train(trainer).values([[1, 1, 1, 1]]) == before
    with pytest.raises(UsageError, match=r"(?s)'body'.*policy/Policy\.0/"):
        make_small(PPOTrainer, frozen=["body"])


@catalog.for_each([x for x in catalog.TRAINERS if x is not catalog.MAML], [PPOTrainer, catalog.DQN])
def test_a_reward_layer_is_the_same_as_other_rewards_but_the_logs_keep_the_real_ones(cls):
    def make(wrappers=(), **settings):
        env = "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"
        task = rl.RLTask(env, n_envs=4, max_steps=12, backend="gymnasium", wrappers=wrappers)
        return train(make_small(cls, task, **settings), 3)

    shaped = make(reward_layer=tl.Fn("Halve", lambda rewards: rewards / 2))
    wrapped = make([functools.partial(gymnasium.wrappers.TransformReward, func=lambda x: x / 2)])
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-5), shaped.weights, wrapped.weights
    )
    assert latest(shaped, "rl/avg_return") == pytest.approx(latest(wrapped, "rl/avg_return"))


class Novelty(tl.Layer):
    """Pays one over the number of epochs so far."""

    def init_weights_and_state(self, input_signature):
        self.state = jnp.zeros(())

    def forward(self, rewards):
        self.state += 1
        return jnp.ones_like(rewards) / self.state


def test_a_reward_layer_keeps_its_state_also_across_a_resume(tmp_path):
    def make():
        layer = tl.Serial(tl.Select(["rewards"]), Novelty())
        return make_small(PPOTrainer, reward_layer=layer, output_dir=tmp_path)

    train(make(), 2, report_every=1)
    means = [mean for _, mean in train(make()).history["rl/avg_shaped_reward"]]
    assert means == pytest.approx([1, 1 / 2, 1 / 3])


def test_a_reward_layer_can_pay_the_error_of_a_predictor_that_a_loss_trains():
    error = tl.Serial(
        tl.Select(["next_observations"]), tl.Dense(1), tl.Fn("Error", lambda x: (x - 1) ** 2)
    )
    trainer = make_small(
        PPOTrainer,
        reward_layer=error,
        extra_losses={"value/error": error},
        optimizer=rl.optimizers.Adam(0.05),
    )
    first, *_, last = train(trainer, 20, report_every=1).history["rl/avg_shaped_reward"]
    assert last[1] < first[1] / 10


def test_a_wrong_reward_layer_is_named():
    with pytest.raises(
        UsageError, match="In reward_layer: it must return one reward for each step"
    ):
        make_small(PPOTrainer, reward_layer=tl.Select(["observations"]))
    with pytest.raises(TrainingError, match="The output of reward_layer is not finite"):
        train(make_small(PPOTrainer, reward_layer=tl.Fn("Bad", lambda rewards: jnp.log(-rewards))))
    with pytest.raises(UsageError, match="too late"):
        make_small(catalog.MAML, reward_layer=tl.Select(["rewards"]))


def test_evaluations_play_in_their_own_task_also_from_the_command_line(tmp_path):
    bindings = ["train_rl.n_epochs = 1", "PolicyGradientTrainer.eval_task = @eval/RLTask"]
    rl.workflows.load_config(["vpg_cartpole"], [*bindings, "eval/RLTask.max_steps = 3"])
    trainer = rl.workflows.train_rl(tmp_path)
    assert latest(trainer, "rl/eval_return") == 3 < latest(trainer, "rl/avg_return")
    assert rl.workflows.evaluate_run(tmp_path, 2).tolist() == [3, 3]
    with pytest.raises(UsageError, match="eval_task must be of the kind"):
        make_small(PPOTrainer, eval_task=probes.rooms_task())


class Reporting(gymnasium.Wrapper):
    def step(self, action):
        *result, _ = self.env.step(action)
        return *result, {
            "speed": 2.0,
            "words": "many",
            **({"won": True} if any(result[2:]) else {}),
        }


@catalog.for_each([PPOTrainer, catalog.DQN, catalog.MAML], quick=[PPOTrainer])
def test_infos_are_averaged_over_the_steps_that_have_them(cls):
    def make(*keys):
        return make_small(
            cls, rl.RLTask("CartPole-v1", max_steps=5, wrappers=[Reporting], info_keys=keys)
        )

    trainer = train(make("speed", "won", "never"), 3)
    assert {k: v[-1][1] for k, v in trainer.history.items() if "info/" in k} == {
        "info/speed": 2,
        "info/won": 1,
    }
    with pytest.raises(UsageError, match="'words' is 'many'"):
        train(make("words"))


def test_a_trainer_displays_itself_and_names_stay_text():
    name = "<script>"
    trainer = make_small(PPOTrainer, extra_metrics={f"policy/{name}": tl.Select(["rewards"])})
    assert "No reports yet" in trainer._repr_html_()
    page = train(trainer, 2, report_every=1)._repr_html_()
    assert repr(trainer) == "<PPOTrainer on CartPole-v1, after 128 interactions>"
    assert (page.count("<polyline"), page.count("&lt;script&gt;")) == (len(trainer.history), 2)
    assert name not in page


def test_a_resumed_trainer_shows_a_metric_that_was_not_finite(tmp_path):
    broken = {"policy/broken": tl.Fn("Broken", lambda rewards: rewards * np.nan)}
    train(make_small(catalog.VPG, output_dir=tmp_path, extra_metrics=broken))
    resumed = make_small(catalog.VPG, output_dir=tmp_path, extra_metrics=broken)
    assert "metrics/broken</td><td>nan</td><td></td>" in resumed._repr_html_()


def test_a_trust_region_has_nothing_to_move_in_a_frozen_policy():
    trainer = make_small(catalog.TRPO, frozen=["policy"])
    before = trainer.weights
    changed = [k for k, v in train(trainer).weights.items() if (v[0] != before[k][0]).any()]
    assert changed == [path for path in before if path.startswith("value")] != []
