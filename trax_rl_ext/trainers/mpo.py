"""Maximum a posteriori policy optimisation (Abdolmaleki et al. 2018)."""

import functools
from typing import Any

import gin
import jax.numpy as jnp

from trax_rl_ext import core, distributions, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Factory, Group, OptimizerSource, Positive, Size, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common


@gin.configurable
@settings
class MPOTrainer(Trainer):
    """Weighs the target policy's samples by their Q, and fits the policy to them.

    Its mean and its σ each stay within a KL bound of the target policy's, so the policy moves only
    as fast as that target does. It steps together with the multipliers, on one gradient.
    """

    policy_distribution: Factory = distributions.squashed_distribution
    n_sampled_actions: Size = 20
    epsilon: Positive = 0.1
    """The KL bound of the weights, which sets their temperature."""
    epsilon_mean: Positive = 0.01
    epsilon_std: Positive = 1e-4
    mean_multiplier: Positive = 1.0
    """Where the Lagrange multiplier of `epsilon_mean` starts."""
    std_multiplier: Positive = 10.0
    multiplier_optimizer: OptimizerSource = functools.partial(optimizers.Adam, learning_rate=0.01)
    network_settings = Group(common.NetworkSettings)
    replay_settings = Group(common.ReplaySettings)
    td_settings = Group(common.TDSettings)
    policy_steps = Group(common.PolicyTurnSettings)

    missing_from = staticmethod(common.unbounded_actions)

    def default_epoch(self) -> core.EpochShape:
        return core.EpochShape.of_steps(self.task.n_envs, 16)

    def declare(self, build: core.Builder) -> core.Algorithm:
        if self.n_sampled_actions < 2:
            raise UsageError("MPO compares actions, so n_sampled_actions must be at least 2.")
        is_unset = self.td_settings.tau is self.td_settings.sync_freq is None
        self.tau, self.sync_freq = (1.0, 50) if is_unset else self.td_settings.target_timing()
        td, networks = self.td_settings, self.network_settings
        gaussian = common.squashed_gaussian(build, self.policy_distribution)
        actor = build.policy(networks.policy_model, gaussian)
        critics = networks.q_ensemble(build, actor, td.ensemble_size)
        shared = networks.shared_paths(actor, critics.networks)
        starts = tl.Parallel(_Multiplier(self.mean_multiplier), _Multiplier(self.std_multiplier))
        multipliers = build.auxiliary("multipliers", starts)

        def next_values(ahead: core.Fields) -> common.Bootstrap:
            points = gaussian.sample(
                ahead.target(actor.network).outputs, rng=ahead.key_for("actions")
            )
            return td.of_targets(ahead, critics, gaussian.to_action(points))

        lagging = [*critics.networks, actor.network]
        value = common.critics_update(build, td, networks, actor, critics, next_values, lagging)
        logged = ("mean_kl", "std_kl", "mean_multiplier", "std_multiplier")
        policy = self.policy_steps.update(
            build,
            actor,
            critics,
            value,
            shared,
            losses={"policy_loss": losses.MPOFitLoss(gaussian), "kl_penalty": losses.KLPenalty()},
            metrics={
                "policy_entropy": tl.Select(["entropy"]),
                "weight_temperature": tl.Select(["temperature"]),
                **{name: tl.Select([name]) for name in logged},
            },
            fields=self._e_step(actor, critics.critics[0]) | _constraints(gaussian, multipliers),
        )
        policy = policy.also_training(
            multipliers,
            core.gradient_step("multiplier", self.multiplier_optimizer),
            {"multiplier_loss": losses.MultiplierLoss(self.epsilon_mean, self.epsilon_std)},
        )
        return self.replay_settings.algorithm(
            build, actor, [value, policy], value_of=critics.value_of
        )

    def _e_step(self, actor: core.Actor, critic: core.QCritic) -> dict[str, Any]:
        """Returns the fields of the target policy's samples, and of their weights."""

        def raw_samples(f: core.Fields) -> Array:
            copies = jnp.repeat(f["target_dist_inputs"][:, :, None], self.n_sampled_actions, axis=2)
            return actor.distribution.sample(copies, rng=f.key_for("actions"))

        return {
            "target_dist_inputs": lambda f: f.target(actor.network).outputs,
            "raw_samples": raw_samples,
            "sampled_q_values": lambda f: critic.values_of_many(
                f.target, actor.distribution.to_action(f["raw_samples"])
            ),
            "_e_step": lambda f: losses.mpo_weights(f["sampled_q_values"], f["mask"], self.epsilon),
            "sample_weights": lambda f: f["_e_step"][0],
            "temperature": lambda f: f.for_each_step(f["_e_step"][1]),
        }


def _constraints(gaussian: distributions.Gaussian, multipliers: tl.Network) -> dict[str, Any]:
    """Returns the fields of the two KLs from the target policy, and of their multipliers."""
    return {
        "_kls": lambda f: losses.decoupled_kl(gaussian, f["dist_inputs"], f["target_dist_inputs"]),
        "mean_kl": lambda f: f["_kls"][0],
        "std_kl": lambda f: f["_kls"][1],
        "_multipliers": lambda f: f.call(multipliers).outputs,
        "mean_multiplier": lambda f: f.for_each_step(f["_multipliers"][0]),
        "std_multiplier": lambda f: f.for_each_step(f["_multipliers"][1]),
    }


def _Multiplier(start: float) -> tl.Layer:
    before_softplus: Any = start + jnp.log(-jnp.expm1(-start))
    return tl.Serial(tl.Weights(tl.ConstantInitializer(before_softplus)), tl.Softplus())
