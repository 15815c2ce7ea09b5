"""Proximal policy optimisation (Schulman et al. 2017)."""

import gin

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, NonNegative, Positive
from trax_rl_ext.trainers.actor_critic import AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer
from trax_rl_ext.trainers.policy_trainer import PolicyTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.terms import Reading


@settings
class _PPO(PolicyTrainer):
    """What both forms of PPO have."""

    on_policy = True

    epsilon: Positive = 0.2
    """How far from 1 the probability ratio may go before the objective stops rewarding it."""
    target_kl: Positive | None = None
    """An epoch's steps end at the first batch whose estimated KL exceeds 1.5 times this."""
    entropy_coeff: NonNegative = 0.01

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        names = ["log_probs", "old_log_probs", "mask"]
        return super()._policy_diagnostics() | {
            "clip_fraction": Reading(names, losses.ClipFraction(self.epsilon)),
            "approximate_kl_divergence": Reading(names, losses.ApproximateKL()),
        }

    def _policy_step_rule(self, rule: core.GradientStep, policy: tl.Network) -> core.StepRule:
        return rule if self.target_kl is None else core.StopAtKL(rule, self.target_kl)


@gin.configurable
@settings
class PPOTrainer(_PPO, AdvantageBasedActorCriticTrainer):
    """Minimises −⟨min(ρ·A, clip(ρ)·A)⟩ − entropy_coeff·⟨entropy⟩, in several passes."""

    policy_train_steps_per_epoch: Count = 16

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return losses.PPOLoss(self.epsilon)


@gin.configurable
@settings
class PPOJointTrainer(_PPO, ActorCriticJointTrainer):
    """PPO on one network, whose loss also has the critic's squared error."""

    @property
    def joint_loss(self) -> tl.Layer:
        return losses.PPOJointLoss(
            epsilon=self.epsilon, entropy_coeff=self.entropy_coeff, **self._loss_options()
        )

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        return super()._policy_diagnostics() | self._policy_part(losses.PPOLoss(self.epsilon))
