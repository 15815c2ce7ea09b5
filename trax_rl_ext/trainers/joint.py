"""The base of trainers with one network that outputs both policy and value."""

from typing import Any, ClassVar

import gin
import jax

from trax_rl_ext import core, losses, models, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.checks import Count, Flag, NonNegative, Size
from trax_rl_ext.errors import MissingHookError
from trax_rl_ext.losses.joint import ON_POLICY_STACK
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import hooks, targets
from trax_rl_ext.trainers.optimizing import OptimizerSource, ScheduleSource, gradient_step
from trax_rl_ext.trainers.policy_trainer import CriticTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.terms import Reading
from trax_rl_ext.trajectory import Trajectory

_WITH_LAST_AXIS = ("values", "returns", "dones", "rewards", "old_values")


@gin.configurable
@settings
class ActorCriticJointTrainer(CriticTrainer):
    """Trains one network on `joint_loss`. A subclass defines that, and sets `on_policy`.

    The returns G come from the weights before the epoch's first step. The advantages are G − V,
    with the current V and no gradient.
    """

    _joint_stack: ClassVar[tuple[str, ...]] = ON_POLICY_STACK

    joint_model: LayerSource = models.MLPPolicyAndValue
    optimizer: OptimizerSource = optimizers.Adam
    lr_schedule: ScheduleSource = None
    batch_size: Size | None = 128
    """Slices in a batch; None means all of them."""
    train_steps_per_epoch: Count = 16
    supervised_evals_per_epoch: Count = 1
    """How many times in an epoch the losses and metrics are measured for the log."""
    supervised_eval_steps: Size = 1
    """On how many batches each time."""
    normalize_advantages: Flag = True
    """Whether the loss normalises the advantages within each batch."""
    value_loss_coeff: NonNegative = 0.1

    @property
    def joint_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, values, returns, dones, rewards, actions, old_log_probs,
        mask, old_values).

        Values, returns, dones, rewards and old values are [B, T, 1].
        """
        raise MissingHookError(f"{type(self).__name__} must define joint_loss.")

    def _loss_options(self) -> dict[str, Any]:
        """Returns the arguments that all joint losses have."""
        return {
            "distribution": self._policy_dist,
            "value_loss_coeff": self.value_loss_coeff * self._value_scale**-2,
            "normalize_advantages": self.normalize_advantages,
            "normalization_epsilon": self.advantage_normalization_epsilon,
            "value_clip": self.value_clip,
        }

    def _declare(self) -> core.Algorithm:
        distribution = self._policy_dist
        model = build_layer("joint_model", self.joint_model, policy_distribution=distribution)
        network = self._binder.policy("joint_model", model, distribution, has_value=True)
        self._use_critic(targets.StateCritic(network, self._value_scale))

        def batches(state: core.TrainState, experience: Trajectory) -> Slices:
            _, columns = self._targets(state, experience)
            del columns["advantages"]
            return Slices(columns, self._slice_length, self.batch_size)

        rule = gradient_step("joint", "", self.optimizer, self.lr_schedule)
        update = core.Update(
            "joint",
            [network],
            self._objective(network),
            batches,
            self._policy_step_rule(rule, network),
            self.train_steps_per_epoch,
            self.supervised_evals_per_epoch,
            self.supervised_eval_steps,
        )
        return self._learner_of([network], [update])

    def _stack(self, fields: core.Fields) -> tuple[Array, ...]:
        return tuple(
            fields[name][..., None] if name in _WITH_LAST_AXIS else fields[name]
            for name in (*self._joint_stack, "old_values")
        )

    def _objective(self, network: tl.Network) -> core.Objective:
        names = (*self._joint_stack, "old_values")
        label, layer = hooks.label(self, "joint_loss"), hooks.layer_hook(self, "joint_loss")
        metrics = {
            "value_loss": self._value_loss(),
            "advantage_mean": Reading(["advantages", "mask"], losses.AdvantageMean()),
            "advantage_std": Reading(["advantages", "mask"], losses.AdvantageStd()),
        }
        on_stack = {
            tag: self._terms.by_position(tag, hooks.label(self, tag), metric, self._stack, names)
            for tag, metric in self._metrics_on_stack().items()
        }
        return self._terms.objective(
            ["policy", "value"],
            {"joint_loss": self._terms.by_position("joint_loss", label, layer, self._stack, names)},
            metrics | self._value_diagnostics() | self._policy_diagnostics() | on_stack,
            {
                **self._derivations(network, trained=network),
                **self._live_values(),
                "advantages": lambda f: f["returns"] - jax.lax.stop_gradient(f["values"]),
            },
        )

    def _metrics_on_stack(self) -> dict[str, tl.Layer]:
        """Returns metrics on the stack of `joint_loss`, which replace any others of their tags."""
        return {}

    @property
    def _advantages_in_loss(self) -> str:
        return "normalized_advantages" if self.normalize_advantages else "advantages"

    def _policy_part(self, loss_given_log_probs: tl.Layer) -> dict[str, tl.Layer]:
        """Returns the metric that shows the policy's part of the joint loss."""
        names = ["log_probs", self._advantages_in_loss, "old_log_probs", "mask"]
        return {"policy_loss": Reading(names, loss_given_log_probs)}
