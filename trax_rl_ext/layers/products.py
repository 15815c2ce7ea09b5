"""Products and convolutions: in a lower precision, and in the forms that suit each device."""

import functools
from collections.abc import Callable, Sequence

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
    That does not pay where the kernel is wide, and wider than the batch is long.
    """
    n_inputs, n_outputs = kernel.shape
    turned = jax.lax.optimization_barrier
    if n_outputs == 1 or min(n_inputs, n_outputs) >= max(_WIDE, len(rows)):
        return jnp.dot(rows, change)
    if n_inputs <= n_outputs:
        return jnp.tensordot(turned(rows.T), change, axes=(0, 0))
    return turned(jnp.dot(turned(change.T), rows.T)).T


_cpu_matmul.defjvps(lambda change, outputs, rows, kernel: jnp.dot(change, kernel), _along_kernel)


def convolve(
    images: Array, kernel: Array, strides: Sequence[int], padding: str | Sequence[tuple[int, int]]
) -> Array:
    """Returns images [N, *spatial, I] convolved with a kernel [*spatial, I, O]."""
    dtype, spatial = jnp.result_type(images, kernel), "DHW"[-len(strides) :]
    usual = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")

    def in_layouts(images: Array, kernel: Array, layouts: tuple[str, str, str] = usual) -> Array:
        def turned(array: Array, old: str, new: str) -> Array:
            if old == new:
                return array
            barrier = jax.lax.optimization_barrier
            return barrier(barrier(array).transpose([old.index(axis) for axis in new]))

        images, kernel = map(turned, (images, kernel), usual, layouts)
        outputs = jax.lax.conv_general_dilated(
            images, kernel, strides, padding, None, None, layouts
        )
        return turned(outputs, layouts[2], usual[2])

    # Inside a loop, XLA has a fast routine only for the usual layouts. Those of these derivatives
    # are chosen so that their transposes, the gradients, have the usual ones: ten times as fast.
    on_cpu = jax.custom_jvp(lambda images, kernel: in_layouts(images, kernel))
    on_cpu.defjvps(
        lambda change, _, images, kernel: in_layouts(
            change, kernel, (usual[0], f"{spatial}OI", usual[2])
        ),
        lambda change, _, images, kernel: in_layouts(
            images, change, (f"C{spatial}N", f"I{spatial}O", f"{spatial}NC")
        ),
    )
    product = on_cpu if jax.default_backend() == "cpu" else in_layouts
    return product(jnp.asarray(images, dtype), jnp.asarray(kernel, dtype))
