"""What the settings `frozen`, `reward_layer` and `eval_task` add to any algorithm."""

import dataclasses
import fnmatch
from collections.abc import Callable, Sequence

from trax_rl_ext import core, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.trainers.reward_layer import RewardLayer
from trax_rl_ext.trainers.terms import Terms

Frozen = Sequence[str | tl.Layer]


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


def with_reward_layer(
    learner: core.Algorithm, source: LayerSource | None, terms: Terms
) -> core.Algorithm:
    """Returns the algorithm, learning from what this layer makes of each step."""
    if source is None:
        return learner
    term = terms.by_name("reward_layer", terms.build("reward_layer", source), "reward_layer")
    return dataclasses.replace(learner, reward_shaper=RewardLayer(term, learner.actor))


def with_frozen(learner: core.Algorithm, frozen: Frozen, paths: tl.Paths) -> core.Algorithm:
    """Returns the algorithm, leaving these layers as they start."""
    kept = _frozen_paths(frozen, paths)
    updates = [dataclasses.replace(update, frozen=kept) for update in learner.updates]
    return dataclasses.replace(learner, updates=updates, frozen=kept)


def _frozen_paths(frozen: Frozen, paths: tl.Paths) -> frozenset[str]:
    """Returns the paths of these layers, or of those that match these patterns, and all below."""
    if not isinstance(frozen, list | tuple):
        raise UsageError(f"frozen must be a list, such as ['policy/*Body*'], but is {frozen!r}.")
    found: set[str] = set()
    for item in frozen:
        layers = [layer for layer, path in paths.items() if _matches(item, layer, path)]
        below = {paths[part] for layer in layers for part in layer.walk() if part.has_variables}
        if not below:
            known = "\n  ".join(path for layer, path in paths.items() if layer.has_variables)
            raise UsageError(
                f"frozen has {item!r}, which is no layer of this trainer with weights or state. "
                f"Give one of those layers, or a pattern with * for some of their paths:\n  {known}"
            )
        found |= below
    return frozenset(found)


def _matches(item: object, layer: tl.Layer, path: str) -> bool:
    return fnmatch.fnmatchcase(path, item) if isinstance(item, str) else item is layer
