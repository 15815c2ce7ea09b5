"""Resets, rewards and evaluation. The values at episodes' ends are in `test_probes.py`."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import DQN, VPG, latest, make_small, train
from trax_rl_ext import layers as tl

pytestmark = pytest.mark.integration


class Counter(gymnasium.Env):
    """Counts to 3 in one array, which it reuses. Each step pays the new count."""

    observation_space = Box(0, 3, (1,))

    def __init__(self, action_space=probes.TWO_ACTIONS):
        self.action_space, self.count = action_space, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, self.count[0], self.count[0] == 3, False, {}


def transitions_of_a_vector_env(mode):
    envs, found = SyncVectorEnv([Counter], autoreset_mode=mode), []
    before, is_over = envs.reset()[0], False
    while len(found) < 8:
        after, rewards, terminated, _, info = envs.step([0])
        if not (is_over and mode is AutoresetMode.NEXT_STEP):
            found.append([before.item(), rewards.item(), info.get("final_obs", after)[0].item()])
        before, is_over = after, terminated[0]
        if is_over and mode is AutoresetMode.DISABLED:
            before = envs.reset(options={"reset_mask": terminated})[0]
    return found


@pytest.mark.parametrize("wrappers", [[], [gymnasium.wrappers.Autoreset]])
def test_transitions_are_copies_and_those_of_every_mode_of_autoreset(wrappers):
    spy = catalog.Spy("observations", "rewards", "next_observations")
    task = rl.RLTask(Counter, n_envs=1, wrappers=wrappers)
    trainer = make_small(
        VPG,
        task,
        n_interactions_per_epoch=8,
        batch_size=None,
        extra_metrics={"policy/x": spy.layer},
    )
    assert train(trainer).n_interactions == 8
    ours = np.stack([column.ravel() for column in spy.batches[0].values()], axis=1).tolist()
    for mode in (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED):
        assert ours == transitions_of_a_vector_env(mode)
    # In this mode Gymnasium hands on the environment's own array, which the reset has cleared.
    same_step = transitions_of_a_vector_env(AutoresetMode.SAME_STEP)
    assert [step[:2] for step in ours] == [step[:2] for step in same_step]


def test_each_episode_environment_and_seed_draws_its_own_start():
    class Lottery(probes.OneState):
        def reset(self, key):
            return (), jax.random.uniform(key, (1,))

    spy = catalog.Spy("observations")
    for seed in range(2):
        task, metrics = rl.RLTask(Lottery(terminates=True), n_envs=4), {"policy/spy": spy.layer}
        train(make_small(VPG, task, seed=seed, batch_size=None, extra_metrics=metrics), 2)
    starts = np.concatenate([x["observations"] for x in spy.batches if x["observations"].any()])
    assert len(np.unique(starts)) == starts.size == 2 * 2 * 64


def test_evaluation_plays_as_many_episodes_in_each_environment():
    lengths = iter([1, 1, 3, 1, 3])  # The first is the task's example.

    def make():
        return gymnasium.wrappers.TimeLimit(Counter(), next(lengths))

    trainer = make_small(VPG, rl.RLTask(make, n_envs=2))
    trainer.task.max_steps = 3
    assert trainer.evaluate(6).tolist() == [1, 6] * 3


@catalog.for_each([cls for cls in catalog.TRAINERS if cls is not catalog.MAML], quick=[VPG])
def test_no_return_is_logged_before_an_episode_has_ended(cls):
    env = probes.OneState()
    env.action_space = catalog.choice(cls)
    trainer = train(make_small(cls, rl.RLTask(env, max_steps=20, n_envs=4)), 2, report_every=1)
    assert trainer.history["rl/avg_return"] == [(128, 20)]


@catalog.for_each(catalog.TRAINERS, quick=[DQN])
def test_logged_returns_are_the_environments_own_and_learning_uses_the_wrapped(cls, tmp_path):
    class Twice(gymnasium.Wrapper):
        def step(self, action):
            result = self.env.step(action)
            return result if result[2] else self.env.step(action)

    clip = functools.partial(gymnasium.wrappers.ClipReward, max_reward=0.5)
    task = rl.RLTask(Counter(catalog.choice(cls)), max_steps=4, n_envs=4, wrappers=[Twice, clip])
    settings = {"normalize_rewards": True} if hasattr(cls, "normalize_rewards") else {}
    metrics = {"policy/reward": tl.Select(["rewards"])}
    trainer = make_small(cls, task, output_dir=tmp_path, extra_metrics=metrics, **settings)
    train(trainer, 2)
    assert latest(trainer, "rl/avg_return") == latest(trainer, "rl/eval_return") == 1 + 2 + 3
    assert latest(trainer, "metrics/reward") == 0.5
