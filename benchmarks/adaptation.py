"""Meta-trains shipped configs, and adapts their policies and untrained ones to held-out tasks.

python -m benchmarks.adaptation [CONFIG...] [--n_seeds=3] [--config=BINDING]...
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import trax_rl_ext as rl
from benchmarks import returns

CONFIGS = [name for name in rl.workflows.shipped_configs() if "maml" in name]
LOW_LEVELS = {"maml_hierarchical_navigation": "sac_subgoal_navigation"}


class Outcome(NamedTuple):
    """One finished run. Returns are means over held-out tasks, after 0, 1, 2 and 3 steps."""

    trained: list[float]
    untrained: list[float]
    n_interactions: int
    seconds: float


def train_and_adapt(config: str, seed: int, folder: Path, bindings: Sequence[str] = ()) -> Outcome:
    """Trains with the binary in `folder`/run, and adapts that run's first weights too."""
    if config in LOW_LEVELS:
        returns.train(LOW_LEVELS[config], seed, folder / "low_level")
        bindings = [f"MAMLTrainer.low_level = {str(folder / 'low_level')!r}", *bindings]
    seconds = returns.train(config, seed, folder / "run", bindings)
    summary = json.loads((folder / "run/summary.json").read_bytes())
    rl.workflows.load_config([config], bindings)
    fresh = rl.workflows.train_rl(None, seed, dry_run=True)
    untrained = fresh.to_policy().evaluate_adaptation(fresh.task, fresh.n_eval_tasks, seed=seed)
    means = untrained.returns.mean(axis=1).tolist()
    return Outcome(summary["adaptation_returns"], means, summary["n_interactions"], seconds)


def main() -> None:
    """Prints a Markdown table with a row for each config, of medians over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS)
    parser.add_argument("--n_seeds", type=int, default=3)
    parser.add_argument("--config", action="append", default=[], dest="bindings")
    options = parser.parse_args()
    columns = "Config | Steps | 0 | 1 | 2 | 3 | Each seed, 3 | Untrained, 3 | Longest run, seconds"
    print(f"| {columns} |\n" + "|---" * 9 + "|")
    for config in options.configs:
        runs = []
        for seed in range(options.n_seeds):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(train_and_adapt(config, seed, Path(folder), options.bindings))
        trained, untrained, counts, seconds = map(np.array, zip(*runs, strict=True))
        cells = [
            f"`{config}`",
            f"{counts.max():,}",
            *(f"{value:.3g}" for value in np.median(trained, axis=0)),
            ", ".join(f"{value:.3g}" for value in trained[:, -1]),
            f"{np.median(untrained[:, -1]):.3g}",
            f"{seconds.max():.0f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
