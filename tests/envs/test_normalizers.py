"""Gymnasium's `NormalizeObservation` and `NormalizeReward`."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

import trax_rl_ext as rl
from tests.envs.samples import Counter, first_step_of_pool
from tests.trainers.catalog import VPG, make_small, train
from trax_rl_ext.core.host_envs import HostEnvs
from trax_rl_ext.errors import UsageError


class Side(gymnasium.Env):
    """Shows 100 ± 1, and pays for naming the side."""

    observation_space = gymnasium.spaces.Box(0, 200, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return np.float32([99 + 2 * self.side]), {}

    def step(self, action):
        return np.float32([100]), float(action == self.side), True, False, {}


def clipped(env, bound=10):
    return wrappers.TransformObservation(env, lambda x: np.clip(x, -bound, bound), None)


def test_statistics_of_observations_reach_evaluation_and_the_saved_policy(tmp_path):
    task = rl.RLTask(Side, n_envs=4, wrappers=[NormalizeObservation])
    rates = rl.lr_schedules.linear_decay(0.2, 1000)
    trainer = train(make_small(VPG, task, output_dir=tmp_path, lr_schedule=rates), 30)
    assert trainer.evaluate(16).mean() == 1
    assert [rl.load_policy(tmp_path).act([x]) for x in (99, 101)] == [0, 1]


@pytest.mark.parametrize(
    ("env", "around"),
    [
        (NormalizeObservation(Counter(50)), []),
        (lambda: NormalizeObservation(Counter(50)), [wrappers.RecordEpisodeStatistics]),
        (Counter(50), [NormalizeObservation, clipped, NormalizeReward]),
        (Counter(50), [NormalizeObservation, lambda x: wrappers.FrameStackObservation(x, 2)]),
    ],
)
def test_the_policy_takes_over_wherever_the_wrapper_sits(env, around):
    task = rl.RLTask(env, wrappers=around, max_steps=5)
    assert task.normalizes_observations
    assert first_step_of_pool(task).columns[0].ravel()[-1] == 50


def test_frozen_statistics_stay_in_the_environment():
    env = NormalizeObservation(Counter(50))
    env.obs_rms.mean[:], env.update_running_mean = 20, False
    task = rl.RLTask(env)
    assert not task.normalizes_observations
    assert first_step_of_pool(task).columns[0].item() == 30


@pytest.mark.parametrize(
    "above", [functools.partial(clipped, bound=5), lambda x: wrappers.MaxAndSkipObservation(x, 2)]
)
def test_a_wrapper_that_reads_normalised_observations_is_refused(above):
    with pytest.raises(UsageError, match=r"may depend on .* normalize_observations = True"):
        rl.RLTask(Counter, wrappers=[NormalizeObservation, above])


def test_returns_are_logged_beneath_a_reward_normaliser_inside_the_environment():
    task = rl.RLTask(lambda: NormalizeReward(wrappers.TransformReward(Counter(), lambda x: 3 * x)))
    step = first_step_of_pool(task)
    assert task.has_own_rewards
    assert step.own_rewards.item() == 3 != step.rewards.item()


def test_new_environments_go_on_from_the_statistics_of_rewards():
    task = rl.RLTask(Counter, wrappers=[functools.partial(NormalizeReward, gamma=0.5)])

    def play(envs, n_steps):
        envs.reset(np.arange(2))
        return [envs.step(np.zeros(2, int), np.ones(2, bool)).rewards[1] for _ in range(n_steps)]

    first, blank, restored = (HostEnvs.for_training(task, 2, 0) for _ in range(3))
    rewards = play(first, 200)
    blank.restore_reward_statistics(np.zeros((2, 1, 3)))
    assert play(blank, 3) == rewards[:3]
    restored.restore_reward_statistics(first.reward_statistics())
    np.testing.assert_array_equal(restored.reward_statistics(), first.reward_statistics())
    assert play(restored, 1)[0] == pytest.approx(rewards[-1], rel=0.5)
    assert rewards[0] > 5 * rewards[-1]


def test_a_resumed_run_scales_rewards_as_it_did(tmp_path):
    task = rl.RLTask(Side, n_envs=4, wrappers=[NormalizeReward])
    for n_steps in (16, 32):
        trainer = train(make_small(VPG, task, output_dir=tmp_path))
        counts = trainer._driver.rollout.envs.reward_statistics()[:, 0, 2]
        assert counts.tolist() == pytest.approx([n_steps] * 4, abs=0.01)


class Centred(gymnasium.ObservationWrapper):
    """Subtracts a running mean."""

    def __init__(self, env, forgets=False, noise=None):
        super().__init__(env)
        self.mean, self.forgets, self.noise = 0.0, forgets, noise

    def reset(self, **arguments):
        self.mean = 0.0 if self.forgets else self.mean
        return super().reset(**arguments)

    def observation(self, observation):
        self.mean += 0.01 * (observation - self.mean)
        return np.float32(observation - self.mean + (self.noise() if self.noise else 0))


class Scaled(gymnasium.Wrapper):
    """Divides by the mean observation so far."""

    def __init__(self, env):
        super().__init__(env)
        self.mean = 1.0

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.mean += 0.01 * (observation.item() - self.mean)
        return np.float32(observation / self.mean), *rest


@pytest.mark.parametrize(
    ("env", "around"), [(Side, [Centred]), (Centred(Side()), [clipped]), (Side, [Scaled])]
)
def test_running_statistics_in_the_users_own_wrapper_are_refused(env, around):
    with pytest.raises(UsageError, match=r"what (Centred|Scaled) gives depends on earlier ep"):
        rl.RLTask(env, wrappers=around)


def test_a_wrapper_that_forgets_each_episode_passes_with_its_state_untouched():
    for noise in (None, lambda: np.random.default_rng().normal()):
        task = rl.RLTask(Centred(Side(), forgets=True, noise=noise))
        assert task.make_env().mean == 0


def test_a_wrapper_without_statistics_sees_no_made_up_steps():
    seen = []

    class Logging(gymnasium.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.every = 1

        def step(self, action):
            seen.append(action)
            return super().step(action)

    rl.RLTask(Side, wrappers=[Logging])
    assert not seen
