"""Networks that give a value for each of a few discrete actions."""

from collections.abc import Sequence

import gin
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Flag, Positive, Size, checked
from trax_rl_ext.layers.frame import running_frame
from trax_rl_ext.models.building import LayerSource
from trax_rl_ext.models.heads import dense_head, trunk
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


@gin.configurable
@checked
def Quality(
    body: LayerSource | None = None,
    normalizer: LayerSource | None = None,
    batch_axes: Count | None = None,
    mode: str = "train",
    n_actions: Size = 2,
    head_init_range: Positive | None = None,
    dueling: Flag = False,
) -> tl.Layer:
    """Maps observations to Q-values, [B, T, n_actions]. The other arguments are `Policy`'s.

    With `dueling`, the head gives V and A, and Q = V + A − mean A (Wang et al. 2016).
    """
    head = dense_head(n_actions + dueling, head_init_range, None)
    head = tl.Serial(head, _Dueling(), name="Head") if dueling else head
    return tl.Serial(trunk("Quality", normalizer, body, batch_axes, mode), head, name="Quality")


@shipped
def _Dueling() -> tl.Layer:
    def combine(outputs: Array) -> Array:
        values, advantages = jnp.split(outputs, [1], axis=-1)
        return values + advantages - advantages.mean(axis=-1, keepdims=True)

    return tl.Fn("Dueling", combine)


@shipped
def ByAction(n_actions: int, dueling: bool = False) -> tl.Layer:
    """Maps [..., n_actions·n] to [..., n_actions, n]. With `dueling`, n more come first, as V."""

    def split(outputs: Array) -> Array:
        each = outputs.reshape(*outputs.shape[:-1], n_actions + dueling, -1)
        if not dueling:
            return each
        values, advantages = jnp.split(each, [1], axis=-2)
        return values + advantages - advantages.mean(axis=-2, keepdims=True)

    return tl.Fn("ByAction", split)


@shipped
class QHeads(tl.Layer):
    """Maps features to the mean of several heads' Q-values.

    It exposes its input as "features", and its heads' outputs as "q_values" and "log_variances",
    each [B, T, heads, actions]. Any "predictions" that the heads expose are stacked likewise.
    """

    def __init__(self, heads: Sequence[tl.Layer], variance_heads: Sequence[tl.Layer] = ()) -> None:
        super().__init__()
        self._sublayers = [*heads, *variance_heads]
        self._n_heads = len(heads)

    def forward(self, inputs: Array) -> Array:
        self.expose("features", inputs)
        exposed, outputs, predictions = running_frame().exposed, [], []
        for head in self.sublayers:
            outputs.append(head(inputs))
            predictions += [exposed.pop("predictions")] if "predictions" in exposed else []
        if predictions:
            self.expose("predictions", jnp.stack(predictions, axis=2))
        q_values = jnp.stack(outputs[: self._n_heads], axis=-2)
        self.expose("q_values", q_values)
        if log_variances := outputs[self._n_heads :]:
            self.expose("log_variances", jnp.stack(log_variances, axis=-2))
        return q_values.mean(axis=-2)
