"""Scores the policy that a run has saved."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trax_rl_ext import engine
from trax_rl_ext.checks import Factory, Seed, Size, check
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainers import starting
from trax_rl_ext.trainers.maml.storage import is_meta_trained
from trax_rl_ext.workflows import configs
from trax_rl_ext.workflows.train import configuration_errors


def evaluate_run(
    output_dir: str | Path,
    n_episodes: int = 10,
    seed: int = 0,
    config_files: Sequence[str | Path] = (),
    bindings: Sequence[str] = (),
) -> np.ndarray:
    """Returns the returns of greedy episodes of a run's newest policy. Nothing is written.

    It replaces gin's configuration by the folder's, and then these files and bindings. Like any
    gin file, the folder's can import modules.
    """
    check("--n_episodes", n_episodes, Size)
    check("--seed", seed, Seed)
    folder, foreign = RunFolder(output_dir), starting.foreign_format(str(output_dir))
    stored = None if foreign else StoredPolicy.read(output_dir)
    own = [path for path in [folder.path / "config.gin"] if path.is_file()]
    if not (own or config_files):
        raise RunFolderError(
            f"{output_dir} has no config.gin to say what was trained. Give --config_file."
        )
    imports = [f"import {foreign.package}"] if foreign else []
    configs.load_config([*own, *config_files], [*imports, *bindings])
    with configuration_errors():
        make_task: Any = configs.bound("train_rl.task") or RLTask
        task = make_task()
        if stored is not None and stored.is_whole and not is_meta_trained(stored):
            policy = stored.to_policy()  # This needs nothing that was given only in Python.
            return engine.evaluate(task, policy.actor, policy.variables, n_episodes, 0.0, seed)
        make = check("train_rl.trainer", configs.bound("train_rl.trainer"), Factory)
        trainer = (
            make(task, init_from=str(output_dir))
            if foreign
            else make(
                task, output_dir=output_dir, seed=folder.read_summary()["seed"], allow_changes=True
            )
        )
    with contextlib.closing(trainer):
        return trainer.evaluate(n_episodes, seed=seed)


def describe_returns(returns: np.ndarray) -> str:
    """Returns their mean, and from two on its 95% confidence interval by Student's t."""
    from scipy import stats  # Only here, since it takes most of a second to import.

    mean, count = returns.mean(), len(returns)
    if count == 1:
        return f"Return of 1 episode: {mean:.6g}"
    radius = stats.t.ppf(0.975, count - 1) * returns.std(ddof=1) / math.sqrt(count)
    return (
        f"Mean return of {count} episodes: {mean:.6g} "
        f"(95% interval: {mean - radius:.6g} to {mean + radius:.6g})"
    )
