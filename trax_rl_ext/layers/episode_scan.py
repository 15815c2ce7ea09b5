"""An associative scan that starts afresh with each episode."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from trax_rl_ext import shapes
from trax_rl_ext.shapes import Array, Tree

Operator = Callable[[Tree, Tree], Tree]
"""Maps (earlier, later) to one element. It is associative, and keeps two leading axes apart."""

# A CPU has too few cores to gain from a deep tree, and compiles each of its levels apart.
_CPU_BLOCK_LENGTH = 128


def scan_episodes(
    operator: Operator,
    identity: Tree,
    elements: Tree,
    starts: Array,
    block_length: int | None = None,
) -> Tree:
    """Returns e_s • ... • e_t for each step t of [B, T, ...], where s is its episode's first step.

    Pairing each element with its flag keeps the operator associative, so a row may hold any number
    of episodes. What precedes a start is selected out, so no gradient reaches it either.

    The leaves of the scan's tree are blocks of `block_length` steps, which are folded side by side.
    By default that is 128 on a CPU, and otherwise 1.

    >>> starts = jnp.array([[True, False, False, True, False]])
    >>> scan_episodes(jnp.add, 0, jnp.ones((1, 5)), starts).tolist()
    [[1.0, 2.0, 3.0, 1.0, 2.0]]
    """

    def blank(like: Tree) -> Tree:
        return jax.tree.map(lambda x, unit: jnp.full(x.shape, unit, x.dtype), like, identity)

    def resetting(earlier: Tree, later: Tree) -> Tree:
        kept = shapes.select(later[1], blank(earlier[0]), earlier[0])
        return operator(kept, later[0]), earlier[1] | later[1]

    n_rows, n_steps = starts.shape
    block_length = block_length or (_CPU_BLOCK_LENGTH if jax.default_backend() == "cpu" else 1)
    length = min(block_length, n_steps)
    if length == 1 or n_steps == 2:  # The second is acting: the memory, and one new element.
        return jax.lax.associative_scan(resetting, (elements, starts), axis=1)[0]

    def cut(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, -n_steps % length), *[(0, 0)] * (x.ndim - 2)])
        return jnp.moveaxis(x.reshape(n_rows, -1, length, *x.shape[2:]), 2, 0)

    def join(x: Array) -> Array:
        return jnp.moveaxis(x, 0, 2).reshape(n_rows, -1, *x.shape[3:])[:, :n_steps]

    blocks = jax.tree.map(cut, (elements, starts))
    first, flags = jax.tree.map(lambda x: x[0], blocks)
    nothing = (blank(first), jnp.zeros_like(flags))
    totals, states = jax.lax.scan(lambda h, x: (resetting(h, x),) * 2, nothing, blocks)
    if length < n_steps:
        shifted = jax.tree.map(lambda e, x: jnp.hstack([e[:, :1], x[:, :-1]]), nothing, totals)
        before = jax.lax.associative_scan(resetting, shifted, axis=1)
        states = jax.vmap(resetting, (None, 0))(before, states)
    return jax.tree.map(join, states[0])
