"""Shuffling without sorting, which XLA does slowly on a CPU."""

import jax
import jax.numpy as jnp

from trax_rl_ext.shapes import Array

_N_ROUNDS = 3


@jax.jit(static_argnames="n_draws")
def shuffled_passes(key: Array, n_items: Array, n_draws: int) -> Array:
    """Returns `n_draws` indices: all of range(n_items) in random order, then again in another.

    `n_items` may be traced. Each pass is a Feistel permutation of a grid just large enough for
    the items; an index that lands beyond them is permuted again (Black and Rogaway 2002).
    """
    n = jnp.maximum(n_items, 1).astype(jnp.uint32)
    width = jnp.ceil(jnp.sqrt(n)).astype(jnp.uint32)
    height = (n + width - 1) // width
    passes, positions = jnp.divmod(jnp.arange(n_draws, dtype=jnp.uint32), n)
    salts = _mix(passes[None, None] ^ jax.random.bits(key, (_N_ROUNDS, 2, 1), jnp.uint32))

    def permute(indices: Array) -> Array:
        row, column = jnp.divmod(indices, width)
        for row_salt, column_salt in salts:
            row = _turned(row, _mix(column + row_salt), height)
            column = _turned(column, _mix(row + column_salt), width)
        return row * width + column

    def walk(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        indices, is_pending = carry
        indices = jnp.where(is_pending, permute(indices), indices)
        return indices, indices >= n

    start = (positions, jnp.ones(n_draws, bool))
    return jax.lax.while_loop(lambda carry: carry[1].any(), walk, start)[0].astype(jnp.int32)


def _turned(place: Array, distance: Array, size: Array) -> Array:
    """Returns (place + distance) mod size, for a place below the size, with one division."""
    total = place + jax.lax.rem(distance, size)
    return jnp.minimum(total, total - size)  # Unsigned, so a negative difference is huge.


def _mix(x: Array) -> Array:
    """Spreads every bit of `x` over the result, with the constants of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * jnp.uint32(factor)
    return x ^ (x >> 16)
