"""Losses and metrics, as layers. Unless noted, each input is [B, T] and the output a scalar.

⟨x⟩ is the mean of x over real steps. Padding may hold anything: it changes no value or gradient.
"""

from trax_rl_ext.losses.awr import AWRLoss, AWRWeight, AWRWeights, awr_weights
from trax_rl_ext.losses.joint import A2CJointLoss, AWRJointLoss, PPOJointLoss
from trax_rl_ext.losses.metrics import (
    AdvantageMean,
    AdvantageStd,
    ApproximateKL,
    ClipFraction,
    ExplainedVariance,
    KLDivergence,
)
from trax_rl_ext.losses.policy import (
    A2CLoss,
    Entropy,
    EntropyLoss,
    NormalizeAdvantages,
    PolicyLoss,
    PPOLoss,
    PPOObjective,
    ProbsRatio,
)
from trax_rl_ext.losses.value import ValueLoss

__all__ = [
    "A2CJointLoss",
    "A2CLoss",
    "AWRJointLoss",
    "AWRLoss",
    "AWRWeight",
    "AWRWeights",
    "AdvantageMean",
    "AdvantageStd",
    "ApproximateKL",
    "ClipFraction",
    "Entropy",
    "EntropyLoss",
    "ExplainedVariance",
    "KLDivergence",
    "NormalizeAdvantages",
    "PPOJointLoss",
    "PPOLoss",
    "PPOObjective",
    "PolicyLoss",
    "ProbsRatio",
    "ValueLoss",
    "awr_weights",
]
