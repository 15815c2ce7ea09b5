"""Environments written for the old Gym."""

import gym
import gymnasium
import numpy as np
import pytest

import trax_rl_ext as rl
from trax_rl_ext.compat.agents import PolicyGradient
from trax_rl_ext.compat.old_gym import gymnasium_space
from trax_rl_ext.compat.task import TraxTask

pytestmark = pytest.mark.integration


class Plain:
    """Pays for action 1, for three steps. It has no base class and no `seed`."""

    max_steps = 3  # As a JAX environment has.
    observation_space = gym.spaces.Box(0, 3, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self):
        self.time = 0
        return np.zeros(1)

    def step(self, action):
        self.time += 1
        return np.array([self.time]), float(action), self.time == 3, {}


class OfGym(Plain, gym.Env):
    pass


class OfGymnasium(Plain, gymnasium.Env):
    pass


gym.register("OldStyle-v0", OfGym, max_episode_steps=2)


@pytest.mark.parametrize(
    ("env", "n_steps"), [(Plain(), 3), (OfGym, 3), (OfGymnasium(), 3), ("OldStyle-v0", 2)]
)
def test_each_kind_trains(env, n_steps):
    agent = PolicyGradient(
        TraxTask(env, max_steps=5), lr_schedule=lambda step: 0.02, n_trajectories_per_epoch=16
    )
    agent.run(10, show_progress=False)
    assert agent.avg_returns[0] < 0.8 * n_steps < agent.avg_returns[-1]
    assert agent.n_interactions == 10 * 16 * n_steps


def test_a_time_limit_is_told_from_an_end_and_the_seed_is_passed_on():
    class Limited(Plain):
        def seed(self, seed):
            self.seeded = seed

        def step(self, action):
            return np.zeros(1), 0.0, True, {"TimeLimit.truncated": bool(action)}

    env = rl.compat.from_old_gym(old := Limited())
    env.reset(seed=7)
    assert (old.seeded, env.step(0)[2:4], env.step(1)[2:4]) == (7, (True, False), (False, True))


def test_spaces_are_converted():
    def nest(spaces):
        parts = spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2), spaces.Discrete(3, start=1)
        return spaces.Dict({"a": spaces.Tuple(parts), "b": spaces.Box(0, 9, (2,), np.uint8)})

    assert gymnasium_space(nest(gym.spaces)) == nest(gymnasium.spaces)


@pytest.mark.parametrize(
    ("retired", "name"), [("LunarLander-v2", "LunarLander"), ("DM-HalfCheetah-v2", "HalfCheetah")]
)
def test_retired_ids_are_replaced_with_a_notice(retired, name, caplog):
    today = TraxTask(retired).env_name
    assert today.startswith(f"{name}-v")
    assert f"{retired} is retired. This is {today}" in caplog.text
