"""Trax's own files, and short texts in their style."""

import json
import re
from pathlib import Path

import pytest

from trax_rl_ext import cli

TRAX_CONFIGS = Path(__file__).parents[3] / "shared/trax/gin"
CHECKPOINTS = Path(__file__).parents[1] / "data/trax_checkpoints"

needs_traxs_configs = pytest.mark.skipif(
    not TRAX_CONFIGS.is_dir(), reason=f"Trax's config files are not in {TRAX_CONFIGS}"
)

_SIZES = {
    r"batch_size": 4,
    r"(train|n)_steps_per_epoch": 2,
    r"(n_trajectories|collect)_per_epoch": 2,
    r"n_interactions_per_epoch": 40,
    r"evals_per_epoch": 1,
    r"n_replay_epochs": 2,
    r"RLTask\.(max_steps|time_limit)": 20,
    r"(d_model|d_ff|inject_actions_dim)": 8,
}


def small_sizes(path):
    """Returns bindings that make two epochs of a file quick, and change nothing but sizes."""
    keys = re.findall(r"(?m)^([\w./]+) = (?!None)", path.read_text("utf-8"))
    sizes = [f"{k} = {n}" for k in keys for name, n in _SIZES.items() if re.search(f"{name}$", k)]
    return [*sizes, "train_rl.n_epochs = 2"]


def train(folder, text, *bindings, flags=()):
    """Runs `trax-rl train` on a file or its text, into `folder`/run, and returns the status."""
    path = text if isinstance(text, Path) else folder / "trax.gin"
    if not isinstance(text, Path):
        path.write_text(text)
    options = [f"--config={binding}" for binding in bindings]
    return cli.main(
        ["train", f"--config_file={path}", f"--output_dir={folder / 'run'}", *options, *flags]
    )


def reports(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def summary(run):
    return json.loads((run / "summary.json").read_bytes())
