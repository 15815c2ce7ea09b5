"""Measures the speed and memory of a benchmark config, alone or in turn with a peer.

python -m benchmarks.speed [--workload=ppo_cartpole] [--n_rounds=3] [--peer=COMMAND]

The peer's command gets the workload and a seed as two more arguments. Its last line of output is
a JSON object with `env_steps_per_s`, its steady-state speed. Run nothing else meanwhile.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Measurement(NamedTuple):
    """One process, from its start to its end."""

    steps_per_second: float
    seconds: float
    peak_megabytes: float


def measure_ours(workload: str, seed: int) -> Measurement:
    """Runs the binary as a user would, with reports, evaluation and a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config_file=bench/{workload}", f"--seed={seed}", f"--output_dir={folder}"]
        _, *costs = _run([sys.executable, "-m", "trax_rl_ext.rl_trainer", *flags])
        summary = json.loads(Path(folder, "summary.json").read_bytes())
    return Measurement(summary["interactions_per_second"], *costs)


def measure_peer(command: str, workload: str, seed: int) -> Measurement:
    """Runs the peer's own script."""
    output, *costs = _run([*shlex.split(command), workload, str(seed)])
    return Measurement(json.loads(output.splitlines()[-1])["env_steps_per_s"], *costs)


def _run(command: Sequence[str]) -> tuple[str, float, float]:
    """Returns a command's output, its seconds and its peak resident megabytes."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        # Unlike Popen.wait, this reports the memory of that one child.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{shlex.join(command)} ended with status {process.returncode}.")
        output.seek(0)
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        return output.read(), seconds, usage.ru_maxrss * bytes_per_unit / 1e6


def main() -> None:
    """Prints a Markdown table of medians."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="ppo_cartpole")
    parser.add_argument("--n_rounds", type=int, default=3)
    parser.add_argument("--peer")
    options = parser.parse_args()
    ours, theirs = [], []
    for seed in range(options.n_rounds):
        ours.append(measure_ours(options.workload, seed))
        if options.peer:
            theirs.append(measure_peer(options.peer, options.workload, seed))

    print("| | Steps per second | Whole command, seconds | Peak memory, MB |\n|---|---|---|---|")
    _print_medians("trax_rl_ext", ours, ",.0f")
    if theirs:
        _print_medians("Peer", theirs, ",.0f")
        rounds = zip(ours, theirs, strict=True)
        ratios = [[a / b for a, b in zip(*pair, strict=True)] for pair in rounds]
        _print_medians("Ratio", ratios, ".2f")


def _print_medians(name: str, rows: Sequence[Sequence[float]], style: str) -> None:
    medians = (format(statistics.median(column), style) for column in zip(*rows, strict=True))
    print(f"| {name} | {' | '.join(medians)} |")


if __name__ == "__main__":
    main()
