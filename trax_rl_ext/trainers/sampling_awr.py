"""Sampling AWR, or Q-value weighted regression (Kozakowski et al. 2021)."""

import dataclasses

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

from trax_rl_ext import engine, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import Slices
from trax_rl_ext.checks import Count, Flag, Positive, Size
from trax_rl_ext.engine.objective import Derivations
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
        self, state: engine.TrainState, experience: Trajectory
    ) -> tuple[targets.Windows, dict[str, Tree]]:
        windows, columns = super()._targets(state, experience)
        return windows, self._critic.with_q_values(columns, state.variables, experience)

    def _policy_batches(
        self, state: engine.TrainState, experience: Trajectory, batch_size: int | None
    ) -> Slices:
        return Slices(self._targets(state, experience)[1], self._slice_length, batch_size)

    def _derivations(self, policy: tl.Network, trained: tl.Network) -> Derivations:
        def advantages(f: engine.Fields) -> Array:
            _, q_values, log_shares = f["_samples"]
            return q_values - losses.aggregate_q_values(q_values, log_shares, "mean", 1)[..., None]

        def stack(f: engine.Fields) -> tuple[Array, ...]:
            def for_each_sample(name: str) -> Array:
                return jnp.repeat(f[name], self._critic.n_samples, axis=1)

            def along_time(name: str) -> Array:
                return jax.lax.collapse(f[name], 1, 3)

            return (
                for_each_sample("dist_inputs"),
                along_time("raw_samples"),
                along_time("sampled_advantages"),
                for_each_sample("old_dist_inputs"),
                for_each_sample("mask"),
            )

        epsilon = self.advantage_normalization_epsilon
        return {
            **super()._derivations(policy, trained),
            "_samples": lambda f: self._critic.sample(
                f.frozen, f["old_dist_inputs"], f.key_for("actions")
            ),
            "raw_samples": lambda f: f["_samples"][0],
            "sampled_q_values": lambda f: f["_samples"][1],
            "sampled_advantages": advantages,
            "normalized_sampled_advantages": lambda f: tl.masked_normalize(
                f["sampled_advantages"], f["mask"], epsilon
            ),
            "_policy_stack": stack,
        }

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        prefix = "normalized_" if self.advantage_normalization else ""
        for_each_sample = tl.Fn(
            "MaskOfSamples",
            lambda x, mask: (x, jnp.broadcast_to(mask[..., None], x.shape)),
            n_out=2,
        )
        scale = tl.Scale(self.advantage_normalization_factor if prefix else 1.0)
        weights = self._weight_metrics(f"{prefix}sampled_advantages", for_each_sample, scale)
        return super()._policy_diagnostics() | weights
