"""Vanilla policy gradient, or REINFORCE (Williams 1992)."""

import functools

from trax_rl_ext import engine, losses, models, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Size
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.policy import NETWORK_NAME
from trax_rl_ext.trainers.policy_update import AdvantageBasedPolicyTrainer
from trax_rl_ext.trainers.settings import OptimizerSource, ScheduleSource, gradient_step, settings


@settings
class PolicyGradientTrainer(AdvantageBasedPolicyTrainer):
    """Minimises −⟨G·log π⟩, with no critic.

    A return G counts the rewards up to the episode's end or the epoch's, whichever is first.
    With `n_trajectories_per_epoch`, that is always the episode's.
    """

    on_policy = True
    _default_interactions_per_epoch = 1024

    model_fn: LayerSource = models.MLPPolicy
    optimizer: OptimizerSource = optimizers.Adam
    lr_schedule: ScheduleSource = None
    batch_size: Size | None = 256
    """Slices in a batch; None means all of them."""
    train_steps_per_epoch: Count = 4
    evals_per_epoch: Count = 1
    eval_steps: Size = 1

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return losses.A2CLoss()

    def _declare(self) -> engine.Learner:
        model = models.build_layer("model_fn", self.model_fn, policy_distribution=self._policy_dist)
        network = self._network(NETWORK_NAME, "model_fn", model, (self._policy_dist.n_inputs,))
        update = engine.Update(
            "policy",
            network,
            self._policy_objective(self._derivations(network, trained=network)),
            functools.partial(self._policy_batches, batch_size=self.batch_size),
            gradient_step("policy", "", self.optimizer, self.lr_schedule),
            self.train_steps_per_epoch,
            self.evals_per_epoch,
            self.eval_steps,
        )
        return self._learner_of([network], [update])
