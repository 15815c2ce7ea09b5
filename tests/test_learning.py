"""Long runs: the shipped configs reach their returns, and the defaults learn CartPole."""

import statistics

import pytest

import trax_rl_ext as rl
from benchmarks import returns
from tests.trainers import catalog

pytestmark = pytest.mark.slow

SEEDS = range(3)
# The median greedy return, and the interactions within which it must be reached.
TARGETS = {
    "a2c_cartpole": (475, 500_000),
    "a2c_joint_cartpole": (475, 500_000),
    "awr_cartpole": (475, 500_000),
    "awr_halfcheetah": (3400, 1_000_000),
    "awr_joint_cartpole": (475, 500_000),
    "awr_lunarlander": (170, 1_000_000),
    "ppo_acrobot": (-90, 1_000_000),
    "ppo_cartpole": (475, 150_000),
    "ppo_halfcheetah": (3000, 1_000_000),
    "ppo_joint_cartpole": (475, 150_000),
    "ppo_lunarlander": (230, 1_000_000),
    "ppo_pendulum": (-200, 500_000),
    "vpg_cartpole": (475, 500_000),
}


@pytest.mark.parametrize(
    ("config", "backend"),
    [*((name, "auto") for name in returns.CONFIGS), ("ppo_cartpole", "gymnasium")],
)
def test_a_shipped_config_reaches_its_return(config, backend):
    least_return, budget = TARGETS[config]
    binding = f"RLTask.backend = {backend!r}"
    runs = [returns.train_and_score(config, seed, [binding]) for seed in SEEDS]
    assert max(run.n_interactions for run in runs) <= budget
    assert statistics.median(run.greedy_return for run in runs) >= least_return


@catalog.for_each(catalog.TRAINERS)
def test_defaults_learn_cartpole(cls):
    def score(seed):
        trainer = cls(rl.RLTask("CartPole-v1"), seed=seed)
        trainer.run(n_interactions=200_000, show_progress=False)
        return returns.score(trainer.to_policy(), "CartPole-v1")

    assert statistics.median(map(score, SEEDS)) >= 475
