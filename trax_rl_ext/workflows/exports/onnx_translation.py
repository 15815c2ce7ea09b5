"""Translates a program for one row into an ONNX graph for a batch of any length."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows.exports.flattening import flatten, origin
from trax_rl_ext.workflows.exports.interface import Port
from trax_rl_ext.workflows.exports.onnx_graph import Graph, Value, carrier
from trax_rl_ext.workflows.exports.onnx_rewrites import REWRITES
from trax_rl_ext.workflows.exports.onnx_rules import MOVES, RULES


def translate(traced: core.ClosedJaxpr, inputs: Sequence[Port], outputs: Sequence[Port]) -> Graph:
    """Returns the graph, or raises `UsageError` with the line that ONNX cannot express."""
    with jax.enable_x64(True):
        flat = flatten(traced, REWRITES)
    graph, jaxpr = Graph(inputs[0].name), flat.jaxpr
    sources: dict[core.Var, Any] = dict(zip(jaxpr.constvars, flat.consts, strict=True))
    for variable, port in zip(jaxpr.invars, inputs, strict=True):
        sources[variable] = graph.cast(port.name, port.dtype, carrier(port.dtype))

    def read(atom: Any) -> Value:
        source = atom.val if isinstance(atom, core.Literal) else sources[atom]
        source = source if isinstance(source, str) else np.asarray(source, atom.aval.dtype)
        return Value(source, atom.aval.shape, atom.aval.dtype)

    for equation in flat.eqns:
        _check(equation)
        sources[equation.outvars[0]] = _apply(graph, equation, list(map(read, equation.invars)))
    for value, port in zip(map(read, jaxpr.outvars), outputs, strict=True):
        converted = graph.cast(graph.batched(value), carrier(value.dtype), port.dtype)
        graph.add_output(port.name, converted)
    return graph


def _check(equation: core.JaxprEqn) -> None:
    atoms: list[Any] = [*equation.invars, *equation.outvars]
    if any(jnp.issubdtype(atom.aval.dtype, jnp.complexfloating) for atom in atoms):
        raise _refusal(equation, "complex numbers", "Keep their real and imaginary parts apart")
    if equation.primitive.name not in RULES:
        raise _refusal(equation, f"JAX's {equation.primitive.name!r}")


def _apply(graph: Graph, equation: core.JaxprEqn, operands: list[Value]) -> str:
    name = equation.primitive.name
    result: Any = equation.outvars[0].aval
    try:
        source = RULES[name](graph, result, *operands, **equation.params)
    except NotImplementedError as error:
        raise _refusal(equation, f"JAX's {name!r} {error}") from None
    wide = carrier(result.dtype)
    if name in MOVES:
        return source
    # A narrow type rounds or wraps around, which its carrier would not.
    return graph.cast(graph.cast(source, wide, result.dtype), result.dtype, wide)


def _refusal(equation: core.JaxprEqn, what: str, fix: str = "Do without it") -> UsageError:
    return UsageError(
        f"The policy uses {what} at {origin(equation)}, which cannot be exported to ONNX. {fix}, "
        "or use --format=saved_model."
    )
