"""Draws the plots of the algorithms' pages, from the runs that `benchmarks.returns` has kept.

python -m benchmarks.curves --runs=DIR [PAGE...]

Each page says what it shows: the configs under "Returns", and the tags under "What to watch". The
final returns are those in docs/results.md. A config that DIR lacks is trained there.
"""

import argparse
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import EngFormatter

import trax_rl_ext as rl
from benchmarks import returns

_DOCS = Path(__file__).parent.parent / "docs"
_N_COLUMNS = 3
# Text stays text, and the same runs give the same file.
_STYLE = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "curves"}


class Panel(NamedTuple):
    """One tag of one config, with a line for each seed."""

    title: str
    runs: Sequence[pd.DataFrame]
    tag: str


def reports(config: str, runs: Path) -> list[pd.DataFrame]:
    """Returns those of each seed."""
    if not (runs / config).exists():
        returns.train(config, 0, runs / config, n_seeds=3)
    files = sorted((runs / config).rglob("metrics.jsonl"))
    return [pd.read_json(x, lines=True).set_index("rl/n_interactions") for x in files]


def return_panel(config: str, runs: Path) -> Panel:
    """An offline run has no returns but those of its evaluations."""
    seeds, table = reports(config, runs), _section(_DOCS / "results.md", "Returns")
    finals = re.findall(rf"(?m)^\| `{config}` \|.*?\|.*?\| (.*?) \|", table)
    tag = "rl/avg_return" if "rl/avg_return" in seeds[0] else "rl/eval_return"
    return Panel("\n".join([config, *finals]), seeds, tag)


def draw(panels: Sequence[Panel], path: Path) -> None:
    """Writes the panels as a grid."""
    n_columns = 2 if len(panels) == 4 else min(len(panels), _N_COLUMNS)
    n_rows = math.ceil(len(panels) / n_columns)
    figure = plt.figure(figsize=(max(3 * n_columns, 4), 2.3 * n_rows), layout="constrained")
    for place, (title, runs, tag) in enumerate(panels, start=1):
        axes = figure.add_subplot(n_rows, n_columns, place, title=title, xlabel="Interactions")
        for run in runs:
            axes.plot(run[tag].dropna(), linewidth=1.2)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=4)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    plt.close(figure)


def _section(page: Path, heading: str) -> str:
    return page.read_text("utf-8").partition(f"\n## {heading}\n")[2].partition("\n#")[0]


def _configs_in(text: str) -> list[str]:
    return [x for x in re.findall(r"`(\w+)`", text) if x in rl.workflows.shipped_configs()]


def main() -> None:
    """Writes two images for each page."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=_DOCS.glob("algorithms/*.md"))
    parser.add_argument("--runs", type=Path, required=True)
    options = parser.parse_args()
    plt.rcParams.update(_STYLE)
    for page in options.pages:
        configs, watched = _configs_in(_section(page, "Returns")), _section(page, "What to watch")
        panels = [return_panel(config, options.runs) for config in configs]
        draw(panels, _DOCS / f"images/{page.stem}_returns.svg")
        example = reports(_configs_in(watched)[0], options.runs)
        panels = [Panel(x, example, x) for x in re.findall(r"(?m)^\| `(.*?)`", watched)]
        draw(panels, _DOCS / f"images/{page.stem}_tags.svg")


if __name__ == "__main__":
    main()
