"""Vanilla policy gradient, or REINFORCE (Williams 1992)."""

import functools
import logging

import gin

from trax_rl_ext import core, losses, models, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Size
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.trainers import epochs
from trax_rl_ext.trainers.optimizing import OptimizerSource, ScheduleSource, gradient_step
from trax_rl_ext.trainers.policy_update import AdvantageBasedPolicyTrainer
from trax_rl_ext.trainers.settings import settings

_logger = logging.getLogger(__name__)


@gin.configurable
@settings
class PolicyGradientTrainer(AdvantageBasedPolicyTrainer):
    """Minimises −⟨G·log π⟩, with no critic.

    A return G counts the rewards up to the episode's end or the epoch's, whichever is first.
    So by default an epoch is whole episodes, if the task has the time limit that they need.
    """

    on_policy = True

    model_fn: LayerSource = models.MLPPolicy
    optimizer: OptimizerSource = optimizers.Adam
    lr_schedule: ScheduleSource = None
    batch_size: Size | None = None
    """Slices in a batch; None means all of them."""
    train_steps_per_epoch: Count = 1
    evals_per_epoch: Count = 1
    n_eval_batches: Size = 1

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return losses.A2CLoss()

    def _default_epoch_shape(self) -> core.EpochShape:
        if (limit := self.task.max_steps_to_plan_for) is not None:
            return core.EpochShape(8, limit, whole_episodes=True)
        shape = epochs.of_steps(self.task, 128)
        _logger.warning(
            "%s has no time limit, so a return counts at most %d rewards. If episodes last longer, "
            "set RLTask.max_steps, or a greater n_interactions_per_epoch.",
            self.task.env_name,
            shape.n_steps,
        )
        return shape

    def _declare(self) -> core.Algorithm:
        model = build_layer("model_fn", self.model_fn, policy_distribution=self._policy_dist)
        network = self._binder.policy("model_fn", model, self._policy_dist)
        update = core.Update(
            "policy",
            [network],
            self._policy_objective(self._derivations(network, trained=network)),
            functools.partial(self._policy_batches, batch_size=self.batch_size),
            gradient_step("policy", "", self.optimizer, self.lr_schedule),
            self.train_steps_per_epoch,
            self.evals_per_epoch,
            self.n_eval_batches,
        )
        return self._learner_of([network], [update])
