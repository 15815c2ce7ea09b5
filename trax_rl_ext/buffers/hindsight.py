"""Hindsight relabelling (Andrychowicz et al. 2017): steps are replayed with goals that were met."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import shapes
from trax_rl_ext.buffers.storage import Pieces, Storage
from trax_rl_ext.checks import NonNegative, checked
from trax_rl_ext.shapes import Array, Tree

Outcome = Callable[[Tree, Tree], tuple[Array, Array | None]]
"""Maps (achieved goals, desired goals), [N, ...], to (rewards, terminated or None if unknown)."""


@gin.configurable
class Hindsight:
    """Of every `n_sampled_goals` + 1 steps that are drawn, all but one get another goal.

    That is one which its episode achieved: with "future" at this or any later step, and with
    "final" at the last.
    """

    @checked
    def __init__(
        self, n_sampled_goals: NonNegative = 4, strategy: Literal["future", "final"] = "future"
    ) -> None:
        self.n_sampled_goals, self.strategy = n_sampled_goals, strategy


@dataclasses.dataclass(frozen=True)
class Relabeling:
    """Serves as `Ring.relabel`, for observations in Gymnasium's convention for goals."""

    hindsight: Hindsight
    outcome: Outcome
    max_steps: int
    gamma: float

    def __call__(
        self, contents: Storage, pieces: Pieces, batch: dict[str, Tree], key: Array
    ) -> dict[str, Tree]:
        """Returns a batch of single steps, of which some have new goals, rewards and ends."""
        slots, (rows, firsts, _) = contents.slots, pieces
        places = firsts[:, None] + jnp.arange(min(self.max_steps, contents.n_slots) + 1)[None]
        n_left = jnp.argmin(contents.read(slots.is_step, rows[:, None], places), axis=1)
        ends = (slots.terminated, slots.truncated)
        terminates, is_cut = (contents.read(x, rows, firsts + n_left - 1) for x in ends)
        whether, when = jax.random.uniform(key, (2, len(rows)))
        share = self.hindsight.n_sampled_goals / (self.hindsight.n_sampled_goals + 1)
        # In an episode under way, the future so far would favour the nearest goals.
        is_changed = (whether < share) & (terminates | is_cut)
        n_ahead = n_left
        if self.hindsight.strategy == "future":
            n_ahead = jnp.minimum(1 + (when * n_left).astype(int), n_left)
        goals = jax.tree.map(
            lambda x: contents.read(x, rows, firsts + n_ahead), slots.observations["achieved_goal"]
        )
        return batch | shapes.select(is_changed, *self._with_goals(batch, goals))

    def _with_goals(self, batch: dict[str, Tree], goals: Tree) -> tuple[Tree, Tree]:
        """Returns the fields that the goals change, and those fields as they were."""
        achieved = shapes.index(batch["next_observations"]["achieved_goal"], (slice(None), 0))
        rewards, terminated = self.outcome(achieved, goals)
        if terminated is None:  # An end that came with a success belonged to the old goal.
            was_success = batch["rewards"][:, 0] == self.outcome(achieved, achieved)[0]
            terminated = batch["terminated"][:, 0] & ~was_success
        rewards, terminated = rewards[:, None], terminated[:, None]

        def aiming(observations: Tree) -> Tree:
            old = observations["desired_goal"]
            new = jax.tree.map(lambda goal, x: goal[:, None].astype(x.dtype), goals, old)
            return observations | {"desired_goal": new}

        changed = {
            "observations": aiming(batch["observations"]),
            "next_observations": aiming(batch["next_observations"]),
            "_ahead": batch["_ahead"] | {"observations": aiming(batch["next_observations"])},
            "rewards": rewards,
            "n_step_rewards": rewards,
            "terminated": terminated,
            "dones": terminated | batch["truncated"],
            "discounts": jnp.where(terminated, 0, self.gamma),
        }
        return changed, {name: batch[name] for name in changed}
