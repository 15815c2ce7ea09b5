"""Matrix products: in a lower precision, and in the forms that suit each device."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from trax_rl_ext.shapes import Array

Product = Callable[[Array, Array], Array]

_FEW_INPUTS, _WIDE = 4, 256


def in_bfloat16(product: Product) -> Product:
    """Has a function of (inputs, kernel) compute in bfloat16. All around it keeps its precision."""

    def rounded(inputs: Array, kernel: Array) -> Array:
        operands = (jnp.asarray(x, jnp.bfloat16) for x in (inputs, kernel))
        return product(*operands).astype(kernel.dtype)

    return rounded


def matmul(rows: Array, kernel: Array) -> Array:
    """Returns rows @ kernel."""
    dtype = jnp.result_type(rows, kernel)
    products: dict[str, Product] = {"cpu": _cpu_matmul, "gpu": _gpu_matmul}
    product = products.get(jax.default_backend(), jnp.dot)
    return product(rows.astype(dtype), kernel.astype(dtype))


@jax.jit
def _gpu_matmul(rows: Array, kernel: Array) -> Array:
    """Writes narrow products out, so that they and their gradients fuse with their neighbours."""
    n_inputs, n_outputs = kernel.shape
    if len(rows) != 1 and kernel.dtype == jnp.float32:
        if 0 < n_outputs <= 2:
            return jnp.stack([(rows * column[None]).sum(axis=1) for column in kernel.T], axis=1)
        if 0 < n_inputs <= _FEW_INPUTS:
            return _sum_of_outer_products(rows, kernel)
    return jnp.dot(rows, kernel)


@jax.custom_jvp
@jax.jit
def _cpu_matmul(rows: Array, kernel: Array) -> Array:
    """Keeps narrow products from XLA's matrix library, whose calls cost more than their work."""
    n_inputs, n_outputs = kernel.shape
    # XLA does so itself for one row or one output, and bfloat16 needs the library's wider sums.
    if 1 not in (rows.shape[0], n_outputs) and kernel.dtype == jnp.float32:
        if n_outputs == 2:
            return jnp.stack([jnp.dot(rows, column) for column in kernel.T], axis=1)
        if 0 < n_inputs <= _FEW_INPUTS:  # These fuse with the bias and the activation.
            return _sum_of_outer_products(rows, kernel)
    return jnp.dot(rows, kernel)


def _sum_of_outer_products(rows: Array, kernel: Array) -> Array:
    return functools.reduce(jnp.add, map(jnp.outer, rows.T, kernel))


def _along_kernel(change: Array, outputs: Array, rows: Array, kernel: Array) -> Array:
    """Returns rows @ change, written for the sake of its transpose, the kernel's gradient.

    That sums over the first axis of both operands, for which XLA has only a slow routine. So the
    narrower one is turned first, behind a barrier that keeps the compiler from turning it back.
    That does not pay where the kernel is wide, and wider than the batch is long. Nor does it pay
    for a short batch to turn a large gradient back, which XLA repeats for each of Adam's moments.
    """
    n_inputs, n_outputs = kernel.shape
    turned = jax.lax.optimization_barrier
    if n_outputs == 1 or min(n_inputs, n_outputs) >= max(_WIDE, len(rows) + 1):
        return jnp.dot(rows, change)
    if n_inputs <= n_outputs:
        return jnp.tensordot(turned(rows.T), change, axes=(0, 0))
    if len(rows) < _WIDE and kernel.size >= _WIDE**2:
        return jnp.dot(rows, change)
    return turned(jnp.dot(turned(change.T), rows.T)).T


_cpu_matmul.defjvps(lambda change, outputs, rows, kernel: jnp.dot(change, kernel), _along_kernel)
