"""PQN, CrossQ and IQL by their equations, and the parts that Q-learners take."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import CROSSQ, DQN, IQL, PQN, Spy, latest, make_small, train
from tests.trainers.test_extending import Coin
from tests.trainers.test_probes import check_rooms, hastened
from trax_rl_ext import buffers, losses, value_heads, workflows
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.runtime import members

SAC, PPO = rl.trainers.SACTrainer, rl.trainers.PPOTrainer
C51, HL_GAUSS = value_heads.categorical(-2, 12, 29), value_heads.hl_gauss(-3, 13, 32)
QUANTILES = value_heads.quantiles(8)
RAINBOW = {"value_head": C51, "dueling": True, "noisy": True, "n_td_steps": 2}
RAINBOW |= {"prioritization": buffers.Prioritization}


def test_dpos_drift_has_the_published_values():
    def drift(ratio, advantage):
        inputs = tuple(jnp.full((1, 1), x) for x in (np.log(ratio), advantage, 0.0, 1.0))
        return losses.DPOLoss()(inputs) + ratio * advantage

    drifts = [drift(*x) for x in [(1.5, 1.0), (0.5, -1.0), (0.5, 1.0), (1.5, -1.0)]]
    assert drifts == pytest.approx([0.010163, 0.201457, 0, 0], abs=2e-6)


class Counting:
    """Pays 1, and shows 0, 2, 4 and so on."""

    observation_space, action_space, max_steps = Box(0, 99, (1,)), Discrete(2), 9

    def reset(self, key):
        return (jnp.zeros(1),) * 2

    def step(self, count, action, key):
        return count + 2, count + 2, 1.0, False


@pytest.mark.parametrize(("lambda_", "expected"), [(0.5, [3.97, 4.6]), (0.0, [2.8, 4.6])])
def test_pqn_regresses_on_pengs_returns(lambda_, expected):
    class Fixed(PQN):
        def declare(self, build):
            algorithm = super().declare(build)
            *_, head = algorithm.actor.network.layer.walk()
            head.weights = jnp.array([[1.0, -1.0]]), jnp.zeros(2)  # So max Q is the observation.
            return algorithm

    task = rl.RLTask(Counting(), n_envs=1, gamma=0.9)
    sizes = {"n_interactions_per_epoch": 2, "value_batch_size": None}
    fields = Fixed(
        task, value_body=list, lambda_=lambda_, normalize_rewards=False, **sizes
    ).sample_fields()
    np.testing.assert_allclose(fields["returns"][:, 0], expected, rtol=1e-6)


def test_pqn_normalises_rewards_unless_a_head_has_its_range_in_their_units():
    choices = [{}, {"value_head": C51}, {"value_head": C51, "normalize_rewards": True}]
    with members.being_made([None]):  # Which traces nothing.
        assert [make_small(PQN, **x).normalize_rewards for x in choices] == [True, False, True]


@pytest.mark.integration
@pytest.mark.parametrize("target_critics", [False, True])
def test_crossq_normalises_steps_and_their_successors_as_one_batch(target_critics):
    def critic():
        return tl.Serial(
            tl.Select([0], 2),
            tl.BatchRenorm(momentum=0.5),
            tl.Dense(1, tl.ConstantInitializer(1.0)),
        )

    spy = Spy("observations", "next_observations", "q_values", "bootstrap_values")
    trainer = make_small(
        CROSSQ,
        value_model=critic,
        target_critics=target_critics,
        temperature=1e-9,
        learn_temperature=False,
        train_steps_per_epoch=1,
        extra_metrics={"value/spy": spy.layer},
    )
    state = jax.device_get(train(trainer, 2)._learned.variables.state)
    (seen,) = spy.batches[-1:]
    both = np.concatenate([seen["observations"], seen["next_observations"]])[:, 0]
    values = ((both - both.mean(axis=0)) / np.sqrt(both.var(axis=0) + 1e-3)).sum(axis=1)
    ours = np.concatenate([seen["q_values"], seen["bootstrap_values"]])[:, 0]
    np.testing.assert_allclose(ours, values, atol=1e-4)
    # The policy's step and any target networks have left the statistics alone.
    for mean, _, n_batches in state.values():
        np.testing.assert_allclose(mean, 0.5 * both.mean(axis=0), atol=1e-5)
        assert n_batches == 1
    assert bool(trainer._state.target_weights) == target_critics


@pytest.mark.integration
def test_xqc_keeps_each_units_weights_at_length_one():
    model = functools.partial(rl.models.XQCValue, (8, 8))
    settings = {"target_critics": True, "normalize_weights": True, "value_head": C51}
    weights = train(make_small(CROSSQ, value_model=model, **settings), 2).weights
    kernels = [x for path, x in weights.items() if path.endswith(("Dense_8.0", "Dense_8.1"))]
    assert len(kernels) == 4
    np.testing.assert_allclose([np.linalg.norm(x, axis=0) for x in kernels], 1, rtol=1e-5)


class Bet(Coin):
    """One step, which pays 1 for an action above ½."""

    def step(self, state, action, key):
        return state, state, 1.0 * (action[0] > 0.5), True


@pytest.mark.integration
@pytest.mark.parametrize("expectile", [pytest.param(0.5, marks=pytest.mark.slow), 0.8])
def test_iqls_baseline_is_that_expectile_of_the_stored_actions_values(expectile):
    def critic():
        step = tl.Fn("IsHigh", lambda observations, actions: 1.0 * (actions > 0))
        return tl.Serial(step, tl.Dense(1))

    # Uniform actions, whose values are 0 and 1, fill the buffer. Little is added afterwards.
    sizes = {"n_interactions_per_epoch": 32, "n_warmup_interactions": 8000, "buffer_size": 20_000}
    settings = hastened(IQL) | sizes | {"batch_size": 256, "train_steps_per_epoch": 300}
    task = rl.RLTask(Bet(probes.BLEND))
    trainer = catalog.make(IQL, task, value_model=critic, expectile=expectile, **settings)
    train(train(trainer, 254))
    assert latest(trainer, "metrics/state_value_mean") == pytest.approx(expectile, abs=0.03)
    assert trainer.to_policy().act([1]) > 0.6


def case(cls, name, settings, is_quick=False):
    marks = [pytest.mark.integration, *[pytest.mark.slow] * (not is_quick)]
    return pytest.param(cls, settings, id=f"{cls.__name__}-{name}", marks=marks)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        case(DQN, "rainbow", RAINBOW, is_quick=True),
        case(DQN, "quantiles", {"value_head": QUANTILES, "ensemble_size": 2, "batching": "tape"}),
        case(DQN, "hl_gauss", {"value_head": HL_GAUSS, "double_dqn": False}),
        case(SAC, "c51", {"value_head": C51, "prioritization": buffers.Prioritization()}),
        case(rl.trainers.TD3Trainer, "quantiles", {"value_head": QUANTILES}),
        case(PQN, "c51", {"value_head": C51, "dueling": True}),
        case(PPO, "hl_gauss", {"value_head": HL_GAUSS}),
    ],
)
def test_a_distributions_mean_is_the_value_of_each_room(cls, settings, tmp_path):
    common = {"lr_schedule": rl.lr_schedules.linear_decay(0.1, 1500), "train_steps_per_epoch": 30}
    settings = (hastened(cls) if cls in catalog.REPLAY else {}) | common | settings
    settings |= {"exploration_rate": 0.5} if cls is PQN else {}
    task = probes.rooms_task("jax", catalog.choice(cls))
    check_rooms(train(catalog.make(cls, task, output_dir=tmp_path, **settings), 53), cls)
    policy = rl.load_policy(tmp_path)
    assert workflows.export_policy(policy, "onnx", tmp_path / "policy.onnx").is_checked


@pytest.mark.integration
def test_c51_learns_the_chances_of_a_coin():
    task, head = rl.RLTask(Coin(Discrete(2))), value_heads.categorical(0, 2, 3)
    settings = hastened(DQN) | {"batch_size": 128, "value_head": head}
    logits = train(catalog.make(DQN, task, **settings), 53).sample_fields()["predictions"]
    np.testing.assert_allclose(
        jax.nn.softmax(logits).mean(axis=(0, 1, 2)), [0.5, 0.5, 0], atol=0.03
    )


@pytest.mark.integration
def test_rainbow_resumes_exactly_weighs_each_step_and_notices_another_head(tmp_path):
    spy = Spy("priorities", "importance_weights")
    settings = RAINBOW | {"extra_metrics": {"value/spy": spy.layer}}
    whole = train(train(make_small(DQN, **settings), 3))
    costs, weights = (np.array([x[k] for x in spy.batches[-3:]]) for k in spy.batches[0])
    assert weights.min() < weights.max() == 1
    assert latest(whole, "metrics/value_loss") == pytest.approx((costs * weights).mean(), 1e-5)

    train(make_small(DQN, output_dir=tmp_path, **RAINBOW), 2)
    resumed = train(make_small(DQN, output_dir=tmp_path, **RAINBOW), 2)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-6), resumed.weights, whole.weights
    )
    for change in [
        {"value_head": value_heads.categorical(-2, 13, 29)},
        {"prioritization": buffers.Prioritization(0.6)},
    ]:
        with pytest.raises(RunFolderError, match=next(iter(change))):
            make_small(DQN, output_dir=tmp_path, **RAINBOW | change)


def test_a_head_with_another_error_counts_as_a_change():
    def in_force(sigma):
        return make_small(
            DQN, value_head=value_heads.hl_gauss(sigma=sigma)
        )._subject.config.in_force

    assert in_force(0.5).changes_from(in_force(0.5)) == []
    assert len(in_force(0.6).changes_from(in_force(0.5))) == 1


class Reach(gymnasium.Env):
    """One step, in NumPy: go to the goal. Chance almost never does."""

    observation_space = Dict(dict.fromkeys(["achieved_goal", "desired_goal"], Box(-1, 1, (2,))))
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-0.8, 0.8, 2).astype(np.float32)
        return {"achieved_goal": np.zeros(2, np.float32), "desired_goal": self.goal}, {}

    def step(self, action):
        reward = float(self.compute_reward(action, self.goal, {}))
        return {"achieved_goal": action, "desired_goal": self.goal}, reward, False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(np.asarray(achieved_goal) - desired_goal, axis=-1) < 0.05) - 1.0


@pytest.mark.integration
@catalog.for_each(catalog.CONTINUOUS, quick=[SAC])
def test_hindsight_takes_its_rewards_from_a_gymnasium_environment(cls):
    paid = {"value/paid": tl.Fn("Paid", lambda rewards: rewards + 1)}
    task = rl.RLTask(Reach, max_steps=1, n_envs=4)
    trainer = make_small(cls, task, hindsight=buffers.Hindsight, batch_size=256, extra_metrics=paid)
    assert latest(train(trainer, 2), "metrics/paid") == pytest.approx(0.8, abs=0.06)
    assert latest(trainer, "rl/avg_return") < -0.95


@pytest.mark.slow
def test_hindsight_flips_fifteen_bits_where_plain_dqn_cannot():
    def success_rates(*bindings):
        workflows.load_config(["dqn_her_bits"], bindings)
        # Only a failure costs 15: a last step that succeeds is free.
        return [(workflows.train_rl(None, seed).evaluate(200) > -15).mean() for seed in range(3)]

    rates = success_rates(), success_rates("DQNTrainer.hindsight = None")
    print("With and without hindsight:", *rates)
    assert np.median(rates[0]) >= 0.9
    assert np.median(rates[1]) < 0.1


def bits(**options):
    return rl.RLTask(rl.envs.BitFlip(4), n_envs=4, **options)


def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward - 1)


HER = {"hindsight": buffers.Hindsight}


@pytest.mark.parametrize(
    ("cls", "task", "settings", "message"),
    [
        (DQN, None, HER, "needs Dict observations with 'achieved_goal'"),
        (DQN, bits, HER | {"n_td_steps": 2}, "Leave n_td_steps at 1"),
        (DQN, bits, HER | {"reward_layer": tl.Select(["rewards"])}, "would reach only some steps"),
        (DQN, functools.partial(bits, wrappers=[doubled]), HER, "but compute_reward gives"),
        (DQN, None, {"prioritization": True}, "must be a buffers.Prioritization"),
        (DQN, None, RAINBOW | {"batching": "tape"}, "prioritization draws single transitions"),
        (DQN, None, {"value_head": tl.Dense(3)}, "value_head must be one from"),
        (DQN, None, {"value_head": C51, "td_error": losses.L2Error}, "replaces td_error"),
        (DQN, None, {"value_head": C51, "scale_value_targets": True}, "units of its own"),
        (PPO, None, {"value_head": C51}, "Use hl_gauss"),
        (IQL, None, {"value_head": C51}, "use hl_gauss"),
        (PPO, None, {"value_head": HL_GAUSS, "value_clip": 1}, "has its own error"),
        (CROSSQ, None, {"n_td_steps": 2}, "takes no memory, tape, segments or n_td_steps"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(cls, task, settings, message):
    with pytest.raises(UsageError, match=message):
        make_small(cls, task and task(), **settings)


def test_weights_cannot_be_normalised_where_every_layer_has_a_bias():
    with pytest.raises(UsageError, match="Set value_model to XQCValue"):
        rl.trainers.CrossQTrainer(rl.RLTask("Pendulum-v1"), normalize_weights=True)
