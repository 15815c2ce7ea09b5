"""`Trajectory`: steps of experience, as one tree of arrays."""

from typing import NamedTuple

import jax

from trax_rl_ext.layers import Steps, clear_padding
from trax_rl_ext.shapes import Array, Tree


class Trajectory(NamedTuple):
    """B rows of T consecutive steps; every array is [B, T, ...].

    A row may hold several episodes end to end. Padding only follows a row's last real step.
    """

    observations: Tree
    actions: Array
    """As the policy drew them, before any clipping or squashing."""
    rewards: Array
    terminated: Array
    """The episode reached a final state, whose value is zero."""
    truncated: Array
    """The episode was cut short, so the value of `next_observations` still counts."""
    next_observations: Tree
    """The true successors, never the observation after a reset."""
    mask: Array
    """True for real steps, false for padding."""
    starts: Array
    """True on an episode's first step."""
    dist_inputs: Array
    """The output of the policy that acted."""
    memory: Tree
    """What the networks remembered before each step; empty for feed-forward ones."""
    own_rewards: Tree = ()
    """Those of the environment beneath the task's wrappers, if it has any. They are only logged."""
    infos: Tree = ()
    """[B, T, keys]: the numbers under the task's `info_keys`, or NaN. They are only logged too."""
    misfits: Tree = ()
    """[B, T, entries]: which of a JAX environment's results were changed by storing them."""

    def without_logs(self) -> "Trajectory":
        """Returns what a buffer keeps."""
        return self._replace(own_rewards=(), infos=(), misfits=())

    @property
    def logged_rewards(self) -> Array:
        """The environment's own rewards."""
        return self.rewards if isinstance(self.own_rewards, tuple) else self.own_rewards

    @property
    def dones(self) -> Array:
        """True on an episode's last step, however it ended."""
        return self.terminated | self.truncated

    def cleared(self) -> "Trajectory":
        """Returns the same steps, with zeros as padding."""
        return jax.tree.map(lambda array: clear_padding(array, self.mask), self)

    @property
    def steps(self) -> Steps:
        """What a network needs to know beside the observations."""
        return Steps(self.mask, self.starts)
