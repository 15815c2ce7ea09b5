"""A Q critic that values a state by several of the behaviour policy's actions."""

import dataclasses
import math
from typing import Any, Literal

import jax.numpy as jnp
from gymnasium.spaces import Discrete

from trax_rl_ext import core, distributions, losses, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Positive, Size
from trax_rl_ext.shapes import Array, Tree

_N_SAMPLES = 4


@dataclasses.dataclass(frozen=True)
class SampledCriticSettings:
    """How a state's value follows from its actions' Q. They take the prefix `q_value_`."""

    n_samples: Size | None = None
    """None lists all actions of a Discrete space, as does their number, and otherwise means 4."""
    aggregate: losses.Aggregate = "logsumexp"
    temperature: Positive = 1.0
    normalization: Literal[False, "std", "abs"] = False
    """Multiplies the temperature by the Q-values' standard or mean absolute deviation."""

    def lists(self, space: spaces.Space) -> bool:
        """Whether all actions are listed, instead of some being drawn."""
        return isinstance(space, Discrete) and self.n_samples in (None, space.n)

    def critic(
        self, build: core.Builder, actor: core.Actor, model: tl.Layer, scale: float
    ) -> "SampledCritic":
        """Returns the critic of a model from (observations, actions) to Q / `scale`."""
        space: Any = build.task.action_space
        lists_actions = self.lists(space)
        n_samples = int(space.n) if lists_actions else self.n_samples or _N_SAMPLES
        if n_samples == 1 and not lists_actions:
            raise UsageError("One sample has no advantage. Set q_value_n_samples to 2 or more.")
        if self.aggregate in ("mean", "max"):
            reason = f"on the {self.aggregate}"
            build.note_idle(reason, "q_value_temperature", "q_value_normalization")
        network = build.q_critic("value", model).network
        return SampledCritic(
            network,
            scale,
            actor=actor,
            n_samples=n_samples,
            lists_actions=lists_actions,
            options=self,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampledCritic(core.QCritic):
    """Draws `n_samples` actions for each state, or lists all, and aggregates their Q."""

    actor: core.Actor
    n_samples: int
    lists_actions: bool
    options: SampledCriticSettings

    def sample(
        self, run: core.Runner, dist_inputs: Array, key: Array
    ) -> tuple[Array, Array, Array]:
        """Returns (points, their Q, the log of each one's share), each [B, T, n, ...]."""
        copies = jnp.repeat(dist_inputs[:, :, None], self.n_samples, axis=2)
        if self.lists_actions:
            points = jnp.broadcast_to(jnp.arange(self.n_samples), copies.shape[:3])
            log_shares = self.actor.distribution.log_prob(copies, points)
        else:
            points = self.actor.distribution.sample(copies, rng=key)
            log_shares = jnp.full(copies.shape[:3], -math.log(self.n_samples))
        q_values = self.values_of_many(run, self.actor.distribution.to_action(points))
        if self.lists_actions:  # Nothing trains the Q of a forbidden action, so it must not count.
            mean = losses.aggregate_q_values(q_values, log_shares, "mean", 1)
            q_values = jnp.where(distributions.is_allowed(dist_inputs), q_values, mean[..., None])
        return points, q_values, log_shares

    def value_rows(
        self, variables: tl.Variables, rows: core.Trajectory, is_cut: Array, key: Array
    ) -> tuple[Array, Array]:
        """Where a row is cut nobody has acted on the successor, so the current policy does."""
        run, aggregate = core.replaying(variables, rows, self.n_samples), self.options.aggregate
        _, q_values, log_shares = self.sample(run, rows.dist_inputs, key)
        temperature = self.options.temperature * self._spread(q_values, rows.mask)

        def of_successors(run: core.Runner) -> Array:
            _, *scored = self.sample(
                run, run(self.actor.network).outputs, core.derive_key(key, "successors")
            )
            return losses.aggregate_q_values(scored[0], scored[1], aggregate, temperature)

        values = losses.aggregate_q_values(q_values, log_shares, aggregate, temperature)
        ahead = core.successor_values(of_successors, variables, rows, is_cut, self.n_samples)
        return values, ahead

    def old_fields(
        self, variables: tl.Variables, rows: core.Trajectory, values: Array
    ) -> dict[str, Tree]:
        """Returns `old_q_values`, and the state's value as both `old_values` and `values`."""
        run = core.replaying(variables, rows)
        taken = self.value_of(run, self.actor.distribution.to_action(rows.actions))
        return {"old_q_values": taken, "old_values": values, "values": values}

    def _spread(self, q_values: Array, mask: Array) -> Array | float:
        """Without normalisation, the temperature is in the units of the returns."""
        if not self.options.normalization:
            return 1.0
        if self.options.normalization == "std":
            return tl.masked_std(q_values, mask) + 1e-5
        return tl.masked_mean(jnp.abs(q_values - tl.masked_mean(q_values, mask)), mask) + 1e-5
