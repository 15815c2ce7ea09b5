"""The shipped distributions of tasks follow their definitions, and a user's own is checked."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

import trax_rl_ext as rl
from tests.meta import samples
from trax_rl_ext import envs
from trax_rl_ext.errors import UsageError

KEYS = jax.random.split(jax.random.PRNGKey(0), 2000)


def draw_many(tasks):
    return jax.device_get(jax.jit(jax.vmap(tasks.make_env))(KEYS))


def step_many(env, state, action):
    return jax.device_get(jax.jit(jax.vmap(lambda key: env.step(state, action, key)))(KEYS))


def follows(values, distribution):
    return stats.kstest(np.ravel(values), distribution.cdf).pvalue > 1e-3


def test_navigation_moves_by_the_clipped_action_and_ends_within_a_square_around_the_goal():
    env = rl.RLTask(envs.Navigation(goal=(0.2, -0.05))).make_env()
    assert (env.action_space, env.reset()[0].tolist()) == (Box(-0.1, 0.1, (2,)), [0, 0])
    for action, position, is_over in [
        ((5, -0.02), (0.1, -0.02), False),
        ((0.091, -0.019), (0.191, -0.039), False),
        ((0, -0.002), (0.191, -0.041), True),  # Farther than 0.01, but not along either axis.
    ]:
        observation, reward, terminated, *_ = env.step(np.float32(action))
        assert observation == pytest.approx(position)
        assert reward == pytest.approx(-np.hypot(0.2 - position[0], -0.05 - position[1]), rel=1e-4)
        assert terminated == is_over
    assert rl.RLTask(envs.navigation_tasks).max_steps == 100


def test_navigation_goals_are_uniform_or_in_two_clusters():
    assert follows(draw_many(envs.navigation_tasks()).goal, stats.uniform(-0.5, 1))
    goals = draw_many(envs.navigation_tasks("two_clusters")).goal
    assert follows(np.abs(goals), stats.uniform(0.4, 0.2))
    assert np.array_equal(*np.sign(goals.T))
    assert np.mean(goals > 0) == pytest.approx(0.5, abs=0.04)


def test_the_low_level_task_shows_its_subgoal_and_rewards_nearing_it():
    env = rl.RLTask(envs.SubgoalNavigation).make_env()
    before, _ = env.reset(seed=0)
    after, reward, *_ = env.step(np.float32([0.1, -0.05]))
    assert after - before == pytest.approx([0.1, -0.05, 0, 0], abs=1e-6)
    assert reward == pytest.approx(-np.linalg.norm(after[:2] - after[2:]))


@pytest.mark.parametrize("kind", ["bernoulli", "gaussian"])
def test_a_bandit_pays_its_arms_mean_once(kind):
    tasks = envs.bandit_tasks(5, kind)
    assert follows(draw_many(tasks).means, stats.uniform())
    bandit = tasks.draw(KEYS[0])
    _, observations, rewards, terminated = step_many(bandit, (), 3)
    assert (bandit.action_space.n, np.ptp(observations), terminated.all()) == (5, 0, True)
    if kind == "gaussian":
        assert follows(rewards, stats.norm(float(bandit.means[3])))
    else:
        assert set(rewards) == {0, 1}
        assert rewards.mean() == pytest.approx(float(bandit.means[3]), abs=0.04)


def test_a_tabular_mdp_is_drawn_and_played_as_defined():
    many = draw_many(envs.tabular_mdp_tasks())
    assert many.transitions.shape[1:] == (10, 5, 10)
    assert follows(many.transitions[:, 1, 2, 3], stats.beta(1, 9))
    assert follows(many.mean_rewards[:, 1], stats.norm(1))
    mdp = envs.TabularMDP(many.transitions[0], many.mean_rewards[0])
    _, successors, rewards, terminated = step_many(mdp, 4, 2)
    assert np.bincount(successors, minlength=10) / len(KEYS) == pytest.approx(
        mdp.transitions[4, 2], abs=0.03
    )
    assert follows(rewards, stats.norm(mdp.mean_rewards[4, 2]))
    assert (terminated.any(), mdp.max_steps, mdp.reset(KEYS[0])[1]) == (False, 10, 0)


def test_a_cheetah_is_rewarded_for_its_hidden_goal_also_on_a_used_simulator():
    plain, action = gymnasium.make("HalfCheetah-v5"), np.linspace(-1, 1, 6)
    plain.reset(seed=3)
    observation, *_, info = plain.step(action)
    velocity, cost = info["x_velocity"], 0.05 * action @ action

    def worths(goal):
        task = rl.RLTask(envs.half_cheetah_tasks(goal))
        assert task.max_steps == 200
        for index in range(60):
            with task.sample(index).make_env() as env:
                env.reset(seed=3)
                ours, reward, *_ = env.step(action)
            assert ours == pytest.approx([*observation, *plain.unwrapped.get_body_com("torso")])
            yield reward + cost

    assert set(np.round(np.array(list(worths("direction"))) / velocity, 9)) == {-1, 1}
    assert velocity < 0, "otherwise the reward would not tell the target"
    assert follows(velocity - np.array(list(worths("velocity"))), stats.uniform(0, 2))


@pytest.mark.parametrize("backend", ["jax", "gymnasium"])
def test_a_sample_is_one_task_with_the_distributions_settings(backend):
    task = samples.aim_task(backend)

    def reward_of(index, seed=0):
        one = task.sample(index, seed)
        assert (one.backend, one.max_steps, one.distribution) == (backend, 2, None)
        env = one.make_env()
        env.reset()
        return env.step(np.float32([0.5]))[1]

    rewards = [reward_of(index) for index in range(8)]
    assert set(rewards) == {0, -1}
    assert rewards == [reward_of(index) for index in range(8)]
    assert rewards != [reward_of(index, seed=1) for index in range(8)]


def test_mistakes_with_a_distribution_are_named():
    only = samples.PlainAim(0)
    for tasks, message in [
        (envs.JaxTasks(lambda key: only), "must return a JAX environment.*use GymnasiumTasks"),
        (envs.GymnasiumTasks(lambda rng: samples.JaxAim(0)), "use JaxTasks"),
        (envs.JaxTasks(lambda key: samples.JaxAim(float(key[0]))), "cannot be traced"),
    ]:
        with pytest.raises(UsageError, match=message):
            rl.RLTask(tasks)
    with pytest.raises(UsageError, match="returns the same environment each time"):
        rl.RLTask(envs.GymnasiumTasks(lambda rng: only)).make_env(KEYS[0])
    with pytest.raises(UsageError, match=r"learns one task.*Use MAMLTrainer"):
        rl.trainers.PPOTrainer(samples.aim_task())
    with pytest.raises(UsageError, match=r"Call sample\(0\)"):
        samples.aim_task().make_env()
