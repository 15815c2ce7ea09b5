"""Long runs: the shipped configs reach their returns, and the defaults learn a small task."""

import statistics

import numpy as np
import pytest

import trax_rl_ext as rl
from benchmarks import adaptation, returns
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
    "c51_cartpole": (475, 500_000),
    "crossq_pendulum": (-175, 10_000),
    "dpo_cartpole": (475, 150_000),
    "pqn_cartpole": (475, 500_000),
    "qr_dqn_cartpole": (475, 500_000),
    "rainbow_cartpole": (475, 150_000),
    "dqn_acrobot": (-90, 150_000),
    "dqn_cartpole": (500, 50_000),
    "dqn_repeat_first": (0.95, 600_000),
    "dqn_repeat_previous": (0.95, 600_000),
    "iql_pendulum": (-250, 25_000),
    "mpo_pendulum": (-200, 40_000),
    "ppo_acrobot": (-90, 1_000_000),
    "ppo_cartpole": (500, 100_000),
    "ppo_halfcheetah": (3000, 1_000_000),
    "ppo_joint_cartpole": (475, 150_000),
    "ppo_lunarlander": (230, 1_000_000),
    "ppo_pendulum": (-175, 100_000),
    "ppo_repeat_previous": (0.9, 2_000_000),
    "redq_pendulum": (-175, 6000),
    "sac_pendulum": (-175, 20_000),
    "sampling_awr_cartpole": (475, 150_000),
    "sampling_awr_pendulum": (-250, 100_000),
    "td3_pendulum": (-175, 20_000),
    "trpo_cartpole": (475, 150_000),
    "trpo_pendulum": (-175, 100_000),
    "vpg_cartpole": (475, 500_000),
}
# The median return on held-out tasks, after each of these numbers of steps.
ADAPTED_TARGETS = {name: {3: -12} for name in adaptation.CONFIGS if name.endswith("navigation")} | {
    "maml_navigation": {1: -14, 3: -4}
}


@pytest.mark.parametrize(
    ("config", "backend"),
    [*((name, "auto") for name in TARGETS), ("ppo_cartpole", "gymnasium")],
)
def test_a_shipped_config_reaches_its_return(config, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # So that the benchmark's value is taken back.
    least_return, budget = TARGETS[config]
    runs = returns.train_and_play(config, tmp_path, bindings=[f"RLTask.backend = {backend!r}"])
    assert max(run.n_interactions for run in runs) <= budget
    assert statistics.median(run.returns.mean() for run in runs) >= least_return


def test_bits_are_flipped_to_random_goals_only_with_hindsight(tmp_path):
    def success_rate(folder, *bindings):
        runs = returns.train_and_play("dqn_her_bits", tmp_path / folder, bindings=bindings)
        return statistics.median((run.returns > -15).mean() for run in runs)

    assert success_rate("with") >= 0.9
    assert success_rate("without", "DQNTrainer.hindsight = None") < 0.1


@pytest.mark.parametrize("config", ADAPTED_TARGETS)
def test_a_meta_trained_policy_adapts_better_than_an_untrained_one(config, tmp_path):
    runs = [adaptation.train_and_adapt(config, seed, tmp_path / str(seed)) for seed in SEEDS]
    medians = np.median([run.trained for run in runs], axis=0)
    assert all(medians[n_steps] >= least for n_steps, least in ADAPTED_TARGETS[config].items())
    assert all(run.trained[-1] > run.untrained[-1] for run in runs)


@catalog.for_each([cls for cls in catalog.TRAINERS if cls is not catalog.MAML])
def test_defaults_learn_a_small_task(cls):
    env, budget, least_return = ("CartPole-v1", 200_000, 475)
    if cls in catalog.CONTINUOUS:
        env, budget, least_return = ("Pendulum-v1", 15_000, -200)

    def score(seed):
        trainer = cls(rl.RLTask(env), seed=seed)
        trainer.run(n_interactions=budget, show_progress=False)
        return returns.score(trainer.to_policy(), returns.original(env))

    assert statistics.median(map(score, SEEDS)) >= least_return
