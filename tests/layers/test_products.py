"""The products that are written out for a CPU or a GPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.layers import convolution
from trax_rl_ext.layers.convolution import convolve
from trax_rl_ext.layers.products import matmul


@pytest.fixture(params=["cpu", "gpu"])
def _for_each_device(request, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


@pytest.mark.usefixtures("_for_each_device")
@pytest.mark.parametrize(
    ("n_rows", "shape"),
    [
        (1, (3, 2)),
        *((5, x) for x in [(0, 3), (1, 3), (4, 6), (7, 2), (7, 6), (256, 257), (512, 128)]),
    ],
)
def test_every_form_of_the_product_and_its_gradients_equals_numpys(n_rows, shape):
    random = np.random.default_rng(0)
    sizes = [(n_rows, shape[0]), shape, (n_rows, shape[1])]
    rows, kernel, cotangent = (random.normal(size=size).astype(np.float32) for size in sizes)

    outputs, pull_back = jax.vjp(matmul, rows, kernel)

    expected = [rows @ kernel, cotangent @ kernel.T, rows.T @ cotangent]
    for ours, plain in zip([outputs, *pull_back(cotangent)], expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4)


@pytest.mark.usefixtures("_for_each_device")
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


@pytest.mark.parametrize(
    ("sides", "strides", "padding"),
    [((5,), (2,), [(2, 0)]), ((5, 4), (2, 1), "SAME"), ((3, 4), (1, 2), "VALID")],
)
def test_so_are_those_of_a_convolution(sides, strides, padding):
    random, spatial = np.random.default_rng(0), "HW"[: len(sides)]
    sizes = [(2, *sides, 3), (*[2] * len(sides), 3, 2)]
    operands = tuple(random.normal(size=size).astype(np.float32) for size in sizes)
    layouts = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")

    def derivatives(function, *more):
        def loss(operands):
            return jnp.sin(function(*operands, strides, padding, *more)).sum()

        ways = [jax.grad, jax.jacfwd, lambda f: jax.jacrev(jax.grad(f))]
        return jax.tree.leaves(jax.jit(lambda: [way(loss)(operands) for way in ways])())

    plain = derivatives(jax.lax.conv_general_dilated, None, None, layouts)
    for ours, expected in zip(derivatives(convolve), plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel_sides", "strides", "padding"),
    [
        ((4, 2), (2, 2), "VALID"),
        ((3, 3), (2, 1), "SAME"),
        ((3, 2), (1, 1), "SAME"),
        ((2, 3), (2, 3), [(1, 0), (-1, 2)]),
    ],
)
@pytest.mark.parametrize("n_filters", [2, 20])
def test_a_convolution_by_patches_is_xlas(kernel_sides, strides, padding, n_filters, monkeypatch):
    monkeypatch.setattr(convolution, "_ELEMENTS_IN_CACHE", 75 * n_filters)  # Not all images.
    random = np.random.default_rng(0)
    sizes = [(6, 9, 7, 3), (*kernel_sides, 3, n_filters)]
    operands = tuple(random.normal(size=size).astype(np.float32) for size in sizes)

    def results(function, *more):
        def loss(operands):
            return jnp.sin(function(*operands, strides, padding, *more)).sum()

        both = jax.jit(lambda: jax.jvp(jax.value_and_grad(loss), [operands], [operands]))()
        return jax.tree.leaves(both)

    plain = results(jax.lax.conv_general_dilated, None, None, ("NHWC", "HWIO", "NHWC"))
    for ours, expected in zip(results(convolution.by_patches), plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * np.abs(expected).max())
