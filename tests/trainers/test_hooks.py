"""Subclasses, written as Trax's users write them."""

import jax.numpy as jnp
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.reference import assert_matches, for_each_case
from tests.trainers.catalog import latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext import trainers
from trax_rl_ext.errors import UsageError

pytestmark = pytest.mark.integration


def mean(values, mask):
    return jnp.sum(values * mask) / jnp.sum(mask)


class ContraryGivenLogProbs(trainers.AdvantageBasedActorCriticTrainer):
    on_policy = True

    @property
    def policy_loss_given_log_probs(self):
        def loss(log_probs, advantages, old_log_probs, mask):
            return mean(log_probs * advantages, mask)

        return tl.Fn("Contrary", loss)


class ContraryLoss(trainers.ActorCriticTrainer):
    on_policy = False

    @property
    def policy_loss(self):
        def loss(dist_inputs, actions, advantages, old_dist_inputs, mask):
            return mean(self._policy_dist.log_prob(dist_inputs, actions) * advantages, mask)

        return tl.Fn("Contrary", loss)


class ContraryInputs(trainers.PPOTrainer):
    def policy_inputs(self, trajectory, values):
        observations, actions, advantages, *rest = super().policy_inputs(trajectory, values)
        return (observations, actions, -advantages, *rest)


class OwnInputsAndLoss(trainers.ActorCriticTrainer):
    on_policy = True

    def policy_inputs(self, trajectory, values):
        return trajectory.observations, trajectory.actions, trajectory.returns - values

    @property
    def policy_loss(self):
        weigh = tl.Fn("Weigh", lambda log_probs, weights: log_probs * weights)
        return tl.Serial(self._policy_dist.LogProb(), weigh)


class ContraryJoint(trainers.A2CJointTrainer):
    @property
    def joint_loss(self):
        def loss(dist_inputs, values, returns, dones, rewards, actions, old_log_probs, mask):
            return mean(self._policy_dist.log_prob(dist_inputs, actions) * rewards[..., 0], mask)

        return tl.Fn("Contrary", loss)


@pytest.mark.parametrize(
    "cls",
    [ContraryGivenLogProbs, ContraryLoss, ContraryInputs, OwnInputsAndLoss, ContraryJoint],
)
def test_a_hook_that_flips_the_sign_learns_the_worst_actions(cls):
    trainer = make_small(cls, probes.rooms_task(), optimizer=rl.optimizers.Adam(0.05))
    policy = train(trainer, 40).to_policy()
    assert [policy.act(probes.room(name)) for name in ("pick_0", "pick_1")] == [1, 0]


def test_policy_metrics_are_logged_from_the_stack_of_the_loss():
    class Watched(trainers.AWRTrainer):
        def __init__(self, task, factor=1, **settings):
            self.factor = factor
            super().__init__(task, **settings)

        @property
        def policy_metrics(self):
            scaled = tl.Serial(tl.Select([2]), tl.Scale(self.factor))
            return {**super().policy_metrics, "policy_loss": self.policy_loss, "scaled": scaled}

    trainer = train(make_small(Watched, factor=3.0))
    expected = 3 * latest(trainer, "metrics/advantage_mean")
    assert latest(trainer, "metrics/scaled") == pytest.approx(expected)


@for_each_case("policy_metric")
def test_advantage_metrics_read_the_advantages_and_not_the_actions(case):
    names = ("dist_inputs", "actions", "advantages", "old_dist_inputs", "mask")
    metric = make_small(trainers.A2CTrainer).policy_metrics[case["params"]["metric"]]
    stack = tuple(np.array(case["inputs"][name]) for name in names)
    assert_matches(metric(stack), case["expected"])


@pytest.mark.parametrize(
    ("base", "hook"),
    [
        (trainers.ActorCriticTrainer, "policy_loss"),
        (trainers.AdvantageBasedActorCriticTrainer, "policy_loss_given_log_probs"),
        (trainers.ActorCriticJointTrainer, "joint_loss"),
    ],
)
def test_a_missing_hook_raises(base, hook):
    with pytest.raises(NotImplementedError, match=f"Mine must define {hook}"):
        make_small(type("Mine", (base,), {"on_policy": True}))


NUMPY_SUM = tl.Fn("Sum", lambda x: np.sum(np.asarray(x)))


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (ContraryLoss, {"on_policy": None}, "Mine must set on_policy"),
        (ContraryLoss, {"policy_loss": NUMPY_SUM}, r"Mine\.policy_loss: .*Use jax\.numpy"),
        (ContraryJoint, {"joint_loss": NUMPY_SUM}, r"Mine\.joint_loss: .*Use jax\.numpy"),
        (
            trainers.A2CTrainer,
            {"policy_loss_given_log_probs": NUMPY_SUM},
            r"(?s)Use jax\.numpy.*inside policy_loss_given_log_probs",
        ),
        (
            trainers.A2CTrainer,
            {"policy_metrics": {"x": NUMPY_SUM}},
            r"Mine\.policy_metrics\['x'\]: .*Use jax\.numpy",
        ),
        (
            trainers.A2CTrainer,
            {"policy_inputs": lambda self, trajectory, values: np.asarray(values)},
            r"Mine\.policy_inputs failed: .*Use jax\.numpy",
        ),
        (
            trainers.A2CTrainer,
            {"policy_inputs": lambda self, trajectory, values: (trajectory.observation, values)},
            r"must return \(observations, actions, advantages, old_dist_inputs, mask\)",
        ),
        (trainers.A2CTrainer, {"policy_loss": 3}, r"Mine\.policy_loss must return a layer"),
        (trainers.A2CTrainer, {"joint_loss": NUMPY_SUM}, r"Mine\.joint_loss would have no effect"),
        (trainers.PPOJointTrainer, {"policy_loss": NUMPY_SUM}, "Override joint_loss"),
        (trainers.A2CTrainer, {"train_epoch": lambda self: None}, "would have no effect"),
    ],
)
def test_a_hook_that_cannot_work_is_named(base, members, message):
    with pytest.raises(UsageError, match=message):
        make_small(type("Mine", (base,), members))
