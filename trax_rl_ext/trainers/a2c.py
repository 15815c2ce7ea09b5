"""Advantage actor-critic (Mnih et al. 2016)."""

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext import losses
from trax_rl_ext.checks import Count, NonNegative
from trax_rl_ext.trainers.actor_critic import AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer
from trax_rl_ext.trainers.settings import settings


@gin.configurable
@settings
class A2CTrainer(AdvantageBasedActorCriticTrainer):
    """Minimises −⟨A·log π⟩ − entropy_coeff·⟨entropy⟩, in one pass over each epoch's steps."""

    on_policy = True

    entropy_coeff: NonNegative = 0.01

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return losses.A2CLoss()


@gin.configurable
@settings
class A2CJointTrainer(ActorCriticJointTrainer):
    """A2C on one network, whose loss also has the critic's squared error."""

    on_policy = True

    train_steps_per_epoch: Count = 4
    entropy_coeff: NonNegative = 0.01

    @property
    def joint_loss(self) -> tl.Layer:
        return losses.A2CJointLoss(entropy_coeff=self.entropy_coeff, **self._loss_options())

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        return super()._policy_diagnostics() | self._policy_part(losses.A2CLoss())
