"""Trust region policy optimisation (Schulman et al. 2015)."""

import gin

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Size
from trax_rl_ext.trainers.actor_critic import AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.trust_region import ExactKL, TrustRegionSettings, refuse_moving


@gin.configurable
@settings
class TRPOTrainer(TrustRegionSettings, AdvantageBasedActorCriticTrainer):
    """Minimises −⟨ρ·A⟩ by natural gradient steps, each within `max_kl` of the policy before it.

    `policy_optimizer` trains only the weights that extra losses own.
    """

    on_policy = True

    policy_batch_size: Size | None = None
    policy_train_steps_per_epoch: Count = 1

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return losses.SurrogateLoss()

    def _declare(self) -> core.Algorithm:
        learner = super()._declare()
        harm = "break TRPO's bound on the KL"
        refuse_moving(learner.actor.network, learner.updates[0], harm, "use PPOTrainer")
        if not self.extra_losses:
            self._note_idle("on a trust region step", "policy_optimizer", "policy_lr_schedule")
        return learner

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        return super()._policy_diagnostics() | {"kl_divergence": ExactKL(self._policy_dist)}

    def _policy_step_rule(self, rule: core.GradientStep, policy: tl.Network) -> core.StepRule:
        return self.trust_region_step(self._policy_dist, policy, rule)
