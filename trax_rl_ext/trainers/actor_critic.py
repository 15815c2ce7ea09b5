"""The bases of trainers with a policy network and a value network."""

import functools

import gin

from trax_rl_ext import core, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.checks import Count, Size
from trax_rl_ext.trainers import targets
from trax_rl_ext.trainers.optimizing import OptimizerSource, ScheduleSource, gradient_step
from trax_rl_ext.trainers.policy_trainer import CriticTrainer
from trax_rl_ext.trainers.policy_update import AdvantageBasedPolicyTrainer, SeparatePolicyTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.two_networks import TwoNetworks
from trax_rl_ext.trajectory import Trajectory


@gin.configurable
@settings
class ActorCriticTrainer(CriticTrainer, SeparatePolicyTrainer, TwoNetworks):
    """In each epoch, trains the critic and then the policy.

    The critic's targets come from its weights before its first step, and the policy's advantages
    from those after its last. A subclass sets `on_policy` and defines `policy_loss`.
    """

    policy_batch_size: Size | None = 128
    """Slices in a batch; None means all of them."""
    policy_train_steps_per_epoch: Count = 4
    policy_evals_per_epoch: Count = 1
    """How many times in an epoch the losses and metrics are measured for the log."""
    policy_eval_steps: Size = 1
    """On how many batches each time."""

    value_optimizer: OptimizerSource = optimizers.Adam
    value_lr_schedule: ScheduleSource = None
    value_batch_size: Size | None = 128
    value_train_steps_per_epoch: Count = 32
    value_evals_per_epoch: Count = 1
    value_eval_steps: Size = 1

    def _declare(self) -> core.Algorithm:
        policy = self._policy_network()
        self._use_critic(self._make_critic(policy))
        value = self._critic.network
        shared = self._paths_with_shared_slots(policy, [value])
        updates = [self._value_update(policy, value, shared), self._policy_update(policy, shared)]
        return self._learner_of([policy, self._critic.observer], updates)

    def _make_critic(self, policy: tl.Network) -> targets.Critic:
        network = self._binder.network("value", "value_model", self._critic_model(policy), (1,))
        return targets.StateCritic(network, self._value_scale)

    def _value_update(
        self, policy: tl.Network, value: tl.Network, shared: frozenset[str]
    ) -> core.Update:
        batch_size = self.value_batch_size

        def batches(state: core.TrainState, experience: Trajectory) -> Slices:
            return Slices(self._targets(state, experience)[1], self._slice_length, batch_size)

        objective = self._terms.objective(
            ["value"],
            {"value_loss": self._terms.by_name("value_loss", self._value_loss())},
            self._value_diagnostics(),
            {**self._derivations(policy, trained=value), **self._live_values()},
        )
        return core.Update(
            "value",
            [value],
            objective,
            batches,
            gradient_step("value", "value_", self.value_optimizer, self.value_lr_schedule, shared),
            self.value_train_steps_per_epoch,
            self.value_evals_per_epoch,
            self.value_eval_steps,
        )

    def _policy_update(self, policy: tl.Network, shared: frozenset[str]) -> core.Update:
        derivations = {
            **self._derivations(policy, trained=policy),
            self._prediction: lambda fields: fields[f"old_{self._prediction}"],
        }
        rule = gradient_step(
            "policy", "policy_", self.policy_optimizer, self.policy_lr_schedule, shared
        )
        return core.Update(
            "policy",
            [policy],
            self._policy_objective(derivations),
            functools.partial(self._policy_batches, batch_size=self.policy_batch_size),
            self._policy_step_rule(rule, policy),
            self.policy_train_steps_per_epoch,
            self.policy_evals_per_epoch,
            self.policy_eval_steps,
        )


@gin.configurable
@settings
class AdvantageBasedActorCriticTrainer(ActorCriticTrainer, AdvantageBasedPolicyTrainer):
    """An actor-critic whose subclass sets `on_policy` and defines `policy_loss_given_log_probs`."""
