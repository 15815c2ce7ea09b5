"""The adapters of JAX suites, each beside the suite's own interface."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trax_rl_ext as rl
from tests.trainers.catalog import VPG, have_same_weights, latest, make_small, train
from trax_rl_ext.envs import Gymnax
from trax_rl_ext.errors import UsageError

KEY = jax.random.PRNGKey(0)


@pytest.fixture(autouse=True)
def _as_the_suites_are_written():
    with jax.numpy_rank_promotion("allow"):
        yield


def assert_trains(task):
    trainer = make_small(rl.trainers.PPOTrainer, task, n_interactions_per_epoch=64)
    assert latest(train(trainer, 2), "rl/avg_episode_length") <= task.max_steps


def test_gymnax_tells_its_time_limit_from_a_termination():
    pytest.importorskip("gymnax")
    task = rl.RLTask(Gymnax("CartPole-v1", {"max_steps_in_episode": 30}))
    assert (task.backend, task.env_name, task.max_steps) == ("jax", "gymnax/CartPole-v1", 30)
    env = task.make_env()
    for push, ends in [(lambda x: 1, (True, False)), (lambda x: x[2] + x[3] > 0, (False, True))]:
        step = (env.reset(seed=0)[0], 0, False, False)
        while not any(step[2:4]):
            step = env.step(int(push(step[0])))
        assert step[2:4] == ends
    assert 8 < latest(train(make_small(VPG, task), 8), "rl/avg_return") <= 30
    with pytest.raises(UsageError, match="Did you mean 'gravity'"):
        Gymnax("CartPole-v1", {"gravty": 1.0})


@pytest.mark.integration
def test_a_task_of_gymnax_is_made_by_its_id_and_steps_as_the_suite_does():
    gymnax = pytest.importorskip("gymnax")
    task = rl.RLTask("gymnax/Breakout-MinAtar", env_kwargs={"max_steps_in_episode": 50})
    assert (task.backend, task.env_name, task.max_steps) == ("jax", "gymnax/Breakout-MinAtar", 50)
    theirs, params = gymnax.make("Breakout-MinAtar")
    key, n_ends = jax.random.PRNGKey(0), 0
    (state, ours), (expected, their_state) = task.jax_env.reset(key), theirs.reset_env(key, params)
    np.testing.assert_array_equal(ours, expected)
    assert ours.dtype == bool
    step = jax.jit(task.jax_env.step)
    for key in jax.random.split(jax.random.PRNGKey(1), 30):
        action = int(key[0] % 3)
        state, *ours, _ = step(state, action, key)
        _, their_state, reward, terminated, _, info = theirs.step(key, their_state, action, params)
        np.testing.assert_equal(
            *jax.device_get((ours, [info["final_observation"], reward, terminated]))
        )
        state, n_ends = their_state if terminated else state, n_ends + terminated
    assert n_ends > 0
    with pytest.raises(UsageError, match="Did you mean 'Breakout-MinAtar'"):
        rl.RLTask("gymnax/Breakout-Minatar")


@pytest.mark.slow
@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_minatars_planes_lose_nothing_as_flags(game):
    theirs, params = pytest.importorskip("gymnax").make(f"{game}-MinAtar")
    ours = Gymnax(theirs)
    assert ours.observation_space == Box(0, 1, theirs.obs_shape, bool)

    def step(state, key):
        action = theirs.action_space(params).sample(key)
        state, flags, *_ = ours.step(state, action, key)
        return state, (flags, theirs.get_obs(state, params))

    flags, planes = jax.lax.scan(step, ours.reset(KEY)[0], jax.random.split(KEY, 300))[1]
    assert flags.dtype == bool
    assert len(np.unique(planes, axis=0)) > 10
    np.testing.assert_array_equal(flags, planes)


@pytest.mark.slow
def test_every_environment_of_gymnax_is_a_jax_environment():
    ids = set(pytest.importorskip("gymnax").registered_envs) - {
        "MNISTBandit-bsuite"
    }  # It downloads.
    for env_id in sorted(ids):
        env = rl.RLTask(Gymnax(env_id)).make_env()
        env.reset(seed=0)
        assert all(
            np.isfinite(x).all() for x in jax.tree.leaves(env.step(env.action_space.sample()))
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Craftax-Classic-Symbolic-v1", "Craftax-Symbolic-v1"])
def test_craftax_steps_as_the_suite_does_but_its_time_limit_terminates_nothing(name):
    library = pytest.importorskip("craftax.craftax_env")
    task = rl.RLTask(f"craftax/{name}", env_kwargs={"max_timesteps": 6}, n_envs=4)
    theirs = library.make_craftax_env_from_name(name, auto_reset=False)
    params = theirs.default_params.replace(max_timesteps=6)
    (state, ours), (expected, their_state) = task.jax_env.reset(KEY), theirs.reset(KEY, params)
    # The daylight is a cosine, which two compilations round differently.
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    for action, key in enumerate(jax.random.split(KEY, 6), start=1):
        state, ours, reward, terminated, _ = task.jax_env.step(state, action, key)
        expected, their_state, their_reward, done, _ = theirs.step(key, their_state, action, params)
        np.testing.assert_allclose(ours, expected, atol=1e-6)
        assert (reward, terminated, done) == (their_reward, False, action == task.max_steps)
    dying = state.replace(player_health=state.player_health - 20)
    assert task.jax_env.step(dying, action, key)[3]
    if "Classic" in name:
        assert_trains(task)


@pytest.mark.slow
def test_playground_steps_as_the_suite_does_and_repeats_actions_as_its_config_says():
    registry = pytest.importorskip("mujoco_playground").registry
    changes = {"episode_length": 12, "action_repeat": 2}
    task = rl.RLTask("playground/CartpoleBalance", env_kwargs=changes, n_envs=4)
    assert (task.max_steps, task.action_space) == (6, Box(-1, 1, (1,)))
    theirs = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    (state, ours), expected = task.jax_env.reset(KEY), jax.jit(theirs.reset)(KEY)
    np.testing.assert_array_equal(ours, expected.obs)
    step = jax.jit(theirs.step)
    for action in jax.random.uniform(KEY, (6, 1), minval=-1):
        state, ours, reward, terminated, _ = task.jax_env.step(state, action, KEY)
        expected = step(halfway := step(expected, action), action)
        np.testing.assert_allclose(ours, expected.obs, atol=1e-5)
        np.testing.assert_allclose(reward, halfway.reward + expected.reward, atol=1e-5)
        assert not terminated
    assert_trains(task)
    with pytest.raises(UsageError, match="Did you mean 'episode_length'"):
        rl.RLTask("playground/CartpoleBalance", env_kwargs={"episode_lenght": 5})


@pytest.mark.slow
def test_xminigrid_steps_as_the_suite_does_and_only_the_goal_terminates():
    library = pytest.importorskip("xminigrid")
    task = rl.RLTask("xminigrid/MiniGrid-Empty-5x5", env_kwargs={"max_steps": 5}, n_envs=4)
    theirs, params = library.make("MiniGrid-Empty-5x5", max_steps=5)
    for actions, reaches_goal in [((0, 0, 1, 0, 0), True), ((1,) * 5, False)]:
        (state, ours), expected = task.jax_env.reset(KEY), theirs.reset(params, KEY)
        for action in actions:
            state, ours, reward, terminated = task.jax_env.step(state, action, KEY)
            expected = theirs.step(params, expected, action)
            np.testing.assert_array_equal(ours, expected.observation)
            assert reward == expected.reward
        assert (expected.last(), terminated) == (True, reaches_goal)
    assert_trains(task)
    with pytest.raises(UsageError, match="has no goal and never pays"):
        rl.RLTask("xminigrid/XLand-MiniGrid-R1-9x9")


@pytest.mark.parametrize(
    ("suite", "package"),
    [("gymnax",) * 2, ("craftax",) * 2, ("xminigrid",) * 2, ("playground", "mujoco_playground")],
)
def test_a_suite_that_is_missing_or_clashes_names_its_extra(suite, package, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        monkeypatch.delitem(sys.modules, name)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, package, None)
        with pytest.raises(UsageError, match=rf"not installed.*trax_rl_ext\[{suite}\]"):
            rl.RLTask(f"{suite}/Any")
    (tmp_path / f"{package}.py").write_text("import jax\njax.tree_multimap")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UsageError, match=rf"beside JAX {jax.__version__}.*tree_multimap.*{suite}"):
        rl.RLTask(f"{suite}/Any")


class Fuse:
    """Burns down from a random length."""

    observation_space, action_space, max_steps = Box(0, 9, (1,)), Discrete(2), 6

    def reset(self, key):
        return (jax.random.uniform(key, (1,), maxval=9),) * 2

    def step(self, left, action, key):
        left = jnp.maximum(left - 1 - action, 0)
        return left, left, left[0], left[0] == 0


def test_costly_resets_give_the_same_episodes():
    class Costly(Fuse):
        is_reset_costly = True

    settings = {"n_interactions_per_epoch": 400, "n_eval_episodes": 0}
    tasks = (rl.RLTask(env, n_envs=40) for env in (Fuse(), Costly()))
    first, second = (train(VPG(task, **settings), 2) for task in tasks)
    assert have_same_weights(first, second)
    assert 2 < latest(second, "rl/avg_episode_length") < 5


@pytest.mark.parametrize(
    ("device", "n_floats", "declared", "is_drawn_ahead"),
    [
        ("cpu", 1, {}, True),
        ("cpu", 200, {}, False),
        ("cpu", 200, {"is_reset_costly": False}, True),
        ("gpu", 200, {}, True),
        ("gpu", 1, {"is_reset_costly": True}, False),
    ],
)
def test_a_cpu_draws_only_small_first_states_ahead_of_time(
    device, n_floats, declared, is_drawn_ahead, monkeypatch
):
    class Padded(Fuse):
        def reset(self, key):
            left, observation = super().reset(key)
            return (left, jax.random.uniform(key, (n_floats, 1, 1))), observation

        def step(self, state, action, key):
            left, *results = super().step(state[0], action, key)
            return (left, state[1]), *results

    task = rl.RLTask(type("Env", (Padded,), declared)(), n_envs=5)
    driver = VPG(task, n_interactions_per_epoch=35)._driver
    monkeypatch.setattr(jax, "default_backend", lambda: device)
    program = str(jax.make_jaxpr(driver.epoch)(driver.signature))
    assert (f"f32[7,5,{n_floats},1,1]" in program) == is_drawn_ahead
