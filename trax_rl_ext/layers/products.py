"""Matrix products: in a lower precision, and in the form that a CPU differentiates fastest."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from trax_rl_ext.shapes import Array

Product = Callable[[Array, Array], Array]


def in_bfloat16(product: Product) -> Product:
    """Has a function of (inputs, kernel) compute in bfloat16. All around it keeps its precision."""

    def rounded(inputs: Array, kernel: Array) -> Array:
        operands = (jnp.asarray(x, jnp.bfloat16) for x in (inputs, kernel))
        return product(*operands).astype(kernel.dtype)

    return rounded


def matmul(rows: Array, kernel: Array) -> Array:
    """Returns rows @ kernel."""
    dtype = jnp.result_type(rows, kernel)
    product = _cpu_matmul if jax.default_backend() == "cpu" else jnp.dot
    return product(rows.astype(dtype), kernel.astype(dtype))


@jax.custom_jvp
def _cpu_matmul(rows: Array, kernel: Array) -> Array:
    return jnp.dot(rows, kernel)


def _along_kernel(change: Array, outputs: Array, rows: Array, kernel: Array) -> Array:
    """Returns rows @ change, written for the sake of its transpose, the kernel's gradient.

    That sums over the first axis of both operands, for which XLA has only a slow routine. So the
    narrower one is turned first, behind a barrier that keeps the compiler from turning it back.
    """
    n_inputs, n_outputs = kernel.shape
    turned = jax.lax.optimization_barrier
    if n_outputs == 1:
        return jnp.dot(rows, change)
    if n_inputs <= n_outputs:
        return jnp.tensordot(turned(rows.T), change, axes=(0, 0))
    return turned(jnp.dot(turned(change.T), rows.T)).T


_cpu_matmul.defjvps(lambda change, outputs, rows, kernel: jnp.dot(change, kernel), _along_kernel)
