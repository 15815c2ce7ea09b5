"""Networks made of an optional normaliser, an optional body and a head.

Those are their top-level layers, which is what `n_shared_layers` counts. All take observations
[B, T, ...]. `mode` is passed on as in Trax. In a trainer, layers follow the mode of each call.
"""

import functools
from collections.abc import Callable

import gin
import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Factory, Flag, Positive, Size, checked
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.initializers import GLOROT_UNIFORM, Initializer
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


@shipped
class Body(tl.Layer):
    """Marks `layer` as a network's body: losses read its output as the field `features`."""

    def __init__(self, layer: tl.Layer) -> None:
        super().__init__(max(layer.n_in, 1))
        self._sublayers = [layer]

    def forward(self, inputs: Array) -> Array:
        features = self.sublayers[0](inputs)
        self.expose("features", features)
        return features


@gin.configurable(denylist=["policy_distribution"])
@checked
def Policy(
    policy_distribution: Distribution,
    body: LayerSource | None = None,
    normalizer: LayerSource | None = None,
    head_init_range: Positive | None = None,
    batch_axes: Count | None = None,
    mode: str = "train",
    head_initializer: Initializer | None = None,
) -> tl.Layer:
    """Maps observations to the distribution's inputs, [B, T, n_inputs].

    Args:
        policy_distribution: decides the size of the head.
        body: the layers before the head.
        normalizer: the layers before the body.
        head_init_range: draws the head's kernel uniformly within ± this.
        batch_axes: if given, the body sees one batch axis and then this many last axes.
        mode: in which the body and the normaliser are made.
        head_initializer: draws the head's kernel, where `head_init_range` is not given.
    """
    n_free = (
        policy_distribution.n_free_inputs if isinstance(policy_distribution, Distribution) else 0
    )
    head = dense_head(policy_distribution.n_inputs - n_free, head_init_range, head_initializer)
    if n_free:
        head = tl.Serial(head, tl.Weights(shape=(n_free,)), _Append(), name="Head")
    return tl.Serial(trunk("Policy", normalizer, body, batch_axes, mode), head, name="Policy")


@gin.configurable(denylist=["n_outputs"])
@checked
def Value(
    body: LayerSource | None = None,
    normalizer: LayerSource | None = None,
    inject_actions: Flag = False,
    inject_actions_n_layers: Count = 1,
    inject_actions_dim: Size = 64,
    batch_axes: Count | None = None,
    mode: str = "train",
    is_discrete: Flag = False,
    vocab_size: Size = 2,
    multiplicative_action_injection: Flag = False,
    head_init_range: Positive | None = None,
    head_initializer: Initializer | None = None,
    *,
    n_outputs: Size = 1,
) -> tl.Layer:
    """Maps observations to values, [B, T, n_outputs]. The other arguments are those of `Policy`.

    With `inject_actions` it maps (observations, actions) to Q-values. The body's output and the
    actions are each mapped to `inject_actions_dim` units, so actions come after any memory. The two
    are added, or with `multiplicative_action_injection` the first is multiplied by tanh of the
    second and normalised. Then follow `inject_actions_n_layers` rectified layers of that width.

    With `is_discrete` the actions' map has no bias, and also takes integers below `vocab_size`.
    """
    head = dense_head(n_outputs, head_init_range, head_initializer)
    if inject_actions:
        width = inject_actions_dim
        embed = [_AsOneHots(vocab_size)] if is_discrete else []
        head = tl.Serial(
            tl.Parallel(
                [tl.Flatten(2), tl.Dense(width)], [embed, tl.Dense(width, use_bias=not is_discrete)]
            ),
            [tl.Parallel([], tl.Tanh()), tl.Multiply(), tl.LayerNorm()]
            if multiplicative_action_injection
            else tl.Add(),
            [[tl.Dense(width), tl.Relu()] for _ in range(inject_actions_n_layers)],
            head,
            name="Head",
        )
    return tl.Serial(trunk("Value", normalizer, body, batch_axes, mode), head, name="Value")


@gin.configurable(denylist=["policy_distribution"])
@checked
def PolicyAndValue(
    policy_distribution: Distribution,
    body: LayerSource | None = None,
    policy_top: Factory = Policy,
    value_top: Factory = Value,
    normalizer: LayerSource | None = None,
    joint: Flag = True,
    mode: str = "train",
) -> tl.Layer:
    """Maps observations to (the distribution's inputs, values).

    With `joint`, both tops read one body. Otherwise `body` is called once for each. As tops,
    `Policy` and `Value` leave out the body and normaliser that gin binds for them, unless they are
    named with a scope.
    """
    if not joint and body is not None and (isinstance(body, tl.Layer) or not callable(body)):
        raise UsageError(
            "With PolicyAndValue.joint = False, body must be a function (in gin: @name, without "
            "brackets). A layer that is already made would be shared by policy and value."
        )

    def part(normalizer: LayerSource | None, has_body: bool) -> list[tl.Layer]:
        return trunk("PolicyAndValue", normalizer, body if has_body else None, None, mode)

    def bare(top: Factory) -> Factory:
        return functools.partial(top, body=None, normalizer=None) if top in (Policy, Value) else top

    tops = [
        build_layer(
            "PolicyAndValue.policy_top", bare(policy_top), policy_distribution=policy_distribution
        ),
        build_layer("PolicyAndValue.value_top", bare(value_top)),
    ]
    branches = [[*part(None, not joint), top] for top in tops]
    return tl.Serial(part(normalizer, joint), tl.Branch(*branches), name="PolicyAndValue")


def trunk(
    owner: str,
    normalizer: LayerSource | None,
    body: LayerSource | None,
    batch_axes: int | None,
    mode: str,
) -> list[tl.Layer]:
    """Returns the layers before a head."""
    batched: Callable[[tl.Layer], tl.Layer] = (
        (lambda x: x) if batch_axes is None else (lambda x: tl.BatchLeadingAxes(x, batch_axes))
    )
    layers = [] if normalizer is None else [build_layer(f"{owner}.normalizer", normalizer, mode)]
    if body is not None:
        layers.append(Body(batched(build_layer(f"{owner}.body", body, mode))))
    return layers


def dense_head(n_units: int, init_range: float | None, initializer: Initializer | None) -> tl.Layer:
    """Returns a last layer. `init_range` takes precedence over `initializer`."""
    if init_range is not None:
        initializer = tl.RandomUniformInitializer(init_range)
    return tl.Dense(n_units, initializer or GLOROT_UNIFORM)


@shipped
def _Append() -> tl.Layer:
    """Maps (vector, outputs) to the outputs with that vector joined to each step's."""

    def append(vector: Array, outputs: Array) -> Array:
        repeated = jnp.broadcast_to(vector, (*outputs.shape[:-1], len(vector)))
        return jnp.concatenate([outputs, repeated], axis=-1)

    return tl.Fn("Append", append)


@shipped
def _AsOneHots(n_categories: int) -> tl.Layer:
    """A trainer's actions are one-hot already."""
    return tl.Fn("AsOneHots", lambda x: jax.nn.one_hot(x, n_categories) if x.ndim == 2 else x)
