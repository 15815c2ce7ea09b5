"""`MetaAlgorithm`: an algorithm whose epoch is the stages of adapting to many tasks."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import hyperparams, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.core.algorithm import LENGTH, RETURN, Algorithm
from trax_rl_ext.core.meta.adaptation import Adaptation
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.state import TrainState, derive_key
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import Space
from trax_rl_ext.trajectory import Trajectory

_RETURN_BEFORE = "rl/avg_return_before_adaptation"


class MetaShape(NamedTuple):
    """The axes of an epoch's episodes, which are flattened into rows in this order."""

    n_stages: int
    """One for each inner step, and then the query."""
    n_tasks: int
    n_episodes: int

    def join(self, stages: Sequence[Trajectory]) -> Trajectory:
        """Returns stages [tasks, B, T, ...] as rows."""
        return jax.tree.map(lambda *parts: jax.lax.collapse(jnp.stack(parts), 0, 3), *stages)

    def split(self, rows: Trajectory) -> list[Trajectory]:
        """Undoes `join`."""
        stacked = jax.tree.map(lambda x: x.reshape(*self, *x.shape[1:]), rows)
        return [shapes.index(stacked, index) for index in range(self.n_stages)]


class Initializations(NamedTuple):
    """Several starting points, which take turns as the state's variables."""

    saved: Tree
    """(variables, slots) of all, [K, ...]."""
    best_other_returns: Array
    """On each of this epoch's tasks, after adaptation; −inf while no other has had a turn."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MetaAlgorithm(Algorithm):
    """Its updates get rows in `shape`, of which it reports the query's returns."""

    adaptation: Adaptation
    shape: MetaShape
    n_initializations: int
    n_epochs_per_turn: int

    _tags = (RETURN, LENGTH, _RETURN_BEFORE)

    def init(self, key: Array, space: Space, shape: EpochShape) -> TrainState:
        if self.n_initializations == 1:
            return super().init(key, space, shape)
        others = [derive_key(key, f"initialization {k}") for k in range(1, self.n_initializations)]
        init_one = super().init
        states = jax.lax.map(lambda key: init_one(key, space, shape), jnp.stack([key, *others]))
        several = Initializations((states.variables, states.slots), jnp.zeros(self.shape.n_tasks))
        return shapes.index(states, 0)._replace(initializations=several)

    def learn(self, state: TrainState, new: Trajectory, is_recorded: bool = False) -> TrainState:
        turn = self.turn(state.epoch)
        state = super().learn(state, new, is_recorded)
        if self.n_initializations == 1:
            return state
        several, now = state.initializations, (state.variables, state.slots)
        saved = jax.tree.map(lambda all_, one: all_.at[turn].set(one), several.saved, now)
        return state._replace(initializations=several._replace(saved=saved))

    def trained_weights(self, state: TrainState) -> Tree:
        return [start.weights for start in self.starts(state)]

    def turn(self, epoch: Tree) -> Tree:
        """Returns which initialisation an epoch trains."""
        return epoch // self.n_epochs_per_turn % self.n_initializations

    def starts(self, state: TrainState) -> list[tl.Variables]:
        """Returns the variables of each initialisation."""
        if self.n_initializations == 1:
            return [state.variables]
        return [
            shapes.index(state.initializations.saved[0], k) for k in range(self.n_initializations)
        ]

    def rivals(self, state: TrainState) -> Iterator[tuple[tl.Variables, Array]]:
        """Yields those that the next epoch does not train, with whether each has had a turn.

        One that is known to have had none is left out.
        """
        for offset in range(1, self.n_initializations):
            index = (self.turn(state.epoch) + offset) % self.n_initializations
            counts = index < state.epoch // self.n_epochs_per_turn
            if not hyperparams.surely(~counts):
                yield shapes.index(state.initializations.saved[0], index), counts

    def taking_turn(self, state: TrainState, rivals_returns: Sequence[Array]) -> TrainState:
        """Returns the state with the next epoch's initialisation, and what it has to beat."""
        if self.n_initializations == 1:
            return state
        saved = state.initializations.saved
        variables, slots = shapes.index(saved, self.turn(state.epoch))
        best = jnp.stack([jnp.full(self.shape.n_tasks, -jnp.inf), *rivals_returns]).max(axis=0)
        several = Initializations(saved, best)
        return state._replace(variables=variables, slots=slots, initializations=several)

    def _init_variables(self, key: Array, observations: Tree) -> tl.Variables:
        return self.adaptation.init(self.actor, key, observations, self.infos)

    def _log_episodes(
        self, state: TrainState, returns: Array, lengths: Array, ends: Array
    ) -> TrainState:
        n = self.shape.n_tasks * self.shape.n_episodes
        state = state.logging({_RETURN_BEFORE: returns[:n]}, ends[:n])
        return super()._log_episodes(state, returns[-n:], lengths[-n:], ends[-n:])


def dominance_weights(state: TrainState, returns: Array, temperature: float) -> Array:
    """Returns sigmoid((return − the best other's) / temperature) for each task, over its mean.

    They are normalised as logarithms, so they cannot all vanish when every task is far behind.
    """
    if not state.initializations:
        return jnp.ones_like(returns)
    leads = (returns - state.initializations.best_other_returns) / temperature
    return len(leads) * jax.nn.softmax(jax.nn.log_sigmoid(leads))
