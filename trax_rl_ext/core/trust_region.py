"""The step rule of trust region policy optimisation (Schulman et al. 2015)."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import shapes
from trax_rl_ext.core.natural_gradient import NaturalGradient
from trax_rl_ext.core.objective import LossFunction
from trax_rl_ext.core.step_rules import GradientStep, Step, split
from trax_rl_ext.layers.frame import Collection
from trax_rl_ext.shapes import Array, Tree


@dataclasses.dataclass(frozen=True)
class TrustRegionStep:
    """A natural gradient step, shortened until it lowers the loss and moves less than `max_kl`.

    If no length does, the policy stays as it is. Only the policy's weights, those at `paths`, have
    a KL to measure them by, so `other` steps any that the losses own.
    """

    natural_gradient: NaturalGradient
    max_kl: float
    n_backtracks: int
    backtrack_ratio: float
    paths: frozenset[str]
    other: GradientStep

    logs = ("loss", "gradients_l2", "kl", "step_fraction")
    watches = NaturalGradient.watches

    def init(self, weights: Collection) -> dict[str, Tree]:
        return self.other.init(split(weights, self.paths)[0])

    def step(
        self, loss: LossFunction, weights: Collection, slots: dict[str, Tree], n_steps: Array
    ) -> Step:
        (value, evaluation), all_gradients = jax.value_and_grad(loss, has_aux=True)(weights)
        others, start = split(weights, self.paths)
        other_gradients, gradients = split(all_gradients, self.paths)
        # The whole policy may be frozen.
        full_step = start and self.natural_gradient.step(loss, start, gradients, self.max_kl)
        old, mask = (evaluation.fields[name] for name in self.watches)

        def attempt(search: tuple[Array, Collection, Array, Array]) -> tuple[Tree, ...]:
            n_tried = search[0]
            tried = optax.tree.add_scale(start, -(self.backtrack_ratio**n_tried), full_step)
            new_value, new = loss(tried)
            kl = self.natural_gradient.kl(old, new.fields["dist_inputs"], mask)
            return n_tried + 1, tried, kl, (new_value < value) & (kl < self.max_kl)

        n_tried, tried, kl, is_accepted = jax.lax.while_loop(
            lambda search: ~search[3] & (search[0] <= self.n_backtracks),
            attempt,
            (jnp.zeros((), int), start, jnp.zeros_like(value), jnp.array(False)),
        )
        logs = {
            "loss": value,
            "gradients_l2": optax.tree.norm(all_gradients),
            "kl": jnp.where(is_accepted, kl, 0),
            "step_fraction": is_accepted * self.backtrack_ratio ** (n_tried - 1),
        }
        others, slots, _ = self.other.descend(other_gradients, others, slots, n_steps)
        weights = others | shapes.select(is_accepted, tried, start)
        return Step(weights, slots, evaluation, logs, jnp.array(True))
