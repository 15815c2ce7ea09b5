"""Copies, twins, workers and envpool play the environment that the user gave."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import gin
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.wrappers import ClipReward, NormalizeReward, TransformReward

from tests.envs.samples import Counter, first_step_of_pool
from trax_rl_ext import spaces
from trax_rl_ext.envs import RLTask, atari, pools
from trax_rl_ext.envs.twins import TWINS
from trax_rl_ext.envs.workers import Workers
from trax_rl_ext.errors import UsageError

ONE = np.arange(1)
STOCK = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"


def observations_of(env, n_steps=5):
    action = np.zeros(env.action_space.shape, env.action_space.dtype)[()]
    return np.array([env.reset(seed=0)[0], *(env.step(action)[0] for _ in range(n_steps))])


def change(env, path, value):
    *way, last = path.split(".")
    owner = env.unwrapped
    for name in way:
        owner = getattr(owner, name)
    setattr(owner, last, value)


@pytest.mark.parametrize("was_played", [False, True])
@pytest.mark.parametrize(
    ("env_id", "path", "value"),
    [
        ("LunarLander-v3", "gravity", -1.6),
        ("BipedalWalker-v3", "world.gravity", (0, -1.6)),
        ("Hopper-v5", "model.opt.gravity", [0, 0, -1.6]),
        ("Hopper-v5", "model.dof_damping", 9.0),
        ("Hopper-v5", "frame_skip", 2),
    ],
)
def test_a_copy_of_a_simulator_keeps_later_changes(env_id, path, value, was_played):
    env = gymnasium.make(env_id)
    if was_played:
        observations_of(env)
    change(env, path, value)
    task = RLTask(env)
    copied = observations_of(task.make_env())
    assert task.env_name in (env_id, type(env.unwrapped).__name__)
    fresh, changed = gymnasium.make(env_id), gymnasium.make(env_id)
    change(changed, path, value)
    np.testing.assert_array_equal(copied, observations_of(changed))
    assert not np.array_equal(copied, observations_of(fresh))


class Connected(Counter, EzPickle):
    """Has a handle of its own, and what cannot be copied."""

    handles = iter(range(10**6))

    def __init__(self):
        Counter.__init__(self)
        EzPickle.__init__(self)
        self.handle, self.lock, self.owner = next(self.handles), threading.Lock(), lambda: self


def test_each_copy_keeps_its_own_resources_even_inside_another_environment():
    env = Counter()
    env.inner = [Connected()]
    env.inner[0].stride = 7
    (copied,) = RLTask(env).make_env().inner
    assert (copied.stride, copied.owner()) == (7, copied)
    assert copied.handle != env.inner[0].handle


def test_a_change_that_cannot_be_carried_over_is_refused():
    env = Connected()
    env.stride = threading.Lock()
    with pytest.raises(UsageError, match=r"Cannot copy .* Pass a function"):
        RLTask(env)
    game = atari("pong").unwrapped
    game.ale.setFloat("repeat_action_probability", 0.5)
    with pytest.raises(UsageError, match="repeat_action_probability was changed"):
        RLTask(game)


class Heavy(CartPoleEnv):
    pass


@pytest.mark.parametrize(
    "spec",
    [
        {"entry_point": Heavy},
        {"entry_point": lambda: CartPoleEnv(sutton_barto_reward=True)},
        {"entry_point": STOCK, "kwargs": {"sutton_barto_reward": True}},
        {"entry_point": STOCK, "additional_wrappers": (ClipReward.wrapper_spec(max_reward=0),)},
        {"entry_point": "gymnasium.envs.classic_control.acrobot:AcrobotEnv"},
    ],
)
def test_an_id_that_was_registered_anew_has_no_twin(spec, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "CartPole-v1", EnvSpec("CartPole-v1", **spec))
    assert RLTask("CartPole-v1").backend == "gymnasium"
    with pytest.raises(UsageError, match="registered anew"):
        RLTask("CartPole-v1", backend="jax")


def test_every_original_has_its_twin_until_it_is_patched(monkeypatch):
    assert {RLTask(env_id).backend for env_id in TWINS} == {"jax"}
    monkeypatch.setattr(CartPoleEnv, "step", lambda self, action: None)
    assert RLTask("CartPole-v1").backend == "gymnasium"


@gin.configurable
def paying(env, pay=(), unused=None):
    return TransformReward(env, lambda _: sum(x() if callable(x) else x for x in pay))


@gin.configurable
def bonus(size=0):
    if size < 0:
        raise UsageError("A bonus is positive.")
    return size


def test_copies_are_made_in_the_scope_of_their_task():
    gin.parse_config("hard/paying.pay = [5]")
    with gin.config_scope("hard"):
        task = RLTask(Counter, wrappers=[paying])
    assert first_step_of_pool(task).rewards.item() == 5


class Parent(gymnasium.Wrapper):
    """Reports how the processes that it starts take `terminate`."""

    def step(self, action):
        if action:
            with gin.config_scope("broken"):
                bonus()
        program = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3)"])
        fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=(3,))
        fork.start()
        time.sleep(0.1)
        for child in (program, fork):
            child.terminate()
        fork.join()
        return *self.env.step(action)[:4], {"program": program.wait(), "fork": fork.exitcode}


def test_a_worker_plays_the_same_environment_and_its_simulators_can_be_ended():
    """One test, since a worker is slow to start."""
    gin.constant("SAMENESS_PAY", np.float32(20))
    gin.external_configurable(lambda: 4000, "unimportable_pay")
    gin.parse_config("paying.pay = [%SAMENESS_PAY, %more, @big/bonus(), @unimportable_pay]")
    gin.parse_config(["more = 1", "broken/bonus.size = -1"])
    gin.bind_parameter("big/bonus.size", np.int64(300))
    gin.bind_parameter("elsewhere/paying.unused", threading.Lock())
    env = Connected()
    env.stride = 7
    wrappers = [Parent, NormalizeReward, paying]
    task = RLTask(env, wrappers=wrappers, info_keys=["program", "fork"])
    with contextlib.closing(Workers(task, n_envs=1, n_workers=1)) as pool:
        pool.reset(ONE, ONE)
        pool.restore_reward_statistics(ONE, np.array([[[0, 1, 8]]]))
        step = pool.step(ONE, np.array([0]))
        assert (step.columns[0].item(), step.rewards.item()) == (7, 4321)
        assert step.infos.tolist() == [[-signal.SIGTERM] * 2]
        assert pool.reward_statistics(ONE)[0, 0, 2] == 9
        with pytest.raises(UsageError, match="A bonus is positive"):
            pool.step(ONE, np.array([1]))


def envpool_episode(env_id, action, **options):
    """Returns (length, terminated, truncated) of the second of two episodes alike."""
    task = RLTask(env_id, backend="envpool", **options)
    with contextlib.closing(pools.in_this_process(task, 1)) as pool:
        for seeds in (ONE, None):
            pool.reset(ONE, seeds)
            for length in range(1, 400):  # noqa: B007
                step = pool.step(ONE, np.array([action]))
                if step.terminated or step.truncated:
                    break
    return length, step.terminated.item(), step.truncated.item()


@pytest.mark.parametrize(
    ("env_id", "options", "expected"),
    [
        ("CliffWalking-v1", {"max_steps": 3}, (3, False, True)),
        ("CliffWalking-v1", {"env_kwargs": {"max_episode_steps": 3}}, (3, False, True)),
        ("Maze-v0", {"max_steps": 3}, (3, False, True)),
        ("MountainCar-v0", {}, (200, False, True)),
        ("MountainCar-v0", {"max_steps": 210}, (210, False, True)),
        ("MiniGrid-Empty-5x5-v0", {"max_steps": 110}, (110, False, True)),
        ("Catch-v0", {"max_steps": 4}, (4, False, True)),
        ("Catch-v0", {"max_steps": 9}, (9, True, True)),  # The ball lands on that step.
    ],
)
def test_envpool_ends_episodes_as_a_time_limit_of_gymnasium_does(env_id, options, expected):
    assert envpool_episode(env_id, 0, **options) == expected


def test_envpool_gives_its_action_masks_in_arrays_that_stay_as_they_are():
    task, rows = RLTask("Play2048-v1", backend="envpool"), np.arange(4)
    pool = pools.in_this_process(task, 4)
    columns = [pool.reset(rows, rows).columns]
    copies = [[x.copy() for x in columns[0]]]
    for _ in range(20):  # A move that is not allowed would end the game.
        step = pool.step(rows, columns[-1][0].argmax(axis=1))
        assert not step.terminated.any()
        columns.append(step.columns)
        copies.append([x.copy() for x in step.columns])
    assert not np.all([masks for masks, _ in columns])
    np.testing.assert_equal(columns, copies)


@pytest.mark.parametrize("env_id", ["Reacher-v5", "MiniGrid-Empty-5x5-v0", "Maze-v0", "Taxi-v3"])
def test_a_pool_of_envpool_gives_what_its_own_step_does(env_id):
    task = RLTask(env_id, backend="envpool", info_keys=["reward_dist", "elapsed_step", "done"])
    pool, env = pools.in_this_process(task, 3), task.make_env()
    pool.reset(np.arange(3), np.array([5, 6, 7]))
    env.reset(seed=7)
    actions = np.ones((2, *task.action_space.shape), task.action_space.dtype)
    for _ in range(3):
        step = pool.step(np.array([0, 2]), actions)
        observation, reward, _, _, info = env.step(actions[1])
        expected = spaces.stack_observations(
            task.observed_space, [observation], info.get("action_mask")
        )
        np.testing.assert_equal([x[1:] for x in step.columns], jax.tree.leaves(expected))
        logged = np.float32([reward, *(info.get(key, np.nan) for key in task.info_keys)])
        np.testing.assert_array_equal([step.rewards[1], *step.infos[1]], logged)
        assert step.rewards.dtype == np.float32


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these.")
def test_envpool_leaves_the_scheduling_of_the_calling_thread_alone():
    before = os.sched_getscheduler(0), os.sched_getaffinity(0)
    pool = pools.in_this_process(RLTask("CartPole-v1", backend="envpool"), 4)
    pool.reset(np.arange(4), np.arange(4))
    assert (os.sched_getscheduler(0), os.sched_getaffinity(0)) == before


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [("TicTacToe-v1", {}, "several players"), ("CartPole-v1", {"batch_size": 1}, "Leave batch_")],
)
def test_envpool_must_give_one_row_for_each_copy(env_id, options, message):
    with pytest.raises(UsageError, match=message):
        RLTask(env_id, backend="envpool", env_kwargs=options)
