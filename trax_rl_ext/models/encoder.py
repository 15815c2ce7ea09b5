"""The layers between stored observations or actions and a model."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple

from trax_rl_ext import layers as tl
from trax_rl_ext import spaces
from trax_rl_ext.models.action_masks import ReadMask
from trax_rl_ext.models.perception import board_axis, image_axis
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, Tree

_OUTLIER = 10.0


def ObservationEncoder(
    space: spaces.Space,
    keep_integers: bool,
    normalize: bool,
    scale_pixels: bool = True,
    keep_boards: bool = False,
) -> tl.Layer:
    """Turns observations into floats with at least one axis of features.

    A Discrete observation becomes one-hot, or with `keep_integers` an index from 0, and each
    part of a MultiDiscrete one becomes one-hot. With `scale_pixels`, those go to [0, 1]. With
    `normalize`, running statistics then standardise each feature. The parts of a Tuple or Dict are
    each treated so, and joined into one vector unless one is an image, or with `keep_boards` a
    board.
    """
    first = [ReadMask(space.sizes, space.is_apart)] if isinstance(space, spaces.Masked) else []
    space = spaces.unmasked(space)
    if isinstance(space, Discrete) and keep_integers:
        steps = [_CountFrom(int(space.start))]
    elif isinstance(space, spaces.ARRAY_SPACES):
        steps = _to_floats(space, scale_pixels)
        steps += [tl.Normalize(clip=_OUTLIER)] if normalize else []
    else:
        leaves = spaces.leaves(space)
        steps = [_EachPart([ObservationEncoder(x, False, normalize, scale_pixels) for x in leaves])]
        stay_apart = any(map(_is_image, leaves)) or (keep_boards and has_boards(space))
        steps += [] if stay_apart else [_Join()]
    return tl.Serial(first, steps, name="Encoder")


def has_boards(space: spaces.Space) -> bool:
    """Whether `Perception.sees_boards` makes a difference for such observations."""
    boxes = (x for x in spaces.leaves(spaces.unmasked(space)) if isinstance(x, Box))
    return any(board_axis(x.shape) is not None and not _is_image(x) for x in boxes)


def ActionEncoder(space: spaces.Space) -> tl.Layer:
    """Turns stored actions, [B, T, ...], into the vectors that a Q critic reads.

    Discrete ones, counted from 0, become one-hot. Those of a Box are clipped as the environment's
    are, and scaled to ±1 where they have a range.
    """
    space, sizes = spaces.flat_space(space), spaces.choice_sizes(space)
    if isinstance(space, Tuple):
        split = tl.Fn("Split", lambda x: jnp.split(x, [len(sizes)], axis=-1), n_out=2)
        each = tl.Parallel(*map(ActionEncoder, space))
        return tl.Serial(split, each, tl.Concatenate(), name="ActionEncoder")
    if not isinstance(space, Box):
        return _OneHots(sizes, [0] * len(sizes))
    low, high = (bound.reshape(1, 1, -1).astype(np.float32) for bound in (space.low, space.high))
    centre, radius = spaces.centre_and_radius(low, high)
    scale = tl.Fn("Scale", lambda actions: (jnp.clip(actions, low, high) - centre) / radius)
    return tl.Serial(tl.Flatten(), scale, name="ActionEncoder")


def as_features(space: spaces.Space, observations: Tree) -> Array:
    """Returns stored observations, [B, T, ...], as a network's encoder would, but as one vector."""
    return join_parts(ObservationEncoder(space, False, False)(observations))


def as_vectors(space: spaces.Space, observations: Tree) -> Array:
    """Returns stored observations, [B, T, ...], as the vectors of `gymnasium.spaces.flatten`.

    Only the order differs, if the keys of a Dict are not sorted.
    """
    leaves = spaces.leaves(spaces.unmasked(space))
    parts = zip(leaves, jax.tree.leaves(observations)[-len(leaves) :], strict=True)
    return join_parts([x if isinstance(leaf, Box) else _one_hots(leaf, x) for leaf, x in parts])


def _one_hots(leaf: spaces.Space, values: Array) -> Array:
    return values if isinstance(leaf, MultiBinary) else _to_floats(leaf)[0](values)


def _to_floats(leaf: spaces.Space, scale_pixels: bool = False) -> list[tl.Layer]:
    if isinstance(leaf, Discrete):
        return [tl.OneHot(int(leaf.n), int(leaf.start))]
    if isinstance(leaf, MultiDiscrete):
        return [_OneHots(leaf.nvec.ravel().tolist(), leaf.start.ravel().tolist())]
    if isinstance(leaf, MultiBinary):
        return [tl.ToFloat(), tl.Flatten(2)]
    steps = [tl.ToFloat(), *([tl.Scale(1 / 255)] if scale_pixels and _has_pixels(leaf) else [])]
    lacks_an_axis = not leaf.shape or (len(leaf.shape) == 2 and _is_image(leaf))
    return steps + ([_AddAxis()] if lacks_an_axis else [])


def _has_pixels(leaf: spaces.Space) -> bool:
    return isinstance(leaf, Box) and leaf.dtype == np.uint8 and leaf.high.max(initial=0) == 255


def _is_image(leaf: spaces.Space) -> bool:
    """Two axes are an image only if they hold pixels. The encoder then adds one of channels."""
    channels = (1,) if _has_pixels(leaf) else ()
    return isinstance(leaf, Box) and image_axis(leaf.shape + channels) is not None


@shipped
class _EachPart(tl.Layer):
    """Applies a layer of its own to each array of nested dictionaries."""

    def __init__(self, layers: Sequence[tl.Layer]) -> None:
        super().__init__(name="EachPart")
        self._sublayers = list(layers)

    def forward(self, inputs: Tree) -> Tree:
        parts, layout = jax.tree.flatten(inputs)
        outputs = [layer(part) for layer, part in zip(self.sublayers, parts, strict=True)]
        return jax.tree.unflatten(layout, outputs)


@shipped
def _Join() -> tl.Layer:
    return tl.Fn("Join", join_parts)


def join_parts(parts: Tree) -> Array:
    """Returns arrays [B, T, ...] as one vector of floats for each step."""
    vectors = [x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in jax.tree.leaves(parts)]
    return jnp.concatenate(vectors, axis=-1, dtype=float)


@shipped
def _CountFrom(start: int) -> tl.Layer:
    return tl.Fn("CountFrom", lambda x: x - start)


@shipped
def _OneHots(sizes: list[int], starts: list[int]) -> tl.Layer:
    def encode(x: Array) -> Array:
        parts = jnp.unstack(x.reshape(*x.shape[:2], -1), axis=-1)
        choices = zip(parts, sizes, starts, strict=True)
        one_hots = [jax.nn.one_hot(x.astype(int) - start, n) for x, n, start in choices]
        return jnp.concatenate(one_hots, axis=-1)

    return tl.Fn("OneHots", encode)


@shipped
def _AddAxis() -> tl.Layer:
    return tl.Fn("AddAxis", lambda x: jnp.expand_dims(x, -1))
