"""Follows episodes across epochs, for their returns and for the scale of the rewards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.shapes import Array, small_steps_per_turn
from trax_rl_ext.trajectory import Trajectory

_LEAST_SCALE = 1e-4


class ReturnTracker(NamedTuple):
    """Running sums over the episode under way in each environment."""

    sums: Array
    """[B, 3]: the return, the length, and the sum in which earlier rewards are discounted."""
    mean_square: Array
    """Of that discounted sum, over all steps so far."""
    n_steps: Array
    n_episodes: Array

    @classmethod
    def empty(cls, n_envs: int) -> "ReturnTracker":
        """Returns the tracker before any step."""
        return cls(jnp.zeros((n_envs, 3)), jnp.zeros(()), jnp.zeros(()), jnp.zeros((), jnp.uint32))

    @property
    def reward_scale(self) -> Array:
        """The usual size of a discounted return.

        It is a root mean square, since a standard deviation vanishes for constant rewards.
        """
        return jnp.where(self.mean_square == 0, 1, jnp.sqrt(self.mean_square).clip(_LEAST_SCALE))

    def follow(self, new: Trajectory, gamma: float) -> tuple["ReturnTracker", Array, Array]:
        """Returns the tracker after these steps, and each step's (return, length) so far."""

        def step(sums: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            increments, starts = inputs
            sums = increments + jnp.where(starts[:, None], 0, jnp.array([[1, 1, gamma]]) * sums)
            return sums, sums

        increments = jnp.stack([new.logged_rewards, new.mask, new.rewards], axis=-1)
        by_time = increments.swapaxes(0, 1), new.starts.T
        last, sums = jax.lax.scan(step, self.sums, by_time, unroll=small_steps_per_turn())
        returns, lengths, discounted = sums.T
        n_steps = self.n_steps + new.mask.sum()
        change = tl.masked_mean(discounted**2, new.mask) - self.mean_square
        mean_square = self.mean_square + change * new.mask.sum() / n_steps
        n_episodes = self.n_episodes + new.dones.sum(dtype=jnp.uint32)
        return ReturnTracker(last, mean_square, n_steps, n_episodes), returns, lengths
