"""Distributions over actions, parametrised by the last axis of a network's output."""

from trax_rl_ext.distributions.base import Distribution, LogLoss
from trax_rl_ext.distributions.categorical import Categorical, JointChoice, is_allowed
from trax_rl_ext.distributions.for_spaces import (
    create_distribution,
    squashed_distribution,
    trainable_distribution,
)
from trax_rl_ext.distributions.gaussian import Gaussian
from trax_rl_ext.distributions.mixed import Mixed

__all__ = [
    "Categorical",
    "Distribution",
    "Gaussian",
    "JointChoice",
    "LogLoss",
    "Mixed",
    "create_distribution",
    "is_allowed",
    "squashed_distribution",
    "trainable_distribution",
]
