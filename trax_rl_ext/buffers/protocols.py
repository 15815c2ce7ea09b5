"""What an algorithm asks of a buffer. Any object with these members is one."""

from collections.abc import Mapping
from typing import Protocol

from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

Batch = Mapping[str, Tree]
"""Arrays [B, T, ...] by the name of their field: at least `observations`, `mask` and `starts`."""


class Batches(Protocol):
    """One update's batches for one epoch, whose random choices are all made in advance."""

    def plan(self, key: Array, n_batches: int) -> Array:
        """Returns a row for each batch. Asking for more must not change the earlier rows."""

    def take(self, plan: Array) -> Batch:
        """Returns the batch that one row stands for."""


class Buffer(Protocol):
    """Pure functions on the buffer's contents, which are `TrainState.buffer`."""

    @property
    def has_history(self) -> bool:
        """Whether a row of a batch is a sequence, which a network's memory can run over."""

    def init(self, example: Trajectory) -> Tree:
        """Returns the contents of an empty buffer, for epochs of the shape of `example`."""

    def add(self, contents: Tree, new: Trajectory, epoch: Array) -> tuple[Tree, Tree]:
        """Returns (the contents to keep, the experience to learn from) with one more epoch."""

    def batches(self, experience: Tree, batch_size: int | None) -> Batches:
        """Returns batches of that experience."""
