"""Policy and value networks, and the bodies that they are built on."""

from trax_rl_ext.models.atari import AtariCnn, AtariCnnBody, BoardBody
from trax_rl_ext.models.building import build_layer, takes_argument
from trax_rl_ext.models.encoder import as_features
from trax_rl_ext.models.exploration import Boltzmann, EpsilonGreedy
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
from trax_rl_ext.models.quality import ByAction, QHeads, Quality
from trax_rl_ext.models.renormalized import RenormalizedPolicy, RenormalizedValue, XQCValue
from trax_rl_ext.models.transformer import TransformerDecoder

__all__ = [
    "MLP",
    "AtariCnn",
    "AtariCnnBody",
    "BoardBody",
    "Body",
    "Boltzmann",
    "ByAction",
    "EpsilonGreedy",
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
    "QHeads",
    "Quality",
    "RenormalizedPolicy",
    "RenormalizedValue",
    "TransformerDecoder",
    "Value",
    "XQCValue",
    "as_features",
    "build_layer",
    "takes_argument",
]
