"""Scores the policy that a run has saved."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trax_rl_ext import engine
from trax_rl_ext.checks import Factory, NonNegative, Seed, Size, check
from trax_rl_ext.envs import RLTask, datasets
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainers import Trainer, starting
from trax_rl_ext.trainers.maml.storage import is_meta_trained
from trax_rl_ext.workflows import configs, playback
from trax_rl_ext.workflows.train import configuration_errors


def evaluate_run(
    output_dir: str | Path,
    n_episodes: int = 10,
    seed: int = 0,
    config_files: Sequence[str | Path] = (),
    bindings: Sequence[str] = (),
    *,
    temperature: float = 0.0,
    video: str | Path | None = None,
    record: str | None = None,
) -> np.ndarray:
    """Returns the returns of episodes of a run's newest policy. The folder is only read.

    It replaces gin's configuration by the folder's, and then these files and bindings. Like any
    gin file, the folder's can import modules. `video` is a file for a film of one more episode, and
    `record` the id of a Minari dataset to add the episodes to.
    """
    check("--n_episodes", n_episodes, Size)
    check("--seed", seed, Seed)
    check("--temperature", temperature, NonNegative)
    if video is not None:
        playback.check_video(video)
    if record is not None:
        datasets.check_id(record)
    with configuration_errors():
        task, player = _load(output_dir, config_files, bindings)
    if isinstance(player, Trainer) and task.distribution is not None:
        if record is not None:
            raise UsageError("A dataset holds one task, and this run has many. Leave --record out.")
        with contextlib.closing(player):
            returns = player.evaluate(n_episodes, temperature, seed)
        task = task.sample(0, seed)
        policy = player.to_policy().adapt(task, seed=seed) if video else None
    else:
        policy = player.to_policy() if isinstance(player, Trainer) else player
        returns = (
            playback.record_dataset(record, task, policy, n_episodes, temperature, seed)
            if record
            else engine.evaluate(
                task, policy.actor, policy.variables, n_episodes, temperature, seed
            )
        )
    if video and policy:
        playback.film(video, task, policy, temperature, seed)
    return returns


def _load(
    output_dir: str | Path, config_files: Sequence[str | Path], bindings: Sequence[str]
) -> tuple[RLTask, TrainedPolicy | Trainer]:
    """Returns the task to play in, and the policy, or the trainer if only that can build it."""
    folder, foreign = RunFolder(output_dir), starting.foreign_format(str(output_dir))
    stored = None if foreign else StoredPolicy.read(output_dir)
    own = [path for path in [folder.path / "config.gin"] if path.is_file()]
    if not (own or config_files):
        raise RunFolderError(
            f"{output_dir} has no config.gin to say what was trained. Give --config_file."
        )
    imports = [f"import {foreign.package}"] if foreign else []
    configs.load_config([*own, *config_files], [*imports, *bindings])
    make_task: Any = configs.bound("train_rl.task") or RLTask
    make: Any = configs.bound("train_rl.trainer")
    if stored is not None and stored.is_whole and not is_meta_trained(stored):
        # This way needs none of the settings that were given only in Python.
        other = configs.bound(f"{make.__name__}.eval_task") if callable(make) else None
        task = other if isinstance(other, RLTask) else (other if callable(other) else make_task)()
        return task, stored.to_policy()
    resuming = {"output_dir": output_dir, "allow_changes": True}
    source = (
        {"init_from": output_dir}
        if foreign
        else {"seed": folder.read_summary()["seed"], **resuming}
    )
    trainer = check("train_rl.trainer", make, Factory)(make_task(), **source)
    return trainer._eval_task, trainer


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
