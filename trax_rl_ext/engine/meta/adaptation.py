"""The inner loop: differentiable steps on one task's episodes."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.engine.natural_gradient import NaturalGradient
from trax_rl_ext.engine.objective import Batch, Context, Objective
from trax_rl_ext.engine.state import derive_key
from trax_rl_ext.layers.frame import Collection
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
    batch_size: int | None = None
    """Episodes in each descent; None means all."""

    @property
    def names(self) -> list[str]:
        """Of all that it logs."""
        return [*self.objective.names, f"{self.name}_gradients_l2"]

    def init(self, context: Context) -> tl.Variables:
        """Returns the variables with the terms' own, after checking every term."""
        return self.objective.init(context, self.name, self._paths | self.objective.paths)

    def apply(
        self, context: Context, index: Array | int, first_order: bool = False
    ) -> tuple[Collection, Logs]:
        """Returns the adapted weights after the step that follows `index` others.

        With `first_order`, their change counts as a constant.
        """
        held = jax.lax.stop_gradient if first_order else lambda tree: tree
        key = jax.random.fold_in(derive_key(context.key, self.name), index)
        n_episodes, length = context.batch["mask"].shape
        batches = Slices(dict(context.batch), length, self.batch_size)
        n_batches = self.n_passes * math.ceil(n_episodes / (self.batch_size or n_episodes))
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
        return tl.paths_of(self.networks)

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

    def adapt(
        self, variables: tl.Variables, batch: Batch, key: Array, index: Array | int
    ) -> tl.Variables:
        """Returns the variables after the step that follows `index` others."""
        context = Context(variables, batch, key)
        for step in self.steps:
            context = context.using(step.apply(context, index)[0])
        return context.variables

    @functools.partial(jax.jit, static_argnums=0)
    def adapt_each(
        self, variables: tl.Variables, episodes: Trajectory, key: Array, index: Array | int
    ) -> tl.Variables:
        """Adapts to many tasks side by side. Variables and episodes have a first axis of tasks."""
        batches = jax.vmap(self.prepare)(variables, episodes)
        keys = jax.random.split(key, len(episodes.mask))
        return jax.vmap(self.adapt, (0, 0, 0, None))(variables, batches, keys, index)

    def replay(
        self, variables: tl.Variables, stages: Sequence[Trajectory], key: Array
    ) -> tuple[list[Batch], Array]:
        """Returns the batches of `adapt_each`'s episodes, stage by stage, and each task's key."""
        keys = jax.random.split(key, len(stages[0].mask))

        def of_task(stages: Sequence[Trajectory], key: Array) -> list[Batch]:
            adapted, batches = variables, [self.prepare(variables, stages[0])]
            for index, episodes in enumerate(stages[1:]):
                adapted = self.adapt(adapted, batches[-1], key, index)
                batches.append(self.prepare(adapted, episodes))
            return batches

        return jax.vmap(of_task)(stages, keys), keys
