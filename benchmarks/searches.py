"""Measures what the searches find, and in what time. Run nothing else meanwhile.

python -m benchmarks.searches [methods] [halving] [discovery] [--runs=DIR]

With `--runs`, the folders are kept there. A search that is already done then has no true time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from trax_rl_ext import workflows
from trax_rl_ext.workflows.reports.searches import Comparison

_SLOW_PPO = [
    "--config_file=ppo_cartpole",
    "--config=train_rl.n_interactions = 30_000",
    "--config=PPOTrainer.policy_lr_schedule = None",
    "--config=Adam.learning_rate = 1e-5",
    "--search=Adam.learning_rate = log_uniform(1e-5, 1e-2)",
]
_N_FRESH_SEEDS = 32
_TASKS = {"CartPole-v1": 4096, "Acrobot-v1": 16_384, "Pendulum-v1": 32_768}
"""With their budgets. The loss is learned on the first alone."""


def search(command: str, folder: Path, flags: Sequence[str]) -> tuple[float, Comparison]:
    """Returns the seconds of the whole command, with an empty cache, and its final test."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "trax_rl_command", command, f"--output_dir={folder}", *flags],
            env=os.environ | {"TRAX_RL_EXT_CACHE_DIR": cache},
            stdout=sys.stderr,
            check=True,
        )
    (comparison,) = json.loads((folder / "search.json").read_bytes())["comparisons"]
    return time.perf_counter() - start, Comparison(*comparison)


def methods(runs: Path) -> None:
    """Each method has to mend a learning rate that is far too low."""
    for method in ("halving", "pbt", "tpe"):
        _print_search(method, runs / method, [f"--method={method}"])


def halving(runs: Path) -> None:
    """Halving beside training all trials for the whole budget, which is its form with one round."""
    for n_rounds in (4, 1):
        flags = ["--n_trials=81", "--n_seeds=3", f"--n_rounds={n_rounds}"]
        _print_search(f"81 trials in {n_rounds} rounds", runs / f"rounds_{n_rounds}", flags)


def discovery(runs: Path) -> None:
    """The discovered loss beside its start, and beside PPO with a clip range tuned on each task."""
    seconds, test = search("discover", runs / "discovery", ["--config_file=discover_cartpole"])
    print(f"Discovery took {seconds:.0f} s.\n{test}")
    for env, budget in _TASKS.items():
        task = [f"RLTask.env = {env!r}", f"train_rl.n_interactions = {budget}"]
        workflows.load_config([runs / "discovery/best.gin"], task)
        ends = workflows.train_seeds(runs / f"learned_{env}", n_seeds=_N_FRESH_SEEDS)
        workflows.load_config(["discover_cartpole"], [*task, "PPOTrainer.surrogate_loss = None"])
        ranges = "PPOTrainer.epsilon = choice(0.05, 0.1, 0.2, 0.3, 0.5, 0.8)"
        counts = {"n_seeds": 8, "n_rounds": 1, "n_fresh_seeds": _N_FRESH_SEEDS}
        ppo = workflows.tune(runs / f"ppo_{env}", ranges, **counts)
        against = f"{env}, where the start is PPO with {ppo.bindings}"
        print(Comparison(against, ppo.comparisons[0].best, [x["eval_return"] for x in ends]))


def _print_search(name: str, folder: Path, flags: Sequence[str]) -> None:
    seconds, test = search("tune", folder, [*_SLOW_PPO, *flags])
    trials = [json.loads(line) for line in (folder / "trials.jsonl").read_bytes().splitlines()]
    n_steps = sum(x["n_interactions"] * len(x["returns"]) for x in trials)
    start, best = (statistics.median(returns) for returns in (test.start, test.best))
    # The final test begins as this file is written.
    of_test = time.time() - (folder / "best.gin").stat().st_mtime
    cells = [name, f"{n_steps:,}", *(f"{x:.0f}" for x in (seconds - of_test, seconds, start, best))]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    """Prints rows of: steps, seconds up to `best.gin` and in all, and both median returns."""
    parts = {part.__name__: part for part in (methods, halving, discovery)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--runs", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts:
            parts[name](options.runs or Path(scratch))


if __name__ == "__main__":
    main()
