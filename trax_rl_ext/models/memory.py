"""A body that remembers."""

from collections.abc import Sequence

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Size, checked
from trax_rl_ext.layers.initializers import GLOROT_UNIFORM
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.models.mlp import MLP
from trax_rl_ext.models.perception import Perception

_CONFIGURED_LRU = gin.get_configurable(tl.LRU)


@gin.configurable
@checked
def MemoryBody(
    memory: LayerSource = _CONFIGURED_LRU,
    n_units: Size = 64,
    widths_before: Sequence[int] = (64,),
    widths_after: Sequence[int] = (64,),
    mode: str = "train",
) -> tl.Layer:
    """A memory layer between two MLPs, each with layer norms and leaky rectifiers.

    The first reads the observation through `Perception`, and whether it is its episode's first.

    Args:
        memory: a function of `n_units`, such as `FFM` or `GRU`, or a layer.
        n_units: the width of the memory's output.
        widths_before: of the layers before the memory.
        widths_after: of those after it.
        mode: has no effect.
    """
    before, after = (
        MLP(widths, tl.LeakyRelu, True, False, "train", True, GLOROT_UNIFORM)
        for widths in (widths_before, widths_after)
    )
    remembering = build_layer("MemoryBody.memory", memory, n_units=n_units)
    return tl.Serial(Perception(), tl.MarkStarts(), before, remembering, after, name="MemoryBody")
