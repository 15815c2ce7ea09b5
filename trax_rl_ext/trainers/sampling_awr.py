"""Sampling AWR, or Q-value weighted regression (Kozakowski et al. 2021)."""

import dataclasses
import math
from typing import NamedTuple

import gin
import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

from trax_rl_ext import core, losses, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.checks import Count, Flag, Positive, Size
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.errors import UsageError
from trax_rl_ext.losses.sampling_awr import Aggregate
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers import targets
from trax_rl_ext.trainers.actor_critic import AdvantageBasedActorCriticTrainer
from trax_rl_ext.trainers.awr import AWRSettings
from trax_rl_ext.trainers.q_critics import with_actions
from trax_rl_ext.trainers.sampled_critic import Normalization, SampledCritic
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trajectory import Trajectory

_N_SAMPLES = 4


class _Samples(NamedTuple):
    """The actions that a batch imitates, [B, T, n, ...]."""

    points: Array
    q_values: Array
    advantages: Array
    mask: Array
    dist_inputs: Array
    """Of the policy that they count as drawn from, [B, T, ...]."""


@gin.configurable
@settings
class SamplingAWRTrainer(AWRSettings, AdvantageBasedActorCriticTrainer):
    """AWR with a Q critic, on several actions of the behaviour policy for each state.

    In the stack of the hooks, those actions lie along the time axis: [B, T·n, ...].
    """

    _critic: SampledCritic = dataclasses.field(init=False)
    _prediction = "q_values"
    policy_inputs = None  # type: ignore[assignment]  # The actions are drawn for each batch.

    policy_train_steps_per_epoch: Count = 32
    q_value_n_samples: Size | None = None
    """None lists all actions of a Discrete space, as does their number, and otherwise means 4."""
    q_value_aggregate: Aggregate = "logsumexp"
    """How a next state's value follows from its actions' Q."""
    q_value_temperature: Positive = 1.0
    q_value_normalization: Normalization = False
    """Multiplies the temperature by the Q-values' standard or mean absolute deviation."""
    reweight: Flag = False
    """Whether each action counts by π/μ, where μ is the policy that acted."""

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        return losses.SamplingAWRLoss(
            self.beta, self.w_max, self.thresholds, self.reweight, self._critic.lists_actions
        )

    def _make_critic(self, policy: tl.Network) -> SampledCritic:
        space = self.task.action_space
        n_actions = int(space.n) if isinstance(space, Discrete) else None
        n_samples = self.q_value_n_samples or n_actions or _N_SAMPLES
        if n_samples == 1 and n_actions != 1:
            raise UsageError("One sample has no advantage. Set q_value_n_samples to 2 or more.")
        if getattr(self, "reweight", False) and self.dataset is not None:
            raise UsageError(
                "reweight needs the policy that acted, which no dataset has. Unset it."
            )
        if self.q_value_aggregate in ("mean", "max"):
            reason = f"on the {self.q_value_aggregate}"
            self._note_idle(reason, "q_value_temperature", "q_value_normalization")
        model = self._critic_model(policy, with_actions)
        return SampledCritic(
            **vars(self._binder.q_critic("value", model, self._value_scale)),
            policy=policy,
            distribution=self._policy_dist,
            n_samples=n_samples,
            lists_actions=n_samples == n_actions,
            aggregate=self.q_value_aggregate,
            temperature=self.q_value_temperature,
            normalization=self.q_value_normalization,
        )

    def _targets(
        self, state: core.TrainState, experience: Trajectory
    ) -> tuple[targets.Windows, dict[str, Tree]]:
        windows, columns = super()._targets(state, experience)
        return windows, self._critic.with_q_values(columns, state.variables, experience)

    def _policy_batches(
        self, state: core.TrainState, experience: Trajectory, batch_size: int | None
    ) -> Slices:
        columns = self._targets(state, experience)[1]
        if self.dataset is not None:
            # A buffer's rows are those of its last epochs, in a circle.
            slots = jnp.arange(len(experience.mask)) // self._epoch_shape.n_envs
            epochs = state.epoch - (state.epoch - slots) % self.n_replay_epochs
            is_recorded = epochs < (
                math.inf if self.n_offline_epochs is None else self.n_offline_epochs
            )
            columns["_is_recorded"] = jnp.broadcast_to(is_recorded[:, None], experience.mask.shape)
        return Slices(columns, self._slice_length, batch_size)

    def _samples(self, f: core.Fields) -> _Samples:
        points, q_values, log_shares = self._critic.sample(
            f.frozen, f["old_dist_inputs"], f.key_for("actions")
        )
        baseline = losses.aggregate_q_values(q_values, log_shares, "mean", 1)[..., None]
        mask = jnp.broadcast_to(f["mask"][..., None], q_values.shape)
        drawn = _Samples(points, q_values, q_values - baseline, mask, f["old_dist_inputs"])
        if self.dataset is None:
            return drawn
        # Of a recorded step only the action that was taken is imitated, since the critic has seen
        # no others. Even logits give it the same share as every other step's.
        stored = jnp.broadcast_to(f["raw_actions"][:, :, None], points.shape)
        q_values = jnp.broadcast_to(f["old_q_values"][..., None], q_values.shape)
        alone = mask.at[..., 1:].set(0)
        recorded = _Samples(stored, q_values, q_values - baseline, alone, 0 * drawn.dist_inputs)
        return shapes.select(f["_is_recorded"], recorded, drawn)

    def _derivations(self, policy: tl.Network, trained: tl.Network) -> Derivations:
        def stack(f: core.Fields) -> tuple[Array, ...]:
            def along_time(name: str) -> Array:
                return jax.lax.collapse(f[name], 1, 3)

            return (
                jnp.repeat(f["dist_inputs"], self._critic.n_samples, axis=1),
                along_time("raw_samples"),
                along_time("sampled_advantages"),
                jnp.repeat(f["_samples"].dist_inputs, self._critic.n_samples, axis=1),
                along_time("sampled_mask"),
            )

        epsilon = self.advantage_normalization_epsilon
        return {
            **super()._derivations(policy, trained),
            "_samples": self._samples,
            "raw_samples": lambda f: f["_samples"].points,
            "sampled_q_values": lambda f: f["_samples"].q_values,
            "sampled_advantages": lambda f: f["_samples"].advantages,
            "sampled_mask": lambda f: f["_samples"].mask,
            "normalized_sampled_advantages": lambda f: tl.masked_normalize(
                f["sampled_advantages"], f["sampled_mask"], epsilon
            ),
            "_policy_stack": stack,
        }

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        prefix = "normalized_" if self.advantage_normalization else ""
        scale = tl.Scale(self.advantage_normalization_factor if prefix else 1.0)
        weights = self._weight_metrics(f"{prefix}sampled_advantages", scale, "sampled_mask")
        return super()._policy_diagnostics() | weights
