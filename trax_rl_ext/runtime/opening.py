"""Opens a trainer's run: what its folder is told of the trainer, and where training begins."""

import contextlib
import functools
import os
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trax_rl_ext import buffers, core
from trax_rl_ext.config import gin_tables
from trax_rl_ext.records.config_text import RunConfig
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.trainer_config import config_of
from trax_rl_ext.runtime import driving, starting
from trax_rl_ext.runtime.checkpointer import Checkpointer, Subject
from trax_rl_ext.runtime.population import Start
from trax_rl_ext.runtime.run import Run
from trax_rl_ext.runtime.run_progress import RunProgress

if TYPE_CHECKING:
    from trax_rl_ext.trainer import Trainer


def open_run(
    trainer: "Trainer", signature: core.TrainState, hyperparams: Mapping[str, float]
) -> tuple[Run, Start]:
    """Reads the run folder, if there is one, and returns where the run begins."""
    seed = trainer.seed
    name, checkpointer, progress, state = f"Seed {seed}", None, RunProgress(), None
    if trainer.output_dir is not None:
        starting.refuse_foreign(name := os.fspath(trainer.output_dir))
        checkpointer = Checkpointer(RunFolder(name), trainer._subject, seed)
        progress, state = checkpointer.restore(signature, trainer.allow_changes)
    adjust = None
    if trainer.init_from is not None:
        adjust = functools.partial(
            starting.started_from, str(trainer.init_from), trainer._algorithm
        )
    score = trainer.evaluate_run if trainer.n_eval_episodes else None
    run_id = checkpointer.run_id if checkpointer else uuid.uuid4().hex
    run = Run(name, seed, progress, checkpointer, score, lambda: trainer._subject, run_id)
    return run, Start(seed, hyperparams, state, adjust)


def subject_of(trainer: "Trainer", arguments: Mapping[type, dict[str, Any]]) -> Subject:
    """Returns what a folder keeps about it. `arguments` are those of hand-written constructors."""
    task, algorithm = trainer.task, trainer._algorithm
    return Subject(
        identity=_identity(trainer),
        config=_config(trainer, arguments),
        backend=task.backend,
        has_normalizing_wrappers=task.normalizes_observations or task.n_reward_normalizers > 0,
        policy_update=algorithm.policy_update.name,
        policy_description=trainer.describe_policy(),
        policy_arrays=trainer.policy_arrays,
        trained_weights=algorithm.trained_weights,
        info_fields=tuple(task.infos.field_shapes),
    )


def _identity(trainer: "Trainer") -> dict[str, Any]:
    name, task = type(trainer).__name__, trainer.task
    identity = {"trainer": name, "env": task.env_name, "seed": trainer.seed}
    if isinstance(buffer := trainer._algorithm.buffer, buffers.Replay):
        identity["sequence_length"] = buffer.length  # Stored episodes are cut into such pieces.
    return identity


def _config(trainer: "Trainer", arguments: Mapping[type, dict[str, Any]]) -> RunConfig:
    earlier = vars(trainer).get("_gin_when_made")
    with gin_tables.as_of(earlier) if earlier else contextlib.nullcontext():
        return config_of(trainer, arguments, driving.inputs_of(trainer._driver))
