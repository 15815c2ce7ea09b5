"""Draws batches from a `Storage`, with what targets need. Sequences lie on tape or in segments."""

import abc
import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext.buffers.protocols import Batches
from trax_rl_ext.buffers.storage import Pieces, Slots, Storage
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory, next_priors


@dataclasses.dataclass(frozen=True)
class Replay(abc.ABC):
    """Keeps the newest `n_slots` slots of each environment.

    Beside the stored fields, a batch has what a target n steps ahead is made of:

    | Field | Is |
    |---|---|
    | `n_step_rewards` | Σ γ^i·r_{t+i} over k steps: n, or fewer at the end of an episode or a row |
    | `discounts` | γ^k, or 0 if the episode terminated |
    | `_ahead` | A batch with the observations to bootstrap from, and the history before them |
    | `_ahead_times` | The time in that batch which is k steps after each step |
    """

    n_slots: int
    gamma: float
    n_td_steps: int = 1
    length: int = 1
    """The most steps in a piece of an episode."""
    batch_size: int = 128
    """Steps in a batch, for an update that does not say."""

    has_history: ClassVar[bool] = True
    """Whether a row of a batch is a sequence, which memory can run over."""

    @staticmethod
    def least_slots(n_steps: int, length: int) -> int:
        """Returns the room for an epoch of `n_steps`, each of which may end an episode."""
        return max(2 * n_steps, length) + 2

    def init(self, example: Trajectory) -> Storage:
        """Returns the contents of an empty buffer."""
        if self.n_slots < (least := self.least_slots(example.mask.shape[1], self.length)):
            raise UsageError(
                f"{type(self).__name__}.n_slots is {self.n_slots}, but each environment needs at "
                f"least {least}, for an epoch's steps with their successors. Raise it."
            )
        return Storage.empty(example, self.n_slots)

    def add(self, contents: Storage, new: Trajectory, epoch: Array) -> tuple[Storage, Storage]:
        """Returns (the contents to keep, those to learn from) with one more epoch."""
        contents = contents.add(new, self.length)
        return contents, contents

    def batches(self, experience: Storage, batch_size: int | None) -> Batches:
        """Returns batches of so many steps."""
        return Samples(self, experience, self.n_pieces(batch_size or self.batch_size))

    def n_pieces(self, batch_size: int) -> int:
        """Returns how many pieces are drawn for a batch of that many steps."""
        return batch_size

    @abc.abstractmethod
    def batch(self, contents: Storage, pieces: Pieces) -> dict[str, Tree]:
        """Returns the fields of the batch that these pieces make."""

    def _fields(self, contents: Storage, window: "Window", n_kept: int) -> dict[str, Tree]:
        """Returns the first `n_kept` steps of a window, whose last slot is only looked ahead to."""
        rows, places, slots = window
        is_step = slots.is_step.at[:, -1].set(False)

        def later(column: Array, n: int) -> Array:
            return jnp.pad(column, ((0, 0), (0, n)))[:, n : n + n_kept]

        mask = is_counted = is_step[:, :n_kept]
        total, n_steps = jnp.zeros(mask.shape), jnp.zeros(mask.shape, jnp.int32)
        has_ended = jnp.zeros_like(mask)
        for i in range(self.n_td_steps):
            total += self.gamma**i * jnp.where(is_counted, later(slots.rewards, i), 0)
            n_steps += is_counted
            has_ended |= is_counted & later(slots.terminated, i)
            is_counted &= ~has_ended & later(is_step, i + 1)

        def seen_in(some: Slots) -> dict[str, Tree]:
            priors = {name: some.extras[name] for name in next_priors(some.extras)}
            return {"observations": some.observations, **priors}

        def seen(offsets: Array | int) -> dict[str, Tree]:
            at = (rows[:, :n_kept], places[:, :n_kept] + offsets)
            return jax.tree.map(lambda x: contents.read(x, *at), seen_in(contents.slots))

        kept = jax.tree.map(lambda column: column[:, :n_kept], slots)
        if self.has_history:
            ahead, starts = seen_in(slots), slots.starts
            times = jnp.arange(n_kept)[None] + n_steps
        else:
            ahead, starts, times = seen(n_steps), jnp.zeros_like(mask), jnp.zeros_like(n_steps)
        return {
            "observations": kept.observations,
            "next_observations": seen(1)["observations"],
            "raw_actions": kept.actions,
            "rewards": kept.rewards,
            "terminated": kept.terminated,
            "truncated": kept.truncated,
            "dones": kept.terminated | kept.truncated,
            "starts": kept.starts,
            "mask": mask.astype(jnp.float32),
            "n_step_rewards": total,
            "discounts": jnp.where(has_ended, 0, self.gamma**n_steps),
            "_ahead": {**ahead, "starts": starts, "mask": jnp.ones(starts.shape)},
            "_ahead_times": times,
            **kept.extras,
        }


class Segments(Replay):
    """Padded pieces of episodes, [batch_size / length, length]. Each starts from blank memory."""

    def n_pieces(self, batch_size: int) -> int:
        if batch_size % self.length:
            lower = max(batch_size // self.length, 1) * self.length
            raise UsageError(
                f"A batch of {batch_size} steps is no whole number of segments of {self.length}. "
                f"Make it {lower} or {lower + self.length}, or change segment_length."
            )
        return batch_size // self.length

    def batch(self, contents: Storage, pieces: Pieces) -> dict[str, Tree]:
        return self._fields(contents, Window.after(contents, pieces, self.length), self.length)


class Tape(Replay):
    """Random episodes end to end, cut to one row, [1, batch_size].

    There is no padding. An episode that did not terminate is followed by its last observation,
    which is masked: its value is needed, and depends on the memory of all that came before.
    """

    def batch(self, contents: Storage, pieces: Pieces) -> dict[str, Tree]:
        n_steps = (pieces.lasts - pieces.firsts) % self.n_slots
        has_ended = contents.read(contents.slots.terminated, pieces.rows, pieces.lasts - 1)
        spans = n_steps + ~has_ended
        offsets = jnp.cumsum(spans) - spans
        times = jnp.arange(len(spans) + 1)
        starts = jnp.zeros(len(times), bool).at[offsets].set(True, mode="drop", unique_indices=True)
        numbers = jnp.cumsum(starts) - 1
        ages = times - offsets[numbers]
        places = pieces.firsts[numbers] + ages
        window = Window.at(contents, pieces.rows[numbers][None], places[None])
        is_step = window.slots.is_step & (ages < n_steps[numbers])[None]
        slots = window.slots._replace(starts=starts[None], is_step=is_step)
        return self._fields(contents, window._replace(slots=slots), len(spans))


@dataclasses.dataclass(frozen=True)
class Samples:
    """Batches from a replay buffer, each made of `n_pieces` pieces."""

    buffer: Replay
    contents: Storage
    n_pieces: int

    def plan(self, key: Array, n_batches: int) -> Array:
        """Returns one row for each of `n_batches` batches, to pass to `take`."""
        return jax.random.bits(key, (n_batches, self.n_pieces), jnp.uint32)

    def take(self, plan: Array) -> dict[str, Tree]:
        """Returns the fields of one batch."""
        return self.buffer.batch(self.contents, self.contents.choose(plan))


class Window(NamedTuple):
    """Slots in the order of a batch, [B, T], and where they lie."""

    rows: Array
    places: Array
    slots: Slots

    @classmethod
    def at(cls, contents: Storage, rows: Array, places: Array) -> "Window":
        slots = jax.tree.map(lambda column: contents.read(column, rows, places), contents.slots)
        return cls(rows, places, slots)

    @classmethod
    def after(cls, contents: Storage, pieces: Pieces, n_steps: int) -> "Window":
        """Returns `n_steps` + 1 slots from each piece's first. Steps end with its episode."""
        places = pieces.firsts[:, None] + jnp.arange(n_steps + 1)[None]
        window = cls.at(contents, jnp.broadcast_to(pieces.rows[:, None], places.shape), places)
        is_step = jnp.cumsum(~window.slots.is_step, axis=1) == 0
        return window._replace(slots=window.slots._replace(is_step=is_step))
