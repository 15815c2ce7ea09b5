"""Alternates playing and adapting. Training, evaluation and use all go through this."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core.meta.adaptation import Adaptation
from trax_rl_ext.core.meta.rollouts import Play
from trax_rl_ext.core.state import derive_key
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Stage:
    """Each task's variables after some steps. Their episodes are played when first read."""

    variables: tl.Variables
    play: Play
    key: Array
    initializations: Array
    """Which one each task's variables were adapted from."""

    @functools.cached_property
    def episodes(self) -> Trajectory:
        """[tasks, B, T, ...]."""
        return self.play(self.variables, self.key)

    @property
    def returns(self) -> Array:
        """Each task's mean."""
        return mean_returns(self.episodes.rewards)


@jax.jit
def mean_returns(rewards: Array) -> Array:
    """Maps rewards [tasks, B, T], padded with zeros, to each task's mean return."""
    return rewards.sum(axis=2).mean(axis=1)


def stages(
    adaptation: Adaptation,
    play: Play,
    start: tl.Variables,
    n_tasks: int,
    key: Array,
    n_earlier_steps: int = 0,
) -> Iterator[Stage]:
    """Yields the stages after 0, 1, 2, ... steps, each of which has episodes of its own.

    The steps get `key` itself, so that `Adaptation.replay` can repeat them.
    """
    variables = _repeated(start, n_tasks)
    for index in itertools.count(n_earlier_steps):
        stage = Stage(variables, play, derive_key(key, f"play {index}"), jnp.zeros(n_tasks, int))
        yield stage
        variables = adaptation.adapt_each(variables, stage.episodes, key, index)


def best_stages(
    adaptation: Adaptation,
    play: Play,
    starts: Sequence[tl.Variables],
    n_tasks: int,
    key: Array,
    n_earlier_steps: int = 0,
) -> Iterator[Stage]:
    """Adapts every one of `starts`, and yields at each stage the best for each task.

    The best plays new episodes, since those that chose it flatter it.
    """
    courses = [stages(adaptation, play, start, n_tasks, key, n_earlier_steps) for start in starts]
    if len(courses) == 1:
        yield from courses[0]
    for rivals in zip(*courses, strict=True):
        best = jnp.argmax(jnp.stack([stage.returns for stage in rivals]), axis=0)
        variables = rivals[0].variables
        for index, stage in enumerate(rivals):
            variables = shapes.select(best == index, stage.variables, variables)
        yield Stage(variables, play, derive_key(rivals[0].key, "best"), best)


@functools.partial(jax.jit, static_argnums=1)
def _repeated(variables: tl.Variables, n_tasks: int) -> tl.Variables:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (n_tasks, *x.shape)), variables)
