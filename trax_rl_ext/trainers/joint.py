"""The base of trainers with one network that outputs both policy and value."""

from typing import Any, ClassVar

import gin
import jax

from trax_rl_ext import core, distributions, losses, models
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import MissingHookError
from trax_rl_ext.settings import Factory, Flag, Group, LayerSource, NonNegative, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.common import hooks

_WITH_LAST_AXIS = ("values", "returns", "dones", "rewards", "old_values")
_OF_EVALS = {"evals_per_epoch": "supervised_evals_per_epoch", "eval_steps": "supervised_eval_steps"}


@gin.configurable
@settings
class ActorCriticJointTrainer(Trainer):
    """Trains one network on `joint_loss`. A subclass defines that, and sets `on_policy`.

    The returns G come from the weights before the epoch's first step. The advantages are G − V,
    with the current V and no gradient.
    """

    on_policy: ClassVar[bool | None] = None
    """Whether only the newest experience may be learned from. A subclass must say."""
    joint_stack: ClassVar[tuple[str, ...]] = losses.ON_POLICY_STACK
    """The fields that `joint_loss` gets, before `old_values`."""

    policy_distribution: Factory = distributions.trainable_distribution
    """A function from the action space to the distribution over it."""
    joint_model: LayerSource = models.MLPPolicyAndValue
    normalize_advantages: Flag = True
    """Whether the loss normalises the advantages within each batch."""
    value_loss_coeff: NonNegative = 0.1
    slice_settings = Group(common.SliceSettings)
    critic_settings = Group(common.CriticSettings)
    joint_steps = Group(common.StepSettings, names=_OF_EVALS)

    @property
    def joint_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, values, returns, dones, rewards, actions, old_log_probs,
        mask, old_values).

        Values, returns, dones, rewards and old values are [B, T, 1].
        """
        raise MissingHookError(f"{type(self).__name__} must define joint_loss.")

    def declare(self, build: core.Builder) -> core.Algorithm:
        distribution = common.make_distribution(self.policy_distribution, self.task.action_space)
        actor = build.policy(self.joint_model, distribution, setting="joint_model", has_value=True)
        critic = core.StateCritic(actor.network, self.critic_settings.scale(self.task.gamma))
        buffer = self.slice_settings.buffer(build, self.on_policy)
        targets = self.critic_settings.targets(critic, self.task.gamma, buffer)

        def without_advantages(state: core.TrainState, rows: core.Trajectory) -> core.Trajectory:
            return rows._replace(extras={k: v for k, v in rows.extras.items() if k != "advantages"})

        update = self.joint_steps.update(
            "joint",
            [actor.network],
            prefix="",
            aliases=["policy", "value"],
            prepare=[targets, without_advantages],
            losses={"joint_loss": self.on_joint_stack("joint_loss")},
            metrics={
                "value_loss": common.value_loss(critic, self.critic_settings.value_clip),
                "advantage_mean": losses.AdvantageMean(),
                "advantage_std": losses.AdvantageStd(),
                "policy_entropy": tl.Select(["entropy"]),
                **common.value_metrics(),
            },
            fields={
                **self.slice_settings.fields(build, actor),
                **common.critic_fields(critic),
                "advantages": lambda f: f["returns"] - jax.lax.stop_gradient(f["values"]),
            },
        )
        return core.Algorithm(
            actor, buffer, [update], value_of=critic.value_of, value_unit=targets.unit
        )

    def on_joint_stack(self, hook: str) -> core.OnStack:
        """Returns the layer that a property gives, as a term on the stack of `joint_loss`."""
        names = (*self.joint_stack, "old_values")

        def stack(f: core.Fields) -> tuple[Array, ...]:
            return tuple(f[x][..., None] if x in _WITH_LAST_AXIS else f[x] for x in names)

        return core.OnStack(hooks.layer_of(self, hook), names, stack, hooks.label(self, hook))

    def joint_loss_options(self) -> dict[str, Any]:
        """Returns the arguments that all joint losses have."""
        scale = self.critic_settings.scale(self.task.gamma)
        return {
            "distribution": self._policy_dist,
            "value_loss_coeff": self.value_loss_coeff * scale**-2,
            "normalize_advantages": self.normalize_advantages,
            "normalization_epsilon": self.slice_settings.advantage_normalization_epsilon,
            "value_clip": self.critic_settings.value_clip,
        }

    def policy_part(self, loss_given_log_probs: tl.Layer) -> dict[str, tl.Layer]:
        """Returns the metric that shows the policy's part of the joint loss."""
        advantages = "normalized_advantages" if self.normalize_advantages else "advantages"
        names = ["log_probs", advantages, "old_log_probs", "mask"]
        return {"policy_loss": core.Reading(names, loss_given_log_probs)}
