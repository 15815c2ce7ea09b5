"""Sampling AWR, or Q-value weighted regression (Kozakowski et al. 2021)."""

import math
from typing import Any, NamedTuple

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import core, losses, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Flag, Group, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.actor_critic import ActorCriticTrainer
from trax_rl_ext.trainers.common import hooks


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
class SamplingAWRTrainer(ActorCriticTrainer):
    """AWR with a Q critic, on several actions of the behaviour policy for each state.

    In the stack of the hooks, those actions lie along the time axis: [B, T·n, ...].
    """

    on_policy = False
    policy_inputs = None  # type: ignore[assignment]  # The actions are drawn for each batch.

    reweight: Flag = False
    """Whether each action counts by π/μ, where μ is the policy that acted."""
    sampling_settings = Group(common.SampledCriticSettings, "q_value_")
    awr_settings = Group(common.AWRSettings)
    loss_settings = Group(hooks.LossSettings)
    n_replay_epochs = 4
    policy_train_steps_per_epoch = 32

    @property
    def policy_loss_given_log_probs(self) -> tl.Layer:
        """The loss, on (log_probs, advantages, old_log_probs, mask), all [B, T·n]."""
        awr, lists = self.awr_settings, self.sampling_settings.lists(self.task.action_space)
        return losses.SamplingAWRLoss(awr.beta, awr.w_max, awr.thresholds, self.reweight, lists)

    def make_networks(self, build: core.Builder) -> tuple[core.Actor, common.SampledCritic]:
        distribution = common.make_distribution(self.policy_distribution, self.task.action_space)
        actor = build.policy(self.network_settings.policy_model, distribution)
        model = self.network_settings.critic_model(actor, common.with_actions)
        scale = self.critic_settings.scale(self.task.gamma)
        return actor, self.sampling_settings.critic(build, actor, model, scale)

    def declare(self, build: core.Builder) -> core.Algorithm:
        is_offline = self.awr_settings.dataset is not None
        if self.reweight and is_offline:
            raise UsageError(
                "reweight needs the policy that acted, which no dataset has. Unset it."
            )
        actor, critic = self.make_networks(build)
        fields = self._sampled_fields(critic)

        def mark_recorded(state: core.TrainState, rows: core.Trajectory) -> core.Trajectory:
            # A buffer's rows are those of its last epochs, in a circle.
            slots = jnp.arange(len(rows.mask)) // build.epoch.n_envs
            epochs = state.epoch - (state.epoch - slots) % self.slice_settings.n_replay_epochs
            n_offline = self.awr_settings.n_offline_epochs
            is_recorded = epochs < (math.inf if n_offline is None else n_offline)
            return rows.with_extras(
                _is_recorded=jnp.broadcast_to(is_recorded[:, None], rows.mask.shape)
            )

        algorithm = (
            self.declare_for(build, actor, critic)
            .with_changes("value", fields=fields)
            .with_changes("policy", fields=fields, prepare=[mark_recorded] * is_offline)
        )
        advantages, factor = self.loss_settings.in_loss("sampled_advantages")
        return self.awr_settings.complete(algorithm, advantages, factor, "sampled_mask")

    def _sampled_fields(self, critic: common.SampledCritic) -> dict[str, Any]:
        def samples(f: core.Fields) -> _Samples:
            points, q_values, log_shares = critic.sample(
                f.frozen, f["old_dist_inputs"], f.key_for("actions")
            )
            baseline = losses.aggregate_q_values(q_values, log_shares, "mean", 1)[..., None]
            mask = jnp.broadcast_to(f["mask"][..., None], q_values.shape)
            drawn = _Samples(points, q_values, q_values - baseline, mask, f["old_dist_inputs"])
            if self.awr_settings.dataset is None:
                return drawn
            # Of a recorded step only the action that was taken is imitated, since the critic has
            # seen no others. Even logits give it the same share as every other step's.
            stored = jnp.broadcast_to(f["raw_actions"][:, :, None], points.shape)
            q_values = jnp.broadcast_to(f["old_q_values"][..., None], q_values.shape)
            alone = mask.at[..., 1:].set(0)
            recorded = _Samples(stored, q_values, q_values - baseline, alone, 0 * drawn.dist_inputs)
            return shapes.select(f["_is_recorded"], recorded, drawn)

        def stack(f: core.Fields) -> tuple[Array, ...]:
            def along_time(name: str) -> Array:
                return jax.lax.collapse(f[name], 1, 3)

            return (
                jnp.repeat(f["dist_inputs"], critic.n_samples, axis=1),
                along_time("raw_samples"),
                along_time("sampled_advantages"),
                jnp.repeat(f["_samples"].dist_inputs, critic.n_samples, axis=1),
                along_time("sampled_mask"),
            )

        epsilon = self.slice_settings.advantage_normalization_epsilon
        return {
            "_samples": samples,
            "raw_samples": lambda f: f["_samples"].points,
            "sampled_q_values": lambda f: f["_samples"].q_values,
            "sampled_advantages": lambda f: f["_samples"].advantages,
            "sampled_mask": lambda f: f["_samples"].mask,
            "normalized_sampled_advantages": lambda f: tl.masked_normalize(
                f["sampled_advantages"], f["sampled_mask"], epsilon
            ),
            hooks.STACK: stack,
        }
