"""Trains shipped configs on several seeds, and scores them in Gymnasium's own environments.

python -m benchmarks.returns [CONFIG...] [--n_seeds=3] [--config=BINDING]...
"""

import argparse
import json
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

import trax_rl_ext as rl

N_EPISODES = 50
# Meta-learning, and its low level, are scored by `benchmarks.adaptation`. Pong takes a day.
_LEFT_OUT = "^bench/|maml|subgoal|pong|_bc_"
CONFIGS = [x for x in rl.workflows.shipped_configs() if not re.search(_LEFT_OUT, x)]
PUBLISHED = {
    "a2c_cartpole": "500 (Zoo, 500k)",
    "awr_halfcheetah": "3808 (AWR, 1M)",
    "awr_lunarlander": "193 (AWR, 1M)",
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
}
"""A return, with its source and steps. docs/results.md names the sources."""


class Outcome(NamedTuple):
    """One finished run."""

    greedy_return: float
    n_interactions: int
    seconds: float


def train(config: str, seed: int, folder: str | Path, bindings: Sequence[str] = ()) -> float:
    """Trains with the binary, and returns how many seconds that took."""
    flags = [f"--config_file={config}", f"--seed={seed}", f"--output_dir={folder}"]
    flags += [f"--config={binding}" for binding in bindings]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "trax_rl_ext.rl_trainer", *flags], check=True)
    return time.perf_counter() - start


def train_and_score(config: str, seed: int, bindings: Sequence[str] = ()) -> Outcome:
    """Trains with the binary, and then plays the saved policy."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = train(config, seed, folder, bindings)
        summary = json.loads(Path(folder, "summary.json").read_bytes())
        greedy_return = score(rl.load_policy(folder), original(summary["env"]))
    return Outcome(greedy_return, summary["n_interactions"], seconds)


def original(env_id: str) -> gymnasium.Env:
    """Returns the environment as its own package makes it."""
    return gymnasium.make(f"popgym:{env_id}" if env_id.startswith("popgym-") else env_id)


def score(policy: rl.TrainedPolicy, env: gymnasium.Env) -> float:
    """Returns the mean greedy return, from a plain loop that shares nothing with the trainers."""
    total = 0.0
    with env:
        for episode in range(N_EPISODES):
            observation, _ = env.reset(seed=episode)
            policy.reset()
            is_over = False
            while not is_over:
                observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
                total += float(reward)
                is_over = terminated or truncated
    return total / N_EPISODES


def brief(value: float) -> str:
    """Returns a return with as many digits as matter."""
    return f"{value:.0f}" if abs(value) >= 10 else f"{value:.2f}"


def main() -> None:
    """Prints a Markdown table with a row for each config."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument("--n_seeds", type=int, default=3)
    parser.add_argument("--config", action="append", default=[], dest="bindings")
    options = parser.parse_args()
    print(
        "| Config | Steps | Median return | Each seed | Published | Seconds |\n" + "|---" * 6 + "|"
    )
    for config in options.configs:
        runs = [train_and_score(config, seed, options.bindings) for seed in range(options.n_seeds)]
        returns, counts, seconds = zip(*runs, strict=True)
        median, each = brief(statistics.median(returns)), ", ".join(map(brief, returns))
        cells = [f"`{config}`", f"{max(counts):,}", median, each, PUBLISHED.get(config, "")]
        print(f"| {' | '.join(cells)} | {max(seconds):.0f} |", flush=True)


if __name__ == "__main__":
    main()
