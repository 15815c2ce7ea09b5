"""A Transformer as the body of a policy or a critic."""

from collections.abc import Sequence

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Fraction, Size, checked
from trax_rl_ext.layers.frame import Mode
from trax_rl_ext.models.building import LayerSource, build_layer


@gin.configurable
@checked
def TransformerDecoder(
    vocab_size: Size | None = None,
    d_model: Size = 512,
    d_ff: Size = 2048,
    n_layers: Count = 6,
    n_heads: Size = 8,
    max_len: Size = 2048,
    dropout: Fraction = 0.1,
    dropout_shared_axes: Sequence[int] | None = None,
    mode: Mode = "train",
    ff_activation: LayerSource = tl.Relu,
    window: Size = 16,
) -> tl.Layer:
    """Maps vectors [B, T, features], or integers [B, T], to [B, T, d_model].

    Args:
        vocab_size: how many integers there are, or None for vectors.
        d_model: the width between the blocks.
        d_ff: the width inside each block's feed-forward part.
        n_layers: the number of blocks, each of causal attention and that part, behind layer norms.
        n_heads: of the attention.
        max_len: how many positions have an encoding.
        dropout: the rate in training.
        dropout_shared_axes: along which values are dropped together.
        mode: "eval" turns dropout off for good.
        ff_activation: of the feed-forward parts.
        window: how many of an episode's last steps it sees in a trainer or policy.
    """

    def drop() -> tl.Layer:
        return tl.Dropout(dropout, dropout_shared_axes, mode)

    def block() -> list[tl.Layer]:
        activation = build_layer("TransformerDecoder.ff_activation", ff_activation)
        attend = tl.CausalAttention(d_model, n_heads, dropout, mode)
        feed_forward = [tl.Dense(d_ff), activation, drop(), tl.Dense(d_model)]
        return [tl.Residual(tl.LayerNorm(), part, drop()) for part in ([attend], feed_forward)]

    decoder = tl.Serial(
        tl.Dense(d_model) if vocab_size is None else tl.Embedding(vocab_size, d_model),
        drop(),
        tl.PositionalEncoding(max_len),
        [block() for _ in range(n_layers)],
        tl.LayerNorm(),
        name="TransformerDecoder",
    )
    return tl.Window(decoder, window)
