"""Trains shipped configs on several seeds, and scores them in the original environments.

python -m benchmarks.returns [CONFIG...] [--n_seeds=3] [--config=BINDING]... [--runs=DIR]

With `--runs`, the run folders are kept there, and a later call goes on from them.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np

import trax_rl_ext as rl

N_EPISODES = 50
# Meta-learning, and its low level, are scored by `benchmarks.adaptation`. Pong takes hours.
_LEFT_OUT = "^bench/|^discover_|maml|subgoal|pong"
_RECORDINGS = {"pendulum/mixed-v0": 1.0, "pendulum/noisy-v0": 5.0}
"""The datasets of the offline configs, with the temperature of their good policy."""
_MINATAR = {"asterix": 15, "breakout": 28, "freeway": 58, "space_invaders": 131}
CONFIGS = [x for x in rl.workflows.shipped_configs() if not re.search(_LEFT_OUT, x)]
PUBLISHED = {
    "a2c_cartpole": "500 (Zoo, 500k)",
    "awr_halfcheetah": "3808 (AWR, 1M)",
    "awr_lunarlander": "193 (AWR, 1M)",
    "c51_cartpole": "481 (CleanRL, 500k)",
    "dqn_acrobot": "−77 (Zoo, 100k)",
    "dqn_cartpole": "500 (Zoo, 50k)",
    "ppo_acrobot": "−74 (Zoo, 1M)",
    "ppo_cartpole": "500 (Zoo, 100k)",
    "ppo_halfcheetah": "5819 (Zoo, 1M)",
    "ppo_lunarlander": "242 (Zoo, 1M)",
    "ppo_pendulum": "−172 (Zoo, 100k)",
    "sac_pendulum": "−157 (Zoo, 20k)",
    "td3_pendulum": "−152 (Zoo, 20k)",
    "trpo_cartpole": "500 (Zoo, 100k)",
    "trpo_pendulum": "−175 (Zoo, 100k)",
} | {
    f"{trainer}_{game}_minatar": f"{value} (gymnax's PPO, 10M)"
    for trainer in ("ppo", "pqn")
    for game, value in _MINATAR.items()
}
"""A return, with its source and steps. docs/results.md names the sources."""


class Outcome(NamedTuple):
    """One finished run."""

    returns: np.ndarray
    """Of greedy episodes."""
    n_interactions: int


def train(
    config: str, seed: int, folder: str | Path, bindings: Sequence[str] = (), n_seeds: int = 1
) -> float:
    """Trains with the binary, and returns how many seconds that took."""
    flags = [f"--config_file={config}", f"--seed={seed}", f"--n_seeds={n_seeds}"]
    flags += [f"--output_dir={folder}", *(f"--config={binding}" for binding in bindings)]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "trax_rl_ext.rl_trainer", *flags], check=True)
    return time.perf_counter() - start


def train_and_play(
    config: str, runs: Path, n_seeds: int = 3, bindings: Sequence[str] = ()
) -> list[Outcome]:
    """Trains the seeds from 0 on in a folder of `runs`, and then plays each saved policy."""
    if re.search("^iql_|_bc_", config):
        record_pendulum(runs)
    train(config, 0, runs / config, bindings, n_seeds)
    outcomes = []
    for path in sorted((runs / config).rglob("summary.json")):
        summary = json.loads(path.read_bytes())
        if summary["env"] in gymnasium.registry or summary["env"].startswith("popgym-"):
            env = original(summary["env"])
        else:  # It exists only in JAX.
            rl.workflows.load_config([config], bindings)
            env = rl.RLTask().make_env()
        outcomes.append(Outcome(play(rl.load_policy(path.parent), env), summary["n_interactions"]))
    return outcomes


def record_pendulum(runs: Path) -> None:
    """Makes the datasets, each from 50 episodes of a poor policy and 50 of a good one."""
    os.environ["MINARI_DATASETS_PATH"] = str(datasets := runs / "datasets")
    for name, noise in _RECORDINGS.items():
        if (datasets / name).exists():
            continue
        for n_interactions, temperature in [(1500, 20.0), (20_000, noise)]:
            teacher = runs / f"teacher_{n_interactions}"
            train("td3_pendulum", 0, teacher, [f"train_rl.n_interactions = {n_interactions}"])
            rl.workflows.evaluate_run(teacher, n_episodes=50, temperature=temperature, record=name)


def original(env_id: str) -> gymnasium.Env:
    """Returns the environment as its own package makes it."""
    return gymnasium.make(f"popgym:{env_id}" if env_id.startswith("popgym-") else env_id)


def score(policy: rl.TrainedPolicy, env: gymnasium.Env) -> float:
    """Returns the mean greedy return."""
    return float(play(policy, env).mean())


def play(policy: rl.TrainedPolicy, env: gymnasium.Env) -> np.ndarray:
    """Returns greedy returns, from a plain loop that shares nothing with the trainers."""
    totals = np.zeros(N_EPISODES)
    with env:
        for episode in range(N_EPISODES):
            observation, _ = env.reset(seed=episode)
            policy.reset()
            is_over = False
            while not is_over:
                observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
                totals[episode] += float(reward)
                is_over = terminated or truncated
    return totals


def brief(value: float) -> str:
    """Returns a return with as many digits as matter."""
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.2f}"


def main() -> None:
    """Prints a Markdown table with a row for each config."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument("--n_seeds", type=int, default=3)
    parser.add_argument("--config", action="append", default=[], dest="bindings")
    parser.add_argument("--runs", type=Path)
    options = parser.parse_args()
    print("| Config | Steps | Median return | Each seed | Published |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for config in options.configs:
            folder = options.runs or Path(scratch)
            runs = train_and_play(config, folder, options.n_seeds, options.bindings)
            means, n_steps = [x.returns.mean() for x in runs], max(x.n_interactions for x in runs)
            median, each = brief(statistics.median(means)), ", ".join(map(brief, means))
            cells = [f"`{config}`", f"{n_steps:,}", median, each, PUBLISHED.get(config, "")]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
