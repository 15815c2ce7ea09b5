"""Each of JAX's primitives that an export to ONNX offers gives what JAX gives, row by row."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Tuple
from jax import lax

from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows.exports import flattening, onnx_file
from trax_rl_ext.workflows.exports.interface import Interface
from trax_rl_ext.workflows.exports.onnx_rewrites import REWRITES
from trax_rl_ext.workflows.exports.onnx_rules import RULES
from trax_rl_ext.workflows.exports.program import Program

RANDOM = np.random.default_rng(0)
# As many rows as columns, so that a batch axis in the wrong place raises no error but shows.
MATRICES = np.float32(RANDOM.normal(size=(4, 3, 4)))
INDICES = np.int32([[0, 2], [1, 0], [-1, 7], [2, -9]])
TABLE = np.float32(RANDOM.normal(size=(4, 5)))
KERNEL = np.float32(RANDOM.normal(size=(2, 2, 1, 4)))


def each(names, *operands):
    return [getattr(lax, name)(*operands) for name in names.split()]


def convolutions(x, i):
    images, layouts = jnp.stack([x, x * x], -1)[None], ("NHWC", "HWIO", "NHWC")

    def convolve(strides, padding, spread=None, dilation=None):
        return lax.conv_general_dilated(
            jnp.vstack([images, -images]), KERNEL, strides, padding, spread, dilation, layouts, 2
        )

    return [
        convolve((2, 1), [(0, 1), (2, 0)]),
        convolve((1, 1), "VALID", dilation=(1, 2)),
        convolve((1, 2), [(1, -1), (0, 1)], spread=(2, 1)),
    ]


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, change: (change,))

CASES = {
    "unary": lambda x, i: [
        *each("abs asinh atan cbrt ceil cos cosh erf erfc exp exp2 floor logistic", x),
        *each("neg sign sin sinh square tan tanh", x),
        *each("acos asin atanh", x / 4),
        *each("acosh log rsqrt sqrt", 1 + abs(x)),
        lax.is_finite(jnp.log(jnp.floor(x))),
    ],
    "near_zero": lambda x, i: [
        f(abs(x) * size) / size for f in (jnp.log1p, jnp.expm1) for size in (1e-9, -0.015, 1)
    ],
    "binary": lambda x, i: [
        *each("add atan2 div max min mul rem sub", x, x[::-1, ::-1]),
        *each("add div eq ge gt le lt max ne rem", i, i[0] * i[0] + 1),
        *[x**3, x**-2, x**0, abs(x) ** x, lax.clamp(-0.5, x, x[0, 0]), x * x[0, 0], i // -2],
    ],
    "rounding": lambda x, i: [lax.round(i / 2), jnp.round(i / 2), lax.round(x), x.astype(int)],
    "logic": lambda x, i: [
        *each("bitwise_and bitwise_or bitwise_xor eq ne", x > 0, x < 1),
        *[i & 5, i | 5, i ^ 5, ~i, jnp.where(x > 0, x > 1, x < -1), (x > 0).all(0), (x > 1).any(1)],
        lax.select_n(abs(i[0]), x, 2 * x, -x),
    ],
    "narrow_types": lambda x, i: [
        (i.astype(np.uint8) * 100).astype(float),
        (i.astype(np.int8) * 100).max(),
        x.astype(jnp.bfloat16).astype(float),
        x.astype(np.float16),
        i.astype(np.uint32) - 1,
    ],
    "reductions": lambda x, i: [
        *[x.sum(0), x.prod(), x.max(1), x.min((0, 1)), i.sum(), lax.reduce_sum(x, ())],
        *[x.argmax(0), x.argmin(1), (x > 0).argmax(1), jnp.round(x).argmax(1)],
    ],
    "running": lambda x, i: [*each("cummax cummin cumprod cumsum", x, 1), lax.cumsum(x, 0, True)],
    "moves": lambda x, i: [
        *[x.T, x[1:, ::2], x[::-1], jnp.tile(x, (2, 3)), lax.reshape(x, (2, 6), (1, 0))],
        *[*jnp.split(x, [1], 1), *jnp.unstack(x, axis=1), jnp.stack([x[0], TABLE[:, 0]], 1)],
        *[jnp.hstack([x[:, :0], x]), lax.broadcast_in_dim(x, (3, 2, 4), (0, 2)), x[:, 1], TABLE],
        TABLE[0, 0],
        lax.pad(x, x[0, 0], [(1, -1, 2), (-1, 2, 0)]),
    ],
    "gathers": lambda x, i: [
        *[x[i], x[:, i], x[i, i], jnp.asarray(TABLE)[i], x[:, np.array([3, 0])]],
        *[jnp.take(x, i, 1, fill_value=7), jnp.take_along_axis(x, abs(i)[None].repeat(3, 0), 1)],
        *[lax.dynamic_slice(x, i, (2, 2)), jax.vmap(jnp.roll)(x[:2], i)],
    ],
    "scatters": lambda x, i: [
        *[x.at[i].set(x[:2] * 2), x.at[:, 1].set(5), jnp.asarray(TABLE).at[i, 0].add(x[0, :2])],
        *[x.at[i // 3].add(1), x.at[i].max(0), x.at[i].min(0), x.at[i].mul(3, mode="clip")],
        lax.dynamic_update_slice(x, -x[:2, :2], i),
    ],
    "products": lambda x, i: [
        *[x @ TABLE, TABLE.T @ x.T, x @ x.T, x[0] @ x[1], x @ TABLE[:, 0], i @ i],
        *[jnp.einsum("ab,bc->bac", x, TABLE), jnp.einsum("ab,ab->b", x, -x)],
    ],
    "convolutions": convolutions,
    "windows": lambda x, i: [
        lax.reduce_window(x, -jnp.inf, lax.max, (2, 3), (1, 2), "SAME"),
        lax.reduce_window(x, jnp.inf, lax.min, (2, 2), (1, 1), "VALID", None, (1, 2)),
        lax.reduce_window(x, 0.0, lax.add, (2, 2), (2, 1), [(1, 1), (0, 1)], (2, 1)),
        lax.reduce_window(-abs(i), np.int32(-(2**31)), lax.max, (2,), (1,), "SAME"),
    ],
    "control_flow": lambda x, i: [
        *lax.scan(lambda total, row: (total / 2 + row, total), x[0], x, reverse=True),
        lax.fori_loop(0, 3, lambda step, y: y * step + x, x),
        lax.switch(i[0], [jnp.sin, jnp.cos, jnp.tanh], x),
        *[jax.checkpoint(jnp.sin)(x), doubled(x), lax.stop_gradient(x)],
        jax.grad(lambda y: (y * jnp.sin(y)).sum())(x),
    ],
    "constants": lambda x, i: [
        x * jnp.exp(1j * jnp.asarray(TABLE[:3, :4])).imag,
        x + jnp.sort(jax.random.normal(jax.random.key(0), x.shape)),
    ],
}


def traced(function):
    return jax.make_jaxpr(function)(MATRICES[0], INDICES[0])


def write(function, path):
    def space(arrays):
        return Tuple([Box(0, 1, x.shape, x.dtype.type) for x in arrays])

    jaxpr = traced(function)
    interface = Interface(space(jaxpr.in_avals), space(jaxpr.out_avals), (), reads_starts=False)
    onnx_file.write(Program(interface, jaxpr), path)


@pytest.mark.parametrize("name", CASES)
def test_onnxruntime_computes_what_jax_does(name, tmp_path):
    write(CASES[name], tmp_path / "case.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "case.onnx")
    outputs = session.run(None, {"observation_0": MATRICES, "observation_1": INDICES})
    # Compiled as a whole, a detour through a narrow type may be left out.
    function = CASES[name] if name == "narrow_types" else jax.jit(CASES[name])
    rows = map(function, jnp.asarray(MATRICES), jnp.asarray(INDICES))
    for index, (output, *expected) in enumerate(zip(outputs, *rows, strict=True)):
        np.testing.assert_allclose(
            output, np.array(expected), 1e-5, 1e-6, err_msg=f"output {index}", strict=True
        )


def test_the_cases_use_every_rule_and_rewrite():
    used = {x.primitive.name for f in CASES.values() for x in flattening.flatten(traced(f)).eqns}
    assert (RULES.keys() | REWRITES.keys()) - used == set()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, i: [jnp.sort(x)], "JAX's 'sort'"),
        (lambda x, i: [jnp.exp(1j * x).real], "complex numbers"),
        (lambda x, i: [lax.while_loop(lambda y: y < 9, lambda y: y + 1, i[0])], "JAX's 'while'"),
        (lambda x, i: [jnp.convolve(x[0], x[1])], "a kernel that depends on the observation"),
    ],
)
def test_what_onnx_cannot_express_is_refused_with_its_line(function, cause, tmp_path):
    place = f"test_export_primitives.py:{function.__code__.co_firstlineno}"
    with pytest.raises(UsageError, match=f"{cause} at .*{place}.*--format=saved_model"):
        write(function, tmp_path / "case.onnx")
