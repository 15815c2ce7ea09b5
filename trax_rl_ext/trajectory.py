"""`Trajectory`: steps of experience, as one tree of arrays."""

from collections.abc import Mapping
from typing import NamedTuple

import jax

from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers import Steps, clear_padding
from trax_rl_ext.shapes import Array, Tree, signature

PRIOR = "prior_"
"""Before the key of an info, it names that entry as it came with the step's observation."""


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
    """The numbers under the task's `info_keys`, or NaN. A buffer keeps them only as `extras`."""
    misfits: Tree = ()
    """[B, T, entries]: which of a JAX environment's results were changed by storing them."""
    extras: Mapping[str, Tree] = {}
    """Further fields by name: infos, and what `Algorithm.process` or `Update.prepare` has added."""
    prior_infos: Tree = ()
    """Like `infos`, of the reset or the step that gave `observations`."""

    def with_extras(self, **fields: Tree) -> "Trajectory":
        """Returns the steps with more fields, [B, T, ...], which replace any of their names."""
        return self._replace(extras={**self.extras, **fields})

    def info(self, key: str) -> Array:
        """Returns an entry of each step's info, or NaN where it has none. Only `process` can."""
        if not isinstance(self.infos, Mapping):
            raise UsageError(f"Only `process` can call `info`. Read extras[{key!r}] instead.")
        if key not in self.infos:
            raise UsageError(f"The algorithm reads info[{key!r}]. Add that to RLTask.info_keys.")
        return self.infos[key]

    def fields(self) -> dict[str, Tree]:
        """Returns the arrays under the names that terms read."""
        return {
            "observations": self.observations,
            "next_observations": self.next_observations,
            "raw_actions": self.actions,
            "rewards": self.rewards,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "dones": self.dones,
            "starts": self.starts,
            "mask": self.mask.astype("float32"),
            "old_dist_inputs": self.dist_inputs,
            "_memory": self.memory,
            **self.extras,
        }

    def without_logs(self) -> "Trajectory":
        """Returns what a buffer keeps."""
        return self._replace(own_rewards=(), infos=(), misfits=(), prior_infos=())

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


def next_priors(fields: Mapping[str, Tree]) -> dict[str, Tree]:
    """Returns each field `prior_KEY` as it is for `next_observations`, which is the field `KEY`."""
    return {
        PRIOR + name: field
        for name, field in fields.items()
        if PRIOR + name in fields and signature(fields[PRIOR + name]) == signature(field)
    }
