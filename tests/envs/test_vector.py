"""Gymnasium's vector environments as tasks."""

import contextlib
import functools
import multiprocessing
import threading

import gin
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit, vector

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers.catalog import DQN, have_same_weights, make_small, train
from trax_rl_ext import core, workflows
from trax_rl_ext import layers as tl
from trax_rl_ext.core.acting import Decision
from trax_rl_ext.core.host import HostRollout
from trax_rl_ext.core.host_envs import HostEnvs
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError

NEXT, SAME, DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
PPO, KEY = rl.trainers.PPOTrainer, np.array([0, 1])
on_each_mode = pytest.mark.parametrize("mode", [NEXT, SAME, DISABLED])


class Counting(gymnasium.Env):
    """Counts, in one array that it reuses, up to a number that it draws. Each step pays the count.

    Only the action that is the count's parity is allowed.
    """

    observation_space = Dict(count=Box(0, 9, (1,)), more=Tuple([Discrete(6)]))
    action_space = Discrete(2)

    def __init__(self):
        self.count, self.is_closed = np.zeros(1, np.float32), False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:], self.goal = 0, self.np_random.integers(1, 6)
        return self.shown()

    def step(self, action):
        assert action == self.count[0] % 2
        self.count += 1
        observation, info = self.shown()
        info["cost"] = 10.0 * self.count[0]
        return observation, float(self.count[0]), self.count[0] == self.goal, False, info

    def shown(self):
        mask = np.int8(np.arange(2) == self.count[0] % 2)
        info = {"action_mask": mask, "state": np.float32([self.count[0], self.goal])}
        return {"count": self.count, "more": (self.goal,)}, info

    def close(self):
        self.is_closed = True


def counting():
    return TimeLimit(Counting(), 4)


def looped(mode, make=counting, n_envs=3):
    return SyncVectorEnv([make] * n_envs, autoreset_mode=mode)


class Opaque(VectorEnv):
    """Hides a loop, and like many simulators resets all or none unless its mode is DISABLED."""

    def __init__(self, mode=NEXT, num_envs=3, make=counting, holds=None):
        self.loop, self.num_envs, self.holds = looped(mode, make, num_envs), num_envs, holds
        self.metadata = {"autoreset_mode": mode}
        self.single_observation_space = self.loop.single_observation_space
        self.single_action_space = self.loop.single_action_space

    def reset(self, *, seed=None, options=None):
        assert options is None or self.loop.autoreset_mode is DISABLED
        seeds = None if seed is None else list(range(self.num_envs))
        return self.loop.reset(seed=seeds, options=options)

    def step(self, actions):
        is_reset = self.loop._autoreset_envs & (self.loop.autoreset_mode is NEXT)
        observations, rewards, *rest = self.loop.step(actions)
        return observations, np.where(is_reset, np.nan, rewards), *rest


class InOrder(gymnasium.Wrapper):
    """Is seeded as `Opaque` seeds its rows."""

    def __init__(self, numbers):
        super().__init__(counting())
        self.number = next(numbers)

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=None if seed is None else self.number)


class Scripted:
    """Takes the last allowed action, and remembers how many steps of its episode it has seen."""

    def blank_memory(self, variables, observations):
        return np.zeros(len(jax.tree.leaves(observations)[0]))

    def compiled_noise(self, key, shape):
        return np.zeros(shape)

    def compiled_act(self, variables, memory, observations, starts, noise, is_random):
        has_mask = isinstance(observations, dict) and "action_mask" in observations
        actions = np.int32(observations["action_mask"][:, 1] if has_mask else np.ones(len(starts)))
        return Decision(actions, actions, noise, np.where(starts, 0, memory) + 1)


def rollout_of(task, n_envs=3):
    return contextlib.closing(HostRollout(Scripted(), HostEnvs.for_training(task, n_envs, 0)))


def collected(task, n_epochs=3, n_steps=5, whole_episodes=False, n_envs=3):
    """Returns, for each environment, its real steps of all epochs."""
    shape = core.EpochShape(n_envs, n_steps, whole_episodes)
    with rollout_of(task, n_envs) as rollout:
        epochs = [rollout.collect(None, KEY, shape) for _ in range(n_epochs)]
    assert all(x.mask.any() and (x.mask[:, 1:] <= x.mask[:, :-1]).all() for x in epochs)
    steps = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *epochs)
    steps = steps._replace(memory=steps.memory * ~steps.starts)
    return [jax.tree.map(lambda x, i=i: x[i][steps.mask[i]], steps) for i in range(n_envs)]


def with_infos(env, **options):
    return RLTask(env, info_keys=["cost", "state"], **options)


def assert_same(ours, theirs):
    jax.tree.map(np.testing.assert_array_equal, ours, theirs)


@on_each_mode
@pytest.mark.parametrize("max_steps", [None, 3])
@pytest.mark.parametrize("whole_episodes", [False, True])
def test_a_loop_gives_the_steps_of_single_copies(mode, max_steps, whole_episodes):
    task = with_infos(looped(mode), max_steps=max_steps)
    assert (task.backend, task.n_envs, task.max_steps) == ("vector", 3, max_steps or 4)
    ours = collected(task, whole_episodes=whole_episodes)
    alone = with_infos(counting, max_steps=max_steps)
    assert_same(ours, collected(alone, whole_episodes=whole_episodes))
    for row in ours:
        counts = row.observations["observation"]["count"][:, 0]
        assert_same(row.next_observations["observation"]["count"][:, 0], counts + 1)
        assert_same([row.infos[:, 0], row.prior_infos[:, 1]], [10 * counts + 10, counts])
    if not whole_episodes:
        assert any(x.terminated.any() for x in ours)
        assert any(x.truncated.any() for x in ours)


@pytest.mark.parametrize("mode", [NEXT, DISABLED])
@pytest.mark.parametrize("n_steps", [1, 5])
@pytest.mark.parametrize("wrappers", [[], [vector.DictInfoToList]])
def test_a_simulator_gives_those_steps_without_the_ones_that_reset(mode, n_steps, wrappers):
    ours = collected(with_infos(Opaque(mode), wrappers=wrappers), 20 // n_steps, n_steps)
    numbers = iter([0, 0, 1, 2])  # The first is the task's example.
    alone = with_infos(lambda: InOrder(numbers), wrappers=[lambda x: x] * len(wrappers))
    for row, expected in zip(ours, collected(alone, 1, 20), strict=True):
        assert 20 - (mode is NEXT) * row.dones.sum() <= len(row.mask) <= 20 - (mode is NEXT)
        assert_same(row, jax.tree.map(lambda x, row=row: x[: len(row.mask)], expected))


def test_rows_that_all_end_at_once_lose_no_step():
    task = RLTask(Opaque(make=lambda: TimeLimit(Counting(), 1)))
    assert [row.rewards.tolist() for row in collected(task, 2, 2)] == [[1] * 4] * 3


@on_each_mode
@pytest.mark.parametrize("n_episodes", [2, 7])
def test_whole_episodes_take_any_number_of_rows(mode, n_episodes):
    options = {"whole_episodes": True, "n_envs": n_episodes}
    ours = collected(with_infos(functools.partial(looped, mode)), **options)
    assert_same(ours, collected(with_infos(counting), **options))


class ByMethod(Counting):
    def action_masks(self):
        return super().shown()[1]["action_mask"]

    def shown(self):
        return super().shown()[0], {}


class InObservation(Counting):
    observation_space = Dict(action_mask=Box(0, 1, (2,), np.int8), a=Counting.observation_space)

    def shown(self):
        observation, info = super().shown()
        return {"a": observation, "action_mask": info["action_mask"]}, {}


@on_each_mode
@pytest.mark.parametrize("cls", [ByMethod, InObservation])
@pytest.mark.parametrize("whole_episodes", [False, True])
def test_masks_from_other_places_are_honoured_also_by_idle_rows(mode, cls, whole_episodes):
    ours, alone = (
        collected(RLTask(env), whole_episodes=whole_episodes) for env in (looped(mode, cls), cls)
    )
    for row in alone if (mode, cls) == (SAME, ByMethod) else ():
        row.next_observations["action_mask"][row.dones] = True
    assert_same(ours, alone)


def test_nested_actions_arrive_as_a_batch_within_their_space():
    class Echo(gymnasium.Env):
        action_space = Dict(b=Box(-1, 1, (2,)), a=Tuple([Discrete(3, start=5)]))
        observation_space = Box(-9, 9, (3,))

        def reset(self, *, seed=None, options=None):
            return np.zeros(3, np.float32), {}

        def step(self, action):
            assert self.action_space.contains(action)
            return np.float32([*action["a"], *action["b"]]), 0, False, False, {}

    envs = HostEnvs.for_training(RLTask(looped(NEXT, Echo, 2)), 2, 0)
    envs.reset(np.arange(2), np.arange(2))
    outcome = envs.step(np.float32([[2, 3, -0.5], [0, 0, -3]]), np.ones(2, bool))
    assert outcome.next_observations.tolist() == [[7, 1, -0.5], [5, 0, -1]]


def test_training_steps_the_users_own_and_all_others_get_copies():
    envs = looped(NEXT)
    task = RLTask(envs)
    with rollout_of(task) as rollout:
        rollout.collect(None, KEY, core.EpochShape(3, 2, False))
        counts = [env.unwrapped.count[0] for env in envs.envs]
        assert counts == rollout.envs.observations["observation"]["count"][:, 0].tolist() != [0] * 3
        returns = core.evaluate(task, Scripted(), None, 5, 0.0, 0)
        collected(task)
        assert counts == [env.unwrapped.count[0] for env in envs.envs]
    assert_same(returns, core.evaluate(RLTask(counting, n_envs=3), Scripted(), None, 5, 0.0, 0))
    assert [envs.closed, envs.envs[0].unwrapped.is_closed] == [False, False]


def test_one_that_cannot_be_copied_is_borrowed_and_training_begins_anew():
    ours, theirs = multiprocessing.Pipe()
    task, shape = RLTask(Opaque(holds=ours)), core.EpochShape(3, 1, False)
    with rollout_of(task) as rollout, rollout_of(task) as rival:
        assert [rollout.collect(None, KEY, shape).starts.all() for _ in "ab"] == [True, False]
        assert set(core.evaluate(task, Scripted(), None, 4, 0.0, 0)) <= {1, 3, 6, 10}
        assert rollout.collect(None, KEY, shape).starts.all()
        rival.collect(None, KEY, shape)
        with pytest.raises(UsageError, match=r"another run is training in it.*pass a function"):
            rollout.collect(None, KEY, shape)
    ours.send("No attempt at a copy has closed it.")
    assert theirs.recv()
    with pytest.raises(UsageError, match=r"cannot be copied.*n_trajectories_per_epoch is 4"):
        PPO(RLTask(Opaque(holds=threading.Lock()), max_steps=4), n_trajectories_per_epoch=4)


def test_ids_and_functions_are_asked_for_the_size_that_is_needed(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Batch-v0", vector_entry_point=Opaque)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    for task in [
        RLTask("Batch-v0", n_envs=5),
        RLTask(lambda num_envs: Opaque(num_envs=num_envs), n_envs=5),
        RLTask("CartPole-v1", backend="vector", n_envs=5),
    ]:
        assert (task.backend, task.n_envs, task.vector_source.open(2).env.num_envs) == (
            "vector",
            5,
            2,
        )
    gin.external_configurable(lambda num_envs: Opaque(num_envs=num_envs), "opaque_batch")
    gin.parse_config(["RLTask.env = @opaque_batch", "opaque_batch.num_envs = 2"])
    assert RLTask().settings["n_envs"] == 2


def test_returns_are_those_beneath_wrappers_and_normalizers_hand_over():
    normalized = vector.NormalizeReward(
        vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 3))
    )
    doubling = functools.partial(vector.TransformReward, func=lambda x: 2 * x)
    task = RLTask(normalized, wrappers=[doubling])
    assert (task.normalizes_observations, task.n_reward_normalizers) == (True, 1)
    plain = collected(RLTask(gymnasium.make_vec("CartPole-v1", 3)), 3, 10)
    for row, expected in zip(collected(task, 3, 10), plain, strict=True):
        assert_same([row.observations, row.own_rewards], [expected.observations, expected.rewards])
        assert (row.rewards != 1).all()
    with rollout_of(task) as rollout:
        rollout.envs.restore_reward_statistics(np.float32([[[1, 2, 3]]] * 3))
        assert rollout.envs.reward_statistics().tolist() == [[[1, 2, 3]]] * 3


@on_each_mode
def test_make_env_plays_the_first_row(mode):
    env, alone = RLTask(looped(mode)).make_env(), counting()
    np.testing.assert_equal(env.reset(seed=1), alone.reset(seed=1))
    for step in range(min(4, alone.unwrapped.goal)):
        np.testing.assert_equal(env.step(step % 2), alone.step(step % 2))


def changed(env, **attributes):
    vars(env).update(attributes)
    return env


def stepping(index, value):
    """Returns an environment in whose steps one result is replaced."""

    class Broken(Opaque):
        def step(self, actions):
            results = list(super().step(actions))
            results[index] = value(results[index])
            return results

    return Broken(SAME)


def without_final(info):
    return {key: value for key, value in info.items() if "final" not in key}


MISTAKES = {
    "size": (Opaque, {"n_envs": 4}, "has 3 environments, but RLTask.n_envs is 4"),
    "workers": (Opaque, {"n_workers": 2}, "use an AsyncVectorEnv"),
    "compiled": (Opaque, {"backend": "jax"}, "cannot be compiled"),
    "single": (counting, {"backend": "vector"}, "Counting is neither"),
    "longer": (lambda: looped(NEXT), {"max_steps": 5}, "limit of 4, which cannot be lifted"),
    "shorter": ("CartPole-v1", {"backend": "vector", "max_steps": 5}, "max_episode_steps=5"),
    "outlasted": (Opaque, {"max_steps": 2}, "cannot be reset apart from the others"),
    "wrapper": (Opaque, {"wrappers": [gymnasium.wrappers.ClipAction]}, "wrappers.vector"),
    "spaces": (lambda: changed(Opaque(), single_action_space=None), {}, "set single_action_space"),
    "no_mode": (lambda: changed(Opaque(), metadata={"autoreset_mode": 1}), {}, "but is 1"),
    "wrong_mode": (lambda: changed(Opaque(SAME), metadata={}), {}, "AutoresetMode.SAME_STEP"),
    "no_final_obs": (lambda: stepping(4, without_final), {}, r"in info\['final_obs'\]"),
    "one_reward": (lambda: stepping(1, np.sum), {}, "one number for each of its 3"),
    "half_ended": (lambda: stepping(2, lambda x: x + 0.5), {}, "True or False for each"),
    "few_rows": (lambda: stepping(0, lambda x: x | {"count": x["count"][1:]}), {}, "each of 3"),
    "same_one": (functools.cache(Opaque), {}, "same vector environment each time"),
}


@pytest.mark.parametrize(("env", "options", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named(env, options, message):
    with pytest.raises(UsageError, match=message):
        collected(RLTask(env, **options))


@pytest.mark.integration
@pytest.mark.parametrize("mode", [NEXT, pytest.param(SAME, marks=pytest.mark.slow)])
def test_ales_own_gives_each_games_frames_in_order(mode):
    pytest.importorskip("ale_py")
    options = {"autoreset_mode": mode, "max_num_frames_per_episode": 24, "noop_max": 9}
    envs = gymnasium.make_vec("ale_py:ALE/Breakout-v5", 2, **options)
    task = RLTask(envs, max_steps=5, info_keys=["episode_frame_number"])
    assert (task.vector_source.own_limit, task.vector_source.is_only_one) == (6, False)
    for row in collected(task, 4, 10, n_envs=2):
        assert row.truncated.sum() >= 6
        assert row.memory.max() == 4
        assert_same(row.starts[1:], row.dones[:-1])
        assert_same(row.next_observations[:, -2], row.observations[:, -1])
        assert (row.prior_infos[row.starts] < 12).all()
        assert ((row.infos - row.prior_infos)[~row.dones] == 4).all()
    assert core.evaluate(task, Scripted(), None, 3, 0.0, 0).tolist() == [0] * 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", [NEXT, DISABLED])
def test_subprocesses_give_the_steps_of_single_copies(mode):
    envs = AsyncVectorEnv([counting] * 2, autoreset_mode=mode, context="spawn")
    with contextlib.closing(envs):
        task, alone = with_infos(envs), with_infos(counting, n_envs=2)
        assert task.max_steps == 4
        assert_same(collected(task, n_envs=2), collected(alone, n_envs=2))
        assert_same(*(core.evaluate(x, Scripted(), None, 5, 0.0, 0) for x in (task, alone)))


@pytest.mark.integration
@pytest.mark.parametrize("cls", [DQN, pytest.param(PPO, marks=pytest.mark.slow)])
def test_a_trainer_with_memory_stores_and_learns_the_same_in_each_mode(cls):
    def trained(env, **options):
        settings = {"batching": "tape"} if cls is DQN else {"max_slice_length": 4}
        settings |= {"body": lambda: tl.GRU(4), "n_interactions_per_epoch": 48}
        return train(make_small(cls, with_infos(env, **options), **settings), 3)

    alone = trained(counting, n_envs=3)
    for mode in AutoresetMode:
        ours = trained(looped(mode))
        assert ours.n_interactions == 144
        assert have_same_weights(ours, alone)
        assert_same(ours._state.buffer, alone._state.buffer)


@pytest.mark.slow
def test_memory_is_replayed_as_it_acted_where_steps_that_reset_were_left_out():
    pytest.importorskip("popgym")
    envs = gymnasium.make_vec("popgym:popgym-PositionOnlyCartPoleEasy-v0", 4)
    task = RLTask(vector.RecordEpisodeStatistics(envs))
    drift = tl.Fn(
        "Drift",
        lambda dist_inputs, old_dist_inputs: abs(dist_inputs - old_dist_inputs).sum(axis=-1),
    )
    settings = {"body": lambda: tl.GRU(4), "max_slice_length": 4, "n_interactions_per_epoch": 256}
    trainer = train(make_small(PPO, task, extra_metrics={"value/drift": drift}, **settings), 2)
    assert trainer.n_interactions < 512
    assert catalog.latest(trainer, "metrics/drift") < 1e-6


@pytest.mark.slow
def test_a_buffer_holds_no_step_that_reset_and_a_run_resumes(tmp_path):
    def make(env):
        return make_small(DQN, RLTask(env), output_dir=tmp_path, n_interactions_per_epoch=6)

    n_before = train(make(Opaque()), 15).n_interactions
    trainer = train(make(Opaque()), 5)
    slots = jax.device_get(trainer._state.buffer.slots)
    assert n_before < slots.is_step.sum() == trainer.n_interactions < 20 * 6
    counts = slots.observations["observation"]["count"][..., 0]
    assert_same(slots.rewards[slots.is_step], counts[slots.is_step] + 1)
    assert_same(np.roll(counts, -1, axis=1)[slots.is_step], counts[slots.is_step] + 1)
    with pytest.raises(rl.errors.Error, match=r"RLTask\.env"):
        make(Opaque(DISABLED))


@pytest.mark.slow
@pytest.mark.parametrize("is_stacked", ["0", "1"])
def test_each_seed_has_its_own_and_trains_as_it_does_alone(is_stacked, tmp_path, monkeypatch):
    monkeypatch.setenv("TRAX_RL_EXT_STACK_RUNS", is_stacked)
    gin.parse_config("RLTask.env = 'CartPole-v1'\nRLTask.backend = 'vector'\nRLTask.n_envs = 4")
    gin.parse_config("train_rl.trainer = @A2CTrainer\ntrain_rl.n_epochs = 1")
    workflows.train_seeds(tmp_path / "both", seed=5, n_seeds=2)
    workflows.train_seeds(tmp_path / "alone", seed=6)
    ours, alone = (catalog.summary(tmp_path / name) for name in ("both/seed_6", "alone"))
    assert 400 < ours["n_interactions"] == alone["n_interactions"] < 512
    assert is_stacked == "1" or ours["weights_sha256"] == alone["weights_sha256"]
    assert workflows.evaluate_run(tmp_path / "alone", seed=6).mean() == alone["eval_return"]


@pytest.mark.integration
def test_seeds_cannot_share_one_that_cannot_be_copied():
    envs = Opaque(holds=threading.Lock())
    gin.bind_parameter("train_rl.task", lambda: RLTask(envs))
    gin.parse_config("train_rl.trainer = @A2CTrainer\ntrain_rl.n_epochs = 1")
    with pytest.raises(UsageError, match="each of 2 runs needs its own"):
        workflows.train_seeds(None, n_seeds=2)
