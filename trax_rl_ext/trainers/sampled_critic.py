"""A Q critic that values a state by several of the behaviour policy's actions."""

import dataclasses
import math
from typing import Literal

import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import losses
from trax_rl_ext.core.state import derive_key
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.distributions.categorical import is_allowed
from trax_rl_ext.losses.sampling_awr import Aggregate
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers import targets
from trax_rl_ext.trainers.q_critics import QCritic, Runner
from trax_rl_ext.trajectory import Trajectory

Normalization = Literal[False, "std", "abs"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampledCritic(QCritic):
    """Draws `n_samples` actions for each state, or lists all, and aggregates their Q."""

    policy: tl.Network
    distribution: Distribution
    n_samples: int
    lists_actions: bool
    aggregate: Aggregate
    temperature: float
    normalization: Normalization

    def sample(self, run: Runner, dist_inputs: Array, key: Array) -> tuple[Array, Array, Array]:
        """Returns (points, their Q, the log of each one's share), each [B, T, n, ...]."""
        copies = jnp.repeat(dist_inputs[:, :, None], self.n_samples, axis=2)
        if self.lists_actions:
            points = jnp.broadcast_to(jnp.arange(self.n_samples), copies.shape[:3])
            log_shares = self.distribution.log_prob(copies, points)
        else:
            points = self.distribution.sample(copies, rng=key)
            log_shares = jnp.full(copies.shape[:3], -math.log(self.n_samples))
        q_values = self.values_of_many(run, self.distribution.to_action(points))
        if self.lists_actions:  # Nothing trains the Q of a forbidden action, so it must not count.
            mean = losses.aggregate_q_values(q_values, log_shares, "mean", 1)
            q_values = jnp.where(is_allowed(dist_inputs), q_values, mean[..., None])
        return points, q_values, log_shares

    def value_rows(
        self, variables: tl.Variables, rows: Trajectory, is_cut: Array, key: Array
    ) -> tuple[Array, Array]:
        """Where a row is cut nobody has acted on the successor, so the current policy does."""
        run = targets.replaying(variables, rows, self.n_samples)
        _, q_values, log_shares = self.sample(run, rows.dist_inputs, key)
        temperature = self.temperature * self._spread(q_values, rows.mask)

        def of_successors(run: Runner) -> Array:
            _, *scored = self.sample(run, run(self.policy).outputs, derive_key(key, "successors"))
            return losses.aggregate_q_values(scored[0], scored[1], self.aggregate, temperature)

        values = losses.aggregate_q_values(q_values, log_shares, self.aggregate, temperature)
        ahead = targets.successor_values(of_successors, variables, rows, is_cut, self.n_samples)
        return values, ahead

    def with_q_values(
        self, columns: dict[str, Tree], variables: tl.Variables, rows: Trajectory
    ) -> dict[str, Tree]:
        """Returns the rows' fields with `old_q_values`, and their state's value as `values`."""
        run = targets.replaying(variables, rows)
        taken = self.value_of(run, self.distribution.to_action(rows.actions))
        return columns | {"old_q_values": taken, "values": columns["old_values"]}

    def _spread(self, q_values: Array, mask: Array) -> Array | float:
        """Without normalisation, the temperature is in the units of the returns."""
        if not self.normalization:
            return 1.0
        if self.normalization == "std":
            return tl.masked_std(q_values, mask) + 1e-5
        return tl.masked_mean(jnp.abs(q_values - tl.masked_mean(q_values, mask)), mask) + 1e-5
