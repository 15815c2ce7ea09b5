"""CrossQ (Bhatt et al. 2024), and XQC (Palenicek et al. 2025)."""

import functools
from typing import Any

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import core, losses, models, optimizers
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Flag, settings
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.sac import SACTrainer

_ADAM = functools.partial(optimizers.Adam, b1=0.5)
_OF_THE_TARGET = ("bootstrap_values", "bootstrap_predictions", "returns", "td_errors")


@gin.configurable
@settings
class CrossQTrainer(SACTrainer):
    """SAC without target networks, whose critics see (s, a) and (s′, a′) as one batch.

    So their batch normalisation has one set of moments for both. Only that pass updates it.
    """

    target_critics: Flag = False
    """Whether target networks give the values of s′ after all, on that same batch, as in XQC."""
    normalize_weights: Flag = False
    """Whether each unit of the critics' layers without a bias keeps weights of length 1."""
    policy_model = models.RenormalizedPolicy
    value_model = models.RenormalizedValue
    policy_optimizer = _ADAM
    value_optimizer = _ADAM
    policy_delay = 3

    def declare(self, build: core.Builder) -> core.Algorithm:
        timing: Any = self.td_settings.tau, self.td_settings.sync_freq
        if not self.target_critics:
            build.note_idle("without target_critics", "tau", "sync_freq")
        sac = super().declare(build)
        if sac.buffer.has_history or self.replay_settings.n_td_steps > 1:
            raise UsageError(
                "CrossQTrainer normalises single transitions beside their successors, so it takes "
                "no memory, tape, segments or n_td_steps. Leave those out, or use SACTrainer."
            )
        value, policy = sac.updates
        critics = core.QEnsemble([core.QCritic(network) for network in value.networks])
        changes: dict[str, Any] = {"fields": self._joint_fields(sac, critics)}
        if not self.target_critics:
            (self.tau, self.sync_freq), changes["targets"] = timing, None
        crossq = sac.with_changes("value", **changes)
        if self.normalize_weights:
            paths = value.paths - sac.actor.network.paths
            crossq = crossq.with_changes("value", after_step=[functools.partial(_unit_norm, paths)])
        # Only the critics' own step may run them in training mode.
        return crossq.with_changes(policy.name, fields=dict.fromkeys(_OF_THE_TARGET))

    def _joint_fields(self, sac: core.Algorithm, critics: core.QEnsemble) -> dict[str, Any]:
        td, (policy, gaussian) = self.td_settings, (sac.actor.network, sac.actor.distribution)
        log_temperature = sac.policy_update.fields["log_temperature"]
        head = common.make_value_head(self.network_settings.value_head)
        reads = losses.fields_of_error(head.error) if head else ()
        has_head, moves = head is not None, "bootstrap_predictions" in reads

        def next_actions(ahead: core.Fields) -> tuple[Array, Array]:
            dist_inputs = ahead.frozen(policy).outputs
            points = gaussian.sample(dist_inputs, rng=ahead.key_for("actions"))
            return gaussian.to_action(points), gaussian.log_prob(dist_inputs, points)

        def outputs(both: core.Fields) -> Tree:
            runs: list[core.Runner] = [both.result_of]
            runs += [functools.partial(both.target, mode="train")] * self.target_critics
            parts = [critics.each, critics.predictions] if has_head else [critics.each]
            return [[part(run, both["actions"]) for part in parts] for run in runs]

        def bootstrap(f: core.Fields) -> common.Bootstrap:
            each, *predictions = jax.lax.stop_gradient(f["_joint"][1][-1])
            values, chosen = td.bootstrap(f, each, lambda: predictions[0])
            bonus = -jnp.exp(log_temperature(f)) * f["_next"][1]
            values = jax.lax.stop_gradient(jnp.where(f["discounts"] == 0, 0, values + bonus))
            return common.Bootstrap(values, chosen)

        return {
            "_next": lambda f: f.ahead(next_actions),
            "_joint": lambda f: f.beside_next(outputs, actions=(f["actions"], f["_next"][0])),
            "ensemble_q_values": lambda f: f["_joint"][0][0][0],
            "predictions": (lambda f: f["_joint"][0][0][1]) if has_head else None,
            "bootstrap_values": lambda f: bootstrap(f).values,
            "bootstrap_predictions": (lambda f: bootstrap(f).predictions()) if moves else None,
        }


def _unit_norm(paths: frozenset[str], state: core.TrainState) -> core.TrainState:
    weights = state.variables.at(paths).weights
    # A layer with a bias has a pair of arrays instead.
    kernels = {k: x for k, x in weights.items() if getattr(x, "ndim", None) == 2}
    if not kernels:
        raise UsageError(
            "normalize_weights needs layers without a bias, and the critics have none. Set "
            "value_model to XQCValue, or leave it out."
        )
    unit = {k: x / jnp.linalg.norm(x, axis=0, keepdims=True) for k, x in kernels.items()}
    return state._replace(
        variables=state.variables._replace(weights=state.variables.weights | unit)
    )
