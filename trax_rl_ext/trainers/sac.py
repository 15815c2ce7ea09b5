"""Soft actor-critic (Haarnoja et al. 2018), and REDQ (Chen et al. 2021)."""

import math

import gin
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import core, hyperparams, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, Positive, Real
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers.optimizing import OptimizerSource
from trax_rl_ext.trainers.q_actor_critic import Duals, PolicyTerms, SquashedPolicyTrainer
from trax_rl_ext.trainers.settings import settings


@gin.configurable
@settings
class SACTrainer(SquashedPolicyTrainer):
    """Maximises reward plus `temperature` times entropy.

    With a `subset_size` below `ensemble_size` it is REDQ, whose policy climbs the critics' mean
    instead of their minimum.
    """

    _has_target_policy = False

    temperature: Positive = 1.0
    """α, or where it starts."""
    learn_temperature: Flag = True
    target_entropy: Real | None = None
    """In nats of the environment's actions. None means Σ (log(half the range) − 1)."""
    temperature_optimizer: OptimizerSource = optimizers.Adam

    def _policy_terms(self) -> PolicyTerms:
        start = tl.Weights(tl.ConstantInitializer(hyperparams.log(self.temperature)))
        self._log_temperature = tl.Network(start, "log_temperature", self._binder.paths)
        distribution = self._policy_dist
        terms = PolicyTerms(
            losses={"policy_loss": losses.SACPolicyLoss()},
            metrics={
                "policy_entropy": tl.Fn("Entropy", lambda sampled_log_probs: -sampled_log_probs),
                "temperature": tl.Fn("Exp", lambda log_temperature: jnp.exp(log_temperature)),
            },
            derivations={
                "log_temperature": self._log_temperatures,
                "raw_samples": lambda f: self._sample(f["dist_inputs"], f),
                "sampled_log_probs": lambda f: distribution.log_prob(
                    f["dist_inputs"], f["raw_samples"]
                ),
                "sampled_q_values": self._sampled_q_values,
            },
        )
        if not self.learn_temperature:
            self._note_idle("with a fixed temperature", "target_entropy", "temperature_optimizer")
            return terms
        return terms._replace(
            losses={
                **terms.losses,
                "temperature_loss": losses.TemperatureLoss(self._entropy_aim()),
            },
            duals=Duals("temperature", self._log_temperature, self.temperature_optimizer),
        )

    def _target_values(self, ahead: core.Fields) -> Array:
        distribution, dist_inputs = self._policy_dist, ahead.frozen(self._policy).outputs
        points = self._sample(dist_inputs, ahead)
        q_values = self._reduced(self._each_q(ahead.target, distribution.to_action(points)), ahead)
        temperatures = jnp.exp(self._log_temperatures(ahead))
        return q_values - temperatures * distribution.log_prob(dist_inputs, points)

    def _sampled_q_values(self, fields: core.Fields) -> Array:
        each = self._each_q(fields.frozen, self._policy_dist.to_action(fields["raw_samples"]))
        is_redq = self.subset_size not in (None, self.ensemble_size)
        return each.mean(axis=-1) if is_redq else self._reduced(each, fields)

    def _log_temperatures(self, fields: core.Fields) -> Array:
        if not self.learn_temperature:
            return jnp.full(fields["mask"].shape, hyperparams.log(self.temperature))
        return jnp.full(fields["mask"].shape, fields.call(self._log_temperature, ()).outputs)

    def _entropy_aim(self) -> float:
        log_radii = np.log(self._action_radii)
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
