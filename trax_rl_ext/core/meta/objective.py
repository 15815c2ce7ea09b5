"""The outer loop's losses, as a function of the weights before adaptation."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp

from trax_rl_ext.buffers import Batch, shuffled_passes
from trax_rl_ext.core import pieces
from trax_rl_ext.core.fields import Context, Fields
from trax_rl_ext.core.meta.adaptation import InnerStep
from trax_rl_ext.core.objective import Evaluation, Objective, Term, gradient_label
from trax_rl_ext.layers.frame import Mode
from trax_rl_ext.shapes import Array


@dataclasses.dataclass(frozen=True)
class TaskBatches:
    """Batches with a first axis of tasks: all their support episodes, and some of the query's."""

    supports: Sequence[Batch]
    """One for each inner step."""
    keys: Array
    """Those with which each task was adapted."""
    query: Batch
    batch_size: int | None = None
    """Query episodes of each task; None means all."""

    def of_size(self, batch_size: int | None) -> "TaskBatches":
        """Serves as `Update.batches`."""
        return dataclasses.replace(self, batch_size=batch_size)

    def plan(self, key: Array, n_batches: int) -> Array:
        size, n_episodes = self.batch_size or 0, self.query["mask"].shape[1]
        return shuffled_passes(key, jnp.array(n_episodes), n_batches * size).reshape(
            n_batches, size
        )

    def take(self, plan: Array) -> Batch:
        query = jax.tree.map(lambda x: x[:, plan], self.query) if self.batch_size else self.query
        return {**query, "_supports": self.supports, "_key": self.keys}


@dataclasses.dataclass(frozen=True)
class MetaObjective(Objective):
    """The mean over tasks of the terms on the query, after adapting again to the stored supports.

    Any step rule that differentiates this gets the meta-gradient, and any that tries other weights
    has them adapted too. What the inner step logs is averaged over its steps.
    """

    inner: InnerStep | None = None
    first_order: bool = False

    @classmethod
    def of(cls, outer: Objective, inner: InnerStep | None, first_order: bool) -> "MetaObjective":
        """Returns `outer` after the `inner` step, if there is one."""
        return cls(outer.losses, outer.metrics, outer.derivations, inner, first_order)

    @property
    def names(self) -> list[str]:
        return [*super().names, *(self.inner.names if self.inner else ())]

    @property
    def all_losses(self) -> Mapping[str, Term]:
        return {**(self.inner.objective.losses if self.inner else {}), **self.losses}

    @property
    def checked_values(self) -> dict[str, str]:
        if self.inner is None:
            return super().checked_values
        inner = self.inner.objective
        gradient = {self.inner.names[-1]: gradient_label(inner.losses.values())}
        return inner.checked_values | gradient | super().checked_values

    def init(self, context: Context, update: str, trained: frozenset[str]) -> Fields:
        one_task = context._replace(batch=jax.tree.map(lambda x: x[0], context.batch))
        return self._outer.init(one_task, update, trained)

    def fields(self, context: Context) -> Fields:
        """Returns those of the first task's query, after adapting to it."""
        one_task = context._replace(batch=jax.tree.map(lambda x: x[0], context.batch))
        return self._outer.fields(self._adapted(one_task)[0])

    def evaluate(
        self, context: Context, mode: Mode, names: Iterable[str], watched: Iterable[str] = ()
    ) -> Evaluation:
        def of_task(batch: Batch, key: Array) -> Evaluation:
            adapted, logs = self._adapted(context._replace(batch=batch, key=key))
            outer_names = [name for name in names if name not in logs]
            terms, fields, state = self._outer.evaluate(adapted, mode, outer_names, watched)
            if "mask" in fields:  # So that a mean under it weighs all tasks alike too.
                fields["mask"] /= fields["mask"].sum()
            return Evaluation({name: (logs | terms)[name] for name in names}, fields, state)

        keys = jax.random.split(context.key, len(context.batch["mask"]))
        terms, fields, states = pieces.over_tasks(of_task, context.batch, keys)
        first_state = jax.tree.map(lambda x: x[0], states)
        return Evaluation(jax.tree.map(jnp.mean, terms), fields, first_state)

    @property
    def _outer(self) -> Objective:
        return Objective(self.losses, self.metrics, self.derivations)

    def _adapted(self, context: Context) -> tuple[Context, dict[str, Array]]:
        if self.inner is None:
            return context, {}
        logs = []
        for index, support in enumerate(context.batch["_supports"]):
            on_support = context._replace(batch=support, key=context.batch["_key"])
            weights, log = self.inner.apply(on_support, index, self.first_order)
            context = context.using(weights)
            logs.append(log)
        return context, jax.tree.map(lambda *values: sum(values) / len(values), *logs)
