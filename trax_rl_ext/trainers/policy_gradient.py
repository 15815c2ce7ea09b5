"""Vanilla policy gradient, or REINFORCE (Williams 1992)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gin

from trax_rl_ext import advantages, core, distributions, losses, models
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Factory, Group, LayerSource, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.common import hooks


@gin.configurable
@settings
class PolicyGradientTrainer(Trainer):
    """Minimises −⟨G·log π⟩, with no critic. Its hooks are those of `ActorCriticTrainer`.

    A return G counts the rewards up to the episode's end or the epoch's, whichever is first.
    So by default an epoch is whole episodes, which need a time limit.
    """

    on_policy: ClassVar[bool] = True
    _advantage_estimator: ClassVar[Any]

    policy_distribution: Factory = distributions.trainable_distribution
    """A function from the action space to the distribution over it."""
    model_fn: LayerSource = models.MLPPolicy
    slice_settings = Group(common.SliceSettings)
    loss_settings = Group(hooks.LossSettings)
    policy_steps = Group(
        common.StepSettings,
        names={"eval_steps": "n_eval_batches"},
        batch_size=None,
        train_steps_per_epoch=1,
    )

    def policy_inputs(self, trajectory: core.TimeStepBatch, values: Array) -> tuple[Array, ...]:
        """Returns (observations, actions, returns, old_dist_inputs, mask), each [B, T, ...]."""
        return hooks.default_policy_inputs(self._advantage_estimator, trajectory, values)

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, returns, old_log_probs, mask), all [B, T]."""
        return losses.A2CLoss()

    @property
    def policy_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, actions, returns, old_dist_inputs, mask)."""
        return hooks.default_policy_loss(self)

    @property
    def policy_metrics(self) -> Mapping[str, tl.Layer]:
        """Metrics by name, on the stack of `policy_loss`."""
        return hooks.default_policy_metrics(self)

    def default_epoch(self) -> core.EpochShape:
        if (limit := self.task.max_steps_to_plan_for) is None:
            raise UsageError(
                f"{self.task.env_name} has no time limit, and {type(self).__name__} counts rewards "
                "only to the end of an epoch. Set RLTask.max_steps, or an n_interactions_per_epoch "
                "that gives each environment many episodes."
            )
        return core.EpochShape(8, limit, whole_episodes=True)

    def declare(self, build: core.Builder) -> core.Algorithm:
        distribution = common.make_distribution(self.policy_distribution, self.task.action_space)
        actor = build.policy(self.model_fn, distribution, setting="model_fn")
        returns = core.Targets(None, self.task.gamma, advantages.monte_carlo)
        parts = hooks.policy_parts(self, returns, self.slice_settings.fields(build, actor))
        update = self.policy_steps.update("policy", [actor.network], prefix="", **parts)
        return core.Algorithm(actor, self.slice_settings.buffer(build, self.on_policy), [update])
