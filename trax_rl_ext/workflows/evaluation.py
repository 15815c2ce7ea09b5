"""Scores the policy that a run has saved."""

import contextlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trax_rl_ext import engine, spaces
from trax_rl_ext.checks import Factory, NonNegative, Seed, Size, check
from trax_rl_ext.envs import RLTask, datasets
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainers import MAMLTrainer, Trainer, controls, starting
from trax_rl_ext.trainers.maml.storage import is_meta_trained
from trax_rl_ext.workflows import configs, playback, strictness
from trax_rl_ext.workflows.reports.statistics import mean_with_band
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
    task, player = _load(output_dir, config_files, bindings)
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
    return engine.evaluate(task, policy.actor, policy.variables, n_episodes, temperature, seed)


def _load(
    output_dir: str | Path, config_files: Sequence[str | Path], bindings: Sequence[str]
) -> tuple[RLTask, TrainedPolicy | Trainer]:
    """Returns the task to play in, and the policy, or the trainer if only that can build it."""
    folder, foreign = RunFolder(output_dir), starting.foreign_format(str(output_dir))
    stored = None if foreign else StoredPolicy.read(output_dir)
    own = folder.path / "config.gin"
    if not (own.is_file() or config_files):
        raise RunFolderError(
            f"{output_dir} has no config.gin to say what was trained. Give --config_file."
        )
    imports = [f"import {foreign.package}"] if foreign else []
    configs.load_config([*[own] * own.is_file(), *config_files], [*imports, *bindings])
    with configuration_errors():
        make_task: Any = configs.bound("train_rl.task") or RLTask
        make: Any = configs.bound("train_rl.trainer")
        player: TrainedPolicy | Trainer
        if stored is not None and stored.is_whole and not is_meta_trained(stored):
            # This way needs none of the trainer's settings that were given only in Python.
            task, player = _evaluation_task(make, make_task), stored.to_policy()
            _check_spaces(task, player)
        else:
            _refuse_given_in_python()
            source: dict[str, Any] = {"init_from": output_dir}
            if not foreign:
                seed = folder.checkpoints.load().facts["identity"]["seed"]
                source = {"seed": seed, "output_dir": output_dir, "allow_changes": True}
            player = check("train_rl.trainer", make, Factory)(make_task(), **source)
            task = player._eval_task
    added = [x.key for x in strictness.remembered() if not x.place.startswith(str(own))]
    strictness.warn_of_idle(strictness.check_scopes(added))
    return task, player


def _evaluation_task(trainer: Any, make_task: Callable[[], RLTask]) -> RLTask:
    _refuse_given_in_python(r"\bRLTask\.|\.eval_task$")
    # A subclass with its own __init__ leaves the binding to a base.
    for cls in getattr(trainer, "__mro__", ()):
        with contextlib.suppress(ValueError):  # Gin does not know every base.
            if (source := configs.bound(f"{cls.__name__}.eval_task")) is not None:
                return controls.made_task(source)
    return make_task()


def _refuse_given_in_python(pattern: str = "") -> None:
    if keys := [key for key in strictness.unfilled() if re.search(pattern, key)]:
        raise UsageError(
            f"This run was given {', '.join(keys)} in Python, which config.gin cannot hold. Bind "
            "that with --config, or make the trainer again and call its evaluate()."
        )


def _check_spaces(task: RLTask, policy: TrainedPolicy) -> None:
    for name in ("observed_space", "action_space"):
        if not spaces.are_alike(getattr(task, name), getattr(policy, name)):
            raise UsageError(
                f"The policy was trained with {getattr(policy, name)}, but {task.env_name} has "
                f"{getattr(task, name)}. Choose an environment with the spaces of training."
            )


def describe_returns(returns: np.ndarray) -> str:
    """Returns their mean, and from two on its 95% confidence interval by Student's t."""
    (mean,), (radius,), (count,) = mean_with_band(returns[:, None])
    if count == 1:
        return f"Return of 1 episode: {mean:.6g}"
    return (
        f"Mean return of {count} episodes: {mean:.6g} "
        f"(95% interval: {mean - radius:.6g} to {mean + radius:.6g})"
    )
