"""`TrainState`: everything that training changes, as one tree of arrays."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.core.returns import ReturnTracker
from trax_rl_ext.layers import Variables
from trax_rl_ext.shapes import Array, Tree

_BASE = 2**24

Totals = dict[str, Array]
"""For each tag, [sum, count] of the values since the last report, then their rounding errors."""


class TrainState(NamedTuple):
    """The state between two epochs."""

    key: Array
    """The run's root key. It never changes: see `key_for`."""
    epoch: Array
    interactions: Array
    """How many were collected, as two digits, since one would overflow."""
    variables: Variables
    target_weights: dict[str, Tree]
    slots: dict[str, Tree]
    """Optimiser state, by the name of the group of weights that it serves."""
    n_steps: dict[str, Array]
    """Optimiser steps so far, by update."""
    buffer: Tree
    returns: ReturnTracker
    totals: Totals
    non_finite: NonFinite
    envs: Tree = ()
    """The episodes under way in compiled environments, or the statistics of `NormalizeReward`."""
    initializations: Tree = ()
    """Those of a meta-learner that has several."""
    hyperparams: Mapping[str, Array] = {}
    """The settings in which the runs of a population differ, by their keys in gin."""
    extras: Mapping[str, Tree] = {}
    """The algorithm's own state, such as a multiplier or counts."""

    @classmethod
    def blank(cls, key: Array, returns: ReturnTracker, non_finite: NonFinite) -> "TrainState":
        """Returns one at the first epoch, which has no variables yet."""
        counts = jnp.zeros((), jnp.int32), jnp.zeros(2, jnp.int32)
        return cls(key, *counts, Variables({}, {}, {}), {}, {}, {}, (), returns, {}, non_finite)

    def with_extras(self, **values: Tree) -> "TrainState":
        """Returns the state with new values for some of its `extras`."""
        return self._replace(extras={**self.extras, **values})

    def with_tags(self, tags: Iterable[str]) -> "TrainState":
        """Returns the state with an empty total for each of these tags that has none."""
        return self._replace(totals={tag: jnp.zeros(4) for tag in tags} | self.totals)

    def logging(self, values: Mapping[str, Any], where: Any = True) -> "TrainState":
        """Returns the state with values for the next report, which gives each tag's mean.

        Of an array, each entry counts at which `where` is true.
        """
        totals = self.with_tags(values.keys() - self.totals.keys()).totals
        for tag, value in values.items():
            counts = jnp.broadcast_to(where, jnp.shape(value)) if jnp.ndim(value) else where
            totals = tally(totals, {tag: value}, counts)
        return self._replace(totals=totals)

    @property
    def n_interactions(self) -> Array:
        """As a float, for schedules."""
        return self.interactions[0] * float(_BASE) + self.interactions[1]

    def counting(self, n_more: Array | int) -> "TrainState":
        """Returns the state with that many more interactions."""
        carry, low = jnp.divmod(self.interactions[1] + n_more, _BASE)
        return self._replace(interactions=jnp.stack([self.interactions[0] + carry, low]))

    def key_for(self, purpose: str) -> Array:
        """Returns this epoch's key for one purpose, which no other use of randomness can shift."""
        return derive_key(jax.random.fold_in(self.key, self.epoch), purpose)


def derive_key(key: Array, purpose: str) -> Array:
    """Returns a key that is independent of those for other purposes."""
    return jax.random.fold_in(key, np.uint32(zlib.crc32(purpose.encode())))


def tally(totals: Totals, values: Mapping[str, Any], counts: Any = True) -> Totals:
    """Adds to each tag's total those of its values where `counts` is true."""

    def add(total: Array, value: Any) -> Array:
        # Kahan's summation. Alone, a float32 would stop counting at 2²⁴.
        old, lost = jnp.split(total, 2)
        more = lost + jnp.array([jnp.where(counts, value, 0).sum(), jnp.sum(counts)], total.dtype)
        new = old + more
        return jnp.concatenate([new, jnp.where(jnp.isfinite(new), more - (new - old), 0)])

    return totals | {tag: add(totals[tag], value) for tag, value in values.items()}


def mean_of(total: np.ndarray) -> float | None:
    """Returns the mean of the values in a tag's total, if it has had any."""
    sum_, count, lost_sum, lost_count = total.tolist()
    return (sum_ + lost_sum) / (count + lost_count) if count else None
