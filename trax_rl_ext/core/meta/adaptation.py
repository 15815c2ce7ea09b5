"""The inner loop: differentiable steps on one task's episodes."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Batch, Slices
from trax_rl_ext.core import pieces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.compiling import jit_stage
from trax_rl_ext.core.fields import Context
from trax_rl_ext.core.natural_gradient import NaturalGradient
from trax_rl_ext.core.objective import Objective
from trax_rl_ext.core.state import derive_key
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.layers.frame import Collection
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory

Logs = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class InnerStep:
    """Adapts some networks to a batch by plain or natural gradient descent."""

    name: str
    networks: Sequence[tl.Network]
    """Only these are adapted. Weights that the losses own are left to the outer loop."""
    objective: Objective
    sizes: tuple[float, float]
    """Of the first step and of later ones: a learning rate, or with `natural` a KL."""
    natural: NaturalGradient | None = None
    n_passes: int = 1
    n_batches: int = 1
    """In each pass. It is not their size that is fixed, so more episodes mean no more descents."""

    @property
    def names(self) -> list[str]:
        """Of all that it logs."""
        return [*self.objective.names, f"{self.name}_gradients_l2"]

    def init(self, context: Context) -> tl.Variables:
        """Returns the variables with the terms' own, after checking every term."""
        return self.objective.init(context, self.name, self._paths | self.objective.paths).variables

    def apply(
        self, context: Context, index: Array | int, first_order: bool = False
    ) -> tuple[Collection, Logs]:
        """Returns the adapted weights after the step that follows `index` others.

        With `first_order`, their change counts as a constant.
        """
        held = jax.lax.stop_gradient if first_order else lambda tree: tree
        key = jax.random.fold_in(derive_key(context.key, self.name), index)
        n_episodes, length = context.batch["mask"].shape
        batch_size = math.ceil(n_episodes / self.n_batches) if self.n_batches > 1 else None
        batches = Slices(dict(context.batch), length, batch_size)
        n_batches = self.n_passes * self.n_batches
        size = jnp.where(index == 0, *self.sizes)

        def descend(weights: Collection, draw: tuple[Array, Array]) -> tuple[Collection, Logs]:
            here = Context(held(context.variables), batches.take(draw[0]), draw[1])
            change, logs = self._change(here, held(weights), size)
            return optax.tree.sub(weights, change), logs

        draws = batches.plan(key, n_batches), jax.random.split(key, n_batches)
        weights = context.weights_at(self._paths)
        if n_batches == 1:
            return descend(weights, (draws[0][0], draws[1][0]))
        weights, logs = jax.lax.scan(descend, weights, draws)
        return weights, jax.tree.map(jnp.mean, logs)

    @property
    def _paths(self) -> frozenset[str]:
        return paths_of(self.networks)

    def _change(
        self, context: Context, weights: Collection, size: Array
    ) -> tuple[Collection, Logs]:
        watched = self.natural.watches if self.natural else ()
        loss = self.objective.loss_function(context, self.objective.metrics, watched)
        gradients, evaluation = jax.grad(loss, has_aux=True)(weights)
        logs = evaluation.terms | {
            self.names[-1]: optax.tree.norm(jax.lax.stop_gradient(gradients))
        }
        if self.natural is None:
            return optax.tree.scale(size, gradients), logs
        return self.natural.step(loss, weights, gradients, size), logs


@dataclasses.dataclass(frozen=True, eq=False)
class Adaptation:
    """How episodes of a task change the variables that played them."""

    prepare: Callable[[tl.Variables, Trajectory], Batch]
    """Gives the episodes' fields, with the advantages and returns that these variables estimate."""
    steps: Sequence[InnerStep]
    """Each has networks of its own."""
    critics: Sequence[tl.Network]
    """The networks that `prepare` runs."""

    def init(
        self, actor: Actor, key: Array, observations: Array, infos: InfoLayout
    ) -> tl.Variables:
        """Returns new variables of the actor and of the steps' terms, after checking those."""
        variables = actor.init(key, observations)
        rows = actor.blank_rows(variables, observations, n_steps=1)
        batch = self.prepare(variables, infos.with_fields(rows))
        for step in self.steps:
            variables = step.init(Context(variables, batch, key))
        return variables

    @functools.partial(jit_stage, static_argnums=0)
    def adapt_each(
        self, variables: tl.Variables, episodes: Trajectory, key: Array, index: Array | int
    ) -> tl.Variables:
        """Takes the step that follows `index` others. Arrays have a first axis of tasks."""

        def of_task(variables: tl.Variables, episodes: Trajectory, key: Array) -> tl.Variables:
            return _adapt(
                self.steps, Context(variables, self.prepare(variables, episodes), key), index
            )

        keys = jax.random.split(key, len(episodes.mask))
        return pieces.over_tasks(of_task, variables, episodes, keys)

    def replay(
        self, variables: tl.Variables, stages: Sequence[Trajectory], key: Array
    ) -> tuple[list[Batch], Array]:
        """Returns the batches of `adapt_each`'s episodes, stage by stage, and each task's key."""
        keys = jax.random.split(key, len(stages[0].mask))
        steps = [step for step in self.steps if set(step.networks).intersection(self.critics)]

        def of_task(stages: Sequence[Trajectory], key: Array) -> list[Batch]:
            adapted, batches = variables, [self.prepare(variables, stages[0])]
            for index, episodes in enumerate(stages[1:]):
                adapted = _adapt(steps, Context(adapted, batches[-1], key), index)
                batches.append(self.prepare(adapted, episodes))
            return batches

        return pieces.over_tasks(of_task, stages, keys), keys


def _adapt(steps: Sequence[InnerStep], context: Context, index: Array | int) -> tl.Variables:
    for step in steps:
        context = context.using(step.apply(context, index)[0])
    return context.variables
