"""Trust region policy optimisation (Schulman et al. 2015)."""

import dataclasses
import functools
from typing import Any

import gin

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import Group, settings
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer
from trax_rl_ext.trainers.common import hooks


@gin.configurable
@settings
class TRPOTrainer(ActorCriticTrainer):
    """Minimises −⟨ρ·A⟩ by natural gradient steps, each within `max_kl` of the policy before it.

    `policy_optimizer` trains only the weights that extra losses own.
    """

    on_policy = True

    trust_region_settings = Group(common.TrustRegionSettings)
    loss_settings = Group(hooks.LossSettings)
    policy_batch_size = None
    policy_train_steps_per_epoch = 1

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T]."""
        return losses.SurrogateLoss()

    def declare(self, build: core.Builder) -> core.Algorithm:
        if not self.extra_losses:
            build.note_idle("on a trust region step", "policy_optimizer", "policy_lr_schedule")
        algorithm = super().declare(build)
        actor, policy = algorithm.actor, algorithm.policy_update
        plain: Any = policy.step_rule
        algorithm = algorithm.with_changes(
            "policy",
            step_rule=self.trust_region_settings.step_rule(actor, plain),
            metrics={"kl_divergence": losses.KLDivergence(actor.distribution), **policy.metrics},
        )
        check = functools.partial(
            common.refuse_moving, harm="break TRPO's bound on the KL", advice="use PPOTrainer"
        )
        return dataclasses.replace(algorithm, checks=[check])
