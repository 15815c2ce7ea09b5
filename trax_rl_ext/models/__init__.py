"""Policy and value networks, and the bodies that they are built on."""

from trax_rl_ext.models.atari import AtariCnn, AtariCnnBody
from trax_rl_ext.models.heads import Body, Policy, PolicyAndValue, Value
from trax_rl_ext.models.memory import MemoryBody
from trax_rl_ext.models.mlp import (
    MLP,
    FrameStackMLP,
    LayerNormSquash,
    MLPBody,
    MLPPolicy,
    MLPPolicyAndValue,
    MLPValue,
)
from trax_rl_ext.models.perception import Perception
from trax_rl_ext.models.quality import Quality
from trax_rl_ext.models.transformer import TransformerDecoder

__all__ = [
    "MLP",
    "AtariCnn",
    "AtariCnnBody",
    "Body",
    "FrameStackMLP",
    "LayerNormSquash",
    "MLPBody",
    "MLPPolicy",
    "MLPPolicyAndValue",
    "MLPValue",
    "MemoryBody",
    "Perception",
    "Policy",
    "PolicyAndValue",
    "Quality",
    "TransformerDecoder",
    "Value",
]
