"""Measures speed, start-up and memory, alone or in turn with peers. Run nothing else meanwhile.

python -m benchmarks.speed [--suite=cpu] [CASE...] [--n_rounds=3] [--peers=DIR --peer_envs=DIR]
                           [--baseline=CHECKOUT]

`--peers` holds bench_rejax.py, bench_sbx.py, bench_sb3.py and bench_purejaxrl.py. `--peer_envs`
holds their virtual environments, rejax and sb; without it they run in this one. The first three get
a workload and a seed, and their last line is JSON with `env_steps_per_s`. The last gets a number of
seeds, and prints `steps/s=X return=Y`. `--baseline` is another checkout to take turns with.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import processes
from benchmarks.cases import SUITES, Case

_CHECKOUT = Path(__file__).parent.parent
_PEER_ENVS = {"rejax": "rejax", "purejaxrl": "rejax", "sbx": "sb", "sb3": "sb"}
_UNSAVED = """
import json, sys, gin, trax_rl_ext as rl
config, seed, n_seeds, bindings = json.loads(sys.argv[1])
rl.workflows.load_config([config], bindings)
last = {}
gin.bind_parameter("train_rl.callback", lambda report: last.update({report["seed"]: report}))
runs = rl.workflows.train_seeds(None, seed, n_seeds)
print(json.dumps([run | last[run["seed"]] for run in runs]))
"""


class Figures(NamedTuple):
    """Of one process. The speed is the steady one, summed over the runs."""

    steps_per_second: float | None
    seconds: float
    peak_megabytes: float
    mean_return: float | None
    """Of the last training episodes. Rejax and SBX give that of an evaluation."""
    startup_seconds: float | None = None


def measure_ours(case: Case, seed: int, checkout: Path, cache: str) -> Figures:
    """Runs the binary as a user would, with reports, an evaluation and a checkpoint."""
    config = f"bench/{case.workload}"
    flags = [f"--config_file={config}", f"--seed={seed}", f"--n_seeds={case.n_seeds}"]
    flags += ["--output_dir=run", *(f"--config={binding}" for binding in case.bindings)]
    arguments = ["-m", "trax_rl_command", "train", *flags, *(f"--sweep={x}" for x in case.sweep)]
    if not case.is_saved:
        arguments = ["-c", _UNSAVED, json.dumps([config, seed, case.n_seeds, case.bindings])]
    if not case.is_cached:
        shutil.rmtree(cache, ignore_errors=True)
    paths = filter(None, [str(checkout.absolute()), os.getenv("PYTHONPATH")])
    variables = {"TRAX_RL_EXT_CACHE_DIR": cache, "PYTHONPATH": os.pathsep.join(paths)}
    with tempfile.TemporaryDirectory() as folder:
        costs = processes.run([sys.executable, *arguments], folder, variables)
        saved = [_last_report(path.parent) for path in Path(folder).rglob("summary.json")]
    runs = saved or json.loads(costs.output)
    speeds = [run["interactions_per_second"] for run in runs]
    returns = [run["rl/avg_return"] for run in runs if "rl/avg_return" in run]
    return Figures(
        None if None in speeds else sum(speeds),
        *costs[1:],
        statistics.fmean(returns) if returns else None,
        min(run["startup_seconds"] for run in runs),
    )


def _last_report(folder: Path) -> dict[str, Any]:
    last_line = (folder / "metrics.jsonl").read_bytes().splitlines()[-1]
    return json.loads((folder / "summary.json").read_bytes()) | json.loads(last_line)


def measure_peer(case: Case, seed: int, scripts: Path, environments: Path | None) -> Figures:
    """Runs the peer's own script."""
    python: Any = sys.executable
    if environments is not None:
        python = environments.absolute() / _PEER_ENVS[str(case.peer)] / "bin/python"
    arguments = [case.workload, seed, *(["--seeds", case.n_seeds] if case.n_seeds > 1 else [])]
    command = [python, scripts.absolute() / f"bench_{case.peer}.py"]
    command += [case.n_seeds] if case.peer == "purejaxrl" else arguments
    with tempfile.TemporaryDirectory() as folder:
        costs = processes.run(list(map(str, command)), folder, {"PYTHONDONTWRITEBYTECODE": "1"})
    last_line = costs.output.splitlines()[-1]
    if found := re.search(r"steps/s=(\S+) return=(\S+)", last_line):
        return Figures(float(found[1]), *costs[1:], float(found[2]))
    report = json.loads(last_line)
    return Figures(report["env_steps_per_s"], *costs[1:], report.get("eval_return"))


def measure_round(
    cases: dict[str, Case], seed: int, options: argparse.Namespace
) -> dict[tuple[str, str], Figures]:
    """Returns the figures by (case, who ran it). It shows each at once, since a round is long."""
    figures: dict[tuple[str, str], Figures] = {}
    peers: dict[object, Figures] = {}
    with tempfile.TemporaryDirectory() as caches:
        for name, case in cases.items():
            for who, checkout in {"Ours": _CHECKOUT, "Baseline": options.baseline}.items():
                if checkout is not None:
                    figures[name, who] = measure_ours(case, seed, checkout, f"{caches}/{who}")
                    print(name, who, figures[name, who], file=sys.stderr)
            if options.peers and case.peer:
                if (work := case[:3]) not in peers:
                    peers[work] = measure_peer(case, seed, options.peers, options.peer_envs)
                    print(name, case.peer, peers[work], file=sys.stderr)
                figures[name, case.peer] = peers[work]
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    """Prints a Markdown table of medians. A ratio is taken within each round."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--suite", choices=SUITES, default="cpu")
    parser.add_argument("--n_rounds", type=int, default=3)
    for name in ("--peers", "--peer_envs", "--baseline"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args(arguments)
    suite = SUITES[options.suite]
    if not set(options.cases) <= suite.keys():
        parser.error(f"The cases of this suite are {', '.join(suite)}.")
    cases = {name: suite[name] for name in suite if name in (options.cases or suite)}
    rounds = [measure_round(cases, seed, options) for seed in range(options.n_rounds)]

    def print_ratios(name: str, label: str, other: tuple[str, str]) -> None:
        pairs = (zip(figures[name, "Ours"][:3], figures[other], strict=False) for figures in rounds)
        ratios = [[ours and theirs and ours / theirs for ours, theirs in pair] for pair in pairs]
        _print_medians(f"| Ratio to {label}", ratios, ".2f", ".2f", ".2f")

    columns = "Steps per second | Whole process, s | Peak memory, MB | Return | Start-up, s"
    print(f"| Case | | {columns} |\n" + "|---" * 7 + "|")
    for name, who in rounds[0]:
        head = f"`{name}` | Ours" if who == "Ours" else f"| {who}"
        _print_medians(head, [x[name, who] for x in rounds], ",.0f", ".1f", ",.0f", ".0f", ".1f")
        if who != "Ours":
            print_ratios(name, who, (name, who))
        elif (other := cases[name].compared_with) in cases:
            print_ratios(name, f"`{other}`", (other, who))


def _print_medians(head: str, rows: Sequence[Any], *styles: str) -> None:
    columns = zip(zip(*rows, strict=True), styles, strict=False)
    cells = ["" if None in x else format(statistics.median(x), style) for x, style in columns]
    print(f"| {head} | {' | '.join(cells + [''] * (5 - len(cells)))} |")


if __name__ == "__main__":
    main()
