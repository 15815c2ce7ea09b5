"""Runs networks on many steps in pieces, so that their activations take a bounded memory.

Each function traces its work once, and looks at the largest array that this would make. If that
is small, the program is the same as without it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core.field_inputs import seen_by
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.layers.frame import Collection, Mode
from trax_rl_ext.layers.network import Result
from trax_rl_ext.shapes import Array, Tree

LARGEST_ARRAY = 2**25
"""In bytes, on a CPU. A pass holds up to a dozen such arrays."""
MOST_STEPS_UNCHECKED = 4096
"""In a batch. Looking at a pass that is differentiated slows its tracing."""
_ROOM_ON_ACCELERATOR = 16
_FINER_WITHOUT_GRADIENT = 8
"""Pieces that stay in a CPU's cache are quicker, unless a gradient has to compute them again."""
_SHORT_PIECE = 32
"""Steps of each row. Short pieces skip more padding, and long ones suit a model with memory."""


def over_steps(
    network: tl.Network,
    variables: tl.Variables,
    inputs: Tree,
    steps: tl.Steps,
    *,
    mode: Mode = "eval",
    key: Array | None = None,
    pick: Callable[[Result], Tree] = lambda result: result.outputs,
    n_copies: int = 1,
) -> tuple[Tree, Collection]:
    """Returns (`pick` of the result, the layers' new state), without a gradient.

    Inputs and what is picked are [B, T, ...]. Pieces that are only padding are skipped, and give
    zeros. A caller that maps this with `vmap` says over how many copies.
    """

    def apply(state: Collection, memory: Tree, inputs: Tree, steps: tl.Steps) -> Tree:
        here = variables._replace(state=state, memory=memory)
        result = network.apply(here, inputs, key, mode, steps)
        return pick(result), result.variables.state, {**memory, **result.variables.memory}

    whole = jax.jit(lambda *arguments: apply(*arguments)[:2], inline=True)
    arguments = variables.state, variables.memory, inputs, steps
    traced = whole.trace(*arguments)
    finer = _FINER_WITHOUT_GRADIENT if jax.default_backend() == "cpu" else 1
    if (n_pieces := _n_pieces(traced, n_copies * finer)) == 1:
        return whole(*arguments)

    n_rows, n_steps = steps.mask.shape
    most = max(n_rows * n_steps // n_pieces, 1)
    length = _even(n_steps, max(most // n_rows, min(most, _SHORT_PIECE)))
    width = _even(n_rows, most // length)

    def of_rows(group: Array, carry: Tree) -> Tree:
        rows = group * width + jnp.arange(width)

        def is_real(start: Array) -> Array:
            # Padding only follows a row's last real step.
            return (start < n_steps) & steps.mask[rows, start].any()

        def next_piece(carry: Tree) -> Tree:
            start, memory, picked, state = carry
            place = rows[:, None], (start + jnp.arange(length))[None]
            piece, (mask, starts) = shapes.index((inputs, steps), place)
            mask &= (place[0] < n_rows) & (place[1] < n_steps)
            new, state, memory = apply(state, memory, piece, tl.Steps(mask, starts))
            picked = jax.tree.map(
                lambda x, y: x.at[place].set(y, mode="drop", unique_indices=True), picked, new
            )
            return start + length, memory, picked, state

        first = (jnp.int32(0), shapes.index(dict(variables.memory), rows), *carry)
        return jax.lax.while_loop(lambda carry: is_real(carry[0]), next_piece, first)[2:]

    inputs, steps, variables = jax.tree.map(jnp.asarray, (inputs, steps, variables))
    blank = shapes.zeros(traced.out_info[0]), variables.state
    return jax.lax.fori_loop(0, math.ceil(n_rows / width), of_rows, blank)


def runner(
    variables: tl.Variables,
    observations: Tree,
    steps: tl.Steps,
    n_copies: int = 1,
    exposes: bool = False,
    extras: Mapping[str, Tree] | None = None,
) -> Callable[..., Result]:
    """Returns the function from (a network, more inputs) to its outputs by `over_steps`.

    What the layers expose is left out unless it `exposes`, since that can be far larger. `extras`
    are the further fields that a network may read.
    """
    fields = {**(extras or {}), "observations": observations}

    def pick(result: Result) -> Tree:
        return result.outputs, result.exposed if exposes else {}

    def run(network: tl.Network, *more: Array) -> Result:
        inputs = from_stack((seen_by(network, fields.get), *more))
        picked, _ = over_steps(network, variables, inputs, steps, pick=pick, n_copies=n_copies)
        return Result(picked[0], variables, picked[1])

    return run


def over_batch(
    network: tl.Network,
    variables: tl.Variables,
    inputs: Tree,
    key: Array,
    mode: Mode,
    steps: tl.Steps,
) -> Result:
    """Like `network.apply`, for a batch as large as an epoch. Its gradient is in pieces too.

    A network that updates its state from the batch, as `BatchNorm` does, needs it whole.
    """
    if steps.mask.size <= MOST_STEPS_UNCHECKED:
        return network.apply(variables, inputs, key, mode, steps)

    def apply(key: Array, memory: Tree, inputs: Tree, steps: tl.Steps) -> Tree:
        outputs, new, exposed = network.apply(
            variables._replace(memory=memory), inputs, key, mode, steps
        )
        changed = {path: x for path, x in new.state.items() if x is not variables.state[path]}
        return (outputs, new.memory, exposed), changed

    whole, rows = jax.jit(apply, inline=True), (variables.memory, inputs, steps)
    traced, n_rows = whole.trace(key, *rows), len(steps.mask)
    n_pieces = _n_pieces(traced)
    by_rows, changed = traced.out_info
    if n_pieces == 1 or changed or any(x.shape[:1] != (n_rows,) for x in jax.tree.leaves(by_rows)):
        by_rows, changed = whole(key, *rows)
    else:
        by_rows = _in_groups(
            lambda index, rows: apply(jax.random.fold_in(key, index), *rows)[0], rows, n_pieces
        )
    outputs, memory, exposed = by_rows
    return Result(
        outputs, variables._replace(state=variables.state | changed, memory=memory), exposed
    )


def over_tasks(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Like `jax.vmap(function)(*arguments)`, for a few at a time. So is its gradient."""
    whole = jax.jit(jax.vmap(function), inline=True)
    if (n_pieces := _n_pieces(whole.trace(*arguments))) == 1:
        return whole(*arguments)
    return _in_groups(lambda _, some: jax.vmap(function)(*some), arguments, n_pieces)


def _in_groups(function: Callable[[Array, Tree], Tree], rows: Tree, n_groups: int) -> Tree:
    """Maps `function(index, some rows)`. A gradient computes each group's activations again."""
    n_rows = shapes.n_rows(rows)
    width = _even(n_rows, n_rows // n_groups)
    n_groups = math.ceil(n_rows / width)
    # The last group is filled with real rows, since zeros might give a gradient that is NaN.
    order = jnp.arange(n_groups * width).reshape(n_groups, width) % n_rows
    groups = jnp.arange(n_groups), jax.tree.map(lambda x: jnp.asarray(x)[order], rows)
    stacked = jax.lax.map(jax.checkpoint(lambda x: function(*x), prevent_cse=False), groups)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:n_rows], stacked)


def _n_pieces(traced: jax.stages.Traced, n_copies: int = 1) -> int:
    room = LARGEST_ARRAY * (1 if jax.default_backend() == "cpu" else _ROOM_ON_ACCELERATOR)
    return max(math.ceil(n_copies * max(_sizes(traced.jaxpr), default=0) / room), 1)


def _sizes(program: Any) -> Iterator[int]:
    """Yields the bytes of each array that the program's results need."""
    jaxpr = getattr(program, "jaxpr", program)
    needed = set(map(id, jaxpr.outvars))
    for equation in reversed(jaxpr.eqns):
        if needed.intersection(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            yield from (shapes.n_bytes(x.aval) for x in equation.outvars)
            for inner in jax.tree.leaves(list(equation.params.values())):
                if hasattr(inner, "eqns"):
                    yield from _sizes(inner)


def _even(n: int, most: int) -> int:
    """Returns the size of the fewest equal parts that have at most `most` each, or one."""
    return math.ceil(n / math.ceil(n / max(most, 1)))
