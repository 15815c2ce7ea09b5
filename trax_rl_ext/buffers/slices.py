"""Cuts rows of experience into slices of time, and draws batches of them."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.buffers.shuffle import shuffled_passes
from trax_rl_ext.shapes import Array, Tree


def cut_into_windows(rows: Tree, length: int, margin: int = 0) -> Tree:
    """Maps [B, T, ...] to [B * ceil(T / length), length + margin, ...], padded with zeros.

    A window starts every `length` steps, so each one's margin overlaps the next.
    """

    def cut(array: Array) -> Array:
        n_windows = math.ceil(array.shape[1] / length)
        n_missing = n_windows * length + margin - array.shape[1]
        array = jnp.pad(array, [(0, 0), (0, n_missing), *[(0, 0)] * (array.ndim - 2)])
        shape = (len(array) * n_windows, length + margin, *array.shape[2:])
        if margin and n_windows > 1:
            array = array[:, np.add.outer(length * np.arange(n_windows), range(length + margin))]
        return array.reshape(shape)

    return jax.tree.map(cut, rows)


def join_windows(windows: Tree, length: int, rows_shape: tuple[int, ...]) -> Tree:
    """Undoes `cut_into_windows` for rows of shape [B, T], leaving out any margin."""
    n_rows, n_steps = rows_shape
    return jax.tree.map(
        lambda x: x[:, :length].reshape(n_rows, -1, *x.shape[2:])[:, :n_steps], windows
    )


class Slices:
    """Batches of slices, drawn without replacement, pass after pass. Pure padding is never drawn.

    Args:
        columns: arrays [B, T, ...] by name, "mask" among them.
        length: the most steps in a slice.
        batch_size: slices in a batch, or None for all of them.
    """

    def __init__(self, columns: dict[str, Tree], length: int, batch_size: int | None) -> None:
        self._slices = cut_into_windows(columns, min(length, columns["mask"].shape[1]))
        self._batch_size = batch_size

    def plan(self, key: Array, n_batches: int) -> Array:
        """Returns one row for each of `n_batches` batches, to pass to `take`."""
        if self._batch_size is None:
            return jnp.zeros((n_batches, 0), jnp.int32)
        is_real = self._slices["mask"].any(axis=1)
        n_draws = n_batches * self._batch_size

        def of_all() -> Array:
            return shuffled_passes(key, jnp.array(len(is_real), int), n_draws)

        def of_real() -> Array:
            (real,) = jnp.nonzero(is_real, size=len(is_real))
            return real[shuffled_passes(key, is_real.sum(), n_draws)].astype(jnp.int32)

        # A constant number of slices is shuffled much faster. And given a constant mask, XLA would
        # search it while compiling, which takes minutes for a large epoch.
        return jax.lax.cond(is_real.all(), of_all, of_real).reshape(n_batches, self._batch_size)

    def take(self, plan: Array) -> dict[str, Tree]:
        """Returns the columns of one batch."""
        if self._batch_size is None:
            return self._slices
        return jax.tree.map(lambda x: x.at[plan].get(mode="promise_in_bounds"), self._slices)
