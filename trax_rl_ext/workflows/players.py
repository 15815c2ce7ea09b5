"""Rebuilds a run's task and policy from its folder, with no code but what the user has named."""

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext import spaces
from trax_rl_ext.checks import Factory, check
from trax_rl_ext.config import gin_tables, user_modules, validation
from trax_rl_ext.config.reading import STORED
from trax_rl_ext.envs import RLTask
from trax_rl_ext.envs.evaluation_tasks import made_task
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.records import own_parts
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.runtime import stages, starting
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainers import Trainer
from trax_rl_ext.workflows import idle_bindings
from trax_rl_ext.workflows.stored_configs import StoredConfig
from trax_rl_ext.workflows.train import configuration_errors


def load_own_policy(output_dir: str | Path, imports: Sequence[str]) -> TrainedPolicy:
    """Returns a policy that has the user's code in it, if possible without making its task."""
    stored = StoredPolicy.read(output_dir)
    config = StoredConfig.read(RunFolder(output_dir).path / "config.gin")
    with config.loaded((), ()), configuration_errors(), _quietly():
        if policy := _policy_without_trainer(stored, imports):
            return policy
    _, player = load_player(output_dir, imports=imports)
    if isinstance(player, TrainedPolicy):
        return player
    with contextlib.closing(player):
        return player.to_policy()


def load_player(
    output_dir: str | Path,
    config_files: Sequence[str | Path] = (),
    bindings: Sequence[str] = (),
    imports: Sequence[str] = (),
) -> tuple[RLTask, TrainedPolicy | Trainer]:
    """Returns the task to play in, and the policy, or the trainer if only that can build it."""
    user_modules.import_named(imports, [output_dir])
    folder, foreign = RunFolder(output_dir), starting.foreign_format(str(output_dir))
    stored = None if foreign else StoredPolicy.read(output_dir)
    own = folder.path / "config.gin"
    if not (own.is_file() or config_files):
        raise RunFolderError(
            f"{output_dir} has no config.gin to say what was trained. Give --config_file."
        )
    bindings = [f"import {foreign.package}", *bindings] if foreign else bindings
    player: TrainedPolicy | Trainer
    with StoredConfig.read(own).loaded(config_files, bindings), configuration_errors(), _quietly():
        if stored is not None and (policy := _policy_without_trainer(stored, imports)):
            task, player = _evaluation_task(stored, imports), policy
            _check_spaces(task, player)
            _check_statistics(task, player)
        else:
            _refuse_given_in_python()
            source: dict[str, Any] = {"init_from": output_dir}
            if not foreign:
                seed = folder.checkpoints.load().facts["identity"]["seed"]
                source = {"seed": seed, "output_dir": output_dir, "allow_changes": True}
            make = check("train_rl.trainer", gin_tables.resolved("train_rl.trainer"), Factory)
            player = stages.make_trainer(make, _configured_task, **source)
            task = player.evaluation_task
    added = [x.key for x in validation.remembered() if x.origin != (STORED,)]
    idle_bindings.refuse_dropped_by_evaluation(validation.check_scopes(added))
    return task, player


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Keeps back the notices that are about training, such as which twin it would use."""
    logger = logging.getLogger("trax_rl_ext")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)


def _policy_without_trainer(stored: StoredPolicy, imports: Sequence[str]) -> TrainedPolicy | None:
    """This way needs none of the trainer's settings that were given only in Python."""
    if stored.is_meta_trained:
        return None
    if stored.is_whole:
        return stored.to_policy()
    if stored.own("policy") is None or not validation.unfilled():
        return None
    return stored.to_policy(*own_parts.rebuild(stored.own("policy"), imports))


def _evaluation_task(stored: StoredPolicy, imports: Sequence[str]) -> RLTask:
    pattern, described = r"\bRLTask\.|\.eval_task$", stored.own("task")
    name = gin_tables.names_in(gin_tables.bound().get("train_rl.trainer"), "@")
    is_trainer_known = all(map(gin_tables.configurable, name))
    if described is not None and (_given_in_python(pattern) or not is_trainer_known):
        added = [x.key for x in validation.remembered() if x.origin != (STORED,)]
        settings, scope = own_parts.rebuild(described, imports)
        with gin.config_scope(scope):
            return RLTask(**{k: v for k, v in settings.items() if f"RLTask.{k}" not in added})
    _refuse_given_in_python(pattern)
    # A subclass with its own __init__ leaves the binding to a base.
    for cls in getattr(gin_tables.resolved("train_rl.trainer"), "__mro__", ()):
        with contextlib.suppress(ValueError):  # Gin does not know every base.
            if (source := gin_tables.resolved(f"{cls.__name__}.eval_task")) is not None:
                return made_task(source)
    return _configured_task()


def _configured_task() -> RLTask:
    make: Any = gin_tables.resolved("train_rl.task") or RLTask
    return make()


def _given_in_python(pattern: str) -> list[str]:
    return [key for key in validation.unfilled() if re.search(pattern, key)]


def _refuse_given_in_python(pattern: str = "") -> None:
    if keys := _given_in_python(pattern):
        raise UsageError(
            f"This run was given {', '.join(keys)} in Python, which config.gin cannot hold. Bind "
            "that with --config, or make the trainer again and call its evaluate()."
        )


def _check_statistics(task: RLTask, policy: TrainedPolicy) -> None:
    encoder = policy.actor.network.layer.sublayers[0]
    if task.normalizes_observations and not any(
        isinstance(x, tl.Normalize) for x in encoder.walk()
    ):
        raise UsageError(
            f"{task.env_name} has NormalizeObservation, but this policy was saved without such "
            "statistics. If it was trained with the wrapper, resume its run for an epoch or more."
        )


def _check_spaces(task: RLTask, policy: TrainedPolicy) -> None:
    for name in ("observed_space", "action_space"):
        if not spaces.are_alike(getattr(task, name), getattr(policy, name)):
            raise UsageError(
                f"The policy was trained with {getattr(policy, name)}, but {task.env_name} has "
                f"{getattr(task, name)}. Choose an environment with the spaces of training."
            )
