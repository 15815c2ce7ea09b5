"""Every trainer takes every space that it can serve, and honours action masks."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, Text, Tuple

import trax_rl_ext as rl
from tests import probes
from tests.guarantees import samples
from tests.trainers import catalog
from tests.trainers.catalog import DQN, latest, make_small, train
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import PPOTrainer, SACTrainer

pytestmark = pytest.mark.integration

WITH_CHOICES = [cls for cls in catalog.TRAINERS if cls not in catalog.CONTINUOUS]


@catalog.for_each(catalog.TRAINERS, quick=[catalog.SAMPLING_AWR])
def test_nested_spaces_with_an_image_train_and_load_as_they_are(cls, tmp_path):
    observed = Dict([("pixels", samples.IMAGE), ("more", samples.MIXED)])
    actions = samples.widest_actions(cls)
    task = rl.RLTask(lambda: samples.Strict(observed, actions), max_steps=3, n_envs=4)

    def are_bytes(observations):
        return float(observations["pixels"].dtype == np.uint8)

    trainer = make_small(
        cls,
        task,
        body=rl.models.Perception,
        output_dir=tmp_path,
        normalize_observations=True,
        extra_metrics={"policy/are_bytes": tl.Fn("AreBytes", are_bytes)},
    )
    train(trainer, 2)
    assert latest(trainer, "metrics/are_bytes") == 1
    observation, policy = observed.sample(), rl.load_policy(tmp_path)
    np.testing.assert_equal(policy.act(observation), trainer.to_policy().act(observation))
    assert all(actions.contains(policy.act(observation, temperature=t)) for t in (0, 1, 100))
    if cls is not catalog.VPG:
        earlier, last = trainer.memory_probe([observation] * 2, actions.sample())
        assert earlier == 0 < last


@pytest.mark.parametrize("backend", [pytest.param("jax", marks=pytest.mark.slow), "gymnasium"])
def test_ppo_learns_mixed_actions_from_nested_observations(backend):
    task = rl.RLTask(samples.JaxOrders() if backend == "jax" else samples.Orders)
    policy = train(PPOTrainer(task), None, n_interactions=20_000).to_policy()
    env = samples.Orders()
    for seed in range(40):
        _, reward, *_ = env.step(policy.act(env.reset(seed=seed)[0]))
        assert reward > 2.8


def test_the_order_of_a_dicts_keys_changes_nothing():
    first = Dict([("b", Discrete(5)), ("a", Box(-9, 9, (2,)))])
    policies = [
        make_small(catalog.VPG, rl.RLTask(samples.Strict(space, space))).to_policy()
        for space in (first, Dict(list(first.items())[::-1]))
    ]
    np.testing.assert_equal(*(policy.act({"a": [1, 2], "b": 3}) for policy in policies))


class Spot:
    """Pays for naming the half of the image in which a bright square lies."""

    observation_space = Box(0, 255, (2, 16, 16), np.uint8)
    max_steps = 1

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        row, column = jax.random.randint(key, (2,), 0, 4)
        return column // 2, self.image(row, column)

    def step(self, half, action, key):
        return half, self.image(0, 0), 1 - jnp.abs(action.sum() - half), True

    @staticmethod
    def image(row, column):
        _, rows, columns = np.indices((2, 16, 16)) // 4
        return 255 * ((rows == row) & (columns == column))


@catalog.for_each([rl.trainers.PPOJointTrainer, DQN, SACTrainer], quick=[])
def test_the_default_networks_learn_from_images_by_convolution(cls):
    trainer = cls(rl.RLTask(Spot(catalog.choice(cls))))
    policy = train(trainer, None, n_interactions=2500 if cls is SACTrainer else 6000).to_policy()
    assert (3, 3, 2, 16) in [x.shape for x in jax.tree.leaves(policy.weights)]
    halves = [[np.sum(policy.act(Spot.image(row, x))) for x in range(4)] for row in range(4)]
    assert np.round(halves).tolist() == [[0, 0, 1, 1]] * 4


@pytest.mark.parametrize(
    ("cls", "space", "others"),
    [
        (DQN, samples.MIXED, "PPOTrainer"),
        (DQN, MultiBinary(13), "PPOTrainer"),
        (DQN, Box(0, 1, (1,)), "SACTrainer"),
        *((cls, Box(0, np.inf, (1,)), "TRPOTrainer") for cls in catalog.CONTINUOUS),
        *((cls, samples.CHOICES, "DQNTrainer") for cls in catalog.CONTINUOUS),
    ],
)
def test_actions_that_a_trainer_cannot_serve_are_refused_with_those_that_can(cls, space, others):
    with pytest.raises(UsageError, match=f"These can train on it: .*{others}") as caught:
        cls(rl.RLTask(samples.Strict(Discrete(2), space)))
    assert str(space) in str(caught.value)
    assert cls.__name__ not in str(caught.value).partition("These can")[2].partition("\n")[0]


@pytest.mark.parametrize("space", [Text(3), Tuple([Graph(Discrete(2), None)]), Dict()], ids=str)
def test_spaces_that_no_trainer_serves_are_refused_with_the_task(space):
    for both in [(space, Discrete(2)), (Discrete(2), space)]:
        with pytest.raises(UsageError, match="not supported by any trainer"):
            rl.RLTask(samples.Strict(*both))


def mask_cases():
    quick = [(PPOTrainer, "info"), (DQN, "jax")]
    sources = ["jax", "observation", "info", "method"]
    cases = [(cls, sources[i % 4]) for i, cls in enumerate(WITH_CHOICES)]
    for cls, source in dict.fromkeys([*quick, *cases, (DQN, "method")]):
        marks = [] if (cls, source) in quick else [pytest.mark.slow]
        yield pytest.param(cls, source, marks=marks, id=f"{cls.__name__}-{source}")


@pytest.mark.parametrize(("cls", "source"), list(mask_cases()))
def test_no_forbidden_action_is_taken_or_counts_in_a_loss(cls, source, tmp_path):
    """Each room has two open doors, so an untrained policy has an entropy of at most log 2."""
    if (
        cls in catalog.Q_NETWORKS
    ):  # It pushes up the Q of locked doors, which a target must not bootstrap from.
        locked = jnp.array(1 - samples.MASKS)

        def lure(all_q_values, observations):
            rooms = observations["observation" if source in ("info", "method") else "room"]
            return (locked[rooms] * (all_q_values - 5) ** 2).sum(axis=-1)

        settings = {"extra_losses": {"value/lure": tl.Fn("Lure", lure)}}
        settings |= {"double_dqn": source != "jax", "tau": 0.5} if cls is DQN else {}
        settings["train_steps_per_epoch"] = 10
    else:
        settings = {"advantage_normalization": False}
    if cls is catalog.SAMPLING_AWR:  # At the linear networks' rate, its critic's ReLUs can all die.
        settings["value_lr_schedule"] = rl.lr_schedules.linear_decay(0.02, 1000)
    rates = rl.lr_schedules.linear_decay(0.1, 400 if cls in catalog.Q_NETWORKS else 1000)
    trainer = make_small(
        cls, samples.doors_task(source), output_dir=tmp_path, lr_schedule=rates, **settings
    )
    train(trainer, 40, report_every=64)
    if cls not in catalog.Q_NETWORKS:
        assert max(x for _, x in trainer.history["metrics/policy_entropy"]) <= np.log(2) + 1e-6

    policy, env = rl.load_policy(tmp_path), samples.Doors(source.replace("jax", "observation"))
    observations = [env.reset()[0], env.step(1)[0]]
    for room, observation in enumerate(observations):
        given = {"action_mask": samples.MASKS[room]} if source in ("info", "method") else {}
        assert policy.act(observation, **given) == 2 + room
        assert {policy.act(observation, 1e3, **given) for _ in range(40)} == {1 + room, 2 + room}
    if cls in catalog.Q_NETWORKS:
        assert latest(trainer, "metrics/lure") < 0.01
    if cls is DQN:
        assert latest(trainer, "metrics/bootstrap_mean") < 1.1
    if cls is catalog.PQN:
        assert latest(trainer, "metrics/value_mean") < 2.1


def test_a_q_critic_values_no_forbidden_action():
    trainer, rooms = make_small(DQN, samples.doors_task("info")), [0]
    each = [trainer.values(rooms, action_mask=flags)[0] for flags in np.eye(3, dtype=bool)]
    assert len(set(each)) == 3
    worst = np.arange(3) != np.argmax(each)
    assert trainer.values(rooms, action_mask=worst) == [sorted(each)[-2]]
    for call in (trainer.values, trainer.memory_probe):
        with pytest.raises(UsageError, match="may be a forbidden one"):
            call(rooms)
    assert make_small(PPOTrainer, samples.doors_task("info")).values(rooms).shape == (1,)
    with pytest.raises(UsageError, match="no mask beside its observations"):
        make_small(DQN).values([[0] * 4], action_mask=[1, 1])


@pytest.mark.parametrize("cls", [catalog.VPG, DQN])
def test_a_mask_has_flags_for_each_part_of_an_action_in_turn(cls):
    actions = Dict(a=MultiDiscrete([2, 3], start=[1, 1]), b=MultiBinary(1))
    if cls is not DQN:
        actions = Dict(dict(actions) | {"ab": Box(0, 1, ())})
    observed = Dict(action_mask=Tuple([MultiBinary(2), MultiBinary(3), MultiBinary(2)]))
    policy = make_small(cls, rl.RLTask(samples.Strict(observed, actions), max_steps=2)).to_policy()
    taken = [policy.act({"action_mask": ([0, 1], [1, 0, 1], [0, 0])}, 100) for _ in range(60)]
    assert {(*x["a"], *x["b"]) for x in taken} == {(2, a, b) for a in (1, 3) for b in (0, 1)}


def test_a_mask_that_is_wrong_or_missing_is_named():
    class Forgetful(samples.Doors):
        def step(self, action):
            return (*super().step(action)[:4], {})

    with pytest.raises(UsageError, match="but not always"):
        make_small(catalog.VPG, rl.RLTask(Forgetful("info"))).evaluate(1)
    short = samples.Strict(Dict(action_mask=MultiBinary(2)), samples.DOORS)
    with pytest.raises(UsageError, match=r"has 2 entries, but needs 3.*use_action_mask = False"):
        rl.RLTask(short)
    unmasked = make_small(catalog.VPG, rl.RLTask(short, use_action_mask=False)).to_policy()
    with pytest.raises(UsageError, match="Leave action_mask out"):
        unmasked.act({"action_mask": [0, 0]}, action_mask=[1, 1, 0])
    with pytest.raises(UsageError, match=r"trained with the mask in info\['action_mask'\]"):
        make_small(catalog.VPG, samples.doors_task("info")).to_policy().act(0)


def test_the_mask_of_gymnasiums_taxi_is_found():
    (taxi,) = (name for name in gymnasium.registry if name.startswith("Taxi"))
    assert rl.RLTask(taxi).observed_space.source == "info"
    assert rl.RLTask(probes.Rooms).observed_space == probes.Rooms.observation_space
