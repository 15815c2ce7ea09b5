"""The two layers that honour an action mask: one before a model, and one after it."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext.distributions.categorical import FORBIDDEN
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.spaces import MASK


@shipped
class ReadMask(tl.Layer):
    """Exposes the flags in stored observations, and passes on the environment's own.

    A choice with no allowed option, as in a final state or in padding, is left free.
    """

    def __init__(self, sizes: Sequence[int], is_apart: bool) -> None:
        super().__init__()
        self._sizes = list(sizes)
        self._is_apart = is_apart

    def forward(self, inputs: Tree) -> Tree:
        parts = [x.reshape(*x.shape[:2], -1) != 0 for x in jax.tree.leaves(inputs[MASK])]
        flags = jnp.concatenate(parts, axis=-1)
        ends = np.repeat(np.cumsum(self._sizes), self._sizes)
        counts = jnp.cumulative_sum(flags, axis=-1, dtype=int, include_initial=True)
        has_none = counts[..., ends] == counts[..., ends - np.repeat(self._sizes, self._sizes)]
        self.expose(MASK, flags | has_none)
        return inputs["observation"] if self._is_apart else inputs


@shipped
class ForbidActions(tl.Layer):
    """Sets the first inputs to `FORBIDDEN`, each unless all its row of `flags` is allowed."""

    def __init__(self, flags: np.ndarray) -> None:
        super().__init__()
        self._flags = flags

    def forward(self, inputs: Array) -> Array:
        if (mask := self.exposed(MASK)) is None:  # A probe runs the layers after the encoder.
            return inputs
        logits, rest = jnp.split(inputs, [len(self._flags)], axis=-1)
        logits = jnp.where(mask[..., self._flags].all(axis=-1), logits, FORBIDDEN)
        return jnp.concatenate([logits, rest], axis=-1)
