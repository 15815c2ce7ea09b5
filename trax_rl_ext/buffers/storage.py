"""`Storage`: a circle of slots for each environment, which holds every observation once.

A step's successor is the observation in the next slot. So an episode of T steps takes T + 1 slots,
and the last is no step. Nor is the slot at the write head, so nothing that follows steps from slot
to slot can cross it.

Episodes are divided into pieces of a greatest length, and those are what is sampled. A piece is
evicted whole, when its first slot is overwritten.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory, next_priors


class Slots(NamedTuple):
    """Where a slot is no step, only its observation, its prior infos and its rank mean anything."""

    observations: Tree
    actions: Array
    rewards: Array
    terminated: Array
    truncated: Array
    starts: Array
    extras: Tree
    is_step: Array
    ranks: Array
    """How many pieces began before this slot, modulo the number of slots."""


class Pieces(NamedTuple):
    """Where some pieces lie."""

    rows: Array
    firsts: Array
    lasts: Array
    """The slot of the successor of each piece's last step."""


class Storage(NamedTuple):
    """Every array has a row for each environment."""

    slots: Slots
    heads: Array
    """The slot of the newest observation."""
    piece_firsts: Array
    """The first slot of the piece of each rank."""
    next_ranks: Array
    ages: Array
    """The steps of the episode under way, modulo the length of a piece."""
    priorities: Tree = ()

    @classmethod
    def empty(cls, example: Trajectory, n_slots: int) -> "Storage":
        """Returns `n_slots` slots for each row of `example`."""
        n_rows = len(example.mask)
        slots = jax.tree.map(
            lambda x: jnp.zeros((n_rows, n_slots, *x.shape[2:]), x.dtype),
            _as_slots(example, example.mask.astype(jnp.int32)),
        )
        zeros = jnp.zeros(n_rows, jnp.int32)
        return cls(slots, zeros + n_slots - 1, jnp.zeros_like(slots.ranks), zeros, zeros)

    @property
    def n_slots(self) -> int:
        """The slots of one row."""
        return self.piece_firsts.shape[1]

    def add(self, new: Trajectory, piece_length: int) -> "Storage":
        """Appends the real steps of each row. They and their successors must fit in a row."""
        starts = new.starts & new.mask
        times = jnp.broadcast_to(jnp.arange(starts.shape[1]), starts.shape)
        episode_times = jax.lax.cummax(jnp.where(starts, times, -self.ages[:, None]), axis=1)
        begins_piece = new.mask & ((times - episode_times) % piece_length == 0)
        later_ranks = (self.next_ranks[:, None] + begins_piece.cumsum(axis=1)) % self.n_slots
        ranks = (later_ranks - begins_piece) % self.n_slots

        # An episode's start skips a slot, which keeps the last observation of the one before.
        places = (self.heads[:, None] + times + starts.cumsum(axis=1)) % self.n_slots
        goes_on = jnp.pad((new.mask & ~starts)[:, 1:], ((0, 0), (0, 1)))
        steps = _as_slots(new, ranks)
        blank = jax.tree.map(jnp.zeros_like, steps)
        successors = blank._replace(
            observations=new.next_observations,
            extras=blank.extras | next_priors(new.extras),
            ranks=later_ranks,
        )
        slots = jax.tree.map(
            lambda old, *parts: _write(
                old,
                jnp.hstack([places, (places + 1) % self.n_slots]),
                jnp.hstack(parts),
                jnp.hstack([new.mask, new.mask & ~goes_on]),
            ),
            self.slots,
            steps,
            successors,
        )
        n_steps = new.mask.sum(axis=1)
        return Storage(
            slots,
            heads=(self.heads + n_steps + starts.sum(axis=1)) % self.n_slots,
            piece_firsts=_write(self.piece_firsts, ranks, places, begins_piece),
            next_ranks=later_ranks[:, -1],
            ages=(n_steps - episode_times[:, -1]) % piece_length,
        )

    def choose(self, bits: Array) -> Pieces:
        """Returns a piece for each random uint32, uniformly over all rows."""
        oldest_ranks = self.read(self.slots.ranks, jnp.arange(len(self.heads)), self.heads + 1)
        ends = jnp.cumsum((self.next_ranks - oldest_ranks) % self.n_slots)
        numbers = (bits % jnp.maximum(ends[-1], 1).astype(bits.dtype)).astype(jnp.int32)
        rows = jnp.searchsorted(ends[:-1], numbers, side="right", method="scan_unrolled")
        n_newer = ends[rows] - 1 - numbers
        ranks = self.next_ranks[rows] - 1 - n_newer
        following = self.read(self.piece_firsts, rows, ranks + 1)
        following -= self.read(self.slots.starts, rows, following)
        lasts = jnp.where(n_newer == 0, self.heads[rows], following)
        return Pieces(rows, self.read(self.piece_firsts, rows, ranks), lasts)

    def read(self, column: Array, rows: Array, places: Array) -> Array:
        """Returns the entries of a column at places that are counted round the circle."""
        return column.at[rows, places % self.n_slots].get(mode="promise_in_bounds")


def _as_slots(steps: Trajectory, ranks: Array) -> Slots:
    return Slots._make((*(getattr(steps, name) for name in Slots._fields[:-2]), steps.mask, ranks))


def _write(column: Array, places: Array, values: Array, is_wanted: Array) -> Array:
    beyond = column.shape[1]
    rows = jnp.arange(len(column))[:, None]
    # Unless a GPU knows that no slot is written twice, it sorts the places first.
    wanted = column.at[rows, jnp.where(is_wanted, places, beyond)]
    return wanted.set(values, mode="drop", unique_indices=True)
