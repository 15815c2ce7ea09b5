"""Advantage-weighted regression (Peng et al. 2019)."""

import typing

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext import losses
from trax_rl_ext.checks import Count, Positive, Size
from trax_rl_ext.losses.awr import Statistic, Thresholds
from trax_rl_ext.losses.joint import AWR_STACK
from trax_rl_ext.trainers.actor_critic import AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer
from trax_rl_ext.trainers.offline import OffPolicyTrainer
from trax_rl_ext.trainers.policy_trainer import PolicyTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.terms import Reading


@settings
class AWRSettings(PolicyTrainer, OffPolicyTrainer):
    """What all forms of AWR have."""

    on_policy = False

    n_replay_epochs: Size = 4
    beta: Positive = 1.0
    """The temperature of the weights, exp(A/β)."""
    w_max: Positive = 20.0
    thresholds: Thresholds | None = None
    """Steps that replace the exponential: (percentile, weight, least advantage or None)."""

    def _awr_loss(self) -> tl.Layer:
        return losses.AWRLoss(self.beta, self.w_max, self.thresholds)

    def _weight_metrics(
        self, advantages: str, scale: tl.Layer | None = None, mask: str = "mask"
    ) -> dict[str, tl.Layer]:
        """Returns statistics of the weights, given the field of the loss's advantages."""
        return {
            f"awr_weight_{statistic}": Reading(
                [advantages, mask],
                *([scale] if scale else []),
                losses.AWRWeightStatistic(statistic, self.beta, self.w_max, self.thresholds),
            )
            for statistic in typing.get_args(Statistic)
        }


@gin.configurable
@settings
class AWRTrainer(AWRSettings, AdvantageBasedActorCriticTrainer):
    """Minimises −⟨min(exp(A/β), w_max)·log π⟩ over the last epochs' experience."""

    policy_train_steps_per_epoch: Count = 32

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return self._awr_loss()

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        advantages = "normalized_advantages" if self.advantage_normalization else "advantages"
        factor = self.advantage_normalization_factor if self.advantage_normalization else 1.0
        return super()._policy_diagnostics() | self._weight_metrics(advantages, tl.Scale(factor))


@gin.configurable
@settings
class AWRJointTrainer(AWRSettings, ActorCriticJointTrainer):
    """AWR on one network, whose loss also has the critic's squared error."""

    _joint_stack = AWR_STACK

    train_steps_per_epoch: Count = 32

    @property
    def joint_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, values, returns, actions, mask)."""
        return losses.AWRJointLoss(
            beta=self.beta, w_max=self.w_max, thresholds=self.thresholds, **self._loss_options()
        )

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        weights = self._weight_metrics(self._advantages_in_loss)
        return super()._policy_diagnostics() | self._policy_part(self._awr_loss()) | weights
