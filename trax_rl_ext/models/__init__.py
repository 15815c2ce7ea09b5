"""Policy and value networks, and the bodies that they are built on."""

from trax_rl_ext.models.building import build_layer
from trax_rl_ext.models.encoder import ObservationEncoder
from trax_rl_ext.models.heads import Body, Policy, PolicyAndValue, Value
from trax_rl_ext.models.mlp import MLP, MLPPolicy, MLPPolicyAndValue, MLPValue

__all__ = [
    "MLP",
    "Body",
    "MLPPolicy",
    "MLPPolicyAndValue",
    "MLPValue",
    "ObservationEncoder",
    "Policy",
    "PolicyAndValue",
    "Value",
    "build_layer",
]
