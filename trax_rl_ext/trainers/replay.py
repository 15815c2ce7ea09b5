"""The base of trainers that learn Q-values from a replay buffer."""

import abc
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction as Ratio

import jax
import jax.numpy as jnp

from trax_rl_ext import core, hyperparams, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Fraction, Positive, Size
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.errors import UsageError
from trax_rl_ext.losses.td import Reduction
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.runtime.memory_estimate import Need, Sizes
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import epochs
from trax_rl_ext.trainers.buffered import BufferedTrainer
from trax_rl_ext.trainers.optimizing import OptimizerSource, ScheduleSource, gradient_step
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.terms import Reading

_TAU = 0.02

_logger = logging.getLogger(__name__)


@settings
class ReplayTrainer(BufferedTrainer):
    """Regresses an ensemble of critics on n-step rewards plus a target network's value."""

    n_warmup_interactions: Count = 1000
    """Until so many are collected, actions are uniformly random and nothing is learned."""
    value_optimizer: OptimizerSource = optimizers.Adam
    value_lr_schedule: ScheduleSource = None
    updates_per_step: Positive = 1.0
    """The critic's steps for each interaction."""
    value_train_steps_per_epoch: Count | None = None
    """The same as a count, which replaces `updates_per_step`."""
    td_error: LayerSource = losses.L2Error
    """A layer from each error to its cost."""

    tau: Fraction | None = None
    """The share of the way that target networks move. Alone, it makes them move at every step."""
    sync_freq: Size | None = None
    """The critic's steps between those moves. Alone, it makes them hard copies."""
    ensemble_size: Size = 2
    subset_size: Size | None = None
    """How many of the critics, drawn for each batch, make a target. None means all."""
    ensemble_reduction: Reduction = "min"

    @abc.abstractmethod
    def _ensemble_q_values(self, fields: core.Fields, is_trained: bool) -> Array:
        """Returns each critic's value of the stored actions, [B, T, critics]."""

    @abc.abstractmethod
    def _target_values(self, ahead: core.Fields) -> Array:
        """Returns what targets bootstrap from, for each observation of that batch."""

    def _reduced(self, values: Array, fields: core.Fields) -> Array:
        key = fields.key_for("subset")
        return losses.reduce_ensemble(values, self.ensemble_reduction, self.subset_size, key)

    def _td_fields(self, is_trained: bool) -> Derivations:
        def bootstrap_values(f: core.Fields) -> Array:
            values = jnp.take_along_axis(self._target_values(f.on("_ahead")), f["_ahead_times"], 1)
            return jax.lax.stop_gradient(jnp.where(f["discounts"] == 0, 0, values))

        return {
            "ensemble_q_values": lambda f: self._ensemble_q_values(f, is_trained),
            "q_values": lambda f: f["ensemble_q_values"].mean(axis=-1),
            "bootstrap_values": bootstrap_values,
            "returns": lambda f: f["n_step_rewards"] + f["discounts"] * f["bootstrap_values"],
            "td_errors": lambda f: f["ensemble_q_values"] - f["returns"][..., None],
        }

    def _value_update(
        self,
        prefixes: Sequence[str],
        trained: Sequence[tl.Network],
        lagging: Sequence[tl.Network],
        error: tl.Layer,
        derivations: Derivations,
        shared: frozenset[str] = frozenset(),
    ) -> core.Update:
        """Returns the update of the `trained` networks, which those that are `lagging` follow."""
        if (self.subset_size or 0) > self.ensemble_size:
            raise UsageError(
                f"subset_size is {self.subset_size}, but ensemble_size only {self.ensemble_size}. "
                "Lower the first or raise the second."
            )
        if hyperparams.surely(self.tau == 0):
            raise UsageError("With tau = 0 targets would never move. Try 0.005, or 1 for a copy.")
        self.tau, self.sync_freq = self._target_timing()
        objective = self._terms.objective(
            prefixes,
            {"value_loss": self._terms.by_name("value_loss", losses.TDLoss(error))},
            {**_td_metrics(), **self._each_critics_loss(error)},
            {**derivations, **self._td_fields(is_trained=True)},
        )
        return core.Update(
            "value",
            trained,
            objective,
            self._batches(self.value_batch_size),
            gradient_step("value", "value_", self.value_optimizer, self.value_lr_schedule, shared),
            self._n_value_steps,
            targets=core.TargetNetworks(lagging, self.tau, self.sync_freq),
        )

    def _target_timing(self) -> tuple[float, int]:
        """Returns (tau, sync_freq), where the one that is not set suits the one that is."""
        if self.sync_freq is None:
            return _TAU if self.tau is None else self.tau, 1
        return 1.0 if self.tau is None else self.tau, self.sync_freq

    def _each_critics_loss(self, error: tl.Layer) -> dict[str, tl.Layer]:
        def of_critic(index: int) -> tl.Layer:
            loss = losses.TDLoss(error)
            pick = [tl.Fn("Pick", lambda x: x[..., index]) for _ in range(error.n_in)]
            return Reading(loss.input_names or (), tl.Parallel(*pick, []), loss)

        indices = range(self.ensemble_size if self.ensemble_size > 1 else 0)
        return {f"value_loss_{index}": of_critic(index) for index in indices}

    @functools.cached_property
    def _n_value_steps(self) -> Ratio:
        if self.value_train_steps_per_epoch is not None:
            self._refuse_both("updates_per_step", "value_train_steps_per_epoch")
            return Ratio(self.value_train_steps_per_epoch)
        n_envs, n_steps, whole_episodes = self._epoch_shape
        count = Ratio(self.updates_per_step).limit_denominator(10_000) * n_envs * n_steps
        if whole_episodes:
            _logger.warning(
                "updates_per_step counts a whole episode as its time limit, so an epoch takes %g "
                "steps however short its episodes are. Set value_train_steps_per_epoch to choose.",
                count,
            )
        return count

    def _refuse_both(self, ratio: str, count: str) -> None:
        if self._changed(ratio):
            raise UsageError(f"{count} replaces {ratio}. Set only one of them.")

    def _learner_of(
        self,
        networks: Sequence[tl.Network],
        updates: Sequence[core.Update],
        schedules: Mapping[str, Callable[[core.TrainState], Array]] | None = None,
    ) -> core.Algorithm:
        """Returns the algorithm in which the first network acts."""
        return core.Algorithm(
            core.Actor(networks[0], self._policy_dist, tuple(networks[1:])),
            self._buffer,
            updates,
            self.task.gamma,
            core.in_turns,
            self.n_warmup_interactions,
            schedules or {},
        )

    def _needs(self, sizes: Sizes) -> list[Need]:
        if self.value_train_steps_per_epoch is not None:
            return super()._needs(sizes)
        n_pieces = self._buffer.n_pieces(self._batch_size(self.value_batch_size))
        plan = Need("updates_per_step or the batch size", int(self._n_value_steps) * n_pieces, 4)
        return [*super()._needs(sizes), plan]

    def _default_epoch_shape(self) -> core.EpochShape:
        return epochs.of_steps(self.task, 16)


def _td_metrics() -> dict[str, tl.Layer]:
    return {
        "value_mean": tl.Select(["q_values"]),
        "returns_mean": tl.Select(["returns"]),
        "bootstrap_mean": tl.Select(["bootstrap_values"]),
        "td_error_min": Reading(["td_errors", "mask"], tl.MaskedMin()),
        "td_error_max": Reading(["td_errors", "mask"], tl.MaskedMax()),
    }
