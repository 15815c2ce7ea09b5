"""With its defaults, a trainer normalises the numbers of a Gymnasium task that are far from 1."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import for_each, have_same_weights, make_small, train
from trax_rl_ext.compat.task import TraxTask
from trax_rl_ext.envs.scales import UnusualScales, unusual_scales

PPO, SAC = rl.trainers.PPOTrainer, rl.trainers.SACTrainer
WITH_BOX = [cls for cls in catalog.TRAINERS if cls not in catalog.Q_NETWORKS]


class Aim(gymnasium.Env):
    """Shows a target from −1 to 1 in other units, and charges for the square of the miss."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(100, 500, (1,))

    def __init__(self, unit=1.0, offset=0.0, pay=1.0):
        self.unit, self.offset, self.pay = unit, offset, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.uniform(-0.8, 0.8)
        return np.float32([self.offset + self.unit * self.target]), {}

    def step(self, action):
        reward = -self.pay * ((action[0] - 300) / 200 - self.target) ** 2
        return self.reset()[0], reward, True, False, {}


def task(**scales):
    return rl.RLTask(functools.partial(Aim, **scales), n_envs=4, max_steps=1)


HUGE, TINY = {"unit": 1e3, "offset": 1e4, "pay": 1e5}, {"unit": 1e-4, "pay": 1e-4}


@pytest.mark.parametrize(
    ("scales", "expected"),
    [
        ({}, (False, False)),
        ({"unit": 0.0, "pay": 0.0}, (False, False)),
        ({"offset": 1e3}, (True, False)),
        ({"unit": 1e-4}, (True, False)),
        ({"pay": 1e4}, (False, True)),
        ({"pay": 1e-4}, (False, True)),
        ({"unit": np.nan, "pay": np.nan}, (False, False)),
    ],
    ids=str,
)
def test_what_counts_as_unusual(scales, expected):
    assert unusual_scales(functools.partial(Aim, **scales)) == expected


def test_only_vectors_of_floats_count():
    def with_more(unit):
        parts = {"aim": Aim.observation_space, "count": Discrete(999), "map": Box(0, 255, (4, 4))}
        more = {"count": 998, "map": np.full((4, 4), 255, np.float32)}
        return gymnasium.wrappers.TransformObservation(
            Aim(unit), lambda x: {"aim": x, **more}, Dict(parts)
        )

    assert not unusual_scales(lambda: with_more(1.0)).observations
    assert unusual_scales(lambda: with_more(1e3)).observations


@pytest.mark.parametrize(
    "name", ["BipedalWalker-v3", "HalfCheetah-v5", "LunarLanderContinuous-v3", "Pendulum-v1"]
)
def test_the_common_tasks_are_usual(name):
    assert unusual_scales(lambda: gymnasium.make(name)) == UnusualScales()


@for_each(WITH_BOX, quick=[PPO, SAC])
def test_a_trainer_normalises_what_is_unusual_and_says_so(cls, caplog):
    settings = make_small(cls, task(**HUGE)).settings
    assert settings[f"{cls.__name__}.normalize_observations"] is True
    assert settings.get(f"{cls.__name__}.normalize_rewards", True) is True
    assert "The observations of Aim are far from 1 in scale" in caplog.text


def test_a_setting_a_normalising_wrapper_and_traxs_task_are_left_alone():
    def chosen(task, **settings):
        trainer = make_small(PPO, task, **settings)
        return trainer.normalize_observations, trainer.normalize_rewards

    huge, wrappers = functools.partial(Aim, **HUGE), [gymnasium.wrappers.NormalizeReward]
    assert chosen(task()) == (False, False)
    assert chosen(task(**HUGE), normalize_observations=False) == (False, True)
    assert chosen(rl.RLTask(huge, wrappers=wrappers)) == (True, False)
    assert chosen(TraxTask(huge)) == (False, False)


@pytest.mark.integration
@for_each(catalog.REPLAY, quick=[SAC])
def test_replay_learns_in_units_of_the_usual_return_and_gives_values_in_raw_ones(cls):
    def trained(pay):
        env = Aim(pay=pay)
        if cls is catalog.DQN:
            env = gymnasium.wrappers.TransformAction(env, lambda x: [100 + 400 * x], Discrete(2))
        return train(make_small(cls, rl.RLTask(env, n_envs=4), normalize_rewards=True), 3)

    plain, scaled = trained(1.0), trained(1024.0)  # A power of 2 changes no rounding.
    assert have_same_weights(plain, scaled)
    np.testing.assert_allclose(scaled.values([[0.5]]), 1024 * plain.values([[0.5]]), rtol=1e-6)
    rewards = scaled.sample_fields("value")["n_step_rewards"]
    assert 0.3 < np.sqrt(np.mean(rewards**2)) < 3


@pytest.mark.integration
@for_each([PPO, SAC])
def test_a_stored_run_keeps_its_choice_and_so_does_one_that_starts_from_it(cls, tmp_path):
    make = functools.partial(make_small, cls, task(**HUGE))
    raw = {"normalize_observations": False, "normalize_rewards": False}
    for name, settings in {"raw": raw, "normalised": {}}.items():
        stored = train(make(output_dir=tmp_path / name, **settings), 2)
        for later in (make(output_dir=tmp_path / name), make(init_from=tmp_path / name)):
            assert later.normalize_observations is later.normalize_rewards is (not settings)
            seen = Aim(**HUGE).reset(seed=0)[0]
            assert later.to_policy().act(seen) == stored.to_policy().act(seen)


@pytest.mark.integration
@pytest.mark.parametrize("scales", [HUGE, TINY], ids=["huge", "tiny"])
@for_each([PPO, SAC, rl.trainers.TD3Trainer], quick=[PPO, SAC])
def test_the_defaults_learn_at_any_scale(cls, scales):
    trainer = cls(task(**scales))
    trainer.run(n_interactions=10_000 if cls is PPO else 3000)
    # Ignoring the target costs 0.21 at best.
    assert trainer.evaluate(100).mean() / scales["pay"] > -0.03
