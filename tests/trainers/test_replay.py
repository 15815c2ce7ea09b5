"""The warm-up, exploration, fields and history of replay trainers, and what they refuse."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from tests.trainers.catalog import DQN, latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.trainers import MPOTrainer, SACTrainer, TD3Trainer

pytestmark = pytest.mark.integration


class Echo:
    """Pays the action itself, in episodes of one step."""

    observation_space = Box(-1, 1, (1,))
    max_steps = 1

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        return (), jnp.ones(1)

    def step(self, state, action, key):
        return (), jnp.ones(1), action.sum(), True


class Counter:
    """Shows 1, 2, 3 and so on, until a time limit."""

    observation_space = Box(0, 9, (1,))
    max_steps = 4

    def __init__(self, action_space, reward=0.0):
        self.action_space, self.reward = action_space, reward

    def reset(self, key):
        return jnp.ones(1), jnp.ones(1)

    def step(self, state, action, key):
        return state + 1, state + 1, self.reward, False


def RunningSum():
    return tl.Memoroid(jnp.add, 0, tl.Serial())


@pytest.mark.parametrize(("cls", "backend"), [(SACTrainer, "gymnasium"), (TD3Trainer, "jax")])
def test_the_warm_up_acts_uniformly_learns_nothing_and_counts_as_interactions(cls, backend, caplog):
    spy = catalog.Spy("rewards", "actions", "executed_actions")
    trainer = make_small(
        cls,
        rl.RLTask(Echo(Box(2, 8, (1,))), backend=backend),
        n_warmup_interactions=640,
        buffer_size=2000,
        batch_size=500,
        train_steps_per_epoch=1,
        extra_metrics={"value/spy": spy.layer},
    )
    before = trainer.weights
    train(trainer, None, n_interactions=640)
    assert str(trainer.weights) == str(before)
    assert (trainer.n_interactions, spy.batches) == (640, [])
    assert "Nothing is learned yet" in caplog.text
    assert "metrics/value_loss" not in trainer.history
    train(trainer)
    (batch,) = spy.batches
    assert np.array_equal(batch["executed_actions"][..., 0], batch["rewards"])
    inside = (batch["rewards"] > 2) & (batch["rewards"] < 8)
    assert np.array_equal(batch["actions"][inside, 0], batch["rewards"][inside])
    assert stats.kstest(batch["rewards"][:, 0], stats.uniform(2, 6).cdf).statistic < 0.12


def test_exploration_follows_its_schedule_over_interactions_also_in_a_loaded_policy(tmp_path):
    trainer = make_small(
        DQN,
        rl.RLTask(Echo(Discrete(2, start=5)), n_envs=500),
        n_interactions_per_epoch=2000,
        n_warmup_interactions=2000,
        buffer_size=10_000,
        train_steps_per_epoch=100,
        optimizer=rl.optimizers.Adam(0.2),
        exploration_rate=lambda step: jnp.where(step < 6000, 0.8, 0.2),
        output_dir=tmp_path,
    )
    train(trainer, 4, report_every=1)
    shares_of_worse = [6 - value for _, value in trainer.history["rl/avg_return"]]
    assert [shares_of_worse[i] for i in (0, 2, 3)] == pytest.approx([0.5, 0.4, 0.1], abs=0.04)
    assert catalog.summary(tmp_path)["n_updates"] == 300
    policy = rl.load_policy(tmp_path)
    policy.reset(seed=0)
    assert policy.act([1]) == 6
    assert np.mean([policy.act([1], 1.0) for _ in range(500)]) == pytest.approx(5.9, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, {1: 3, 2: 6, 3: 10, 4: 15}), ({"segment_length": 2}, {1: 3, 2: 6, 3: 7, 4: 12})],
    ids=["tape", "segments"],
)
def test_a_target_remembers_from_the_first_observation_to_the_true_last(settings, expected):
    spy = catalog.Spy("observations", "bootstrap_values", "q_values", "features", "mask")
    trainer = make_small(
        DQN,
        rl.RLTask(Counter(Discrete(1)), n_envs=4),
        body=RunningSum,
        optimizer=rl.optimizers.SGD(0.0),
        extra_metrics={"value/spy": spy.layer},
        **settings,
    )
    train(trainer, 2)
    (slope,) = trainer.values([[1]])
    seen = {}
    for batch in spy.batches:
        assert batch["mask"].shape == ((8, 2) if settings else (1, 16))
        np.testing.assert_allclose(batch["q_values"], slope * batch["features"][..., 0], rtol=1e-5)
        for at in map(tuple, np.argwhere(batch["mask"])):
            seen[batch["observations"][at].item()] = batch["bootstrap_values"][at] / slope
    assert seen == pytest.approx(expected)


@catalog.for_each([DQN, SACTrainer])
def test_metrics_leave_the_padding_out_and_each_step_draws_its_own_subset(cls):
    spy = catalog.Spy("td_errors", "bootstrap_values", "observations", "mask")
    space = Discrete(1) if cls is DQN else probes.BLEND
    trainer = make_small(
        cls,
        rl.RLTask(Counter(space, reward=1000.0), n_envs=4),
        body=RunningSum,
        optimizer=rl.optimizers.SGD(0.0),
        train_steps_per_epoch=8,
        segment_length=8,
        ensemble_size=2,
        subset_size=1,
        tau=1,
        extra_metrics={"value/spy": spy.layer},
    )
    train(trainer, 2)
    errors = [batch["td_errors"][batch["mask"] != 0] for batch in spy.batches]
    bootstraps = [batch["bootstrap_values"][batch["mask"] != 0] for batch in spy.batches]
    assert all(batch["mask"].mean() == 0.5 for batch in spy.batches)
    expected = {
        "td_error_max": np.mean([x.max() for x in errors]),
        "td_error_min": np.mean([x.min() for x in errors]),
        "bootstrap_mean": np.mean(bootstraps),
    }
    assert expected["td_error_max"] < -900
    logged = {tag: latest(trainer, f"metrics/{tag}") for tag in expected}
    assert logged == pytest.approx(expected, rel=1e-4)
    # All batches hold the same steps. DQN's targets differ by the head, and SAC's by noise too.
    assert len({x.tobytes() for x in bootstraps}) == (2 if cls is DQN else 8)


@pytest.mark.parametrize(
    ("cls", "settings", "expected"),
    [
        (DQN, {"sync_freq": 1000}, (1, 1000)),
        (TD3Trainer, {"policy_delay": 3}, (0.02, 3)),
        (MPOTrainer, {"tau": 0.005}, (0.005, 1)),
    ],
)
def test_tau_or_sync_freq_alone_gets_the_other_that_suits_it(cls, settings, expected):
    steps = {"train_steps_per_epoch": None}
    trainer = make_small(cls, **settings, **steps)
    assert (trainer.tau, trainer.sync_freq) == expected


def test_whole_episodes_train_and_a_run_does_not_resume_with_other_pieces(tmp_path, caplog):
    episodes = {"n_trajectories_per_epoch": 4, "n_interactions_per_epoch": None}
    settings = {"train_steps_per_epoch": None, "output_dir": tmp_path, **episodes}
    train(make_small(DQN, n_warmup_interactions=0, **settings), 2)
    assert "an epoch takes 12 steps however short" in caplog.text
    assert catalog.summary(tmp_path)["n_updates"] == 24
    with pytest.raises(RunFolderError, match="whose sequence_length is 1, not 12"):
        make_small(DQN, batching="tape", **settings)


def test_the_policys_gradient_does_not_reach_a_shared_body_through_the_critic():
    def body_moves(**more):
        trainer = make_small(
            TD3Trainer,
            body=functools.partial(tl.Dense, 3),
            n_shared_layers=1,
            # With a head of zeros, the first step has no other way to the body.
            policy_model=functools.partial(
                rl.models.Policy, body=tl.Dense(3), head_initializer=tl.ConstantInitializer()
            ),
            optimizer=rl.optimizers.SGD(0.1),
            **more,
        )
        before, after = trainer.weights, train(trainer, 2).weights
        assert sum("Body" in path for path in after) == 1
        return [not np.array_equal(before[k][0], after[k][0]) for k in after if "Policy" in k]

    assert body_moves(value_train_steps_per_epoch=0, policy_train_steps_per_epoch=1) == [0, 1]


def test_a_value_body_of_the_users_own_is_given_again_to_load(tmp_path):
    def body():
        return [tl.Dense(3), tl.Fn("Cube", lambda x: x**3)]

    settings = {"ensemble_size": 2, "dueling": True, "inverse_temperature": 2.0}
    trainer = train(make_small(DQN, body=body, output_dir=tmp_path, **settings), 2)
    assert latest(trainer, "training/value/steps_per_epoch") == 3
    observations = np.random.default_rng(0).normal(size=(20, 4))
    played = []
    for policy in (trainer.to_policy(), rl.load_policy(tmp_path, model=body)):
        policy.reset(seed=0)
        played.append([policy.act(x, temperature) for x in observations for temperature in (0, 1)])
    assert played[0] == played[1]


def remembering_actions():
    return [tl.Concatenate(), tl.GRU(2), tl.Dense(1)]


def unsquashed(space):
    return rl.distributions.squashed_distribution(space, squash=False)


@pytest.mark.parametrize(
    ("cls", "settings", "message"),
    [
        (DQN, {"buffer_size": 50}, "buffer_size is 50, but must be at least 64"),
        (DQN, {"batching": "transitions", "value_body": tl.GRU(2)}, "cannot train. Set batching"),
        (DQN, {"batching": "tape", "segment_length": 3}, "segment_length has no effect"),
        (DQN, {"segment_length": 10, "value_batch_size": 64}, "Make it 60 or 70"),
        (DQN, {"subset_size": 2}, "subset_size is 2, but ensemble_size only 1"),
        (DQN, {"ensemble_reduction": "mean"}, "one of 'min', 'median'"),
        (DQN, {"tau": 0}, "targets would never move"),
        (DQN, {"exploration_rate": 1.5}, "exploration_rate must be a number from 0 to 1"),
        (DQN, {"exploration_rate": lambda step: 2.0}, "At the start, exploration_rate must be"),
        (DQN, {"exploration_rate": 0.1, "inverse_temperature": 3}, "Set only one"),
        (DQN, {"updates_per_step": 2, "value_train_steps_per_epoch": 3}, "Set only one"),
        (DQN, {"td_error": "huber"}, "td_error must be a layer"),
        (DQN, {"extra_losses": {"value/x": tl.Select(["returns"])}}, "has no gradient"),
        (TD3Trainer, {"extra_losses": {"policy/x": tl.Select(["q_values"])}}, "has no gradient"),
        (TD3Trainer, {"policy_delay": 3, "policy_train_steps_per_epoch": 1}, "Set only one"),
        (SACTrainer, {"policy_distribution": unsquashed}, "needs a Gaussian with squash = True"),
        (SACTrainer, {"target_entropy": 1.5}, "uniform actions have only 1.39"),
        (SACTrainer, {"td_error": rl.losses.GaussianNLLError}, "only DQNTrainer has"),
        (SACTrainer, {"value_model": lambda: tl.Dense(1)}, r"must take \(observations, actions\)"),
        (SACTrainer, {"value_model": rl.models.MLPValue(inject_actions=True)}, "for each critic"),
        (TD3Trainer, {"value_model": remembering_actions}, "must enter after any layer with mem"),
        (MPOTrainer, {"n_sampled_actions": 1}, "at least 2"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(cls, settings, message):
    with pytest.raises(UsageError, match=message):
        cls(rl.RLTask("CartPole-v1" if cls is DQN else "Pendulum-v1"), **settings)


@pytest.mark.parametrize(
    ("cls", "settings", "notice"),
    [
        (DQN, {"batching": "tape", "batch_size": 8}, "holds 8 steps, and episodes may be longer"),
        (
            SACTrainer,
            {"learn_temperature": False, "target_entropy": 0},
            "target_entropy has no eff",
        ),
        (
            catalog.SAMPLING_AWR,
            {"q_value_aggregate": "max", "q_value_temperature": 2},
            "on the max",
        ),
    ],
)
def test_a_setting_that_falls_short_gets_one_notice(cls, settings, notice, caplog):
    make_small(cls, **settings)
    (message,) = caplog.messages
    assert notice in message


def test_a_hook_of_the_other_trainers_is_refused():
    class Mine(SACTrainer):
        policy_loss = tl.Select([0])

    with pytest.raises(UsageError, match=r"Mine\.policy_loss would have no effect.* Pass extra_l"):
        Mine(probes.aim_task())
