"""Python code in Trax's style."""

import functools
import inspect

import numpy as np
import pytest

import trax_rl_ext
from tests.reference import assert_matches, for_each_case
from tests.trainers.catalog import have_same_weights, latest
from trax_rl_ext.errors import UsageError

trax_rl_ext.compat.install()

import trax.layers as tl  # noqa: E402
from trax import fastmath, lr_schedules, models, rl  # noqa: E402
from trax.fastmath import numpy as jnp  # noqa: E402
from trax.rl import actor_critic, advantages, distributions, envs, rl_layers  # noqa: E402
from trax.rl.task import RLTask  # noqa: E402
from trax.supervised.lr_schedules import constant  # noqa: E402

pytestmark = pytest.mark.integration


def body(mode):
    return tl.Serial(tl.Dense(4), tl.Relu())


POLICY, VALUE, BOTH = (
    functools.partial(x, body=body) for x in (models.Policy, models.Value, models.PolicyAndValue)
)
SEPARATE = {
    "policy_model": POLICY,
    "value_model": VALUE,
    **{f"{x}_{k}": 3 for x in ("policy", "value") for k in ("batch_size", "train_steps_per_epoch")},
}
JOINT = {"joint_model": BOTH, "batch_size": 3, "train_steps_per_epoch": 3}
SMALL = {
    **dict.fromkeys([rl.A2C, rl.PPO, rl.AWR, rl.SamplingAWR], SEPARATE),
    **dict.fromkeys([rl.A2CJoint, rl.PPOJoint, rl.AWRJoint], JOINT),
    rl.LoopAWR: {
        "model_fn": BOTH,
        "batch_size": 3,
        "policy_n_steps_per_epoch": 3,
        "value_n_steps_per_epoch": 3,
    },
    rl.PolicyGradient: {"model_fn": POLICY, "batch_size": 3},
    rl.PolicyGradientTrainer: {"policy_model": POLICY, "policy_batch_size": 3},
    rl.ExpertIteration: {"model_fn": POLICY, "batch_size": 3, "n_train_steps_per_epoch": 3},
    rl.DQN: {"value_body": body, "value_batch_size": 3, "value_train_steps_per_epoch": 3},
}
QUICK = (rl.AWRJoint, rl.LoopAWR, rl.DQN)


def make(cls, like=None, task=None, **settings):
    task = task or RLTask("CartPole-v0", max_steps=12)
    return cls(task, **SMALL[like or cls] | {"collect_per_epoch": 2} | settings)


@pytest.mark.parametrize(
    "cls", [pytest.param(x, marks=[pytest.mark.slow] * (x not in QUICK)) for x in SMALL]
)
def test_an_agent_runs_resumes_acts_and_streams_batches_without_effect(cls, tmp_path):
    evaluation = {"n_eval_episodes": 2, "eval_steps": [3, 50], "eval_temperatures": [0.0, 0.5]}
    agent, unbroken = make(cls, output_dir=tmp_path, **evaluation), make(cls)
    agent.run()
    for name in ("batches_stream", "policy_batches_stream", "value_batches_stream"):
        if hasattr(agent, name):
            observations, *others = next(getattr(agent, name)())
            assert observations.shape == (3, 1, 4)
            assert {x.shape[:2] for x in others} == {(3, 1)}
            assert others[-1].all()
    agent.run(1)
    resumed = make(cls, output_dir=tmp_path, **evaluation)
    resumed.run(3, n_epochs_is_total_epochs=True)
    unbroken.run(3)
    assert have_same_weights(resumed, unbroken)
    assert (resumed.current_epoch, resumed.avg_returns) == (3, unbroken.avg_returns)
    assert len(resumed.history["rl/avg_return_temperature0.50_steps50"]) == 3
    assert latest(resumed, "rl/avg_return_temperature0.00_steps3") == 3

    episode = resumed.task.play(functools.partial(resumed.policy, temperature=0))
    assert episode.total_return == len(episode) - 1 > 5
    loaded = trax_rl_ext.load_policy(tmp_path)
    assert all(loaded.act(x.observation) == x.action for x in episode.timesteps[:-1])
    resumed.close()


class Nudged(actor_critic.AdvantageBasedActorCriticAgent):
    on_policy = True

    def __init__(self, task, strength=1.0, **kwargs):
        self._strength = strength
        super().__init__(task, **kwargs)

    @property
    def policy_loss_given_log_probs(self):
        def f(log_probs, advantages, old_log_probs, mask):
            ratios = jnp.exp(log_probs - fastmath.stop_gradient(old_log_probs))
            return -self._strength * jnp.sum(ratios * advantages * mask) / jnp.sum(mask)

        return tl.Fn("Nudge", f)

    @property
    def policy_metrics(self):
        metrics = super().policy_metrics
        entropy = tl.Fn("Entropy", lambda x: jnp.mean(self._policy_dist.entropy(x)))
        metrics.update({"entropy": entropy, "gamma": tl.Fn("Gamma", lambda: self._task.gamma)})
        return metrics


@pytest.mark.parametrize("strength", [1, -1])
def test_a_subclass_trains_on_its_own_loss_and_logs_its_own_metrics(strength):
    rates = {f"{x}_lr_schedule": lambda: constant(0.02) for x in ("policy", "value")}
    sizes = {"policy_batch_size": 64, "value_batch_size": 64, "collect_per_epoch": 32}
    agent = make(Nudged, rl.PPO, RLTask("CartPole-v0"), strength=strength, **rates, **sizes)
    agent.run(25)
    first, last = agent.avg_returns[0], agent.avg_returns[-1]
    assert last > 2 * first if strength > 0 else last < 0.6 * first
    assert latest(agent, "metrics/gamma") == pytest.approx(0.99)
    assert latest(agent, "metrics/entropy") == pytest.approx(
        latest(agent, "metrics/policy_entropy")
    )


@pytest.mark.parametrize(
    ("base", "name"),
    [
        (rl.PPO, "train_epoch"),
        (rl.PPO, "policy"),
        (rl.AWR, "value_batches_stream"),
        (rl.PolicyGradient, "policy_batches_stream"),
        (rl.PPOJoint, "batches_stream"),
        (rl.DQN, "value_loss"),
        (rl.training.Agent, "train_epoch"),
    ],
)
def test_an_override_that_training_would_not_call_is_refused_by_name(base, name):
    with pytest.raises(UsageError, match=f"Mine.{name} would have no effect"):
        type("Mine", (base,), {name: lambda self: None})(RLTask("CartPole-v0"))


def test_joint_metrics_have_their_values_and_can_be_overridden():
    class Mine(rl.PPOJoint):
        @property
        def advantage_norm(self):
            return tl.Fn("Seven", lambda dist_inputs: 7.0)

    agent = make(Mine, rl.PPOJoint, train_steps_per_epoch=0, batch_size=None, entropy_coeff=0.5)
    agent.run()
    logged = {tag.removeprefix("metrics/"): x[0][1] for tag, x in agent.history.items()}
    assert (logged["advantage_norm"], logged["clip_fraction"]) == (7, 0)
    assert logged["probs_ratio_mean"] == pytest.approx(1)
    assert logged["entropy_loss"] == pytest.approx(0.5 * logged["policy_entropy"])
    parts = logged["value_loss"] - logged["ppo_objective_mean"] - logged["entropy_loss"]
    assert logged["joint_loss"] == pytest.approx(parts, abs=1e-4)


def test_schedules_and_estimators_of_2020():
    def twice(rewards, returns, values, gamma, n_extra_steps):
        return 2 + 0 * values[:, :-n_extra_steps]

    agent = make(
        rl.AWRTrainer,
        policy_lr_schedule=lambda h: lr_schedules.MultifactorSchedule(h, "constant", constant=0.25),
        value_lr_schedule=functools.partial(lr_schedules.constant, value=0.5),
        advantage_estimator=twice,
    )
    agent.run()
    tags = (
        "training/policy/learning_rate",
        "training/value/learning_rate",
        "metrics/advantage_mean",
    )
    assert [latest(agent, tag) for tag in tags] == [0.25, 0.5, 2]


def test_a_q_critic_for_plain_awr():
    agent = make(rl.AWR, q_value=True, q_value_aggregate_max=True, added_policy_slice_length=1)
    agent.run()
    assert (
        agent._algorithm.updates[0].prepare[0].critic.options.aggregate,
        len(next(agent.value_batches_stream())),
    ) == ("max", 4)
    assert np.isfinite(latest(agent, "metrics/value_loss"))


def test_dqn_explores_by_epochs_counts_rewards_by_its_slices_and_scales_its_targets():
    agent = make(rl.DQN, max_slice_length=4, value_batch_size=64)
    agent.run(2)
    _, logits = agent.policy(agent.task.play(agent.policy))
    assert np.exp(logits).min() == pytest.approx(0.99**3 / 2)
    fields = next(agent._preview("value"))
    assert fields["n_step_rewards"].max() == pytest.approx(1 + 0.99 + 0.99**2)
    loss = agent._algorithm.update_named("value").objective.losses["value_loss"]
    in_its_units = fields["q_values"] / 100, fields["returns"] / 100, fields["mask"]
    np.testing.assert_allclose(loss(fields), tl.SmoothL1Loss()(in_its_units), rtol=1e-4)


def test_a_transformer_sees_its_slice_also_when_it_is_loaded_with_its_model(tmp_path):
    def model(policy_distribution):
        decoder = models.TransformerDecoder(d_model=4, d_ff=4, n_layers=1, n_heads=1)
        return models.Policy(policy_distribution, tl.Serial(tl.Fn("Own", lambda x: 9 * x), decoder))

    agent = make(rl.PolicyGradient, model_fn=model, max_slice_length=3, output_dir=tmp_path)
    agent.run()
    episode, plain = agent.task.play(agent.policy), model(distributions.Categorical(2))
    plain.weights = agent.loop.model_weights
    window = np.array([step.observation for step in episode.timesteps[-3:]])
    alone = trax_rl_ext.layers.Network(plain)
    variables = alone.init(
        tl.Variables({}, {}), window[None], fastmath.random.get_prng(0)
    ).variables
    logits = alone.apply(variables, window[None]).outputs[0, -1]
    np.testing.assert_allclose(agent.policy(episode)[1], logits, atol=1e-5)
    loaded = trax_rl_ext.load_policy(tmp_path, model=model).actor.network.layer
    assert [x.horizon for x in loaded.walk() if isinstance(x, tl.Window)] == [3]


def test_expert_iteration_imitates_only_the_best_episodes():
    agent = make(
        rl.ExpertIteration,
        None,
        RLTask("CartPole-v0"),
        collect_per_epoch=20,
        batch_size=None,
        quantile=0.75,
    )
    fields = next(agent._preview("policy"))
    played = agent._driver.preview(agent._state).mask.sum(axis=1)
    assert fields["mask"].sum() == np.sort(played)[-5:].sum()


def test_expert_iteration_learns_to_copy():
    env = envs.SequenceDataEnv(envs.copy_stream(1, high=5), vocab_size=5, max_length=1)
    decoder = functools.partial(models.TransformerDecoder, 5, 16, 16, 1, 1, dropout=0.0)
    agent = rl.ExpertIteration(
        RLTask(env, max_steps=1000),
        functools.partial(models.Policy, body=decoder),
        lr_schedule=lambda: constant(0.01),
        max_slice_length=1024,
        n_trajectories_per_epoch=60,
        n_train_steps_per_epoch=10,
        n_replay_epochs=2,
        quantile=0.8,
    )
    assert agent.task.max_steps == 3
    agent.run(12)
    assert agent.avg_returns[0] < 0.4 < 0.9 < agent.evaluate(20).mean()


def test_a_sequence_task_shows_its_input_and_scores_the_answer():
    env = envs.SequenceDataEnv(iter([([4, 5], [4, 5], [6], [7])]), vocab_size=8, max_length=2)
    seen = [(env.reset(), 0, False, env.action_masks().sum())]
    for action in (0, 0, 4, 6, 1, 0, 7, 7, 7):
        seen.append((*env.step(action)[:3], env.action_masks().sum()))
    observations, rewards, dones, n_allowed = zip(*seen, strict=True)
    assert observations == (4, 5, 1, 4, 6, 6, 1, 7, 7, 1)
    assert rewards == (0, 0, 0, 0, 0, 0.5, 0, 0, 0, 0.5)
    assert (dones.index(True), n_allowed) == (9, (1, 1, 8, 8, 8, 1, 8, 8, 8, 1))


@for_each_case("rl_layers")
def test_rl_layers_match_the_reference(case):
    distribution = distributions.Categorical(3)
    given = {k: np.array(v) for k, v in case["inputs"].items()} | case["params"]
    given |= {"distribution": distribution, "log_prob_fun": distribution.log_prob}
    function = getattr(rl_layers, given["function"])
    names = inspect.signature(function).parameters
    result = function(**{name: given[name] for name in names if name in given})
    assert_matches(result * given["mask"] if "compare" in given else result, case["expected"])


def test_rl_layers_take_the_arguments_of_2020():
    distribution, (logits, values) = (
        distributions.Categorical(2),
        (np.zeros((1, 2, n)) for n in (2, 1)),
    )
    rest = np.zeros((1, 2), int), np.ones((1, 2)), distribution.log_prob, False
    assert rl_layers.A2CObjective(logits, values, values + 3, *rest) == pytest.approx(3 * np.log(2))
    bonus = rl_layers.EntropyLoss(logits, rest[0], rest[2], 0.5, distribution.entropy)
    assert bonus == pytest.approx(np.log(2) / 2)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("import trax.data", "data pipeline, which is out of scope"),
        ("from trax.supervised import training", "supervised training, which is out of scope"),
        ("from trax.rl import RawSimulatedEnvProblem", "simulated-environment"),
        ("import trax.models.resnet", "stands in for Trax here, has no trax.models.resnet"),
    ],
)
def test_what_is_left_out_says_so(statement, message):
    with pytest.raises(ImportError, match=message):
        exec(statement)


def test_install_and_from_trax_exclude_each_other():
    assert advantages.td_lambda is trax_rl_ext.advantages.td_lambda
    with pytest.raises(UsageError, match="Use one or the other"):
        trax_rl_ext.compat.from_trax(tl.Relu())
