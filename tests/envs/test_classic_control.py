"""Each twin against the environment that Gymnasium ships."""

import functools
from typing import NamedTuple

import gymnasium
import jax
import numpy as np
import pytest
from scipy import stats

from tests.layers.samples import KEY, assert_close
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.twins import TWINS

pytestmark = pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")

N_STEPS = 3000
for_each_twin = pytest.mark.parametrize("env_id", [x for x in TWINS if "popgym" not in x])


class Steps(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    next_states: np.ndarray
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray


def push_along(env, random):
    """Mostly pushes the way that things move, which builds up speed."""
    if random.random() < 0.2:
        return env.action_space.sample()
    is_forward = env.state[-1] > 0
    if isinstance(env.action_space, gymnasium.spaces.Box):
        return env.action_space.high if is_forward else env.action_space.low
    return is_forward * (env.action_space.n - 1)


def anywhere(env, random):
    if env.spec.name == "CartPole":
        return random.uniform(-1, 1, 4) * [2.4, 3, 0.2, 1]
    if env.spec.name == "Acrobot":
        return random.uniform(-1, 1, 4) * np.pi * [1, 1, 4, 9]
    if env.spec.name == "Pendulum":
        return random.uniform(-1, 1, 2) * [20, 8]
    return random.uniform([-1.2, -0.07], [0.6, 0.07])


@functools.cache
def original_steps(env_id):
    """Plays episodes from their real start, and in the second half short ones from anywhere."""
    env, random = gymnasium.make(env_id).unwrapped, np.random.default_rng(0)
    env.reset(seed=0)
    env.action_space.seed(0)
    steps, max_steps = [], gymnasium.spec(env_id).max_episode_steps
    for t in range(N_STEPS):
        if t > N_STEPS / 2 and t % 5 == 0:
            env.state = anywhere(env, random)
        # Both must start from the very same numbers.
        state = np.float32(env.state)
        env.state = np.float64(state)
        action = push_along(env, random)
        observation, reward, terminated, _, _ = env.step(action)
        steps.append((state, action, np.array(env.state), observation, reward, terminated))
        if terminated or (t + 1) % max_steps == 0:
            env.reset()
    return Steps(*map(np.array, zip(*steps, strict=True)))


@for_each_twin
def test_steps_are_those_of_the_original(env_id):
    original = original_steps(env_id)
    step = jax.jit(jax.vmap(TWINS[env_id]().step, (0, 0, None)))
    *actual, terminated = step(original.states, original.actions, KEY)
    np.testing.assert_array_equal(terminated, original.terminated)
    expected = [original.next_states, original.observations, original.rewards]
    # Near its speed limits, one step of the acrobot magnifies float32 rounding.
    assert_close(actual, expected, 1e-4 if env_id == "Acrobot-v1" else 1e-5)


@pytest.mark.parametrize(
    ("env_id", "limits"),
    [
        ("CartPole-v1", {0: (-2.4, 2.4), 2: (-0.21, 0.21)}),
        ("Acrobot-v1", {2: (-4 * np.pi, 4 * np.pi), 3: (-9 * np.pi, 9 * np.pi)}),
        ("Pendulum-v1", {0: (-np.pi, np.pi), 1: (-8, 8)}),
        ("MountainCar-v0", {0: (-1.2, 0.6), 1: (-0.07, 0.07)}),
        ("MountainCarContinuous-v0", {0: (-1.2, 0.6), 1: (-0.07, 0.07)}),
    ],
)
def test_the_compared_steps_reach_terminations_walls_and_speed_limits(env_id, limits):
    original = original_steps(env_id)
    assert original.terminated.any() == (env_id != "Pendulum-v1")
    for index, (low, high) in limits.items():
        assert original.next_states[:, index].min() <= low + 1e-6
        assert original.next_states[:, index].max() >= high - 1e-6


@for_each_twin
def test_spaces_and_time_limits_are_those_of_the_original(env_id):
    task, original = RLTask(env_id, backend="jax"), gymnasium.make(env_id)
    assert task.jax_env.observation_space == original.observation_space
    assert task.jax_env.action_space == original.action_space
    assert task.max_steps == original.spec.max_episode_steps
    if env_id != "CartPole-v0":  # Its twin is that of the later version.
        assert task.jax_env.max_steps == task.max_steps


@for_each_twin
def test_episodes_start_as_in_the_original(env_id):
    env = gymnasium.make(env_id).unwrapped
    env.reset(seed=0)
    theirs = np.array([np.concatenate([env.reset()[0], env.state]) for _ in range(4000)])
    reset = jax.jit(lambda key: jax.vmap(TWINS[env_id]().reset)(jax.random.split(key, 4000)))
    ours = np.concatenate(reset(KEY)[::-1], axis=1)
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-6
    # Marginals would miss one random number used for several coordinates.
    varies = theirs.std(axis=0) > 0
    correlations = [np.corrcoef(starts[:, varies].T) for starts in (ours, theirs)]
    np.testing.assert_allclose(*correlations, atol=0.15)
    for extreme in (np.min, np.max):
        distances = np.abs(extreme(ours, axis=0) - extreme(theirs, axis=0))
        assert (distances <= 0.01 * np.ptp(theirs, axis=0)).all()
