"""Each trainer and each setting gives the weights and the logs that the equations do."""

import functools

import gymnasium
import numpy as np
import optax
import pytest

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.slow_trainer import SlowTrainer, Step
from trax_rl_ext import layers as tl
from trax_rl_ext import trainers

pytestmark = pytest.mark.integration

GAMMA, RATE, MOMENTUM, N_STEPS, N_ENVS, TIME_LIMIT = 0.8, 0.1, 0.5, 3, 3, 4
EPISODES = {"n_trajectories_per_epoch": N_ENVS}
COUNTERS = {"rl/n_interactions", "rl/n_epochs", "rl/n_trajectories", "rl/n_interactions_per_second"}


class Walk(gymnasium.Env):
    """Random observations, rewards and endings, of which it keeps a record."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, records):
        self.record = []
        records.append(self.record)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._move(), {}

    def step(self, action):
        before, after = self.observation, self._move()
        self.time += 1
        reward = float(1 + before[0] * action)
        terminated = self.np_random.random() < 0.25
        step = Step(np.float64(before), action, reward, after, terminated, self.time == TIME_LIMIT)
        self.record.append(step)
        return after, reward, terminated, False, {}

    def _move(self):
        self.observation = np.float32(self.np_random.normal((0.5, -0.3), (0.6, 0.4)))
        return self.observation


def matrices(trainer):
    """Tells the layers apart by their widths."""
    names = {3: "policy", 1: "value", 2: "body"}
    return {names[len(b)]: np.float64(np.vstack([w, b])) for w, b in trainer.weights.values()}


def compare(cls, **settings):
    """Trains both versions for three epochs, and returns the trainer."""
    records = []
    task = rl.RLTask(lambda: Walk(records), gamma=GAMMA, n_envs=N_ENVS, max_steps=TIME_LIMIT)
    own = {"n_interactions_per_epoch": 7 * N_ENVS} if EPISODES.keys() - settings.keys() else {}
    if "advantage_estimator" in settings:
        own["advantage_estimator"] = getattr(rl.advantages, settings["advantage_estimator"])
    sgd = rl.optimizers.Optimizer(functools.partial(optax.sgd, momentum=MOMENTUM), RATE)
    steps = {"optimizer": sgd, "batch_size": None, "train_steps_per_epoch": N_STEPS}
    trainer = catalog.make(cls, task, **settings | own | steps)

    algorithm = "VPG" if cls is catalog.VPG else cls.__name__[:3]
    told = {k: v for k, v in settings.items() if hasattr(SlowTrainer, k)}
    told |= {
        k: getattr(trainer, k) for k in ("entropy_coeff", "n_replay_epochs") if hasattr(cls, k)
    }
    slow = SlowTrainer(
        algorithm, catalog.is_joint(cls), matrices(trainer), GAMMA, RATE, MOMENTUM, N_STEPS, **told
    )
    n_steps = n_episodes = 0
    for _ in range(3):
        catalog.train(trainer)
        rows = [list(record) for record in records if record]
        for record in records:
            record.clear()
        expected = slow.learn(rows)
        logged = {tag: catalog.latest(trainer, tag) for tag in trainer.history.keys() - COUNTERS}
        assert logged == pytest.approx(expected, rel=2e-3, abs=1e-4)
        for name, matrix in matrices(trainer).items():
            np.testing.assert_allclose(matrix, slow.weights[name], atol=1e-4, err_msg=name)
        n_steps += sum(map(len, rows))
        n_episodes += sum(step.terminated or step.truncated for row in rows for step in row)
    assert trainer.n_interactions == n_steps
    assert catalog.latest(trainer, "rl/n_trajectories") == n_episodes
    if cls is not catalog.VPG:
        observation = np.array([0.2, -0.7])
        expected = slow.value(observation) * slow.reward_scale
        assert trainer.values([observation]) == pytest.approx([expected], rel=1e-3, abs=1e-3)
    return trainer


def body():
    return [tl.Dense(2), tl.Tanh()]


@catalog.for_each(catalog.ON_STORED_ACTIONS, quick=catalog.FAMILIES)
def test_fixed_steps_with_default_settings(cls):
    compare(cls)


@catalog.for_each(catalog.ON_STORED_ACTIONS)
def test_padded_episodes_with_every_scale_changed(cls):
    settings = {
        "max_slice_length": 3,
        "normalize_observations": True,
        "advantage_normalization_epsilon": 0.5,
    }
    if cls is not catalog.VPG:
        settings |= {"normalize_rewards": True, "scale_value_targets": True, "value_clip": 0.1}
    particular = {
        "entropy_coeff": 0.3,
        "epsilon": 0.02,
        "value_loss_coeff": 0.7,
        "beta": 0.5,
        "w_max": 1.5,
    }
    settings |= {name: value for name, value in particular.items() if hasattr(cls, name)}
    trainer = compare(cls, **EPISODES, **settings)
    assert trainer.n_interactions < 3 * N_ENVS * TIME_LIMIT, "there was no padding"


@catalog.for_each([trainers.AWRTrainer, trainers.AWRJointTrainer])
def test_replay_forgets_the_oldest_epoch_and_raw_advantages_set_the_weights(cls):
    compare(cls, n_replay_epochs=2, advantage_normalization=False)


@pytest.mark.parametrize(
    ("cls", "estimator", "length", "added"),
    [
        (trainers.A2CTrainer, "td_k", 1, 2),
        (trainers.A2CTrainer, "td_lambda", 2, 1),
        (trainers.A2CTrainer, "monte_carlo", 2, 0),
        (trainers.A2CJointTrainer, "td_k", 3, 0),
        (trainers.A2CJointTrainer, "td_lambda", 3, 2),
    ],
)
def test_estimators_see_their_slice_and_the_added_steps(cls, estimator, length, added):
    compare(
        cls,
        advantage_estimator=estimator,
        max_slice_length=length,
        added_policy_slice_length=added,
        advantage_normalization=False,
    )


@pytest.mark.parametrize("share_optimizer_state", [False, True])
def test_both_updates_train_a_shared_layer(share_optimizer_state):
    sharing = {"n_shared_layers": 1, "share_optimizer_state": share_optimizer_state}
    trainer = compare(trainers.PPOTrainer, body=body, **sharing)
    assert len(trainer.weights) == 3


def test_both_losses_train_a_joint_body():
    compare(trainers.PPOJointTrainer, body=body)


@catalog.for_each([trainers.PPOTrainer, trainers.PPOJointTrainer])
def test_the_kl_is_tested_before_each_step_and_a_skipped_step_moves_no_slot(cls):
    trainer = compare(cls, target_kl=1e-7)
    counts = trainer.history[f"training/{catalog.policy_update(cls)}/steps_per_epoch"]
    assert [count for _, count in counts] == [1, 1, 1]
