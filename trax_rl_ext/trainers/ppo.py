"""Proximal policy optimisation (Schulman et al. 2017)."""

import dataclasses

import gin

from trax_rl_ext import core, losses, models
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import Group, LayerSource, NonNegative, Positive, settings
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer
from trax_rl_ext.trainers.common import hooks
from trax_rl_ext.trainers.joint import ActorCriticJointTrainer


@dataclasses.dataclass(frozen=True)
class _Clipping:
    epsilon: Positive = 0.2
    """How far from 1 the probability ratio may go before the objective stops rewarding it."""
    target_kl: Positive | None = None
    """An epoch's steps end at the first batch whose estimated KL exceeds 1.5 times this."""

    def watching(self, update: core.Update) -> core.Update:
        """Returns the policy's update with metrics of how far it has moved, and any stop."""
        metrics = {
            "clip_fraction": losses.ClipFraction(self.epsilon),
            "approximate_kl_divergence": losses.ApproximateKL(),
        }
        rule = update.step_rule
        rule = rule if self.target_kl is None else core.StopAtKL(rule, self.target_kl)
        return dataclasses.replace(update, metrics={**metrics, **update.metrics}, step_rule=rule)


@gin.configurable
@settings
class PPOTrainer(ActorCriticTrainer):
    """Minimises −⟨min(ρ·A, clip(ρ)·A)⟩ − entropy_coeff·⟨entropy⟩, in several passes."""

    on_policy = True

    surrogate_loss: LayerSource | None = None
    """Replaces the clipped objective, as `losses.DPOLoss` does."""
    clip_settings = Group(_Clipping)
    loss_settings = Group(hooks.LossSettings, entropy_coeff=0.01)
    policy_train_steps_per_epoch = 16

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T]."""
        if self.surrogate_loss is not None:
            return models.build_layer("surrogate_loss", self.surrogate_loss)
        return losses.PPOLoss(self.clip_settings.epsilon)

    def declare(self, build: core.Builder) -> core.Algorithm:
        if self.surrogate_loss is not None:
            build.note_idle("beside a surrogate_loss, which replaces the clipping", "epsilon")
        actor, critic = self.make_networks(build)
        buffer = self.slice_settings.buffer(build, self.on_policy)
        targets = self.critic_settings.targets(critic, self.task.gamma, buffer)
        fields = self.slice_settings.fields(build, actor)
        shared = self.network_settings.shared_paths(actor, [critic.network])

        # The critic regresses on V + A, as it estimated them before its first step.
        value = self.value_steps.update(
            "value",
            [critic.network],
            shared,
            prepare=[targets],
            losses={
                "value_loss": self.critic_settings.loss(critic, self.network_settings.value_head)
            },
            metrics=common.value_metrics(critic.prediction),
            fields=fields | common.critic_fields(critic),
        )
        # The policy gets the advantages of the new critic. Its loss goes through Trax's hooks,
        # which put the one above into `losses.PolicyLoss`, to normalise them and add the entropy.
        parts = hooks.policy_parts(self, targets, fields | common.critic_fields(critic, False))
        policy = self.policy_steps.update("policy", [actor.network], shared, **parts)

        updates = [value, self.clip_settings.watching(policy)]
        return core.Algorithm(
            actor, buffer, updates, value_of=critic.value_of, value_unit=targets.unit
        )


@gin.configurable
@settings
class PPOJointTrainer(ActorCriticJointTrainer):
    """PPO on one network, whose loss also has the critic's squared error."""

    on_policy = True

    clip_settings = Group(_Clipping)
    entropy_coeff: NonNegative = 0.01

    @property
    def joint_loss(self) -> tl.Layer:
        epsilon, options = self.clip_settings.epsilon, self.joint_loss_options()
        return losses.PPOJointLoss(epsilon=epsilon, entropy_coeff=self.entropy_coeff, **options)

    def declare(self, build: core.Builder) -> core.Algorithm:
        shown = self.policy_part(losses.PPOLoss(self.clip_settings.epsilon))
        algorithm = super().declare(build).with_changes("joint", metrics=shown)
        update = self.clip_settings.watching(algorithm.policy_update)
        return dataclasses.replace(algorithm, updates=[update])
