"""Soft actor-critic (Haarnoja et al. 2018), and REDQ (Chen et al. 2021)."""

import math

import gin
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import core, distributions, hyperparams, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Factory, Flag, Group, OptimizerSource, Positive, Real, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common


@gin.configurable
@settings
class SACTrainer(Trainer):
    """Maximises reward plus `temperature` times entropy.

    With a `subset_size` below `ensemble_size` it is REDQ, whose policy climbs the critics' mean
    instead of their minimum.
    """

    policy_distribution: Factory = distributions.squashed_distribution
    temperature: Positive = 1.0
    """α, or where it starts."""
    learn_temperature: Flag = True
    target_entropy: Real | None = None
    """In nats of the environment's actions. None means Σ (log(half the range) − 1)."""
    temperature_optimizer: OptimizerSource = optimizers.Adam
    network_settings = Group(common.NetworkSettings)
    replay_settings = Group(common.ReplaySettings)
    td_settings = Group(common.TDSettings)
    policy_steps = Group(common.PolicyTurnSettings)

    missing_from = staticmethod(common.unbounded_actions)

    def default_epoch(self) -> core.EpochShape:
        return core.EpochShape.of_steps(self.task.n_envs, 16)

    def declare(self, build: core.Builder) -> core.Algorithm:
        self.tau, self.sync_freq = self.td_settings.target_timing()
        td, networks = self.td_settings, self.network_settings
        gaussian = common.squashed_gaussian(build, self.policy_distribution)
        actor = build.policy(networks.policy_model, gaussian)
        critics = networks.q_ensemble(build, actor, td.ensemble_size)
        shared = networks.shared_paths(actor, critics.networks)
        start = hyperparams.log(self.temperature)
        learned = None
        if self.learn_temperature:
            learned = build.auxiliary("log_temperature", tl.Weights(tl.ConstantInitializer(start)))
        else:
            build.note_idle("with a fixed temperature", "target_entropy", "temperature_optimizer")

        def log_temperature(f: core.Fields) -> Array:
            return f.for_each_step(start if learned is None else f.call(learned).outputs)

        def soft_values(ahead: core.Fields) -> common.Bootstrap:
            dist_inputs = ahead.frozen(actor.network).outputs
            points = gaussian.sample(dist_inputs, rng=ahead.key_for("actions"))
            q = td.of_targets(ahead, critics, gaussian.to_action(points))
            temperature = jnp.exp(log_temperature(ahead))
            return q._replace(
                values=q.values - temperature * gaussian.log_prob(dist_inputs, points)
            )

        def sampled_q_values(f: core.Fields) -> Array:
            each = critics.each(f.frozen, gaussian.to_action(f["raw_samples"]))
            is_redq = td.subset_size not in (None, td.ensemble_size)
            return each.mean(axis=-1) if is_redq else td.reduced(each, f)

        value = common.critics_update(
            build, td, networks, actor, critics, soft_values, critics.networks
        )
        policy = self.policy_steps.update(
            build,
            actor,
            critics,
            value,
            shared,
            losses={"policy_loss": losses.SACPolicyLoss()},
            metrics={
                "policy_entropy": tl.Fn("Entropy", lambda sampled_log_probs: -sampled_log_probs),
                "temperature": tl.Fn("Exp", lambda log_temperature: jnp.exp(log_temperature)),
            },
            fields={
                "log_temperature": log_temperature,
                "raw_samples": lambda f: gaussian.sample(
                    f["dist_inputs"], rng=f.key_for("actions")
                ),
                "sampled_log_probs": lambda f: gaussian.log_prob(
                    f["dist_inputs"], f["raw_samples"]
                ),
                "sampled_q_values": sampled_q_values,
            },
        )
        if learned is not None:
            policy = policy.also_training(
                learned,
                core.gradient_step("temperature", self.temperature_optimizer),
                {"temperature_loss": losses.TemperatureLoss(self._entropy_aim())},
            )
        return self.replay_settings.algorithm(
            build, actor, [value, policy], value_of=critics.value_of
        )

    def _entropy_aim(self) -> float:
        log_radii = np.log(common.action_radii(self.task.action_space))
        if self.target_entropy is None:
            # A plain −1 would be more than a range narrower than 0.37 can hold.
            return float(np.sum(log_radii - 1))
        uniform = np.sum(log_radii + math.log(2))
        if hyperparams.surely(self.target_entropy >= uniform):
            raise UsageError(
                f"target_entropy is {self.target_entropy}, but even uniform actions have only "
                f"{uniform:.3g}, so the temperature would rise without end. Lower it."
            )
        return self.target_entropy
