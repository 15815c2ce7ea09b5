"""Advantage actor-critic (Mnih et al. 2016)."""

import gin

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import Group, NonNegative, settings
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer
from trax_rl_ext.trainers.common import hooks
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer


@gin.configurable
@settings
class A2CTrainer(ActorCriticTrainer):
    """Minimises −⟨A·log π⟩ − entropy_coeff·⟨entropy⟩, in one pass over each epoch's steps."""

    on_policy = True

    loss_settings = Group(hooks.LossSettings, entropy_coeff=0.01)

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T]."""
        return losses.A2CLoss()


@gin.configurable
@settings
class A2CJointTrainer(ActorCriticJointTrainer):
    """A2C on one network, whose loss also has the critic's squared error."""

    on_policy = True

    entropy_coeff: NonNegative = 0.01
    train_steps_per_epoch = 4

    @property
    def joint_loss(self) -> tl.Layer:
        return losses.A2CJointLoss(entropy_coeff=self.entropy_coeff, **self.joint_loss_options())

    def declare(self, build: core.Builder) -> core.Algorithm:
        shown = self.policy_part(losses.A2CLoss())
        return super().declare(build).with_changes("joint", metrics=shown)
