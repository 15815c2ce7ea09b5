import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.layers.quick_tanh import tanh

# Only a compiled whole fuses its multiplications and additions, which rounds differently.
BOTH_WAYS = pytest.mark.parametrize("level", [0, 2])


def compiled(x, level):
    options = {"xla_backend_optimization_level": level}
    return np.asarray(jax.jit(tanh, compiler_options=options)(x[:, None]))[:, 0]


@BOTH_WAYS
def test_it_is_exact_to_within_rounding_at_every_scale(level):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 10_000), np.linspace(0, 10, 100_000)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    np.testing.assert_allclose(compiled(x, level), np.tanh(x.astype(np.float64)), rtol=4e-7)


@BOTH_WAYS
def test_no_number_near_saturation_leads_beyond_one(level):
    first, last = np.float32([7, 8.01]).view(np.int32)
    assert compiled(np.arange(first, last, dtype=np.int32).view(np.float32), level).max() <= 1


def test_its_first_two_derivatives_follow_the_formulas():
    x = np.linspace(-10, 10, 200, dtype=np.float32).reshape(-1, 2)
    slope = jax.grad(lambda x: tanh(x).sum())
    curvature = jax.grad(lambda x: slope(x).sum())
    exact = np.cosh(x.astype(np.float64)) ** -2
    np.testing.assert_allclose(jax.jit(slope)(x), exact, atol=1e-6)
    np.testing.assert_allclose(jax.jit(curvature)(x), -2 * np.tanh(x) * exact, atol=2e-6)


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1, 4), "float32"), ((3, 4), "bfloat16")])
def test_one_row_and_other_precisions_keep_the_plain_operation(shape, dtype):
    (equation,) = jax.make_jaxpr(tanh)(jnp.zeros(shape, dtype)).eqns
    assert equation.primitive.name == "tanh"
