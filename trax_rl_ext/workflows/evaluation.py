"""Scores the policy that a run has saved."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trax_rl_ext import core
from trax_rl_ext.checks import NonNegative, Seed, Size, check
from trax_rl_ext.envs import datasets
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers import MAMLTrainer, Trainer
from trax_rl_ext.workflows import playback
from trax_rl_ext.workflows.players import load_player
from trax_rl_ext.workflows.reports.statistics import mean_with_band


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
    imports: Sequence[str] = (),
) -> np.ndarray:
    """Returns the returns of episodes of a run's newest policy. The folder is only read.

    It replaces gin's configuration by the folder's, and then these files and bindings. Nothing is
    imported for the folder's sake: `imports` names the modules with your own code that the run
    needs. `video` is a file for a film of one more episode, and `record` the id of a Minari
    dataset to add the episodes to.
    """
    check("--n_episodes", n_episodes, Size)
    check("--seed", seed, Seed)
    check("--temperature", temperature, NonNegative)
    if video is not None:
        playback.check_video(video)
    if record is not None:
        datasets.check_id(record)
    task, player = load_player(output_dir, config_files, bindings, imports)
    if record is not None and task.distribution is not None:
        raise UsageError("A dataset holds one task, and this run has many. Leave --record out.")
    policy = player.to_policy() if isinstance(player, Trainer) else player
    if video is not None:  # First, so that a failure adds nothing to a dataset.
        shown, actor = task.sample(0, seed), policy
        if isinstance(player, MAMLTrainer):
            actor = player.to_policy().adapt(shown, player.n_eval_adaptation_steps, seed)
        playback.film(video, shown, actor, temperature, seed)
    if isinstance(player, MAMLTrainer):
        with contextlib.closing(player):
            return player.evaluate(n_episodes, temperature, seed)
    if record is not None:
        return playback.record_dataset(record, task, policy, n_episodes, temperature, seed)
    return core.evaluate(task, policy.actor, policy.variables, n_episodes, temperature, seed)


def describe_returns(returns: np.ndarray) -> str:
    """Returns their mean, and from two on its 95% confidence interval by Student's t."""
    (mean,), (radius,), (count,) = mean_with_band(returns[:, None])
    if count == 1:
        return f"Return of 1 episode: {mean:.6g}"
    return (
        f"Mean return of {count} episodes: {mean:.6g} "
        f"(95% interval: {mean - radius:.6g} to {mean + radius:.6g})"
    )
