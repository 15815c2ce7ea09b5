"""`MAMLTrainer`: what it plays, learns, logs and refuses."""

import itertools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import trax_rl_ext as rl
from tests import probes
from tests.meta import samples
from tests.trainers.catalog import latest, train
from trax_rl_ext import core
from trax_rl_ext import layers as tl
from trax_rl_ext.core import meta
from trax_rl_ext.core.fields import Context
from trax_rl_ext.core.meta.learning import Initializations, dominance_weights
from trax_rl_ext.core.objective import Term
from trax_rl_ext.errors import UsageError

pytestmark = pytest.mark.integration

INNER_STEPS, OUTER_STEPS = ("log_prob", "ratio", "ppo", "natural"), ("trpo", "ppo", "a2c")
BASELINES = ("linear", "critic", "value_head", "adapted_critic")


def every_combination():
    """Order and averaging vary along with the rest."""
    for number, choices in enumerate(itertools.product(INNER_STEPS, OUTER_STEPS, BASELINES)):
        settings = dict(zip(("inner_step", "outer_step", "baseline"), choices, strict=True))
        settings["first_order"] = number % 5 < 2
        settings["averaging"] = "per_episode" if number % 3 else "per_step"
        if not (choices[2] == "value_head" and {"natural", "trpo"} & set(choices)):
            yield pytest.param(settings, id="-".join(choices), marks=pytest.mark.slow)


@pytest.mark.parametrize("settings", list(every_combination()))
def test_every_combination_trains_all_its_weights_and_logs(settings):
    trainer = samples.make(samples.wander_task(), **settings)
    before = trainer.weights
    train(trainer, 2)
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, before, trainer.weights)))
    for tag in ("inner_loss", "policy_loss", "value_loss", "kl_divergence", "inner_gradients_l2"):
        assert 0 < abs(latest(trainer, f"metrics/{tag}")) < np.inf


@pytest.mark.parametrize("backend", ["jax", pytest.param("gymnasium", marks=pytest.mark.slow)])
def test_the_outer_loop_adapts_to_exactly_the_policies_that_played(backend):
    def gap(dist_inputs, old_dist_inputs):
        return jnp.abs(dist_inputs - old_dist_inputs).max()

    trainer = samples.make(
        samples.wander_task(backend),
        body=lambda: [tl.GRU(2)],
        inner_step="ppo",
        inner_n_batches=3,
        inner_step_size=0.5,
        n_inner_steps=2,
        baseline="adapted_critic",
        value_inner_step_size=0.3,
        normalize_observations=True,
        outer_step="a2c",
        policy_train_steps_per_epoch=0,
        value_train_steps_per_epoch=0,
        extra_metrics={"policy/gap": tl.Fn("Gap", gap), "inner/inner_gap": tl.Fn("Gap", gap)},
    )
    train(trainer, 2)
    assert latest(trainer, "metrics/gap") < 1e-5
    # Later batches of a pass are measured against the policy that played, so clipping can act.
    assert latest(trainer, "metrics/inner_gap") > 0.1


def test_outer_ppo_holds_the_old_policy_fixed_and_extras_join_every_loop():
    def pull(target):
        return tl.Fn("Pull", lambda greedy_actions: 5 * jnp.sum((greedy_actions - target) ** 2, -1))

    owning = tl.Serial(tl.Select(["observations"]), tl.Dense(1), tl.Fn("Size", lambda x: x**2))
    trainer = samples.make(
        samples.aim_task(),
        outer_step="ppo",
        baseline="value_head",
        policy_optimizer=rl.optimizers.Adam(0.05),
        policy_batch_size=3,
        inner_step_size=0.01,
        extra_losses={"policy/pull": pull(0.9), "inner/push": pull(-0.9), "value/size": owning},
    )
    first = {tag: values[0][1] for tag, values in train(trainer).history.items()}
    assert first["metrics/clip_fraction"] > 0.1
    assert first["metrics/kl_penalty"] == pytest.approx(5e-4 * first["metrics/kl_divergence"])
    assert (trainer.n_interactions, first["rl/n_trajectories"]) == (2 * 2 * 6 * 2, 2 * 2 * 6)
    train(train(trainer, 30))
    assert latest(trainer, "metrics/pull") < 5 * 0.2**2
    assert latest(trainer, "metrics/size") < 0.01 * first["metrics/size"]
    # It must start beyond 0.9 to be there after the inner loss has pushed it back.
    assert latest(trainer, "metrics/push") > 5 * 2**2


def test_an_inner_pass_takes_every_episode_once_whole_and_in_a_new_order():
    seen = []

    def read(fields):
        seen.append(np.array(fields["observations"][..., 0]))
        return (fields.result_of(network).outputs.sum(),)

    network = tl.Network(tl.Dense(1), "policy")
    observations = np.arange(24.0).reshape(8, 3, 1)
    variables = network.init(tl.Variables({}, {}), observations, jax.random.PRNGKey(0)).variables
    term = Term("sum", tl.Network(tl.Negate()), read)
    objective = core.Objective({"loss": term}, {}, {})
    step = meta.InnerStep("inner", [network], objective, (0.1, 0.1), n_passes=2, n_batches=2)
    mask = np.arange(3)[None] < np.array([3, 1, 2, 3, 3, 1, 2, 3])[:, None]
    batch = {"observations": observations, "mask": mask, "starts": mask, "_memory": {}}
    with jax.disable_jit():
        step.apply(Context(variables, jax.device_put(batch), jax.random.PRNGKey(0)), 0)
    assert [part.shape for part in seen] == [(4, 3)] * 4
    first, second = np.reshape(seen, (2, 8, 3)).tolist()
    assert sorted(first) == sorted(second) == observations[..., 0].tolist()
    assert sorted(first) != first != second


def test_dominance_weighs_by_a_sigmoid_that_neither_overflows_nor_vanishes():
    def weights(returns, best, temperature=1.0):
        state = core.TrainState(*[None] * 12, Initializations((), np.float32(best)))
        return np.array(dominance_weights(state, np.float32(returns), temperature))

    expected = special.expit([-1.5, 0, 2])
    assert weights([0, 3, 7], [3, 3, 3], 2.0) == pytest.approx(expected / expected.mean(), rel=1e-5)
    assert weights([-5, 9], [-np.inf, -np.inf]).tolist() == [1, 1]
    assert weights([1e4, -1e4], [0, 0]).tolist() == [2, 0]
    assert weights([-1000, -1001], [0, 0]) == pytest.approx(2 * special.softmax([0, -1]), rel=1e-3)


def test_initialisations_take_turns_specialise_and_resume(tmp_path):
    def make(output_dir=None):
        # Steps this small cannot adapt, so one initialisation can only serve one target.
        return samples.make(
            samples.aim_task(),
            output_dir=output_dir,
            n_initializations=2,
            n_epochs_per_initialization=10,
            n_tasks_per_epoch=8,
            n_trajectories_per_task=16,
            n_eval_episodes=16,
            inner_step_size=1e-3,
            dominance_temperature=0.1,
            max_kl=0.05,
        )

    def starts(trainer):
        return [x.weights for x in trainer.to_policy()._starts]

    def changed(before, after):
        same = [jax.tree.map(np.array_equal, *pair) for pair in zip(before, after, strict=True)]
        return [not all(jax.tree.leaves(each)) for each in same]

    trainer = make(tmp_path)
    per_epoch = 2 * 8 * 16 * 2
    for moves, n_played in [([True, False], 1), ([False, True], 3), ([True, False], 5)]:
        before = starts(trainer)
        assert changed(before, starts(train(trainer, 10))) == moves
        assert trainer.n_interactions == n_played * 10 * per_epoch
    resumed = make(tmp_path)
    assert changed(starts(train(resumed, 50)), starts(train(make(), 80))) == [False, False]

    policy, task = rl.load_policy(tmp_path), samples.aim_task()
    targets = [float(task.sample(index).jax_env.target) for index in range(8)]
    (picks,) = policy.evaluate_adaptation(task, n_tasks=8, n_steps=0).initializations
    assert len(set(zip(targets, picks, strict=True))) == len(set(picks)) == len(set(targets)) == 2
    for target in (-0.5, 0.5):
        adapted = policy.adapt(rl.RLTask(samples.JaxAim(np.array(target))))
        assert adapted.act([1]) == pytest.approx([target], abs=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": "value_head"}, "'value_head' and outer_step = 'trpo': a trust region"),
        (
            {"baseline": "value_head", "outer_step": "ppo", "inner_step": "natural"},
            "'natural': the Fisher matrix measures only the policy",
        ),
        ({"baseline": "value_head", "outer_step": "ppo", "body": None}, "a body before its last"),
        ({"baseline": "critic", "body": tl.Dense(3)}, "shares Dense_3 with the value update"),
        ({"n_trajectories_per_epoch": 8}, "Set all but one to None"),
        ({"save_eval_episodes": True, "n_eval_episodes": 0}, "there would be none to save"),
        ({"inner_step": "trpo"}, "inner_step must be one of 'log_prob'"),
        ({"extra_losses": {"value/x": tl.Select(["values"])}}, "'inner/my_term' or 'policy/"),
        ({"extra_losses": {"inner/x": tl.Select(["rewards"])}}, "no gradient.*inner update"),
        ({"task": rl.RLTask(samples.PlainAim(0))}, "Set RLTask.max_steps"),
        ({"task": rl.RLTask(rl.envs.bandit_tasks), "n_trajectories_per_task": 1}, "single adv"),
        ({"low_level": "nowhere"}, "Train the low level first"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(settings, message):
    with pytest.raises(UsageError, match=message):
        samples.make(**{"task": samples.aim_task()} | settings)


def test_settings_that_the_choices_leave_idle_are_named(caplog):
    idle = {"inner_n_passes": 5, "kl_coeff": 1.0, "value_clip": 1.0, "dominance_temperature": 2.0}
    with caplog.at_level(logging.WARNING):
        trainer = samples.make(samples.aim_task(), max_kl=0.1, **idle)
    assert [text.partition(" has no effect")[0] for text in caplog.messages] == [
        f"MAMLTrainer.{name}" for name in idle
    ]
    with pytest.raises(UsageError, match="no critic to ask"):
        trainer.values([[1]])


@pytest.mark.slow
@probes.on_both_paths
def test_defaults_learn_weights_that_one_step_adapts(backend):
    trainer = rl.trainers.MAMLTrainer(samples.aim_task(backend), n_eval_tasks=20)
    _, untrained = trainer.to_policy().evaluate_adaptation(trainer.task, 20, 1).returns.mean(axis=1)
    policy = train(trainer, 40).to_policy()
    before, after = policy.evaluate_adaptation(trainer.task, 20, 1).returns.mean(axis=1)
    # Without knowing the target, the best return is −0.5.
    assert before < -0.5 < after
    assert after > untrained / 2
