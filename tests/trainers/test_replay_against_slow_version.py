"""Each replay trainer gives the weights and the logs that its equations do, on its own batches."""

import collections
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import trax_rl_ext as rl
from tests.trainers import catalog
from tests.trainers import slow_replay_trainer as slow
from trax_rl_ext.trainers import DQNTrainer, MPOTrainer, SACTrainer, TD3Trainer

pytestmark = pytest.mark.integration

GAMMA, RATES = 0.8, {"value": 0.2, "polic": 0.1, "duals": 0.5}
SLOW = {
    SACTrainer: slow.SlowSAC,
    TD3Trainer: slow.SlowTD3,
    MPOTrainer: slow.SlowMPO,
    DQNTrainer: slow.SlowDQN,
}
FIELDS = ("observations", "next_observations", "raw_actions", "rewards", "terminated")


class Walk:
    """Random observations and endings, and a reward that depends on the action."""

    observation_space = Box(-np.inf, np.inf, (2,))
    max_steps = 3

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, key):
        state = jax.random.uniform(key, (2,), minval=-1)
        return state, state

    def step(self, state, action, key):
        following, _ = self.reset(key)
        return following, following, 1 + state[0] * action.sum(), following[1] > 0.5


@pytest.fixture(autouse=True)
def _share_the_randomness(monkeypatch):
    def noise(self, rng, batch_shape):
        return jnp.asarray(slow.noise((*batch_shape, *self.shape)))

    monkeypatch.setattr(rl.distributions.Gaussian, "noise", noise)
    monkeypatch.setattr(jax.random, "permutation", lambda key, n: jnp.arange(n)[::-1])


def matrices(trainer):
    found = {"duals": []}
    for path, weights in trainer.weights.items():
        if not isinstance(weights, tuple):
            found["duals"].append(weights)
        elif head := re.search(r"Quality\.(\d)", path):
            found[f"value_{head[1]}"] = np.vstack(weights)
        else:
            found[path.partition("/")[0]] = np.vstack(weights)
    return {name: np.float64(matrix) for name, matrix in found.items()}


def compare(cls, order, **settings):
    """Trains both versions. `order` has a letter for each step after the warm-up: v or p."""
    spies = {name: catalog.Spy(*FIELDS) for name in catalog.updates(cls)}
    settings |= {"value_optimizer": rl.optimizers.SGD(RATES["value"]), "value_batch_size": 6}
    if cls is DQNTrainer:
        settings |= {"value_body": list, "head_widths": (), "head_init_range": 1}
    else:
        settings |= {
            "policy_model": rl.models.Policy,
            "value_model": catalog.linear_q_critic,
            "policy_optimizer": rl.optimizers.SGD(RATES["polic"]),
            "policy_batch_size": 5,
        }
    for name in ("temperature_optimizer", "multiplier_optimizer"):
        settings |= {name: rl.optimizers.SGD(RATES["duals"])} if hasattr(cls, name) else {}
    env = Walk(Discrete(3) if cls is DQNTrainer else Box(0, 4, (1,)))
    trainer = cls(
        rl.RLTask(env, gamma=GAMMA, n_envs=3),
        n_interactions_per_epoch=3,
        n_warmup_interactions=12,
        extra_metrics={f"{name}/{name}": spy.layer for name, spy in spies.items()},
        **settings,
    )
    twin = SLOW[cls](matrices(trainer), trainer, GAMMA, RATES)
    catalog.train(trainer, 4 + 2)

    batches = {name[0]: spy.batches for name, spy in spies.items()}
    assert {name: len(seen) for name, seen in batches.items()} == collections.Counter(order)
    logs = collections.defaultdict(list)
    for name in order:
        batch = SimpleNamespace(**{k: np.float64(x[:, 0]) for k, x in batches[name].pop(0).items()})
        for tag, value in (twin.value_step if name == "v" else twin.policy_step)(batch).items():
            logs[tag].append(value)
    logged = {tag: catalog.latest(trainer, f"metrics/{tag}") for tag in logs}
    assert logged == pytest.approx({k: np.mean(x) for k, x in logs.items()}, rel=2e-3, abs=1e-4)
    for name, matrix in matrices(trainer).items():
        np.testing.assert_allclose(matrix, twin.weights[name], atol=2e-4, err_msg=name)
    observations = np.array([[0.2, -0.7], [0.9, 0.4]])
    assert trainer.values(observations) == pytest.approx(twin.values(observations), abs=1e-3)


def test_sac():
    compare(SACTrainer, "vp" * 6, tau=0.3, temperature=0.7)


def test_redq_with_a_fixed_temperature():
    ensemble = {"ensemble_size": 3, "subset_size": 2, "updates_per_step": 2, "policy_delay": 3}
    compare(SACTrainer, "vvvp" * 4, tau=0.3, temperature=0.4, learn_temperature=False, **ensemble)


def test_td3_whose_policy_steps_fall_across_epochs():
    compare(TD3Trainer, "vvp" * 3, tau=0.3, target_noise_std=0.9, target_noise_clip=1.2)


def test_mpo():
    bounds = {"epsilon": 0.2, "epsilon_mean": 0.3, "epsilon_std": 1e-4}
    compare(MPOTrainer, "vp" * 6, sync_freq=4, n_sampled_actions=4, std_multiplier=2.0, **bounds)


def test_plain_dqn_with_hard_targets():
    compare(DQNTrainer, "v" * 6, double_dqn=False, updates_per_step=1, tau=1, sync_freq=4)


@pytest.mark.parametrize(("double_dqn", "reduction"), [(True, "min"), (False, "median")])
def test_an_ensemble_of_dueling_heads(double_dqn, reduction):
    ensemble = {"ensemble_size": 4, "subset_size": 3, "ensemble_reduction": reduction}
    steps = {"value_train_steps_per_epoch": 5, "tau": 0.1}
    compare(DQNTrainer, "v" * 10, double_dqn=double_dqn, dueling=True, **ensemble, **steps)
