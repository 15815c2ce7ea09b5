"""`extra_losses` and `extra_metrics`, and the fields that they read."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOJointTrainer, PPOTrainer

pytestmark = pytest.mark.integration


def prefer_action_0(coefficient):
    return tl.Fn("Prefer0", lambda dist_inputs: coefficient * (dist_inputs @ jnp.array([-1, 1])))


@catalog.for_each(
    [cls for cls in catalog.TRAINERS if cls not in (*catalog.REPLAY, catalog.PQN)],
    quick=catalog.ALL_FAMILIES,
)
def test_an_extra_loss_steers_the_policy_against_the_rewards(cls):
    trainer = make_small(
        cls,
        probes.rooms_task(),
        optimizer=rl.optimizers.Adam(0.1),
        extra_losses={"policy/prefer": prefer_action_0(10)},
        extra_metrics={"policy/margin": prefer_action_0(1)},
    )
    assert train(trainer, 10).to_policy().act(probes.room("pick_1")) == 0
    assert latest(trainer, "metrics/margin") < -2
    assert latest(trainer, "metrics/prefer") == pytest.approx(
        10 * latest(trainer, "metrics/margin")
    )


@catalog.for_each([*catalog.REPLAY, catalog.PQN], quick=[catalog.DQN, rl.trainers.TD3Trainer])
def test_extra_losses_steer_a_q_learners_policy_and_critic(cls):
    # It must outweigh SAC's entropy too, which pulls towards the middle.
    prefer = tl.Fn("Prefer0", lambda greedy_actions: 100 * greedy_actions)
    if cls in catalog.Q_NETWORKS:
        prefer = tl.Fn("Prefer0", lambda all_q_values: 10 * jnp.tanh(jnp.diff(all_q_values)))
    anchor = tl.Fn("Anchor", lambda q_values: 100 * (q_values + 3) ** 2)
    trainer = make_small(
        cls,
        probes.rooms_task(action_space=catalog.choice(cls)),
        lr_schedule=rl.lr_schedules.linear_decay(0.2, 150),
        train_steps_per_epoch=15,
        extra_losses={"policy/prefer": prefer, "value/anchor": anchor},
    )
    train(train(trainer, 10))
    assert trainer.to_policy().act(probes.room("pick_1")) == pytest.approx(0, abs=0.05)
    assert latest(trainer, "metrics/value_mean") == pytest.approx(-3, abs=0.3)


@catalog.for_each(catalog.FAMILIES, quick=[PPOTrainer])
def test_metrics_and_a_loss_with_a_zero_coefficient_change_no_weight(cls):
    extras = {
        "extra_losses": {"policy/idle": prefer_action_0(0)},
        "extra_metrics": {"policy/upside": tl.Serial(tl.Select(["advantages"]), tl.Relu())},
        "evals_per_epoch": 3,
        "eval_steps": 2,
    }
    plain, watched = train(make_small(cls), 3), train(make_small(cls, **extras), 3)
    assert catalog.have_same_weights(plain, watched)
    assert latest(watched, "metrics/upside") > 0


@catalog.for_each([PPOTrainer, PPOJointTrainer])
def test_a_term_trains_its_own_weights_in_the_value_update(cls):
    predictor = tl.Serial(
        tl.Select(["observations", "rewards"]),
        tl.OneHot(len(probes.ROOMS)),
        tl.Dense(1),
        tl.Fn("Error", lambda predicted, rewards: (predicted[..., 0] - jnp.abs(rewards)) ** 2),
    )
    trainer = make_small(
        cls,
        probes.rooms_task(),
        optimizer=rl.optimizers.Adam(0.05),
        extra_losses={"value/reward_error": predictor},
    )
    first = latest(train(trainer), "metrics/reward_error")
    train(train(trainer, 50))
    assert latest(trainer, "metrics/reward_error") < 0.01 < 0.3 < first


def test_a_term_that_reuses_a_layer_of_the_model_trains_that_layer():
    body = tl.Dense(3)
    shrink = tl.Serial(
        tl.Select(["next_observations"]), body, tl.Fn("Size", lambda x: x**2), tl.Sum(-1)
    )
    trainer = make_small(
        catalog.VPG,
        body=body,
        optimizer=rl.optimizers.Adam(0.05),
        extra_losses={"policy/shrink": tl.Serial(shrink, tl.Scale(100.0))},
        extra_metrics={"policy/size": tl.Fn("Size", lambda features: jnp.sum(features**2, -1))},
    )
    assert len(trainer.weights) == 2
    first = latest(train(trainer), "metrics/size")
    assert latest(train(train(trainer, 30)), "metrics/size") < 0.05 * first


@probes.on_both_paths
def test_fields_mean_what_their_names_say_and_samples_are_stored_unclipped(backend):
    names = (
        "observations next_observations actions rewards terminated truncated dones mask features "
        "dist_inputs log_probs entropy greedy_actions old_dist_inputs old_log_probs advantages "
        "normalized_advantages returns values"
    )
    spy = catalog.Spy(*names.split())
    trainer = make_small(
        PPOTrainer,
        probes.aim_task(backend),
        body=functools.partial(tl.Scale, 3.0),
        policy_distribution=lambda space: rl.distributions.Gaussian((1,), std=2.0),
        batch_size=None,
        extra_metrics={"policy/spy": spy.layer},
    )
    acted = trainer.to_policy()
    train(trainer)
    (batch,) = spy.batches
    assert {array.shape[:2] for array in batch.values()} == {(64, 1)}
    f = {name: array.ravel() for name, array in batch.items()}
    means, old_means = f["dist_inputs"], f["old_dist_inputs"]
    (kernel, bias) = acted.weights[1]
    assert np.abs(f["actions"]).max() > 2, "no sample fell outside the action space"
    assert not np.allclose(means, old_means, atol=1e-4)
    expected = {
        "next_observations": f["observations"],
        "rewards": -((f["actions"].clip(-2, 2) - f["observations"]) ** 2),
        "terminated": 1,
        "dones": 1,
        "mask": 1,
        "features": 3 * f["observations"],
        "old_dist_inputs": f["features"] * kernel.item() + bias.item(),
        "log_probs": scipy.stats.norm.logpdf(f["actions"], means, 2),
        "old_log_probs": scipy.stats.norm.logpdf(f["actions"], old_means, 2),
        "entropy": scipy.stats.norm.entropy(0, 2),
        "greedy_actions": means,
        "values": trainer.values(batch["observations"][:, 0]),
        "returns": f["rewards"],
        "advantages": f["rewards"] - f["values"],
        "normalized_advantages": scipy.stats.zscore(f["advantages"]),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(f[name], values, atol=1e-4, err_msg=name)


def test_padding_reaches_neither_a_terms_mean_nor_its_gradient():
    # Both are infinite where the mask is 0.
    terms = {
        "extra_losses": {"policy/steep": tl.Fn("Steep", lambda entropy: jnp.log(entropy))},
        "extra_metrics": {"policy/one": tl.Fn("Inverse", lambda rewards: 1 / rewards)},
    }
    task = rl.RLTask("CartPole-v1", max_steps=60)
    trainer = catalog.make(catalog.VPG, task, n_trajectories_per_epoch=4, batch_size=None, **terms)
    assert train(trainer, 2).n_interactions < 2 * 4 * 60
    assert latest(trainer, "metrics/one") == 1
    assert all(np.isfinite(array).all() for pair in trainer.weights.values() for array in pair)


@pytest.mark.parametrize(
    ("extra_losses", "message"),
    [
        (
            {"policy/x": tl.Fn("X", lambda entropie: entropie)},
            r"extra_losses\['policy/x'\].*no field 'entropie'. Did you mean 'entropy'.*advantages",
        ),
        ({"policy/x": tl.Fn("X", lambda greedy_actions: greedy_actions)}, "no field 'greedy_a"),
        ({"policy/x": tl.Fn("X", lambda features: features)}, "body, and this model has none"),
        ({"policy/x": tl.Serial(tl.Select([0]), tl.Relu())}, "must say which fields it reads"),
        ({"policy/x": tl.Fn("X", lambda rewards: rewards)}, r"\['policy/x'\] has no gradient"),
        ({"policy/x": tl.Select(["values"])}, "no gradient .* of the policy update"),
        ({"value/x": tl.Select(["log_probs"])}, "no gradient .* of the value update"),
        ({"policy/x": tl.Select(["dist_inputs"])}, "must return a scalar, or one value for each"),
        ({"policy/x": tl.Fn("X", lambda entropy: np.mean(np.array(entropy)))}, "Use jax.numpy"),
        ({"x": tl.Select(["entropy"])}, "'policy/my_term' or 'value/my_term'"),
        ({"policy/value_loss": tl.Select(["entropy"])}, "both be logged as metrics/value_loss"),
        ({"policy/x": 0.1}, "must be a layer"),
        ([tl.Select(["entropy"])], "must be a dictionary"),
    ],
)
def test_a_term_that_cannot_work_is_refused(extra_losses, message):
    with pytest.raises(UsageError, match=message):
        make_small(PPOTrainer, extra_losses=extra_losses)


def test_a_trainer_without_a_critic_refuses_value_terms():
    with pytest.raises(UsageError, match=r"'value/x' of extra_metrics .* as in 'policy/my_term'\."):
        make_small(catalog.VPG, extra_metrics={"value/x": tl.Select(["rewards"])})
