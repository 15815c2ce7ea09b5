"""The bases of trainers with a policy network and a value network, and Trax's hooks into them."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gin

from trax_rl_ext import core, distributions
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import MissingHookError
from trax_rl_ext.settings import Factory, Group, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.common import hooks


@gin.configurable
@settings
class ActorCriticTrainer(Trainer):
    """In each epoch, trains the critic and then the policy.

    The critic's targets come from its weights before its first step, and the policy's advantages
    from those after its last. A subclass sets `on_policy` and defines `policy_loss`.
    """

    on_policy: ClassVar[bool | None] = None
    """Whether only the newest experience may be learned from. A subclass must say."""
    _advantage_estimator: ClassVar[Any]

    policy_distribution: Factory = distributions.trainable_distribution
    """A function from the action space to the distribution over it."""
    network_settings = Group(common.NetworkSettings)
    slice_settings = Group(common.SliceSettings)
    critic_settings = Group(common.CriticSettings)
    value_steps = Group(common.StepSettings, "value_", train_steps_per_epoch=32)
    policy_steps = Group(common.StepSettings, "policy_", train_steps_per_epoch=4)

    def policy_inputs(self, trajectory: core.TimeStepBatch, values: Array) -> tuple[Array, ...]:
        """Returns (observations, actions, advantages, old_dist_inputs, mask), each [B, T, ...].

        It is traced once, and runs on all of an epoch's experience before batches are drawn.
        """
        return hooks.default_policy_inputs(self._advantage_estimator, trajectory, values)

    @property
    def policy_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, actions, advantages, old_dist_inputs, mask)."""
        return hooks.default_policy_loss(self)

    @property
    def policy_metrics(self) -> Mapping[str, tl.Layer]:
        """Metrics by name, on the stack of `policy_loss`."""
        return hooks.default_policy_metrics(self)

    def make_networks(self, build: core.Builder) -> tuple[core.Actor, common.AnyCritic]:
        """Returns the policy and the critic."""
        distribution = common.make_distribution(self.policy_distribution, self.task.action_space)
        actor = build.policy(self.network_settings.policy_model, distribution)
        model = self.network_settings.critic_model(actor)
        network = build.network("value", model, setting="value_model")
        return actor, core.StateCritic(network, self.critic_settings.scale(self.task.gamma))

    def declare(self, build: core.Builder) -> core.Algorithm:
        return self.declare_for(build, *self.make_networks(build))

    def declare_for(
        self, build: core.Builder, actor: core.Actor, critic: common.AnyCritic
    ) -> core.Algorithm:
        """Returns the algorithm that trains these networks."""
        buffer = self.slice_settings.buffer(build, self.on_policy)
        targets = self.critic_settings.targets(critic, self.task.gamma, buffer)
        fields = self.slice_settings.fields(build, actor)
        shared = self.network_settings.shared_paths(actor, [critic.network])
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
        fields |= common.critic_fields(critic, is_trained=False)
        policy = self.policy_steps.update(
            "policy", [actor.network], shared, **hooks.policy_parts(self, targets, fields)
        )
        return core.Algorithm(
            actor, buffer, [value, policy], value_of=critic.value_of, value_unit=targets.unit
        )


@gin.configurable
@settings
class AdvantageBasedActorCriticTrainer(ActorCriticTrainer):
    """An actor-critic whose subclass sets `on_policy` and defines `policy_loss_given_log_probs`."""

    loss_settings = Group(hooks.LossSettings)

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T]."""
        raise MissingHookError(
            f"{type(self).__name__} must define policy_loss_given_log_probs or policy_loss."
        )
