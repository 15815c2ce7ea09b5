"""Every trainer finds known values and known best actions, on both paths."""

import functools
import itertools

import gin
import numpy as np
import pytest

import trax_rl_ext as rl
from tests import probes
from tests.trainers import catalog
from trax_rl_ext import layers as tl
from trax_rl_ext.trainers import SACTrainer

pytestmark = pytest.mark.integration


def check_rooms(trainer, cls):
    policy = trainer.to_policy()
    picks = [np.sum(policy.act(probes.room(name))) for name in ("pick_0", "pick_1")]
    assert picks == pytest.approx([0, 1], abs=0.1)
    if cls is not catalog.VPG:
        values = dict(zip(probes.ROOMS, trainer.values(range(len(probes.ROOMS))), strict=True))
        known = {name: room.value for name, room in probes.ROOMS.items()}
        assert values == pytest.approx(known, abs=0.25)


@catalog.on_both_paths(
    catalog.TRAINERS,
    quick={
        "jax": catalog.FAMILIES,
        "gymnasium": [rl.trainers.A2CJointTrainer, catalog.SAMPLING_AWR],
    },
)
def test_defaults_find_the_values_and_actions_of_the_rooms(cls, backend):
    # MAML's default baseline has no values to ask for.
    settings = {"baseline": "critic", "n_trajectories_per_task": 5} if cls is catalog.MAML else {}
    trainer = cls(probes.rooms_task(backend, catalog.choice(cls)), **settings)
    budget = 15_000 if cls in catalog.CONTINUOUS else 40_000
    check_rooms(catalog.train(trainer, None, n_interactions=budget), cls)


def hastened(cls):
    """Returns settings with which a replay trainer learns a probe in 1,500 small steps."""
    settings = {
        "lr_schedule": rl.lr_schedules.linear_decay(0.03, 1500),
        "batch_size": 32,
        "n_interactions_per_epoch": 160,
        "train_steps_per_epoch": 30,
        "n_warmup_interactions": 480,
        "tau": 0.5,
        "sync_freq": 2,
    }
    particular = {
        catalog.DQN: {"exploration_rate": 0.5},
        SACTrainer: {"temperature": 0.01, "learn_temperature": False},
        rl.trainers.MPOTrainer: {"n_sampled_actions": 8},
    }
    return settings | particular.get(cls, {})


@catalog.on_both_paths(
    catalog.REPLAY, quick={"jax": catalog.CONTINUOUS, "gymnasium": [catalog.DQN, SACTrainer]}
)
def test_small_replay_trainers_find_the_values_and_actions_of_the_rooms(cls, backend):
    trainer = catalog.make(cls, probes.rooms_task(backend, catalog.choice(cls)), **hastened(cls))
    check_rooms(catalog.train(trainer, 53), cls)


@pytest.mark.parametrize(
    "settings",
    [
        {"batching": "tape", "n_td_steps": 3, "td_error": rl.losses.GaussianNLLError},
        {"segment_length": 2, "n_td_steps": 2, "exploration_rate": None, "inverse_temperature": 1},
    ],
    ids=["tape", "segments"],
)
def test_sequences_and_longer_returns_give_the_same_values(settings):
    trainer = catalog.make(catalog.DQN, probes.rooms_task(), **hastened(catalog.DQN) | settings)
    check_rooms(catalog.train(trainer, 53), catalog.DQN)


@pytest.mark.slow
@probes.on_both_paths
@catalog.for_each([*catalog.CONTINUOUS, catalog.SAMPLING_AWR])
def test_defaults_with_a_q_critic_hit_a_target_within_the_bounds(cls, backend):
    budget = 15_000 if cls in catalog.CONTINUOUS else 40_000
    trainer = catalog.train(cls(probes.aim_task(backend)), None, n_interactions=budget)
    targets = np.float32([[-1], [1]])
    assert list(map(trainer.to_policy().act, targets)) == pytest.approx(targets, abs=0.2)
    assert trainer.values(targets) == pytest.approx([0, 0], abs=0.1)


@catalog.on_both_paths(
    catalog.ON_STORED_ACTIONS,
    quick={"jax": catalog.FAMILIES, "gymnasium": [rl.trainers.AWRTrainer]},
)
def test_a_gaussian_policy_learns_its_mean_and_narrows(cls, backend):
    n_epochs = 300
    # Far outside its bounds every action is clipped alike, and shows no way back.
    gin.bind_parameter("Policy.head_init_range", 0.01)
    trainer = catalog.make(
        cls,
        probes.aim_task(backend),
        # The steps must shrink with σ, or one of them throws the mean many σ away.
        lr_schedule=rl.lr_schedules.linear_decay(0.04, n_steps=n_epochs),
        n_interactions_per_epoch=64,
        batch_size=None,
        train_steps_per_epoch=1,
    )
    policy = catalog.train(trainer, n_epochs).to_policy()
    policy.reset(seed=0)
    for target in np.float32([[-1], [1]]):
        assert policy.act(target) == pytest.approx(target, abs=0.1)
        # It starts at 1.
        assert np.std([policy.act(target, temperature=1) for _ in range(100)]) < 0.4


def recall_cases():
    """Every trainer that takes memory has a layer, and two have all."""
    layers = [tl.LSTM, tl.LRU, tl.S5, tl.LinearAttention, tl.FFM, tl.GRU]
    paired = list(zip(catalog.ALL_FAMILIES, layers, strict=True))
    quick = [(rl.trainers.PPOTrainer, tl.LRU), (catalog.DQN, tl.FFM), (SACTrainer, tl.GRU)]
    others = [x for x in catalog.TRAINERS if x not in (*catalog.ALL_FAMILIES, catalog.CROSSQ)]
    with_all = itertools.product([rl.trainers.PPOTrainer, catalog.DQN], layers)
    for case in dict.fromkeys([*paired, *zip(others, itertools.cycle(layers)), *with_all]):
        marks = [] if case in quick else [pytest.mark.slow]
        yield pytest.param(*case, marks=marks, id="-".join(x.__name__ for x in case))


@pytest.mark.parametrize(("cls", "memory"), list(recall_cases()))
def test_a_body_with_memory_recalls_a_cue_also_when_it_is_loaded(cls, memory, tmp_path):
    if cls in catalog.REPLAY:
        settings = hastened(cls) | {"lr_schedule": rl.lr_schedules.linear_decay(0.01, 1500)}
    else:
        settings = {
            "lr_schedule": rl.lr_schedules.linear_decay(0.01, 250),
            # Neither is a multiple of the episodes' length, so slices start from stored memory.
            "n_interactions_per_epoch": 16 * 20,
            "max_slice_length": 4,
            "batch_size": 32,
            "train_steps_per_epoch": 4,
        }
    if cls in (catalog.TRPO, catalog.MAML):
        # A trust region step is as long on a small batch as on a large one, and only noisier.
        del settings["lr_schedule"], settings["batch_size"], settings["train_steps_per_epoch"]
        settings |= {"value_lr_schedule": rl.lr_schedules.linear_decay(0.01, 250)}
        settings |= {"value_train_steps_per_epoch": 4, "value_batch_size": 32}
    if cls is catalog.MAML:
        del settings["max_slice_length"]
        settings |= {"inner_step_size": 0.01, "scale_value_targets": False}
    value = probes.GAMMA**2
    if cls is catalog.PQN:
        # Peng's returns count a share λ of the last actions that exploring gets wrong, ε / 2.
        settings |= {"exploration_rate": 0.5, "lambda_": 0.8}
        value *= 1 - 0.8 * 0.5 / 2
    if cls is catalog.SAMPLING_AWR:
        # The policy follows the critic alone, so it must not settle before that knows the cue.
        settings |= {
            "value_train_steps_per_epoch": 16,
            "value_lr_schedule": rl.lr_schedules.linear_decay(0.01, 1000),
            "advantage_normalization": False,
            "beta": 0.3,
            "entropy_coeff": 0.2,
            "q_value_aggregate": "max",
        }
    task = rl.RLTask(probes.Recall(catalog.choice(cls)), gamma=probes.GAMMA)
    body = functools.partial(memory, 8)
    trainer = catalog.make(cls, task, body, output_dir=tmp_path, **settings)
    catalog.train(trainer, 53)
    policy = rl.load_policy(tmp_path)
    for cue in (0, 1, 1, 0):
        policy.reset()
        assert [policy.act(x) for x in (cue, 2, 2)][-1] == pytest.approx(cue, abs=0.1)
    assert catalog.summary(tmp_path)["eval_return"] == pytest.approx(1, abs=0.05)
    if cls is not catalog.VPG:
        assert trainer.values([0, 1]) == pytest.approx([value] * 2, abs=0.1)
