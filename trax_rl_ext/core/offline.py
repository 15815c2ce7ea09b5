"""Runs the first epochs, or all, on recorded episodes in place of an environment."""

import copy
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.core.compiling import Program, jit_in_place
from trax_rl_ext.core.drivers import Driver
from trax_rl_ext.core.placement import Placement
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.envs.datasets import Recording
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory


class OfflineDriver(Driver):
    """Each row of an epoch reads on from its own place in the recording, round and round.

    Which steps those are follows from the seed and the epoch alone, so a run resumes exactly.
    """

    def __init__(self, online: Driver, recording: Recording, n_epochs: int | None) -> None:
        """`online` takes over after `n_epochs`, unless that is None."""
        if online.placement.n_hosts > 1:
            raise UsageError("A run on a dataset cannot be shared by several hosts. Use one.")
        super().__init__(online.task, online.learner, online.shape, online.placement)
        self.learner, self.init = online.learner, online.init
        self.online, self.recording, self.n_epochs = online, recording, n_epochs
        self._ends = np.cumsum(recording.lengths)
        self._learn_recorded = jit_in_place(self.learn)

    @property
    def n_recorded_steps(self) -> int:
        """The size of the recording."""
        return int(self._ends[-1])

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        if not self._is_offline(state):
            return self.online.advance(state, max_epochs, max_interactions)
        rows = self._rows(state)
        return self._learn_recorded(state, rows), int(rows.mask.sum())

    def learn(self, state: TrainState, rows: Trajectory) -> TrainState:
        """Returns the state after an epoch on these recorded steps."""
        new = self._as_if_played(state, self.placement.divide(rows))
        return self.placement.keep(self.learner.learn(state, new, is_recorded=True))

    def preview(self, state: TrainState) -> Trajectory:
        if self._is_offline(state):
            return self._as_if_played(state, self._rows(state))
        return self.online.preview(state)

    @property
    def programs(self) -> list[Program]:
        return [self._learn_recorded, *self.online.programs]

    def for_another_run(self, placement: Placement) -> Self:
        other = copy.copy(self)
        other.placement, other.online = placement, self.online.for_another_run(placement)
        return other

    def close(self) -> None:
        self.online.close()

    def _is_offline(self, state: TrainState) -> bool:
        return self.n_epochs is None or int(state.epoch) < self.n_epochs

    def _rows(self, state: TrainState) -> Trajectory:
        (n_rows, n_steps, whole_episodes), data = self.shape, self.recording
        epoch, n_episodes, times = int(state.epoch), len(self._ends), np.arange(n_steps)[None]
        beginnings, rows = self._ends - data.lengths, np.arange(n_rows)[:, None]
        offset = int(np.asarray(state.key)[-1])
        if whole_episodes:
            first = (offset + epoch * n_rows + rows) % n_episodes
            mask = times < data.lengths[first]
            steps = beginnings[first] + times * mask
        else:
            evenly = (offset + rows * self._ends[-1] // n_rows) % self._ends[-1]
            first = np.searchsorted(self._ends, evenly, side="right")
            steps = (beginnings[first] + epoch * n_steps + times) % self._ends[-1]
            mask = np.ones(steps.shape, bool)
        episodes = np.searchsorted(self._ends, steps, side="right")
        places = steps + episodes  # Each earlier episode has a place for its final observation.
        is_last = (steps + 1 == self._ends[episodes]) | (whole_episodes & (times + 1 == n_steps))
        return Trajectory(
            observations=shapes.index(data.observations, places),
            actions=data.actions[places],
            rewards=data.rewards[places],
            terminated=data.terminated[places],
            truncated=is_last & ~data.terminated[places],
            next_observations=shapes.index(data.observations, places + 1),
            mask=mask,  # type: ignore[arg-type]
            starts=steps == beginnings[episodes],
            dist_inputs=(),  # type: ignore[arg-type]
            memory={},
        )

    def _as_if_played(self, state: TrainState, rows: Trajectory) -> Trajectory:
        """Nobody knows the policy that was recorded, so the present one stands in for it."""
        actor, variables = self.learner.actor, state.variables
        first = shapes.index(rows.observations, np.s_[:, 0])
        example = actor.blank_rows(variables, first, n_steps=1)
        no_noise = jnp.zeros_like(actor.distribution.noise(state.key, (len(rows.mask),)))

        def step(memory: Tree, inputs: tuple[Tree, Array]) -> tuple[Tree, Tree]:
            decision = actor.act(variables, memory, *inputs, no_noise)
            return decision.memory, (decision.dist_inputs, memory)

        by_time = jax.tree.map(lambda x: x.swapaxes(0, 1), (rows.observations, rows.starts))
        _, outputs = jax.lax.scan(step, actor.blank_memory(variables, first), by_time)
        dist_inputs, memory = jax.tree.map(lambda x: x.swapaxes(0, 1), outputs)
        points = actor.distribution.to_point(jnp.asarray(rows.actions)).astype(
            example.actions.dtype
        )
        return rows._replace(actions=points, dist_inputs=dist_inputs, memory=memory)
