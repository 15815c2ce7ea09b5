"""Prioritised replay (Schaul et al. 2016): steps are drawn in proportion to their last error."""

from collections.abc import Sequence
from typing import NamedTuple

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext.checks import Fraction, NonNegative, Positive, Size, checked
from trax_rl_ext.shapes import Array

_FAN_OUT = 32


class Priorities(NamedTuple):
    """Of the slots of a `Storage`."""

    shares: Array
    """[rows, slots]: each one's priority to the power α, or 0 where it is no step."""
    greatest: Array
    """Of all shares so far, which a new step gets."""
    n_steps: Array
    """How many were ever stored."""


@gin.configurable
class Prioritization:
    """Draws a step with the chance P ∝ (its error + `epsilon`)^`alpha`.

    Its loss is weighted by P^−β, over the greatest such weight in the batch. β goes from `beta` to
    1 within `n_annealing_interactions`, or with None stays as it is.
    """

    @checked
    def __init__(
        self,
        alpha: NonNegative = 0.5,
        beta: Fraction = 0.4,
        n_annealing_interactions: Size | None = 100_000,
        epsilon: Positive = 1e-6,
    ) -> None:
        self.alpha, self.beta, self.epsilon = alpha, beta, epsilon
        self.n_annealing_interactions = n_annealing_interactions

    def written(self, old: Priorities, rows: Array, places: Array, errors: Array) -> Priorities:
        """Returns the priorities with these slots' new errors. Of repeated ones, the greatest."""
        new = (errors + self.epsilon) ** self.alpha
        # Setting would leave open which of two values a repeated slot gets.
        shares = old.shares.at[rows, places].min(0).at[rows, places].max(new)
        return old._replace(shares=shares, greatest=jnp.maximum(old.greatest, new.max()))

    def weights(self, priorities: Priorities, rows: Array, places: Array) -> Array:
        """Returns the importance weights of a batch of these slots."""
        n_annealing = self.n_annealing_interactions
        progress = jnp.minimum(priorities.n_steps / n_annealing, 1) if n_annealing else 0
        shares = priorities.shares[rows, places]
        ratios = jnp.where(shares > 0, shares.min() / shares, 1)  # An empty buffer has only zeros.
        return ratios ** (self.beta + (1 - self.beta) * progress)


def sum_tree(shares: Array) -> list[Array]:
    """Returns levels [nodes, children], from the root down to the flattened shares.

    It is made anew from the shares each time, so its sums cannot drift away from them.
    """
    levels: list[Array] = []
    sums = shares.ravel()
    while not levels or len(sums) > 1:
        levels.insert(0, jnp.pad(sums, (0, -len(sums) % _FAN_OUT)).reshape(-1, _FAN_OUT))
        sums = levels[0].sum(axis=1)
    return levels


def draw(tree: Sequence[Array], key: Array, n_draws: int) -> Array:
    """Returns indices of the flattened shares, each in proportion to its share."""
    nodes = jnp.zeros(n_draws, jnp.int32)
    for level, chance in zip(tree, jax.random.uniform(key, (len(tree), n_draws, 1)), strict=True):
        children = level[nodes]
        ends = jnp.cumsum(children, axis=1)
        # Whatever the rounding, a child without a share is never taken.
        is_past = (ends > chance * ends[:, -1:]) & (children > 0)
        taken = jnp.where(is_past.any(axis=1), is_past.argmax(axis=1), children.argmax(axis=1))
        nodes = nodes * _FAN_OUT + taken.astype(jnp.int32)
    return nodes
