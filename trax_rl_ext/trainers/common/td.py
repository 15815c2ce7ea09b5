"""Temporal-difference learning: critics regress on rewards plus a target network's value."""

import dataclasses
import fractions
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import core, hyperparams, losses, models, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import (
    Count,
    Fraction,
    LayerSource,
    OptimizerSource,
    Positive,
    ScheduleSource,
    Size,
)
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers.common.values import HeadSource, make_value_head

_TAU, _GREATEST_COST = 0.02, 100.0

_logger = logging.getLogger(__name__)


def _no_distribution() -> Array:
    raise UsageError("this trainer bootstraps from a plain value. As a value_head, use hl_gauss.")


class Bootstrap(NamedTuple):
    """What a target goes on from, for each observation ahead."""

    values: Array
    """[B, T]."""
    predictions: Callable[[], Array] = _no_distribution
    """Gives a `value_head`'s outputs for those values, if its error asks for them."""


def td_fields(bootstrap: Callable[[core.Fields], Bootstrap], gamma: float) -> dict[str, Any]:
    """Returns `returns`, `td_errors` and what those are made of, but for `ensemble_q_values`.

    `bootstrap` gets the fields of `Fields.ahead`. `gamma` serves a buffer that gives no
    `n_step_rewards` and `discounts`.
    """

    def bootstrap_values(f: core.Fields) -> Array:
        values = f.ahead(lambda ahead: bootstrap(ahead).values)
        return jax.lax.stop_gradient(jnp.where(f["discounts"] == 0, 0, values))

    def bootstrap_predictions(f: core.Fields) -> Array:
        return jax.lax.stop_gradient(f.ahead(lambda ahead: bootstrap(ahead).predictions()))

    return {
        "n_step_rewards": n_step_rewards,
        "discounts": lambda f: f.stored("discounts", jnp.where(f["terminated"], 0.0, gamma)),
        "importance_weights": lambda f: f.stored("importance_weights", f.for_each_step(1.0)),
        "q_values": lambda f: f["ensemble_q_values"].mean(axis=-1),
        "bootstrap_values": bootstrap_values,
        "bootstrap_predictions": bootstrap_predictions,
        "returns": lambda f: f["n_step_rewards"] + f["discounts"] * f["bootstrap_values"],
        "td_errors": lambda f: f["ensemble_q_values"] - f["returns"][..., None],
    }


@dataclasses.dataclass(frozen=True)
class TDSettings:
    """The update of an ensemble of critics, and of their target networks."""

    value_optimizer: OptimizerSource = optimizers.Adam
    value_lr_schedule: ScheduleSource = None
    value_batch_size: Size | None = None
    """Steps in a batch. None means 128, and on tape at least two episodes."""
    updates_per_step: Positive = 1.0
    """The critic's steps for each interaction."""
    value_train_steps_per_epoch: Count | None = None
    """The critic's steps in an epoch, which replace `updates_per_step`."""
    td_error: LayerSource = losses.L2Error
    """A layer from each error to its cost."""

    tau: Fraction | None = None
    """The share of the way that target networks move. Alone, it makes them move at every step."""
    sync_freq: Size | None = None
    """The critic's steps between those moves. Alone, it makes them hard copies."""
    ensemble_size: Size = 2
    subset_size: Size | None = None
    """How many of the critics, drawn for each batch, make a target. None means all."""
    ensemble_reduction: losses.Reduction = "min"

    def target_timing(self, sync_freq: int = 1) -> tuple[float, int]:
        """Returns (tau, sync_freq), where the one that is not set suits the one that is."""
        if hyperparams.surely(self.tau == 0):
            raise UsageError("With tau = 0 targets would never move. Try 0.005, or 1 for a copy.")
        if self.sync_freq is None:
            return _TAU if self.tau is None else self.tau, sync_freq
        return 1.0 if self.tau is None else self.tau, self.sync_freq

    def reduced(self, values: Array, fields: core.Fields) -> Array:
        """Returns the minimum or median of the critics' values, or of this batch's subset."""
        key = fields.key_for("subset")
        return losses.reduce_ensemble(values, self.ensemble_reduction, self.subset_size, key)

    def bootstrap(
        self, fields: core.Fields, values: Array, predictions: Callable[[], Array]
    ) -> Bootstrap:
        """Returns the critics' `values`, reduced, with the distribution of the nearest one."""
        reduced = self.reduced(values, fields)

        def of_nearest() -> Array:
            nearest = jnp.abs(values - reduced[..., None]).argmin(axis=-1)
            return jnp.take_along_axis(predictions(), nearest[..., None, None], axis=2)[:, :, 0]

        return Bootstrap(reduced, of_nearest)

    def of_targets(self, ahead: core.Fields, critics: core.QEnsemble, actions: Array) -> Bootstrap:
        """Returns the `bootstrap` from the target networks' values of these actions."""
        values = critics.each(ahead.target, actions)
        return self.bootstrap(ahead, values, lambda: critics.predictions(ahead.target, actions))

    def error(self, build: core.Builder, value_head: HeadSource = None) -> tl.Layer:
        """Returns the layer of `td_error`, or the error of a `value_head`."""
        if (pair := make_value_head(value_head)) is None:
            return models.build_layer("td_error", self.td_error)
        build.refuse_changed("td_error", "value_head")
        return pair.error

    def update(
        self,
        build: core.Builder,
        networks: Sequence[tl.Network],
        error: tl.Layer,
        lagging: Sequence[tl.Network],
        shared_paths: frozenset[str] = frozenset(),
        *,
        fields: core.Derivations,
        **parts: Any,
    ) -> core.Update:
        """Returns the update `value`, whose loss is `losses.TDLoss(error)`.

        The `lagging` networks get targets. The `fields` must have the `td_fields`.
        """
        if (self.subset_size or 0) > self.ensemble_size:
            raise UsageError(
                f"subset_size is {self.subset_size}, but ensemble_size only {self.ensemble_size}. "
                "Lower the first or raise the second."
            )
        rule = core.gradient_step(
            "value", self.value_optimizer, self.value_lr_schedule, shared_paths=shared_paths
        )
        return core.Update(
            "value",
            networks,
            losses={"value_loss": losses.TDLoss(error, is_weighted=True)},
            metrics=self._metrics(error),
            fields={**fields, "priorities": functools.partial(_priorities, error)},
            step_rule=rule,
            n_steps=self.n_steps(build),
            batch_size=self.value_batch_size,
            targets=core.TargetNetworks(lagging, *self.target_timing()),
            **parts,
        )

    def n_steps(self, build: core.Builder) -> fractions.Fraction:
        """Returns the critic's steps in an epoch."""
        if self.value_train_steps_per_epoch is not None:
            build.refuse_changed("updates_per_step", "value_train_steps_per_epoch")
            return fractions.Fraction(self.value_train_steps_per_epoch)
        n_envs, n_steps, whole_episodes = build.epoch
        ratio = fractions.Fraction(self.updates_per_step).limit_denominator(10_000)
        if whole_episodes:
            _logger.warning(
                "updates_per_step counts a whole episode as its time limit, so an epoch takes %g "
                "steps however short its episodes are. Set value_train_steps_per_epoch to choose.",
                ratio * n_envs * n_steps,
            )
        return ratio * n_envs * n_steps

    def _metrics(self, error: tl.Layer) -> dict[str, tl.Layer]:
        indices = range(self.ensemble_size if self.ensemble_size > 1 else 0)
        return {
            "value_mean": tl.Select(["q_values"]),
            "returns_mean": tl.Select(["returns"]),
            "bootstrap_mean": tl.Select(["bootstrap_values"]),
            "td_error_min": core.Reading(["td_errors", "mask"], tl.MaskedMin()),
            "td_error_max": core.Reading(["td_errors", "mask"], tl.MaskedMax()),
            **{f"value_loss_{index}": losses.TDLoss(error, critic=index) for index in indices},
        }


def _priorities(error: tl.Layer, f: core.Fields) -> Array:
    """Returns the size of each step's TD error, or its unweighted cost under a `value_head`."""
    if "predictions" not in (names := losses.fields_of_error(error)):
        return jnp.abs(f["td_errors"]).mean(axis=-1)
    costs = error([f[name] for name in names] if len(names) > 1 else f[names[0]])
    return jnp.clip(costs.mean(axis=-1), 0, _GREATEST_COST)


def n_step_rewards(f: core.Fields) -> Array:
    """Returns the buffer's, or each step's own reward where it gives none."""
    stored = f.stored("n_step_rewards")
    return f["rewards"] if stored is None else stored
