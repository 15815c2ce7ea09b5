"""Compares our default settings with a peer's, on ten tasks that no config was tuned on.

python -m benchmarks.defaults --peer_python=PYTHON [--results=DIR]

That Python needs stable-baselines3 and sbx-rl. Both need minigrid and gymnasium[box2d,mujoco]. With
`--results`, each finished cell is kept there, and a later call goes on from them.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.defaults_run import CONTINUOUS, DISCRETE


def returns_of(python: str, who: str, algorithm: str, task: str, results: Path) -> list[float]:
    """Returns each seed's greedy return."""
    if not (path := results / f"{who}_{algorithm}_{task}.json").exists():
        command = [python, "-m", "benchmarks.defaults_run", who, algorithm, task]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        results.mkdir(parents=True, exist_ok=True)
        path.write_bytes(output.splitlines()[-1])
    return json.loads(path.read_bytes())


def verdict(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Says where our median lies beside the range of the peer's seeds."""
    median = statistics.median(ours)
    return "behind" if median < min(theirs) else "ahead" if median > max(theirs) else "level"


def main() -> None:
    """Prints a Markdown table with a row for each task and algorithm."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer_python", required=True)
    parser.add_argument("--results", type=Path)
    options = parser.parse_args()
    print("| Task | Trainer | Ours | The peer's | We are |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for task in (*CONTINUOUS, *DISCRETE):
            for algorithm in ("PPO", "SAC" if task in CONTINUOUS else "DQN"):
                both = [
                    returns_of(python, who, algorithm, task, options.results or Path(scratch))
                    for who, python in [("ours", sys.executable), ("peer", options.peer_python)]
                ]
                cells = [", ".join(f"{x:.{2 * (abs(x) < 10)}f}" for x in sorted(y)) for y in both]
                print(f"| {' | '.join([task, algorithm, *cells, verdict(*both)])} |", flush=True)


if __name__ == "__main__":
    main()
