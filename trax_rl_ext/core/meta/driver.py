"""Runs epochs of meta-learning, on either environment path."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.core.compiling import jit_in_place
from trax_rl_ext.core.drivers import Driver
from trax_rl_ext.core.meta.learning import MetaAlgorithm
from trax_rl_ext.core.meta.rollouts import TaskRollouts
from trax_rl_ext.core.meta.stages import Stage, stages
from trax_rl_ext.core.placement import Placement
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory


class MetaDriver(Driver):
    """Runs one epoch at a time. Playing, adapting and learning are each compiled for all tasks.

    That compiles sooner than `epoch`, which repeats them in one program for stacks and sweeps.
    """

    learner: MetaAlgorithm

    def __init__(
        self, task: RLTask, learner: MetaAlgorithm, shape: EpochShape, placement: Placement
    ) -> None:
        if task.settings["n_workers"]:
            raise UsageError(
                "A meta-learner makes new environments for every epoch, and has no workers. Set "
                "RLTask.n_workers = 0."
            )
        if task.vector_source is not None:
            raise UsageError(
                "A meta-learner makes an environment for each task, and takes no vector "
                "environment. As RLTask.env, pass a distribution such as GymnasiumTasks."
            )
        if learner.info_readers:
            raise UsageError("A meta-learner's critic cannot read infos. Let it read observations.")
        if task.jax_envs is None:
            if placement.n_hosts > 1:
                raise UsageError(
                    "Several hosts can share a meta-learner's run only if its tasks are written in "
                    "JAX. Use one host, or give each its own seeds with --n_seeds."
                )
            placement = Placement(placement.devices[:1])  # The simulators set the pace.
        super().__init__(task, learner, shape, placement)
        self._rollouts = TaskRollouts(learner.actor, learner.shape.n_episodes, shape.n_steps)
        self._take_turn = jax.jit(learner.taking_turn)
        self._compiled_learn = jit_in_place(self._learn)
        if task.jax_envs is not None:
            self.epoch = lambda state: self._learn(*self._play(state))

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        state, n_taken = self._compiled_learn(*self._play(state))
        return state, int(n_taken)

    def preview(self, state: TrainState) -> Trajectory:
        return self.learner.shape.join(self._play(state)[1])

    def _play(self, state: TrainState) -> tuple[TrainState, list[Trajectory], list[Array]]:
        """Returns the state at its next turn, that one's stages, and the masks of its rivals'."""
        learner, key = self.learner, state.key_for("adapt")
        n_stages, n_tasks, _ = learner.shape
        task_keys = self.placement.divide(jax.random.split(state.key_for("tasks"), n_tasks))
        with self._rollouts.on(self.task, task_keys) as play:

            def adapt(start: tl.Variables) -> list[Stage]:
                course = stages(learner.adaptation, play, start, n_tasks, key)
                return list(itertools.islice(course, n_stages))

            returns, masks = [], []
            for start, counts in learner.rivals(state):
                course = adapt(start)
                returns.append(jnp.where(counts, course[-1].returns, -jnp.inf))
                masks += [stage.episodes.mask & counts for stage in course]
            if learner.n_initializations > 1:
                state = self._take_turn(state, returns)
            own = [stage.episodes for stage in adapt(state.variables)]
        return state, own, masks

    def _learn(
        self, state: TrainState, own: Sequence[Trajectory], others_masks: Sequence[Array]
    ) -> tuple[TrainState, Array]:
        rows = self.learner.shape.join(own)
        n_more = sum(mask.sum() for mask in others_masks)
        state = self.learner.learn(state, self.placement.divide(rows)).counting(n_more)
        return self.placement.keep(state), rows.mask.sum() + n_more
