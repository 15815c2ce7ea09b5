"""The bases of trainers with a policy network and a value network."""

import functools

from trax_rl_ext import engine, models, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.checks import Count, Flag, Size
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.policy import NETWORK_NAME
from trax_rl_ext.trainers.policy_trainer import CriticTrainer
from trax_rl_ext.trainers.policy_update import AdvantageBasedPolicyTrainer, SeparatePolicyTrainer
from trax_rl_ext.trainers.settings import OptimizerSource, ScheduleSource, gradient_step, settings
from trax_rl_ext.trajectory import Trajectory


@settings
class ActorCriticTrainer(CriticTrainer, SeparatePolicyTrainer):
    """In each epoch, trains the critic and then the policy.

    The critic's targets come from its weights before its first step, and the policy's advantages
    from those after its last. A subclass sets `on_policy` and defines `policy_loss`.
    """

    policy_model: LayerSource = models.MLPPolicy
    policy_optimizer: OptimizerSource = optimizers.Adam
    policy_lr_schedule: ScheduleSource = None
    policy_batch_size: Size | None = 128
    """Slices in a batch; None means all of them."""
    policy_train_steps_per_epoch: Count = 4
    policy_evals_per_epoch: Count = 1
    """How many times in an epoch the losses and metrics are measured for the log."""
    policy_eval_steps: Size = 1
    """On how many batches each time."""

    value_model: LayerSource | None = None
    """None means `MLPValue`, or with `n_shared_layers` a `Value` on the policy's first layers."""
    value_optimizer: OptimizerSource = optimizers.Adam
    value_lr_schedule: ScheduleSource = None
    value_batch_size: Size | None = 128
    value_train_steps_per_epoch: Count = 32
    value_evals_per_epoch: Count = 1
    value_eval_steps: Size = 1

    n_shared_layers: Count = 0
    """How many of the first top-level layers are the same in both models, and trained by both."""
    share_optimizer_state: Flag = False
    """Whether the shared layers have one set of optimiser slots, instead of one for each update."""

    def _declare(self) -> engine.Learner:
        policy_model = models.build_layer(
            "policy_model", self.policy_model, policy_distribution=self._policy_dist
        )
        value_model = _value_model(self.value_model, policy_model, self.n_shared_layers)
        width = self._policy_dist.n_inputs
        policy = self._network(NETWORK_NAME, "policy_model", policy_model, (width,))
        value = self._network("value", "value_model", value_model, (1,))
        self._use_critic(value)

        shared = policy.paths & value.paths if self.share_optimizer_state else frozenset[str]()
        if self.share_optimizer_state and not set(policy_model.walk()) & set(value_model.walk()):
            raise UsageError("share_optimizer_state needs shared layers. Set n_shared_layers.")
        updates = [self._value_update(policy, value, shared), self._policy_update(policy, shared)]
        return self._learner_of([policy, value], updates)

    def _value_update(
        self, policy: tl.Network, value: tl.Network, shared: frozenset[str]
    ) -> engine.Update:
        def batches(state: engine.TrainState, experience: Trajectory) -> Slices:
            _, columns = self._targets(state, experience)
            return Slices(columns, self.max_slice_length, self.value_batch_size)

        objective = self._terms.objective(
            ["value"],
            {"value_loss": self._terms.by_name("value_loss", self._value_loss())},
            self._value_diagnostics(),
            {**self._derivations(policy, trained=value), **self._live_values()},
        )
        return engine.Update(
            "value",
            value,
            objective,
            batches,
            gradient_step("value", "value_", self.value_optimizer, self.value_lr_schedule, shared),
            self.value_train_steps_per_epoch,
            self.value_evals_per_epoch,
            self.value_eval_steps,
        )

    def _policy_update(self, policy: tl.Network, shared: frozenset[str]) -> engine.Update:
        derivations = {
            **self._derivations(policy, trained=policy),
            "values": lambda fields: fields["old_values"],
        }
        rule = gradient_step(
            "policy", "policy_", self.policy_optimizer, self.policy_lr_schedule, shared
        )
        return engine.Update(
            "policy",
            policy,
            self._policy_objective(derivations),
            functools.partial(self._policy_batches, batch_size=self.policy_batch_size),
            self._policy_step_rule(rule),
            self.policy_train_steps_per_epoch,
            self.policy_evals_per_epoch,
            self.policy_eval_steps,
        )


@settings
class AdvantageBasedActorCriticTrainer(ActorCriticTrainer, AdvantageBasedPolicyTrainer):
    """An actor-critic whose subclass sets `on_policy` and defines `policy_loss_given_log_probs`."""


def _value_model(source: LayerSource | None, policy: tl.Layer, n_shared: int) -> tl.Layer:
    """Builds the value model, with its first layers replaced by those of `policy`."""
    if n_shared == 0:
        return models.build_layer("value_model", source or models.MLPValue)
    if source is None:
        source = tl.Serial(policy.sublayers[:-1][:n_shared], models.Value(), name="Critic")
    value = models.build_layer("value_model", source)
    n_alike = 0
    if isinstance(policy, tl.Serial) and isinstance(value, tl.Serial):
        for ours, theirs in zip(policy.sublayers[:-1], value.sublayers[:-1], strict=False):
            if repr(ours) != repr(theirs):
                break
            n_alike += 1
    if n_shared > n_alike:
        names = [[layer.name for layer in model.sublayers] for model in (policy, value)]
        raise UsageError(
            f"n_shared_layers is {n_shared}, but before their heads the two models begin with "
            f"only {n_alike} top-level layers that are alike (policy: {names[0]}, value: "
            f"{names[1]}). Lower it, or give both models the same first layers."
        )
    return tl.Serial(policy.sublayers[:n_shared], value.sublayers[n_shared:], name=value.name)
