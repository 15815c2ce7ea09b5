"""Evaluating, saving and adapting a meta-trained policy."""

import functools
import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trax_rl_ext as rl
from tests.meta import samples
from tests.trainers import catalog
from tests.trainers.catalog import train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import TrainingError, UsageError

pytestmark = pytest.mark.integration


def one_task(target=0.5, backend="jax"):
    env = samples.JaxAim(np.array(target)) if backend == "jax" else samples.PlainAim(target)
    return rl.RLTask(env)


def have_same_weights(first, second):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, first.weights, second.weights)))


def test_a_run_records_each_step_on_held_out_tasks_and_keeps_the_episodes(tmp_path):
    task = samples.wander_task()
    settings = {"n_eval_tasks": 4, "save_eval_episodes": True, "outer_step": "a2c", "seed": 5}
    trainer = train(samples.make(task, output_dir=tmp_path, **settings))
    episodes = np.load(tmp_path / "eval_episodes.npz")
    assert episodes["observations"].shape == (4, 4, 6, samples.HORIZON, 2)
    for index in range(4):
        goal = task.sample(index, seed=5).jax_env.goal
        distances = np.linalg.norm(
            episodes["next_observations"][:, index] - np.array(goal), axis=-1
        )
        expected = -distances * episodes["mask"][:, index]
        assert episodes["rewards"][:, index] == pytest.approx(expected, abs=1e-5)

    returns = episodes["rewards"].sum(axis=-1).mean(axis=-1)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["adaptation_returns"] == pytest.approx(returns.mean(axis=1), rel=1e-5)
    assert (summary["eval_return"], summary["n_updates"]) == (summary["adaptation_returns"][3], 1)
    events = EventAccumulator(str(tmp_path)).Reload()
    for name, values in (("mean", returns.mean(axis=1)), ("std", returns.std(axis=1))):
        logged = [events.Scalars(f"adaptation/return_{name}/step_{k}")[0].value for k in range(4)]
        assert logged == pytest.approx(values, rel=1e-4)
    again = trainer.to_policy().evaluate_adaptation(task, n_tasks=4, seed=5)
    assert again.returns == pytest.approx(returns, rel=1e-5)


def test_steps_have_their_own_sizes_entropy_bonus_and_fresh_episodes():
    """Without a body, the two weights that give the mean have one gradient, known by formula."""
    sizes = {"eval_first_step_size": 0.03, "eval_later_step_size": 0.01, "eval_entropy_coeff": 2.0}
    task = one_task()
    policy = samples.make(task, body=None, **sizes).to_policy()
    episodes = policy.evaluate_adaptation(task, 1, 3, keep_episodes=True).episodes
    mean, log_std = policy.act([1])[0], np.log(0.5)
    for step, size in enumerate([0.03, 0.01, 0.01]):
        actions, rewards = episodes["actions"][step, 0, ..., 0], episodes["rewards"][step, 0]
        returns = rewards + 0.99 * np.pad(rewards[:, 1:], ((0, 0), (0, 1)))
        advantages = returns - returns.mean(axis=0)
        advantages, noise = advantages / advantages.std(), (actions - mean) / np.exp(log_std)
        mean += 2 * size * np.mean(advantages * noise) / np.exp(log_std)
        log_std += size * (np.mean(advantages * (noise**2 - 1)) + 2.0)
        adapted = policy.adapt(task, step + 1)
        *_, ((kernel, bias), free, _) = adapted.weights
        expected = [mean, log_std - np.log(0.5)]
        assert [float(kernel.sum() + bias.sum()), float(free[0])] == pytest.approx(
            expected, abs=1e-3
        )
    assert have_same_weights(policy.adapt(task, 1).adapt(task, 2), adapted)
    assert have_same_weights(policy.adapt(task, 0), policy)
    assert not have_same_weights(policy.adapt(task, 3, seed=1), adapted)


def test_later_steps_are_half_the_first_by_default_as_in_the_paper():
    (step,) = samples.make(one_task(), inner_step_size=0.5)._protocol.adaptation.steps
    assert step.sizes == (0.5, 0.25)


def best_mean(policy, target):
    """Samples are clipped to ±1, so at the policy's σ the best mean lies beyond the target."""
    steps = tl.Steps(np.ones((1, 1), bool), np.ones((1, 1), bool))
    inputs = policy.actor.network.apply(policy.variables, np.ones((1, 1, 1)), steps=steps).outputs
    std = np.exp(policy.actor.distribution.mean_and_log_std(inputs)[1]).item()
    means, noise = np.linspace(-1, 1, 201), stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    costs = (np.clip(means[:, None] + std * noise, -1, 1) - target) ** 2
    return means[costs.mean(axis=1).argmin()]


@pytest.mark.parametrize(
    ("trained_on", "adapted_on"),
    [("jax", "gymnasium"), pytest.param("gymnasium", "jax", marks=pytest.mark.slow)],
)
def test_a_loaded_policy_adapts_on_the_other_path(trained_on, adapted_on, tmp_path):
    trainer = samples.make(
        samples.aim_task(trained_on),
        output_dir=tmp_path / "run",
        baseline="value_head",
        outer_step="a2c",
        inner_step_size=0.03,
        n_eval_episodes=100,
    )
    policy = train(trainer).to_policy()
    loaded = rl.load_policy((tmp_path / "run").rename(tmp_path / "moved"))
    for target in (-0.5, 0.5):
        task = one_task(target, adapted_on)
        assert task.max_steps == (2 if adapted_on == "jax" else None)
        adapted = loaded.adapt(task, n_steps=40)
        assert adapted.act([1]) == pytest.approx([best_mean(adapted, target)], abs=0.05)
    assert have_same_weights(adapted, policy.adapt(task, n_steps=40))
    assert have_same_weights(loaded, policy)
    # Unadapted, the best mean return is −0.5.
    assert trainer.evaluate(4).mean() > -0.5


def test_the_users_own_critic_and_inner_losses_are_asked_for_when_loading(tmp_path):
    critic = functools.partial(rl.models.Value, body=lambda: tl.Fn("Cube", lambda x: x**3))
    learned = {
        "inner/learned": lambda: [tl.Select(["dist_inputs"]), tl.Dense(1), tl.Tanh()],
        "policy/other": lambda: tl.Select(["entropy"]),
    }
    settings = {"baseline": "adapted_critic", "value_model": critic, "extra_losses": learned}
    trainer = samples.make(samples.aim_task(), output_dir=tmp_path, outer_step="a2c", **settings)
    before = trainer.weights
    train(trainer)
    (path,) = (path for path in before if "learned" in path)
    assert not np.array_equal(before[path][0], trainer.weights[path][0]), "it is meta-learned"
    with pytest.raises(UsageError, match=r"\['inner/learned'\].*extra_losses=\.\.\."):
        rl.load_policy(tmp_path)
    with pytest.raises(UsageError, match=r"Cube.*value_model=\.\.\."):
        rl.load_policy(tmp_path, extra_losses=learned)
    loaded = rl.load_policy(tmp_path, value_model=critic, extra_losses=learned)
    task = trainer.task.sample(0)
    assert have_same_weights(loaded.adapt(task, 2), trainer.to_policy().adapt(task, 2))


class Commanded(gymnasium.Env):
    """A low level's task, in which nothing needs to be learned."""

    action_space = samples.JaxAim.action_space

    def __init__(self, observation_space):
        self.observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def test_a_high_level_chooses_skills_of_a_frozen_run_that_it_carries_along(tmp_path):
    skills = Tuple([samples.JaxAim.observation_space, Discrete(3, start=1)])
    head = tl.Dense(2, use_bias=False)
    head.weights = np.float32([[0.1, 0], [-0.6, 0], [-0.1, 0], [0.4, 0]])
    low = rl.trainers.PolicyGradientTrainer(
        rl.RLTask(Commanded(skills), max_steps=1),
        output_dir=tmp_path / "low",
        model_fn=head,
        train_steps_per_epoch=0,
        n_eval_episodes=0,
    )
    train(low)
    trainer = samples.make(
        samples.aim_task(),
        output_dir=tmp_path / "high",
        low_level=tmp_path / "low",
        outer_step="ppo",
        n_eval_episodes=50,
        extra_metrics={"policy/skill": tl.Fn("Skill", lambda actions: jnp.max(actions))},
    )
    train(trainer, 2)
    assert catalog.latest(trainer, "metrics/skill") == 2, "the latent is what is stored"
    (tmp_path / "low").rename(tmp_path / "gone")
    policy = rl.load_policy(tmp_path / "high")
    for target, backend in [(-0.5, "jax"), (0.5, "gymnasium")]:
        adapted = policy.adapt(one_task(target, backend), n_steps=5)
        assert adapted.act([1]) == pytest.approx([target], abs=1e-6)
    sampled = {round(float(policy.act([1], temperature=1)[0]), 5) for _ in range(200)}
    assert sampled == {-0.5, 0, 0.5}

    for low_level, task, message in [
        (tmp_path / "gone", samples.wander_task(), "Train it on the same actions"),
        (tmp_path / "high", samples.aim_task(), "must be a run of another trainer"),
        (policy, samples.aim_task(), "must observe .* and then a latent"),
    ]:
        with pytest.raises(UsageError, match=message):
            samples.make(task, low_level=low_level)
    with pytest.raises(UsageError, match="Only a policy that MAMLTrainer trained"):
        rl.load_policy(tmp_path / "gone").adapt(one_task())
    with pytest.raises(UsageError, match="was not meta-trained"):
        rl.load_policy(tmp_path / "gone", value_model=rl.models.Value)


def test_a_task_that_cannot_be_adapted_to_is_named():
    policy = samples.make(samples.aim_task()).to_policy()
    for task, message in [
        (samples.PlainAim(0), r"must be an RLTask"),
        (samples.aim_task(), r"task\.sample\(0\)"),
        (rl.RLTask(Commanded(Box(0, 1, (2,)))), r"observation_space of Commanded is Box"),
    ]:
        with pytest.raises(UsageError, match=message):
            policy.adapt(task)
    with pytest.raises(TrainingError, match="weights that are not finite"):
        policy.adapt(one_task(np.nan))
