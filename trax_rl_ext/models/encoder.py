"""The layers between stored observations or actions and a model."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from trax_rl_ext import layers as tl
from trax_rl_ext.recipes import shipped
from trax_rl_ext.shapes import Array
from trax_rl_ext.spaces import Space, centre_and_radius, observation_signature

_OUTLIER = 10.0


def ObservationEncoder(space: Space, keep_integers: bool, normalize: bool) -> tl.Layer:
    """Turns observations into floats with at least one axis of features.

    A Discrete observation becomes one-hot, or with `keep_integers` an index from 0, and each
    part of a MultiDiscrete one becomes one-hot. Pixels are scaled to [0, 1]. With `normalize`,
    running statistics then standardise each feature.
    """
    signature = observation_signature(space)
    if isinstance(space, spaces.Discrete):
        if keep_integers:
            return tl.Serial(_CountFrom(int(space.start)), name="Encoder")
        steps = [tl.OneHot(int(space.n), int(space.start))]
    elif isinstance(space, spaces.MultiDiscrete):
        steps = [_OneHots(space.nvec.ravel().tolist(), space.start.ravel().tolist())]
    elif isinstance(space, spaces.MultiBinary):
        steps = [tl.ToFloat(), tl.Flatten()]
    else:
        is_image = signature.dtype == np.uint8 and np.max(getattr(space, "high", 0)) == 255
        steps = [tl.ToFloat(), *([tl.Scale(1 / 255)] if is_image else [])]
        steps += [] if signature.shape else [_AddAxis()]
    return tl.Serial(steps, tl.Normalize(clip=_OUTLIER) if normalize else [], name="Encoder")


def ActionEncoder(space: Space) -> tl.Layer:
    """Turns actions, [B, T, ...], into the vectors that a Q critic reads.

    Discrete ones, counted from 0, become one-hot. Those of a Box are clipped as the environment's
    are, and scaled to ±1 where they have a range.
    """
    if not isinstance(space, spaces.Box):
        sizes = np.full(space.shape or (), getattr(space, "nvec", 2)).ravel().tolist()
        sizes = [int(space.n)] if isinstance(space, spaces.Discrete) else sizes
        return _OneHots(sizes, [0] * len(sizes))
    low, high = (bound.reshape(1, 1, -1).astype(np.float32) for bound in (space.low, space.high))
    centre, radius = centre_and_radius(low, high)
    scale = tl.Fn("Scale", lambda actions: (jnp.clip(actions, low, high) - centre) / radius)
    return tl.Serial(tl.Flatten(), scale, name="ActionEncoder")


@shipped
def _CountFrom(start: int) -> tl.Layer:
    return tl.Fn("CountFrom", lambda x: x - start)


@shipped
def _OneHots(sizes: list[int], starts: list[int]) -> tl.Layer:
    def encode(x: Array) -> Array:
        parts = jnp.unstack(x.reshape(*x.shape[:2], -1), axis=-1)
        choices = zip(parts, sizes, starts, strict=True)
        return jnp.concatenate([jax.nn.one_hot(x - start, n) for x, n, start in choices], axis=-1)

    return tl.Fn("OneHots", encode)


@shipped
def _AddAxis() -> tl.Layer:
    return tl.Fn("AddAxis", lambda x: jnp.expand_dims(x, -1))
