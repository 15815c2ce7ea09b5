"""`Ring`: replay of single transitions, which may be prioritised or relabelled."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from trax_rl_ext.buffers import priorities
from trax_rl_ext.buffers.priorities import Priorities, Prioritization
from trax_rl_ext.buffers.protocols import Batches
from trax_rl_ext.buffers.replay import Replay, Window
from trax_rl_ext.buffers.storage import Pieces, Storage
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Ring(Replay):
    """Single transitions, [batch_size, 1], drawn with replacement: uniformly, or by priority."""

    _: dataclasses.KW_ONLY
    prioritization: Prioritization | None = None
    """Adds the fields `importance_weights` and `slots`, which `with_priorities` takes."""
    relabel: Callable[[Storage, Pieces, dict[str, Tree], Array], dict[str, Tree]] | None = None
    """Changes each batch, given where its steps lie and a key."""

    has_history = False

    def init(self, example: Trajectory) -> Storage:
        contents = super().init(example)
        if self.prioritization is None:
            return contents
        blank = Priorities(jnp.zeros(contents.slots.is_step.shape), jnp.ones(()), jnp.zeros(()))
        return contents._replace(priorities=blank)

    def add(self, contents: Storage, new: Trajectory, epoch: Array) -> tuple[Storage, Storage]:
        added, _ = super().add(contents, new, epoch)
        if self.prioritization is not None:
            shares, greatest, n_steps = contents.priorities
            # An epoch writes at most two slots for each step, from the old head to the new.
            offsets = jnp.arange(min(2 * new.mask.shape[1] + 1, self.n_slots))[None]
            rows = jnp.arange(len(shares))[:, None]
            places = (contents.heads[:, None] + offsets) % self.n_slots
            is_written = offsets <= ((added.heads - contents.heads) % self.n_slots)[:, None]
            fresh = greatest * added.slots.is_step[rows, places]
            fresh = jnp.where(is_written, fresh, shares[rows, places])
            shares = shares.at[rows, places].set(fresh, unique_indices=True)
            added = added._replace(
                priorities=Priorities(shares, greatest, n_steps + new.mask.sum())
            )
        return added, added

    def batches(self, experience: Storage, batch_size: int | None) -> Batches:
        if self.prioritization is None:
            return self.uniform_batches(experience, batch_size)
        tree = priorities.sum_tree(experience.priorities.shares)
        take = functools.partial(self._by_priority, experience, tree, batch_size or self.batch_size)
        return _Keyed(take)

    def uniform_batches(self, experience: Storage, batch_size: int | None) -> Batches:
        """Returns batches that ignore any priorities."""
        if self.relabel is None:
            return super().batches(experience, batch_size)

        def take(key: Array) -> dict[str, Tree]:
            bits = jax.random.bits(key, (batch_size or self.batch_size,), jnp.uint32)
            return self._relabelled(experience, experience.choose(bits), key)

        return _Keyed(take)

    def with_priorities(self, contents: Storage, slots: Array, errors: Array) -> Storage:
        """Returns the contents after a step on the batch with these `slots` and errors, [B, 1]."""
        assert self.prioritization is not None
        rows, places = jnp.divmod(slots, self.n_slots)
        return contents._replace(
            priorities=self.prioritization.written(contents.priorities, rows, places, errors)
        )

    def batch(self, contents: Storage, pieces: Pieces) -> dict[str, Tree]:
        return self._fields(contents, Window.after(contents, pieces, self.n_td_steps), 1)

    def _by_priority(
        self, contents: Storage, tree: list[Array], batch_size: int, key: Array
    ) -> dict[str, Tree]:
        assert self.prioritization is not None
        slots = priorities.draw(tree, key, batch_size)
        rows, places = jnp.divmod(slots, self.n_slots)
        weights = self.prioritization.weights(contents.priorities, rows, places)
        batch = self._relabelled(contents, Pieces(rows, places, places + 1), key)
        return batch | {"slots": slots[:, None], "importance_weights": weights[:, None]}

    def _relabelled(self, contents: Storage, pieces: Pieces, key: Array) -> dict[str, Tree]:
        batch = self.batch(contents, pieces)
        if self.relabel is None:
            return batch
        return self.relabel(contents, pieces, batch, jax.random.fold_in(key, 1))


@dataclasses.dataclass(frozen=True)
class _Keyed:
    """Batches whose plan is a random key for each."""

    take: Callable[[Array], dict[str, Tree]]

    def plan(self, key: Array, n_batches: int) -> Array:
        return jax.vmap(functools.partial(jax.random.fold_in, key))(jnp.arange(n_batches))
