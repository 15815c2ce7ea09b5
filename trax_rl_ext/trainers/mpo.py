"""Maximum a posteriori policy optimisation (Abdolmaleki et al. 2018)."""

import functools
from collections.abc import Callable
from typing import Any

import gin
import jax.numpy as jnp

from trax_rl_ext import core, losses, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Positive, Size
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers.optimizing import OptimizerSource
from trax_rl_ext.trainers.q_actor_critic import Duals, PolicyTerms, SquashedPolicyTrainer
from trax_rl_ext.trainers.settings import settings


@gin.configurable
@settings
class MPOTrainer(SquashedPolicyTrainer):
    """Weighs the target policy's samples by their Q, and fits the policy to them.

    Its mean and its σ each stay within a KL bound of the target policy's, so the policy moves only
    as fast as that target does. It steps together with the multipliers, on one gradient.
    """

    _has_target_policy = True

    n_sampled_actions: Size = 20
    epsilon: Positive = 0.1
    """The KL bound of the weights, which sets their temperature."""
    epsilon_mean: Positive = 0.01
    epsilon_std: Positive = 1e-4
    mean_multiplier: Positive = 1.0
    """Where the Lagrange multiplier of `epsilon_mean` starts."""
    std_multiplier: Positive = 10.0
    multiplier_optimizer: OptimizerSource = functools.partial(optimizers.Adam, learning_rate=0.01)

    def _target_timing(self) -> tuple[float, int]:
        return (1.0, 50) if self.tau is self.sync_freq is None else super()._target_timing()

    def _policy_terms(self) -> PolicyTerms:
        if self.n_sampled_actions < 2:
            raise UsageError("MPO compares actions, so n_sampled_actions must be at least 2.")
        distribution, critic = self._policy_dist, self._critics[0]
        starts = tl.Parallel(_Multiplier(self.mean_multiplier), _Multiplier(self.std_multiplier))
        multipliers = tl.Network(starts, "multipliers", self._binder.paths)

        def raw_samples(f: core.Fields) -> Array:
            copies = jnp.repeat(f["target_dist_inputs"][:, :, None], self.n_sampled_actions, axis=2)
            return self._sample(copies, f)

        def for_each_step(name: str, index: int) -> Callable[[core.Fields], Array]:
            return lambda f: jnp.full(f["mask"].shape, f[name][index])

        logged = ("temperature", "mean_kl", "std_kl", "mean_multiplier", "std_multiplier")
        return PolicyTerms(
            losses={
                "policy_loss": losses.MPOFitLoss(distribution),
                "kl_penalty": losses.KLPenalty(),
                "multiplier_loss": losses.MultiplierLoss(self.epsilon_mean, self.epsilon_std),
            },
            metrics={
                "policy_entropy": tl.Select(["entropy"]),
                **{name: tl.Select([name]) for name in logged},
            },
            derivations={
                "target_dist_inputs": lambda f: f.target(self._policy).outputs,
                "raw_samples": raw_samples,
                "sampled_q_values": lambda f: critic.values_of_many(
                    f.target, distribution.to_action(f["raw_samples"])
                ),
                "_e_step": lambda f: losses.mpo_weights(
                    f["sampled_q_values"], f["mask"], self.epsilon
                ),
                "sample_weights": lambda f: f["_e_step"][0],
                "temperature": for_each_step("_e_step", 1),
                "_kls": lambda f: losses.decoupled_kl(
                    distribution, f["dist_inputs"], f["target_dist_inputs"]
                ),
                "mean_kl": lambda f: f["_kls"][0],
                "std_kl": lambda f: f["_kls"][1],
                "_multipliers": lambda f: f.call(multipliers, ()).outputs,
                "mean_multiplier": for_each_step("_multipliers", 0),
                "std_multiplier": for_each_step("_multipliers", 1),
            },
            duals=Duals("multiplier", multipliers, self.multiplier_optimizer),
        )

    def _target_values(self, ahead: core.Fields) -> Array:
        points = self._sample(ahead.target(self._policy).outputs, ahead)
        return self._reduced(self._each_q(ahead.target, self._policy_dist.to_action(points)), ahead)


def _Multiplier(start: float) -> tl.Layer:
    before_softplus: Any = start + jnp.log(-jnp.expm1(-start))
    return tl.Serial(tl.Weights(tl.ConstantInitializer(before_softplus)), tl.Softplus())
