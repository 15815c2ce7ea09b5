"""Subprocess workers and envpool."""

import contextlib
import importlib
import os

import gin
import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import MAML, VPG, have_same_weights, latest, make_small, summary, train
from trax_rl_ext.envs import pools
from trax_rl_ext.envs.workers import Workers
from trax_rl_ext.errors import UsageError, WorkerError

pytestmark = pytest.mark.integration

SINGLE_TASK = [cls for cls in catalog.TRAINERS if cls is not MAML]


def env_for(cls):
    return "Pendulum-v1" if cls in catalog.CONTINUOUS else "CartPole-v1"


@gin.configurable
def scale_rewards(env, factor=1.0):
    return gymnasium.wrappers.TransformReward(env, lambda reward: factor * reward)


@catalog.for_each(SINGLE_TASK, quick=[VPG])
def test_workers_change_nothing_and_end_with_the_trainer(cls):
    gin.parse_config("scale_rewards.factor = -3.0")
    others = psutil.Process().children()
    settings = (
        {"n_interactions_per_epoch": None, "n_trajectories_per_epoch": 5} if cls is VPG else {}
    )
    alone, shared = (
        train(make_small(cls, task, **settings), 3)
        for task in (
            rl.RLTask(env_for(cls), n_envs=4, max_steps=15, wrappers=[scale_rewards], n_workers=n)
            for n in (0, 2)
        )
    )
    assert have_same_weights(alone, shared)
    assert alone.history["rl/avg_return"] == shared.history["rl/avg_return"]
    workers = [
        x for x in psutil.Process().children() if x not in others and "popen" in str(x.cmdline())
    ]
    shared.close()
    assert [worker.is_running() for worker in workers] == [False, False]


def test_a_worker_gets_the_bindings_of_a_module_that_only_the_id_names(tmp_path, monkeypatch):
    (tmp_path / "my_envs.py").write_text(
        "import gin, gymnasium\n"
        "@gin.configurable\n"
        "def make(pay=0.0):\n"
        "    env = gymnasium.make('Pendulum-v1').unwrapped\n"
        "    return gymnasium.wrappers.TransformReward(env, lambda _: pay)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", EnvSpec("Mine-v0", "my_envs:make"))
    importlib.import_module("my_envs")
    gin.parse_config("my_envs.make.pay = 7.0")
    with contextlib.closing(Workers(rl.RLTask("Mine-v0"), n_envs=1, n_workers=1)) as pool:
        pool.reset(np.arange(1), np.arange(1))
        assert pool.step(np.arange(1), np.zeros((1, 1))).rewards.tolist() == [7]


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda _: 1 / 0, "(?s)raised in a worker.*ZeroDivisionError"),
        pytest.param(lambda _: os._exit(1), "process has died", marks=pytest.mark.slow),
    ],
)
def test_a_worker_that_fails_is_named(fail, message):
    wrappers = [lambda env: gymnasium.wrappers.TransformReward(env, fail)]
    trainer = make_small(VPG, rl.RLTask("CartPole-v1", n_envs=2, wrappers=wrappers, n_workers=1))
    with pytest.raises(WorkerError, match=message):
        train(trainer)
    trainer.close()


def test_envpool_steps_as_gymnasium_does_and_keeps_the_last_observation():
    task = rl.RLTask("CartPole-v1", backend="envpool", max_steps=11)
    pool, twin = pools.in_this_process(task, 3), gymnasium.make("CartPole-v1").unwrapped
    (starts,) = pool.reset(np.arange(3), np.array([1, 2, 1])).columns
    assert starts[0].tolist() == starts[2].tolist() != starts[1].tolist()
    for index, actions in [(0, [0, 1] * 6), (1, [1] * 11)]:
        twin.reset()
        twin.state = starts[index].astype(float)
        for count, action in enumerate(actions, start=1):
            ours = pool.step(np.array([index]), np.array([action]))
            observation, reward, terminated, _, _ = twin.step(action)
            np.testing.assert_allclose(ours.columns[0][0], observation, atol=1e-4)
            assert (*ours.rewards, *ours.terminated, *ours.truncated) == (
                reward,
                terminated,
                count == 11,
            )
            if terminated or count == 11:
                break
        assert terminated == (index == 1)


@catalog.for_each(catalog.TRAINERS, quick=[VPG])
def test_every_trainer_runs_on_envpool_repeatably(cls, tmp_path):
    task = rl.RLTask(env_for(cls), backend="envpool", n_envs=4, max_steps=12)
    first, second = (train(make_small(cls, task, output_dir=x), 3) for x in (tmp_path, None))
    assert have_same_weights(first, second)
    assert summary(tmp_path)["backend"] == "envpool"
    assert 8 <= latest(first, "rl/avg_episode_length") <= 12


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "CartPol-v1"}, "Did you mean 'CartPole-v1'"),
        ({"env": "CartPole-v1", "env_kwargs": {"g": 1}}, "env_kwargs do not suit envpool's"),
        ({"env": "CartPole-v1", "wrappers": [scale_rewards]}, "neither wrappers nor workers"),
    ],
)
def test_what_envpool_cannot_do_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        rl.RLTask(backend="envpool", **settings)
