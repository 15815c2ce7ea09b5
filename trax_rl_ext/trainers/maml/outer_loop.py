"""Declares the updates that learn through adaptation."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp

from trax_rl_ext import buffers, core, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.core import meta
from trax_rl_ext.settings import (
    Count,
    Flag,
    NonNegative,
    OptimizerSource,
    Positive,
    ScheduleSource,
    Size,
)
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.maml.inner_loop import LOSS_ADVANTAGES, InnerLoop

_PPO_STEPS = 5


@dataclasses.dataclass(frozen=True)
class OuterSettings:
    """The settings of the outer loop."""

    outer_step: Literal["trpo", "ppo", "a2c"] = "trpo"
    first_order: Flag = False
    """Whether the inner steps' changes count as constants (FOMAML)."""
    entropy_coeff: NonNegative = 0.0
    epsilon: Positive = 0.2
    """Outer PPO's clip range."""
    kl_coeff: NonNegative = 5e-4
    """The weight of its ⟨KL(π_old ‖ π)⟩."""
    dominance_temperature: Positive = 1.0
    """The lead over other initialisations, in return, at which a task's weight is sigmoid(1)."""

    policy_optimizer: OptimizerSource = optimizers.Adam
    policy_lr_schedule: ScheduleSource = None
    policy_batch_size: Size | None = None
    """Query episodes of each task in a batch; None means all."""
    policy_train_steps_per_epoch: Count | None = None
    """None means 5 for PPO, and otherwise 1."""
    value_optimizer: OptimizerSource = optimizers.Adam
    value_lr_schedule: ScheduleSource = None
    value_batch_size: Size | None = 4
    value_train_steps_per_epoch: Count = 5


@dataclasses.dataclass(frozen=True)
class OuterLoop:
    """Builds the policy's update, and a separate critic's."""

    settings: OuterSettings
    trust_region: common.TrustRegionSettings
    inner: InnerLoop
    shape: meta.MetaShape

    def updates(self) -> list[core.Update]:
        """The policy's comes first, so that adapting again gives the policies that acted."""
        has_critic = self.inner.settings.baseline not in ("linear", "value_head")
        return [self._policy_update(), *([self._value_update()] if has_critic else [])]

    def _policy_update(self) -> core.Update:
        settings, inner, step = self.settings, self.inner, self.inner.policy_step
        is_ppo = settings.outer_step == "ppo"
        form = {
            "trpo": losses.SurrogateLoss(),
            "ppo": losses.PPOLoss(settings.epsilon),
            "a2c": losses.A2CLoss(),
        }[settings.outer_step]
        terms: dict[str, Any] = {"policy_loss": inner.policy_term(form, settings.entropy_coeff)}
        terms |= inner.value_head_term("value_loss")
        if is_ppo:
            kl = losses.KLDivergence(inner.actor.distribution)
            terms["kl_penalty"] = tl.Serial(kl, tl.Scale(settings.kl_coeff))
        plain = core.gradient_step("policy", settings.policy_optimizer, settings.policy_lr_schedule)
        is_trpo, n_steps = settings.outer_step == "trpo", settings.policy_train_steps_per_epoch
        return core.Update(
            "policy",
            step.networks,
            losses=terms,
            metrics=self._policy_metrics(),
            fields=inner.fields(step.networks),
            prepare=[self._supports_and_query],
            step_rule=self.trust_region.step_rule(inner.actor, plain) if is_trpo else plain,
            n_steps=(_PPO_STEPS if is_ppo else 1) if n_steps is None else n_steps,
            batch_size=settings.policy_batch_size,
            aliases=["policy", "value"] if "value_loss" in terms else [],
            **self._through(step),
        )

    def _policy_metrics(self) -> dict[str, tl.Layer]:
        inner = self.inner
        metrics = {
            "kl_divergence": losses.KLDivergence(inner.actor.distribution),
            "policy_entropy": tl.Select(["entropy"]),
            "advantage_mean": losses.AdvantageMean(),
            "advantage_std": losses.AdvantageStd(),
        }
        if self.settings.outer_step == "ppo":
            metrics["clip_fraction"] = losses.ClipFraction(self.settings.epsilon)
        if inner.settings.baseline == "linear":
            metrics["value_loss"] = inner.value_term()
        if inner.settings.baseline in ("linear", "value_head"):
            metrics |= common.value_metrics()
        return metrics

    def _value_update(self) -> core.Update:
        settings, inner, networks = self.settings, self.inner, self.inner.actor.followers
        return core.Update(
            "value",
            networks,
            losses={"value_loss": inner.value_term()},
            metrics=common.value_metrics(),
            fields=inner.fields(networks),
            prepare=[self._critics_episodes],
            step_rule=core.gradient_step(
                "value", settings.value_optimizer, settings.value_lr_schedule
            ),
            n_steps=settings.value_train_steps_per_epoch,
            batch_size=settings.value_batch_size,
            **self._through(inner.value_step),
        )

    def _through(self, step: meta.InnerStep | None) -> dict[str, Any]:
        """Returns the parts that make an update learn through this step, on batches of tasks."""
        first_order = self.settings.first_order
        through = functools.partial(meta.MetaObjective.of, inner=step, first_order=first_order)
        return {"through": through, "batches": meta.TaskBatches.of_size}

    def _supports_and_query(
        self, state: core.TrainState, rows: core.Trajectory
    ) -> meta.TaskBatches:
        (*supports, query), keys = self._replay(state, rows)
        returns = meta.mean_returns(query["rewards"])
        weights = meta.dominance_weights(state, returns, self.settings.dominance_temperature)
        # Only the surrogate is weighted, and it is proportional to its advantages.
        query = {**query, LOSS_ADVANTAGES: weights[:, None, None] * query[LOSS_ADVANTAGES]}
        return meta.TaskBatches(supports, keys, query)

    def _critics_episodes(self, state: core.TrainState, rows: core.Trajectory) -> meta.TaskBatches:
        stages, keys = self._replay(state, rows)
        if self.inner.value_step is not None:
            return meta.TaskBatches(stages[:-1], keys, stages[-1])
        # A critic that stays as it is values the episodes of every stage.
        everything = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *stages)
        return meta.TaskBatches([], keys, everything)

    def _replay(
        self, state: core.TrainState, rows: core.Trajectory
    ) -> tuple[list[buffers.Batch], Array]:
        stages, key = self.shape.split(rows), state.key_for("adapt")
        return self.inner.in_training.replay(state.variables, stages, key)
