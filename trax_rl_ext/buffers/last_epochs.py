"""The buffer of on-policy trainers and of AWR."""

import dataclasses

import jax
import jax.numpy as jnp

from trax_rl_ext.buffers.slices import Slices
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class LastEpochs:
    """Keeps the rows of the last `n_epochs` epochs. Rows that are not yet filled are padding.

    Its experience is a `Trajectory`, and a batch is slices of `length` steps from that.
    """

    n_epochs: int = 1
    length: int = 1

    has_history = True

    def init(self, example: Trajectory) -> Tree:
        """Returns the contents of an empty buffer, for epochs of the shape of `example`."""
        if self.n_epochs == 1:
            return ()
        return jax.tree.map(
            lambda x: jnp.zeros((self.n_epochs * len(x), *x.shape[1:]), x.dtype), example
        )

    def add(self, contents: Tree, new: Trajectory, epoch: Array) -> tuple[Tree, Trajectory]:
        """Returns (the contents to keep, all rows to learn from) with one more epoch."""
        if self.n_epochs == 1:
            return contents, new
        first_row = epoch % self.n_epochs * len(new.mask)
        contents = jax.tree.map(
            lambda old, rows: jax.lax.dynamic_update_slice_in_dim(old, rows, first_row, axis=0),
            contents,
            new,
        )
        return contents, contents

    def batches(self, experience: Trajectory, batch_size: int | None) -> Slices:
        """Returns batches of so many slices, or with None of all, drawn without replacement."""
        return Slices(experience.fields(), self.length, batch_size)
