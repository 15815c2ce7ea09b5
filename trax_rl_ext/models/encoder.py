"""The layers between stored observations and a model."""

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from trax_rl_ext import layers as tl
from trax_rl_ext.recipes import shipped
from trax_rl_ext.spaces import Space, observation_signature

_OUTLIER = 10.0


def ObservationEncoder(space: Space, keep_integers: bool, normalize: bool) -> tl.Layer:
    """Turns observations into floats with at least one axis of features.

    A Discrete observation becomes one-hot, or with `keep_integers` an index from 0. Pixels are
    scaled to [0, 1]. With `normalize`, running statistics then standardise each feature.
    """
    signature = observation_signature(space)
    if isinstance(space, spaces.Discrete):
        if keep_integers:
            return tl.Serial(_CountFrom(int(space.start)), name="Encoder")
        steps = [tl.OneHot(int(space.n), int(space.start))]
    else:
        is_image = signature.dtype == np.uint8 and np.max(getattr(space, "high", 0)) == 255
        steps = [tl.ToFloat(), *([tl.Scale(1 / 255)] if is_image else [])]
        steps += [] if signature.shape else [_AddAxis()]
    return tl.Serial(steps, tl.Normalize(clip=_OUTLIER) if normalize else [], name="Encoder")


@shipped
def _CountFrom(start: int) -> tl.Layer:
    return tl.Fn("CountFrom", lambda x: x - start)


@shipped
def _AddAxis() -> tl.Layer:
    return tl.Fn("AddAxis", lambda x: jnp.expand_dims(x, -1))
