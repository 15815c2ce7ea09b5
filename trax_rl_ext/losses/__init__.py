"""Losses and metrics, as layers. Unless noted, each input is [B, T] and the output a scalar.

⟨x⟩ is the mean of x over real steps. Padding may hold anything: it changes no value or gradient.
"""

from trax_rl_ext.losses.awr import AWRLoss, AWRWeights, AWRWeightStatistic, Thresholds, awr_weights
from trax_rl_ext.losses.iql import ExpectileLoss, IQLPolicyLoss
from trax_rl_ext.losses.joint import (
    AWR_STACK,
    ON_POLICY_STACK,
    A2CJointLoss,
    AWRJointLoss,
    PPOJointLoss,
)
from trax_rl_ext.losses.learned import DriftLoss, Learned
from trax_rl_ext.losses.metrics import (
    AdvantageMean,
    AdvantageStd,
    ApproximateKL,
    ClipFraction,
    ExplainedVariance,
    KLDivergence,
)
from trax_rl_ext.losses.mpo import KLPenalty, MPOFitLoss, MultiplierLoss, decoupled_kl, mpo_weights
from trax_rl_ext.losses.policy import (
    A2CLoss,
    DPOLoss,
    Entropy,
    EntropyLoss,
    NormalizeAdvantages,
    PolicyLoss,
    PPOLoss,
    PPOObjective,
    ProbsRatio,
    SurrogateLoss,
)
from trax_rl_ext.losses.q_policy import DeterministicPolicyLoss, SACPolicyLoss, TemperatureLoss
from trax_rl_ext.losses.sampling_awr import Aggregate, SamplingAWRLoss, aggregate_q_values
from trax_rl_ext.losses.td import (
    CauchyError,
    GaussianNLLError,
    HuberError,
    L2Error,
    LogError,
    Reduction,
    TDLoss,
    fields_of_error,
    reduce_ensemble,
)
from trax_rl_ext.losses.value import ValueLoss

__all__ = [
    "AWR_STACK",
    "ON_POLICY_STACK",
    "A2CJointLoss",
    "A2CLoss",
    "AWRJointLoss",
    "AWRLoss",
    "AWRWeightStatistic",
    "AWRWeights",
    "AdvantageMean",
    "AdvantageStd",
    "Aggregate",
    "ApproximateKL",
    "CauchyError",
    "ClipFraction",
    "DPOLoss",
    "DeterministicPolicyLoss",
    "DriftLoss",
    "Entropy",
    "EntropyLoss",
    "ExpectileLoss",
    "ExplainedVariance",
    "GaussianNLLError",
    "HuberError",
    "IQLPolicyLoss",
    "KLDivergence",
    "KLPenalty",
    "L2Error",
    "Learned",
    "LogError",
    "MPOFitLoss",
    "MultiplierLoss",
    "NormalizeAdvantages",
    "PPOJointLoss",
    "PPOLoss",
    "PPOObjective",
    "PolicyLoss",
    "ProbsRatio",
    "Reduction",
    "SACPolicyLoss",
    "SamplingAWRLoss",
    "SurrogateLoss",
    "TDLoss",
    "TemperatureLoss",
    "Thresholds",
    "ValueLoss",
    "aggregate_q_values",
    "awr_weights",
    "decoupled_kl",
    "fields_of_error",
    "mpo_weights",
    "reduce_ensemble",
]
