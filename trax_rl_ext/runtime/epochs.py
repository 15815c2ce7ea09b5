"""How much an epoch collects."""

import logging

from trax_rl_ext.core import EpochShape
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError

_logger = logging.getLogger(__name__)


def requested(
    owner: str, task: RLTask, n_interactions: int | None, n_trajectories: int | None
) -> EpochShape | None:
    """Returns the epoch that a trainer's two settings ask for, or None if neither does."""
    if n_interactions is not None and n_trajectories is not None:
        raise UsageError(
            f"{owner} has both n_interactions_per_epoch and n_trajectories_per_epoch. Set one "
            "of them to None."
        )
    if n_trajectories is not None:
        if task.max_steps is None:
            raise UsageError(
                f"{owner}.n_trajectories_per_epoch needs a time limit, and {task.env_name} "
                "has none. Set RLTask.max_steps, or use n_interactions_per_epoch."
            )
        return EpochShape(n_trajectories, task.max_steps, whole_episodes=True)
    if n_interactions is None:
        return None
    shape = EpochShape.of_steps(task.n_envs, n_interactions)
    if n_interactions % task.n_envs:
        _logger.warning(
            "%s.n_interactions_per_epoch is rounded up to %d, a multiple of RLTask.n_envs.",
            owner,
            shape.n_envs * shape.n_steps,
        )
    return shape
