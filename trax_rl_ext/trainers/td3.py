"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

import gin
import jax.numpy as jnp

from trax_rl_ext import core, distributions, losses
from trax_rl_ext.checks import NonNegative, Positive, Size
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers.q_actor_critic import PolicyTerms, QActorCriticTrainer
from trax_rl_ext.trainers.settings import settings


@gin.configurable
@settings
class TD3Trainer(QActorCriticTrainer):
    """A deterministic policy climbs the first critic. Noise is in halves of the action range."""

    _has_target_policy = True

    exploration_std: Positive = 0.1
    target_noise_std: NonNegative = 0.2
    """Of the noise on the target policy's action."""
    target_noise_clip: NonNegative = 0.5
    policy_delay: Size = 2

    def _make_distribution(self) -> distributions.Distribution:
        return distributions.create_distribution(
            self.task.action_space,
            std=self.exploration_std,
            learn_std=None,
            mean_activation="tanh",
            fit_to_bounds=True,
            squash=False,
        )

    def _target_timing(self) -> tuple[float, int]:
        tau, sync_freq = super()._target_timing()
        return tau, self.policy_delay if self.sync_freq is None else sync_freq

    def _policy_terms(self) -> PolicyTerms:
        critic = self._critics[0]
        return PolicyTerms(
            losses={"policy_loss": losses.DeterministicPolicyLoss()},
            metrics={},
            derivations={
                "greedy_q_values": lambda f: critic.value_of(f.frozen, f["greedy_actions"])
            },
        )

    def _target_values(self, ahead: core.Fields) -> Array:
        distribution = self._policy_dist
        greedy = distribution.mode(ahead.target(self._policy).outputs)
        noise = distribution.noise(ahead.key_for("actions"), greedy.shape[:2])
        limit = self.target_noise_clip
        radius = jnp.broadcast_to(self._action_radii, noise.shape)
        actions = greedy + radius * jnp.clip(self.target_noise_std * noise, -limit, limit)
        return self._reduced(self._each_q(ahead.target, actions), ahead)
