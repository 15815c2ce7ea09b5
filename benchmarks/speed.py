"""Measures speed, start-up and memory, alone or in turn with peers. Run nothing else meanwhile.

python -m benchmarks.speed [--suite=cpu] [CASE...] [--n_rounds=3] [--peers=DIR --peer_envs=DIR]

`--peers` holds bench_rejax.py and bench_sbx.py, and `--peer_envs` their virtual environments, rejax
and sb. A script gets a workload and a seed, and its last line is JSON with `env_steps_per_s`.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import processes

_PEER_ENVS = {"rejax": "rejax", "sbx": "sb"}


class Case(NamedTuple):
    """A config from `gin_configs/bench`, and how it is run."""

    workload: str
    peer: str | None = None
    n_seeds: int = 1
    bindings: tuple[str, ...] = ()
    is_cached: bool = False
    """Whether it finds the programs of the case before it, or else an empty cache."""
    is_saved: bool = True


def _wider(n: int) -> tuple[str, ...]:
    """Returns n times the environments, and so the epochs' size, the batches and the budget."""
    sizes = {"RLTask.n_envs": 16, "train_rl.n_interactions": 102_400}
    sizes |= {f"PPOTrainer.{name}_batch_size": 512 for name in ("policy", "value")}
    sizes |= {"PPOTrainer.n_interactions_per_epoch": 2048}
    return tuple(f"{key} = {n * size}" for key, size in sizes.items())


SUITES = {
    "cpu": {
        "ppo": Case("ppo_cartpole", "rejax"),
        "ppo_again": Case("ppo_cartpole", "rejax", is_cached=True),
        "ppo_16_seeds": Case("ppo_cartpole", "rejax", n_seeds=16),
        "dqn": Case("dqn_cartpole", "rejax"),
        "sac": Case("sac_pendulum", "rejax"),
        "cheetah": Case("ppo_halfcheetah", "sbx"),
        "cheetah_envpool": Case("ppo_halfcheetah", "sbx", bindings=("RLTask.backend = 'envpool'",)),
    },
    "scaling": {
        "ppo": Case("ppo_cartpole", bindings=_wider(1)),
        "ppo_10x_envs": Case("ppo_cartpole", bindings=_wider(10)),
        "ppo_10x_seeds": Case("ppo_cartpole", n_seeds=10, bindings=_wider(1)),
        "dqn": Case("dqn_cartpole"),
        "dqn_10x_buffer": Case("dqn_cartpole", bindings=("DQNTrainer.buffer_size = 500_000",)),
    },
    "gpu": {
        "ppo": Case("ppo_cartpole_4_envs", is_saved=False),
        "ppo_2048_seeds": Case("ppo_cartpole_4_envs", n_seeds=2048, is_saved=False),
        "sac": Case("sac_pendulum"),
        "dqn_tape": Case("dqn_tape"),
    },
}
_UNSAVED = """
import json, sys, trax_rl_ext as rl
config, seed, n_seeds, bindings = json.loads(sys.argv[1])
rl.workflows.load_config([config], bindings)
print(json.dumps(rl.workflows.train_seeds(None, seed, n_seeds)))
"""


class Figures(NamedTuple):
    """Of one process. The speed is the steady one, summed over the seeds."""

    steps_per_second: float
    seconds: float
    peak_megabytes: float
    eval_return: float | None
    startup_seconds: float | None = None


def measure_ours(case: Case, seed: int, cache: str) -> Figures:
    """Runs the binary as a user would, with reports, an evaluation and a checkpoint."""
    config = f"bench/{case.workload}"
    flags = [f"--config_file={config}", f"--seed={seed}", f"--n_seeds={case.n_seeds}"]
    flags += ["--output_dir=run", *(f"--config={binding}" for binding in case.bindings)]
    arguments = ["-m", "trax_rl_command", "train", *flags]
    if not case.is_saved:
        arguments = ["-c", _UNSAVED, json.dumps([config, seed, case.n_seeds, case.bindings])]
    if not case.is_cached:
        shutil.rmtree(cache, ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        variables = {"TRAX_RL_EXT_CACHE_DIR": cache}
        costs = processes.run([sys.executable, *arguments], folder, variables)
        saved = [json.loads(path.read_bytes()) for path in Path(folder).rglob("summary.json")]
    runs = saved or json.loads(costs.output)
    return Figures(
        sum(run["interactions_per_second"] for run in runs),
        *costs[1:],
        statistics.fmean(run["eval_return"] for run in runs) if saved else None,
        max(run["startup_seconds"] for run in runs),
    )


def measure_peer(case: Case, seed: int, scripts: Path, environments: Path) -> Figures:
    """Runs the peer's own script."""
    python = environments.absolute() / _PEER_ENVS[str(case.peer)] / "bin/python"
    command = [python, scripts.absolute() / f"bench_{case.peer}.py", case.workload, seed]
    command += ["--seeds", case.n_seeds] if case.n_seeds > 1 else []
    with tempfile.TemporaryDirectory() as folder:
        costs = processes.run(list(map(str, command)), folder, {"PYTHONDONTWRITEBYTECODE": "1"})
    report = json.loads(costs.output.splitlines()[-1])
    return Figures(report["env_steps_per_s"], *costs[1:], report.get("eval_return"))


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table of medians. A ratio is taken within each round."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--suite", choices=SUITES, default="cpu")
    parser.add_argument("--n_rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--peer_envs", type=Path, help="By default, the same folder.")
    options = parser.parse_args(arguments)
    suite = SUITES[options.suite]
    if not set(options.cases) <= suite.keys():
        parser.error(f"The cases of this suite are {', '.join(suite)}.")
    cases = {name: suite[name] for name in suite if name in (options.cases or suite)}
    ours: dict[str, list[Figures]] = {name: [] for name in cases}
    theirs: dict[str, list[Figures]] = {name: [] for name in cases}
    for seed in range(options.n_rounds):
        peers: dict[object, Figures] = {}
        with tempfile.TemporaryDirectory() as folder:
            for name, case in cases.items():
                ours[name].append(measure_ours(case, seed, f"{folder}/cache"))
                if options.peers and case.peer:
                    if case[:3] not in peers:
                        environments = options.peer_envs or options.peers
                        peers[case[:3]] = measure_peer(case, seed, options.peers, environments)
                    theirs[name].append(peers[case[:3]])

    columns = "Steps per second | Whole process, s | Peak memory, MB | Return | Start-up, s"
    print(f"| Case | | {columns} |\n" + "|---" * 7 + "|")
    for name, case in cases.items():
        _print_medians(f"`{name}` | Ours", ours[name], ",.0f", ".1f", ",.0f", ".0f", ".1f")
        if theirs[name]:
            _print_medians(f"| {case.peer}", theirs[name], ",.0f", ".1f", ",.0f", ".0f")
            ratios = [
                np.divide(a[:3], b[:3]) for a, b in zip(ours[name], theirs[name], strict=True)
            ]
            _print_medians("| Ratio", ratios, ".2f", ".2f", ".2f")


def _print_medians(head: str, rows: Sequence[Any], *styles: str) -> None:
    columns = zip(zip(*rows, strict=True), styles, strict=False)
    cells = ["" if None in x else format(statistics.median(x), style) for x, style in columns]
    print(f"| {head} | {' | '.join(cells + [''] * (5 - len(cells)))} |")


if __name__ == "__main__":
    main()
