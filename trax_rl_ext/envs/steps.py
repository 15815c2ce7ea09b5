"""`Pool`: what environments on the host offer together, and the arrays that they return."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from trax_rl_ext import spaces
from trax_rl_ext.envs import readings

Columns = list[np.ndarray]
"""Observations: a new array for each leaf of their signature, with a row for each environment."""


class Begun(NamedTuple):
    """The beginnings of some episodes."""

    columns: Columns
    infos: np.ndarray


class Stepped(NamedTuple):
    """One step of some environments."""

    columns: Columns
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    own_rewards: np.ndarray
    """Those beneath the task's wrappers."""
    infos: np.ndarray
    """Rows of the task's `InfoLayout`."""
    resets_next: np.ndarray | None = None
    """Which have ended and cannot be `reset`. Their next step does that, and is no transition."""


class Pool(Protocol):
    """Indices ascend, and results have a row for each. Only `resets_next` resets by itself."""

    @property
    def is_interrupted(self) -> bool:
        """Whether others have used its environments, so that all episodes must begin anew."""

    def __len__(self) -> int:
        """Returns the number of environments."""

    def reset(self, indices: np.ndarray, seeds: np.ndarray | None) -> Begun:
        """Begins new episodes. Seeds come for all environments or for none."""

    def step(self, indices: np.ndarray, actions: np.ndarray) -> Stepped:
        """Takes stored actions, which are not yet clipped to the space."""

    def reward_statistics(self, indices: np.ndarray) -> np.ndarray:
        """Returns [environments, normalisers, 3]: those of each `NormalizeReward`."""

    def restore_reward_statistics(self, indices: np.ndarray, statistics: np.ndarray) -> None:
        """Goes on from those of another pool."""

    def close(self) -> None:
        """Closes the environments."""


def entries(env_name: str, space: spaces.Space) -> list[readings.Entry]:
    """Returns one for each column of observations in this space, which may be `Masked`."""
    masks = []
    if isinstance(space, spaces.Masked) and space.is_apart:
        flags = gymnasium.spaces.Box(0, 1, (sum(space.sizes),), np.bool_)  # type: ignore[arg-type]
        masks = [readings.Entry(env_name, space.place, flags)]
    return masks + readings.entries(env_name, spaces.unmasked(space))


def finished(
    entries: list[readings.Entry], drafts: Columns, terminated: np.ndarray | None = None
) -> Columns:
    """Returns the columns as they are stored."""
    return [entry.finish(x, terminated) for entry, x in zip(entries, drafts, strict=True)]


def shares(
    bounds: Sequence[int], indices: np.ndarray, *values: np.ndarray | None
) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Yields (the number of a part, its arguments) for a call on a pool that is cut at `bounds`."""
    cuts = np.searchsorted(indices, bounds)
    for number, first in enumerate(bounds[:-1]):
        rows = slice(cuts[number], cuts[number + 1])
        if len(own := indices[rows] - first):
            yield number, (own, *(x if x is None else x[rows] for x in values))
