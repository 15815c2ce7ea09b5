"""The parts of a Transformer decoder (Vaswani et al. 2017), on sequences [B, T, features]."""

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.checks import Fraction, Size, checked
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.core import Dense, Dropout
from trax_rl_ext.layers.frame import Mode, running_frame
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, ShapeDtype


@shipped
class PositionalEncoding(Layer):
    """Adds a trained vector to each position. Weights: [max_len, features], at first sinusoids."""

    @checked
    def __init__(self, max_len: Size = 2048, mode: Mode = "train") -> None:
        super().__init__()
        self._max_len = max_len

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        features = np.arange(input_signature.shape[-1])
        frequencies = 1e4 ** (-(features - features % 2) / len(features))
        angles = np.outer(np.arange(self._max_len), frequencies)
        self.weights = jnp.float32(np.where(features % 2, np.cos(angles), np.sin(angles)))

    def forward(self, inputs: Array) -> Array:
        _refuse_single_steps()
        if inputs.shape[1] > self._max_len:
            raise UsageError(f"its max_len is {self._max_len}. Raise it to {inputs.shape[1]}.")
        return inputs + self.weights[None, : inputs.shape[1]]


@shipped
class CausalAttention(Layer):
    """Attention with several heads, in which no position sees a later one.

    Weights: a Dense each for queries, keys, values and the output.
    """

    @checked
    def __init__(
        self, d_feature: Size, n_heads: Size = 1, dropout: Fraction = 0.0, mode: Mode = "train"
    ) -> None:
        if d_feature % n_heads:
            raise UsageError(
                f"{d_feature} features cannot be divided among {n_heads} heads of attention. Make "
                "the first a multiple of the second."
            )
        super().__init__(name=f"CausalAttention_{n_heads}")
        self._sublayers = [*(Dense(d_feature) for _ in range(4)), Dropout(dropout, mode=mode)]
        self._n_heads = n_heads

    def forward(self, inputs: Array) -> Array:
        _refuse_single_steps()
        *projections, output, dropout = self.sublayers
        n_rows, length = inputs.shape[:2]
        queries, keys, values = (
            project(inputs).reshape(n_rows, length, self._n_heads, -1) for project in projections
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", queries, keys) * queries.shape[-1] ** -0.5
        shares = jax.nn.softmax(scores, where=jnp.tri(length, dtype=bool)[None, None])
        mixed = jnp.einsum("bhqk,bkhd->bqhd", dropout(shares), values)
        return output(mixed.reshape(n_rows, length, -1))


def _refuse_single_steps() -> None:
    """Raises `UsageError` in a trainer's network, which acts on one step at a time."""
    if running_frame().steps is not None:
        raise UsageError(
            "it needs whole sequences, but a policy acts step by step. Wrap the layers around it "
            "in Window(layer, n_steps)."
        )
