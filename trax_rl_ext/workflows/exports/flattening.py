"""Turns a traced function into a straight list of primitives that all depend on its inputs.

Calls are inlined, scans unrolled and branches selected. What depends on weights alone is computed
now, which is how the complex numbers of FFM, LRU and S5 stay out of an export.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, source_info_util

from trax_rl_ext.workflows.exports.jaxprs import CALLS, scan_counts

Rewrites = Mapping[str, Callable[..., Any]]
"""By a primitive's name, a JAX function of its operands and parameters that takes its place.

A rewrite may use its own primitive, which then stays.
"""

_CALLS = CALLS | {"remat2": "jaxpr"}
# These guide the compiler or the gradient, and change no value.
_HINTS = {
    "copy",
    "device_put",
    "name",
    "optimization_barrier",
    "sharding_constraint",
    "stop_gradient",
}


def flatten(traced: core.ClosedJaxpr, rewrites: Rewrites | None = None) -> core.ClosedJaxpr:
    """Returns the same function, without what no output needs, such as debugging callbacks."""
    flat = jax.make_jaxpr(lambda *inputs: _run(traced, inputs, rewrites or {}))(*traced.in_avals)
    jaxpr = flat.jaxpr.replace(eqns=_needed_equations(flat.jaxpr))
    return core.ClosedJaxpr(jaxpr, flat.consts)


def origin(equation: core.JaxprEqn) -> str:
    """Returns the line of Python that an equation came from, for messages."""
    return source_info_util.summarize(equation.source_info)


def _needed_equations(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    needed, equations = {x for x in jaxpr.outvars if isinstance(x, core.Var)}, []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(equation.outvars):
            needed.update(x for x in equation.invars if isinstance(x, core.Var))
            equations.append(equation)
    return equations[::-1]


def _run(
    traced: core.ClosedJaxpr | core.Jaxpr, inputs: Sequence[Any], rewrites: Rewrites
) -> list[Any]:
    jaxpr, constants = (
        (traced.jaxpr, traced.consts) if isinstance(traced, core.ClosedJaxpr) else (traced, [])
    )
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> Any:
        is_literal = isinstance(atom, core.Literal)
        return np.asarray(atom.val, atom.aval.dtype) if is_literal else values[atom]

    for equation in _needed_equations(jaxpr):
        # Within a compiled function of JAX's own, only the call around it has a user's line.
        source = equation.source_info if origin(equation) else source_info_util.current()
        with source_info_util.user_context(source.traceback):
            results = _apply(equation, [read(x) for x in equation.invars], rewrites)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(x) for x in jaxpr.outvars]


def _apply(equation: core.JaxprEqn, operands: list[Any], rewrites: Rewrites) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name in _HINTS:
        return operands
    if name in _CALLS:
        return _run(params[_CALLS[name]], operands, rewrites)
    if name in _CONTROL_FLOW:
        return _substitute(_CONTROL_FLOW[name], operands, params, rewrites)
    if not any(isinstance(x, jax.core.Tracer) and x.size for x in operands):
        with jax.ensure_compile_time_eval():
            return _bind(equation, [x if x.size else np.zeros(x.shape, x.dtype) for x in operands])
    if name in rewrites:
        others = {key: rewrite for key, rewrite in rewrites.items() if key != name}
        return _substitute(rewrites[name], operands, params, others)
    return _bind(equation, operands)


def _bind(equation: core.JaxprEqn, operands: list[Any]) -> Sequence[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _substitute(
    function: Callable[..., Any], operands: list[Any], params: Any, rewrites: Rewrites
) -> list[Any]:
    return _run(
        jax.make_jaxpr(functools.partial(function, **params))(*operands), operands, rewrites
    )


def _unrolled_scan(
    *operands: Any, jaxpr: core.ClosedJaxpr, length: int, reverse: bool, **params: Any
) -> list[Any]:
    n_constants, n_carried = scan_counts(params)
    n_whole = n_constants + n_carried
    constants, carry = operands[:n_constants], operands[n_constants:n_whole]
    outputs: list[Any] = [None] * length
    for time in range(length)[:: -1 if reverse else 1]:
        results = core.jaxpr_as_fun(jaxpr)(
            *constants, *carry, *(x[time] for x in operands[n_whole:])
        )
        carry, outputs[time] = results[:n_carried], results[n_carried:]
    return [*carry, *map(jnp.stack, zip(*outputs, strict=True))]


def _all_branches(
    index: Any, *operands: Any, branches: Sequence[core.ClosedJaxpr], **_: Any
) -> list[Any]:
    """The rows of a batch may take different ones."""
    results = [core.jaxpr_as_fun(branch)(*operands) for branch in branches]
    return [jax.lax.select_n(index, *cases) for cases in zip(*results, strict=True)]


_CONTROL_FLOW: Rewrites = {"cond": _all_branches, "scan": _unrolled_scan}
