"""Advantage-weighted regression (Peng et al. 2019)."""

import gin

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import Group, settings
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer
from trax_rl_ext.trainers.common import hooks
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer


@gin.configurable
@settings
class AWRTrainer(ActorCriticTrainer):
    """Minimises −⟨min(exp(A/β), w_max)·log π⟩ over the last epochs' experience."""

    on_policy = False

    awr_settings = Group(common.AWRSettings)
    loss_settings = Group(hooks.LossSettings)
    n_replay_epochs = 4
    policy_train_steps_per_epoch = 32

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T]."""
        return self.awr_settings.loss()

    def declare(self, build: core.Builder) -> core.Algorithm:
        return self.awr_settings.complete(
            super().declare(build), *self.loss_settings.in_loss("advantages")
        )


@gin.configurable
@settings
class AWRJointTrainer(ActorCriticJointTrainer):
    """AWR on one network, whose loss also has the critic's squared error."""

    on_policy = False
    joint_stack = losses.AWR_STACK

    awr_settings = Group(common.AWRSettings)
    n_replay_epochs = 4
    train_steps_per_epoch = 32

    @property
    def joint_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, values, returns, actions, mask)."""
        awr, options = self.awr_settings, self.joint_loss_options()
        return losses.AWRJointLoss(
            beta=awr.beta, w_max=awr.w_max, thresholds=awr.thresholds, **options
        )

    def declare(self, build: core.Builder) -> core.Algorithm:
        shown = self.policy_part(self.awr_settings.loss())
        algorithm = super().declare(build).with_changes("joint", metrics=shown)
        advantages = "normalized_advantages" if self.normalize_advantages else "advantages"
        return self.awr_settings.complete(algorithm, advantages)
