"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

import gin
import jax.numpy as jnp

from trax_rl_ext import core, distributions, losses
from trax_rl_ext.settings import Group, NonNegative, Positive, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common


@gin.configurable
@settings
class TD3Trainer(Trainer):
    """A deterministic policy climbs the first critic. Noise is in halves of the action range."""

    exploration_std: Positive = 0.1
    target_noise_std: NonNegative = 0.2
    """Of the noise on the target policy's action."""
    target_noise_clip: NonNegative = 0.5
    network_settings = Group(common.NetworkSettings)
    replay_settings = Group(common.ReplaySettings)
    td_settings = Group(common.TDSettings)
    policy_steps = Group(common.PolicyTurnSettings, policy_delay=2)

    missing_from = staticmethod(common.unbounded_actions)

    def default_epoch(self) -> core.EpochShape:
        return core.EpochShape.of_steps(self.task.n_envs, 16)

    def declare(self, build: core.Builder) -> core.Algorithm:
        self.tau, self.sync_freq = self.td_settings.target_timing(self.policy_steps.policy_delay)
        td, networks, space = self.td_settings, self.network_settings, self.task.action_space
        gaussian = distributions.create_distribution(
            space,
            std=self.exploration_std,
            learn_std=None,
            mean_activation="tanh",
            fit_to_bounds=True,
            squash=False,
        )
        actor = build.policy(networks.policy_model, gaussian)
        critics = networks.q_ensemble(build, actor, td.ensemble_size)
        shared = networks.shared_paths(actor, critics.networks)

        def smoothed_values(ahead: core.Fields) -> common.Bootstrap:
            greedy = gaussian.mode(ahead.target(actor.network).outputs)
            noise = gaussian.noise(ahead.key_for("actions"), greedy.shape[:2])
            limit = self.target_noise_clip
            radius = jnp.broadcast_to(common.action_radii(space), noise.shape)
            actions = greedy + radius * jnp.clip(self.target_noise_std * noise, -limit, limit)
            return td.of_targets(ahead, critics, actions)

        def greedy_q_values(f: core.Fields) -> Array:
            return critics.critics[0].value_of(f.frozen, f["greedy_actions"])

        lagging = [*critics.networks, actor.network]
        value = common.critics_update(build, td, networks, actor, critics, smoothed_values, lagging)
        policy = self.policy_steps.update(
            build,
            actor,
            critics,
            value,
            shared,
            losses={"policy_loss": losses.DeterministicPolicyLoss()},
            fields={"greedy_q_values": greedy_q_values},
        )
        return self.replay_settings.algorithm(
            build, actor, [value, policy], value_of=critics.value_of
        )
