"""The product whose gradient is written out for a CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.layers.products import matmul


@pytest.mark.parametrize("shape", [(3, 1), (3, 2), (3, 3), (3, 4)])
def test_derivatives_of_every_mode_and_order_are_those_of_the_plain_product(shape):
    random = np.random.default_rng(0)
    operands = tuple(random.normal(size=size).astype(np.float32) for size in [(5, 3), shape])

    @jax.jit(static_argnums=0)
    def derivatives(product):
        def loss(operands):
            return jnp.sin(product(*operands)).sum()

        ways = [jax.grad, jax.jacfwd, jax.hessian, lambda f: jax.jacrev(jax.grad(f))]
        return jax.tree.leaves([way(loss)(operands) for way in ways])

    for ours, plain in zip(derivatives(matmul), derivatives(jnp.dot), strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-5)
