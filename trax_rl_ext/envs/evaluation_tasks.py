"""The task in which a run's evaluations play."""

from collections.abc import Callable

from trax_rl_ext import spaces
from trax_rl_ext.envs.task import RLTask
from trax_rl_ext.errors import UsageError


def made_task(source: RLTask | Callable[[], RLTask]) -> RLTask:
    """Returns the task that `eval_task` is or makes."""
    task = source() if callable(source) else source
    if not isinstance(task, RLTask):
        raise UsageError(f"eval_task must be an RLTask (in gin: @eval/RLTask), but is {task!r}.")
    return task


def evaluation_task(source: RLTask | Callable[[], RLTask] | None, task: RLTask) -> RLTask:
    """Returns where evaluations play, which must suit a policy for `task`."""
    own = task if source is None else made_task(source)
    ours, theirs = (
        (spaces.observation_signature(x.observed_space), x.action_space, x.distribution is None)
        for x in (task, own)
    )
    if ours != theirs:
        raise UsageError(
            f"eval_task must be of the kind of the task, with the spaces {task.observed_space} and "
            f"{task.action_space}, but has {own.observed_space} and {own.action_space}."
        )
    return own
