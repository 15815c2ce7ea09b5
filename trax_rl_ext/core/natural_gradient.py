"""The natural gradient: Fisher-vector products, and the step that they scale to a KL."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from trax_rl_ext import losses, shapes
from trax_rl_ext.core.objective import LossFunction
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.layers.frame import Collection
from trax_rl_ext.shapes import Array

_TOLERANCE = 1e-10


@dataclasses.dataclass(frozen=True)
class NaturalGradient:
    """Measures changes of weights by how far they move the policy on a loss function's batch."""

    distribution: Distribution
    damping: float
    """Added to the Fisher matrix's diagonal."""
    n_iterations: int
    """Of the conjugate gradient method."""

    watches = ("dist_inputs", "mask")

    def kl(self, old: Array, new: Array, mask: Array) -> Array:
        """Returns the mean KL(old ‖ new) of two outputs of the policy."""
        return losses.KLDivergence(self.distribution)((new, old, mask))

    def fisher_product(
        self, loss: LossFunction, weights: Collection
    ) -> Callable[[Collection], Collection]:
        """Returns v -> (F + damping·I)·v, where F is the Hessian of the KL from `weights`.

        F = Jᵀ·H·J, with the Jacobian J of the policy's outputs and the KL's Hessian H in those.
        That form needs no second derivative of the network, and its own derivative in `weights`
        is whole. All is in reverse mode, which is the only one that a custom gradient has.
        """

        def outputs_and_mask(weights: Collection) -> tuple[Array, Array]:
            fields = loss(weights)[1].fields
            return fields["dist_inputs"], fields["mask"]

        outputs, pull_back, mask = jax.vjp(outputs_and_mask, weights, has_aux=True)
        _, push_forward = jax.vjp(pull_back, jnp.zeros_like(outputs))
        _, curvature = jax.vjp(jax.grad(lambda new: self.kl(outputs, new, mask)), outputs)

        def product(vector: Collection) -> Collection:
            (undamped,) = pull_back(*curvature(*push_forward((vector,))))
            return optax.tree.add_scale(undamped, self.damping, vector)

        return product

    def step(
        self, loss: LossFunction, weights: Collection, gradients: Collection, kl: Array | float
    ) -> Collection:
        """Returns η·u, where F·u = gradients and ½·η²·uᵀFu = `kl`.

        The derivative of u is implicit, by a second solve, and η counts as a constant.
        """
        product = self.fisher_product(loss, weights)
        direction, _ = jax.scipy.sparse.linalg.cg(
            product, gradients, tol=_TOLERANCE, maxiter=self.n_iterations
        )
        # Every iterate of the method has uᵀFu = uᵀg, which saves a product.
        curvature = jax.lax.stop_gradient(optax.tree.vdot(direction, gradients))
        scale = shapes.select(curvature == 0, 0.0, jnp.sqrt(2 * kl / curvature))
        return optax.tree.scale(scale, direction)
