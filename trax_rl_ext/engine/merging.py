"""Makes one program of several that differ only in their numbers, so that a sweep compiles once.

Each point of a sweep is built and traced as it would be alone, with plain Python numbers. So this
serves any setting and any layer of the user's, and a number that decides a shape or a branch shows
as a different outline.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from trax_rl_ext.engine.jaxprs import CALLS, scan_counts
from trax_rl_ext.shapes import Array

_CONTROL = ("scan", "while", "cond")


def outline(program: core.ClosedJaxpr, with_numbers: bool = False) -> Hashable:
    """Returns what programs must have in common to be merged."""
    jaxpr, numbering = program.jaxpr, dict[Any, int]()

    def of_number(value: Any) -> Hashable:
        is_fixed = with_numbers or not _is_plain(value)
        return (jax.typeof(value), _bytes(value) if is_fixed else None)

    def of_atom(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return of_number(atom.val)
        return numbering.setdefault(atom, len(numbering)), atom.aval

    def of_parameter(value: Any, with_numbers: bool) -> Hashable:
        if isinstance(value, core.Jaxpr):
            value = core.ClosedJaxpr(value, ())
        if isinstance(value, core.ClosedJaxpr):
            return outline(value, with_numbers)
        if isinstance(value, tuple | list):
            return tuple(of_parameter(item, with_numbers) for item in value)
        return value

    def of_equation(equation: core.JaxprEqn) -> Hashable:
        name, parameters = equation.primitive.name, equation.params
        values = [parameters[CALLS[name]]] if name in CALLS else list(parameters.values())
        is_opened = name in CALLS or name in _CONTROL
        atoms = tuple(map(of_atom, [*equation.invars, *equation.outvars]))
        return name, atoms, of_parameter(values, with_numbers or not is_opened)

    return (
        tuple(map(of_number, program.consts)),
        tuple(map(of_atom, [*jaxpr.constvars, *jaxpr.invars])),
        tuple(map(of_equation, jaxpr.eqns)),
        tuple(map(of_atom, jaxpr.outvars)),
    )


def run_merged(programs: Sequence[core.ClosedJaxpr], index: Array, *inputs: Array) -> list[Array]:
    """Returns the outputs of `programs[index]`, where all have one outline. `index` may be traced.

    It walks through all at once, and looks each number that differs up in a table.
    """

    def pick(numbers: Sequence[Any]) -> Any:
        if all(_bytes(number) == _bytes(numbers[0]) for number in numbers[1:]):
            return numbers[0]
        return jnp.asarray(np.array(numbers, jax.typeof(numbers[0]).dtype))[index]

    def read(atoms: Sequence[Any]) -> Any:
        is_literal = isinstance(atoms[0], core.Literal)
        return pick([atom.val for atom in atoms]) if is_literal else values[atoms[0]]

    jaxprs = [program.jaxpr for program in programs]
    constants = map(pick, zip(*(program.consts for program in programs), strict=True))
    values = dict(zip(jaxprs[0].constvars + jaxprs[0].invars, [*constants, *inputs], strict=True))
    for equations in zip(*(jaxpr.eqns for jaxpr in jaxprs), strict=True):
        operands = [read(atoms) for atoms in zip(*(x.invars for x in equations), strict=True)]
        values.update(zip(equations[0].outvars, _apply(equations, index, operands), strict=True))
    return [read(atoms) for atoms in zip(*(jaxpr.outvars for jaxpr in jaxprs), strict=True)]


def _apply(equations: Sequence[core.JaxprEqn], index: Array, operands: list[Any]) -> Sequence[Any]:
    primitive, parameters = equations[0].primitive, equations[0].params

    def function(programs: Sequence[core.ClosedJaxpr], *bound: Any) -> Callable[..., list[Array]]:
        return lambda *inputs: run_merged(programs, index, *bound, *inputs)

    def inner(name: str) -> list[Any]:
        return [equation.params[name] for equation in equations]

    if primitive.name in CALLS:
        return function(inner(CALLS[primitive.name]))(*operands)
    if primitive.name == "cond":
        branches = [function(programs) for programs in zip(*inner("branches"), strict=True)]
        return jax.lax.switch(operands[0], branches, *operands[1:])
    if primitive.name == "while":
        middle = parameters["cond_nconsts"]
        end = middle + parameters["body_nconsts"]
        goes_on = function(inner("cond_jaxpr"), *operands[:middle])
        body = function(inner("body_jaxpr"), *operands[middle:end])
        return jax.lax.while_loop(lambda x: goes_on(*x)[0], lambda x: body(*x), operands[end:])
    if primitive.name == "scan":
        start, n_carried = scan_counts(parameters)
        body = function(inner("jaxpr"), *operands[:start])

        def step(carried: list[Array], sliced: list[Array]) -> tuple[list[Array], list[Array]]:
            outputs = body(*carried, *sliced)
            return outputs[:n_carried], outputs[n_carried:]

        first, sequences = operands[start : start + n_carried], operands[start + n_carried :]
        options = {name: parameters[name] for name in ("length", "reverse", "unroll")}
        last, stacked = jax.lax.scan(step, first, sequences, **options)
        return [*last, *stacked]
    outputs = primitive.bind(*operands, **primitive.get_bind_params(parameters))
    return outputs if primitive.multiple_results else [outputs]


def _is_plain(value: Any) -> bool:
    return not jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)


def _bytes(value: Any) -> bytes:
    return np.asarray(value if _is_plain(value) else jax.random.key_data(value)).tobytes()
