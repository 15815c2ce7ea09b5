"""Declares the updates that learn through adaptation."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp

from trax_rl_ext import core, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Flag, NonNegative, Positive, Size
from trax_rl_ext.core import meta
from trax_rl_ext.core.meta.learning import dominance_weights
from trax_rl_ext.core.meta.stages import mean_returns
from trax_rl_ext.core.objective import Batch
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import value_terms
from trax_rl_ext.trainers.maml.inner_loop import LOSS_ADVANTAGES, InnerLoop
from trax_rl_ext.trainers.optimizing import OptimizerSource, ScheduleSource, gradient_step
from trax_rl_ext.trainers.terms import Reading, Terms
from trax_rl_ext.trainers.trust_region import ExactKL, TrustRegionSettings, refuse_moving
from trax_rl_ext.trajectory import Trajectory

_PPO_STEPS = 5


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class OuterSettings(TrustRegionSettings):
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
    inner: InnerLoop
    shape: meta.MetaShape
    terms: Terms

    def updates(self) -> list[core.Update]:
        """The policy's comes first, so that adapting again gives the policies that acted."""
        policy = self._policy_update()
        if self.inner.settings.baseline in ("linear", "value_head"):
            return [policy]
        value = self._value_update()
        harm, advice = "move it apart from the outer step", "set baseline = 'value_head'"
        refuse_moving(self.inner.actor.network, value, harm, advice)
        return [policy, value]

    def _policy_update(self) -> core.Update:
        settings, inner, step = self.settings, self.inner, self.inner.policy_step
        distribution, is_ppo = inner.actor.distribution, settings.outer_step == "ppo"
        form = {
            "trpo": losses.SurrogateLoss(),
            "ppo": losses.PPOLoss(settings.epsilon),
            "a2c": losses.A2CLoss(),
        }[settings.outer_step]
        terms = {"policy_loss": inner.policy_term("policy_loss", form, settings.entropy_coeff)}
        terms |= inner.value_head_term("value_loss")
        if is_ppo:
            penalty = ExactKL(distribution, tl.Scale(settings.kl_coeff))
            terms["kl_penalty"] = self.terms.by_name("kl_penalty", penalty)
        prefixes = ["policy", "value"] if "value_loss" in terms else ["policy"]
        derivations = inner.derivations(step.networks)
        objective = self.terms.objective(prefixes, terms, self._policy_metrics(), derivations)

        plain = gradient_step(
            "policy", "policy_", settings.policy_optimizer, settings.policy_lr_schedule
        )
        rule: core.StepRule = plain
        if settings.outer_step == "trpo":
            rule = settings.trust_region_step(distribution, inner.actor.network, plain)
        n_steps = settings.policy_train_steps_per_epoch
        if n_steps is None:
            n_steps = _PPO_STEPS if is_ppo else 1
        through_step = self._through(step, objective)
        return core.Update(
            "policy", step.networks, through_step, self._policy_batches, rule, n_steps, 1, 1
        )

    def _policy_metrics(self) -> dict[str, core.Term | tl.Layer]:
        inner = self.inner
        metrics: dict[str, core.Term | tl.Layer] = {
            "kl_divergence": ExactKL(inner.actor.distribution),
            "policy_entropy": tl.Select(["entropy"]),
            "advantage_mean": Reading(["advantages", "mask"], losses.AdvantageMean()),
            "advantage_std": Reading(["advantages", "mask"], losses.AdvantageStd()),
        }
        if self.settings.outer_step == "ppo":
            clipped = losses.ClipFraction(self.settings.epsilon)
            metrics["clip_fraction"] = Reading(["log_probs", "old_log_probs", "mask"], clipped)
        if inner.settings.baseline == "linear":
            metrics["value_loss"] = inner.value_term("value_loss")
        if inner.settings.baseline in ("linear", "value_head"):
            metrics |= value_terms.diagnostics("values")
        return metrics

    def _value_update(self) -> core.Update:
        settings, inner, networks = self.settings, self.inner, self.inner.actor.followers
        objective = self.terms.objective(
            ["value"],
            {"value_loss": inner.value_term("value_loss")},
            value_terms.diagnostics("values"),
            inner.derivations(networks),
        )
        return core.Update(
            "value",
            networks,
            self._through(inner.value_step, objective),
            self._value_batches,
            gradient_step("value", "value_", settings.value_optimizer, settings.value_lr_schedule),
            settings.value_train_steps_per_epoch,
            n_evals=1,
            n_eval_steps=1,
        )

    def _through(self, step: meta.InnerStep | None, outer: core.Objective) -> core.Objective:
        parts = outer.losses, outer.metrics, outer.derivations
        return meta.MetaObjective(*parts, step, self.settings.first_order)

    def _policy_batches(self, state: core.TrainState, rows: Trajectory) -> meta.TaskBatches:
        (*supports, query), keys = self._replay(state, rows)
        returns = mean_returns(query["rewards"])
        weights = dominance_weights(state, returns, self.settings.dominance_temperature)
        # Only the surrogate is weighted, and it is proportional to its advantages.
        query = {**query, LOSS_ADVANTAGES: weights[:, None, None] * query[LOSS_ADVANTAGES]}
        return meta.TaskBatches(supports, keys, query, self.settings.policy_batch_size)

    def _value_batches(self, state: core.TrainState, rows: Trajectory) -> meta.TaskBatches:
        stages, keys = self._replay(state, rows)
        size = self.settings.value_batch_size
        if self.inner.value_step is not None:
            return meta.TaskBatches(stages[:-1], keys, stages[-1], size)
        # A critic that stays as it is values the episodes of every stage.
        everything = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=1), *stages)
        return meta.TaskBatches([], keys, everything, size)

    def _replay(self, state: core.TrainState, rows: Trajectory) -> tuple[list[Batch], Array]:
        stages, key = self.shape.split(rows), state.key_for("adapt")
        return self.inner.in_training.replay(state.variables, stages, key)
