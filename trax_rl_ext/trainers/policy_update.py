"""The update of a policy that has a network to itself, and Trax's hooks into it."""

from collections.abc import Mapping, Sequence

import jax

from trax_rl_ext import core, hyperparams, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.checks import Flag, NonNegative, Positive
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.errors import MissingHookError, UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import hooks, targets
from trax_rl_ext.trainers.hooks import TimeStepBatch
from trax_rl_ext.trainers.policy_trainer import PolicyTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trajectory import Trajectory

_POLICY_INPUTS = ("observations", "raw_actions", "advantages", "old_dist_inputs", "mask")


@settings
class SeparatePolicyTrainer(PolicyTrainer):
    """Trains the policy on `policy_loss`, which gets its output and then `policy_inputs`' rest."""

    def policy_inputs(self, trajectory: TimeStepBatch, values: Array) -> tuple[Array, ...]:
        """Returns (observations, actions, advantages, old_dist_inputs, mask), each [B, T, ...].

        It is traced once, and runs on all of an epoch's experience before batches are drawn.
        """
        estimates = targets.estimate(self._advantage_estimator, trajectory, values)
        arrays = (trajectory.observation, trajectory.action, estimates, trajectory.dist_inputs)
        return jax.tree.map(lambda x: x[:, : estimates.shape[1]], (*arrays, trajectory.mask))

    @property
    def policy_loss(self) -> tl.Layer:
        """The loss, on (dist_inputs, actions, advantages, old_dist_inputs, mask)."""
        raise MissingHookError(f"{type(self).__name__} must define policy_loss.")

    @property
    def policy_metrics(self) -> Mapping[str, tl.Layer]:
        """Metrics by name, on the same stack as `policy_loss`."""
        return {}

    def _derivations(self, policy: tl.Network, trained: tl.Network) -> Derivations:
        stack = {"_policy_stack": lambda f: (f["dist_inputs"], *f["_policy_inputs"])}
        return {**super()._derivations(policy, trained), **stack}

    def _policy_objective(self, derivations: Derivations) -> core.Objective:
        names = ("dist_inputs", *_POLICY_INPUTS[1:])

        def term(tag: str, hook: str, layer: tl.Layer) -> core.Term:
            return self._terms.by_position(
                tag, hooks.label(self, hook), layer, lambda f: f["_policy_stack"], names
            )

        loss = term("policy_loss", "policy_loss", hooks.layer_hook(self, "policy_loss"))
        metrics = {
            tag: term(tag, f"policy_metrics[{tag!r}]", layer)
            for tag, layer in hooks.metrics_hook(self, "policy_metrics").items()
            if tag != "policy_loss"  # Trax's users list it, but a loss is always logged here.
        }
        return self._terms.objective(
            ["policy"], {"policy_loss": loss}, self._policy_diagnostics() | metrics, derivations
        )

    def _policy_batches(
        self, state: core.TrainState, experience: Trajectory, batch_size: int | None
    ) -> Slices:
        windows, columns = self._targets(state, experience)
        inputs = windows.call(hooks.label(self, "policy_inputs"), self.policy_inputs)
        if not isinstance(inputs, tuple | list) or not inputs:
            raise UsageError(f"{hooks.label(self, 'policy_inputs')} must return a tuple of arrays.")
        columns |= self._name_policy_inputs(inputs) | {"_policy_inputs": tuple(inputs[1:])}
        return Slices(columns, self._slice_length, batch_size)

    def _name_policy_inputs(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Returns the fields that the hook's results replace, so that all terms see the same."""
        return {"observations": inputs[0]}


@settings
class AdvantageBasedPolicyTrainer(SeparatePolicyTrainer):
    """Builds `policy_loss` around `policy_loss_given_log_probs`."""

    advantage_normalization: Flag = True
    """Whether the loss gets advantages that are normalised within each batch."""
    advantage_normalization_factor: Positive = 1.0
    """Multiplies them afterwards."""
    entropy_coeff: NonNegative = 0.0
    """The weight of the entropy bonus."""

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T]."""
        raise MissingHookError(
            f"{type(self).__name__} must define policy_loss_given_log_probs or policy_loss."
        )

    @property
    def policy_loss(self) -> tl.Layer:
        normalize = losses.NormalizeAdvantages(self.advantage_normalization_epsilon)
        if not hyperparams.surely(self.advantage_normalization_factor == 1):
            normalize = tl.Serial(normalize, tl.Scale(self.advantage_normalization_factor))
        return losses.PolicyLoss(
            self._policy_dist,
            hooks.layer_hook(self, "policy_loss_given_log_probs", n_in=4),
            normalize if self.advantage_normalization else None,
            self.entropy_coeff,
        )

    @property
    def policy_metrics(self) -> Mapping[str, tl.Layer]:
        advantages_and_mask = [_POLICY_INPUTS.index(name) for name in ("advantages", "mask")]
        return {
            "advantage_mean": tl.Serial(tl.Select(advantages_and_mask), losses.AdvantageMean()),
            "advantage_std": tl.Serial(tl.Select(advantages_and_mask), losses.AdvantageStd()),
        }

    def _name_policy_inputs(self, inputs: Sequence[Array]) -> dict[str, Array]:
        if len(inputs) < len(_POLICY_INPUTS):
            raise UsageError(
                f"{hooks.label(self, 'policy_inputs')} must return (observations, actions, "
                "advantages, old_dist_inputs, mask), "
                f"but returns {len(inputs)} items."
            )
        return dict(zip(_POLICY_INPUTS, inputs, strict=False))
