"""What an algorithm is written with: pure functions of one `TrainState`, without files or gin."""

from trax_rl_ext.core import meta
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.builder import Builder
from trax_rl_ext.core.critics import QCritic, QEnsemble, Runner
from trax_rl_ext.core.drivers import CompiledDriver, Driver, HostDriver
from trax_rl_ext.core.evaluation import evaluate
from trax_rl_ext.core.fields import Derivations, Fields
from trax_rl_ext.core.hierarchy import HierarchicalActor
from trax_rl_ext.core.natural_gradient import NaturalGradient
from trax_rl_ext.core.objective import Objective
from trax_rl_ext.core.optimizing import as_schedule, gradient_step
from trax_rl_ext.core.placement import Placement
from trax_rl_ext.core.policy_fields import basic_fields, policy_fields
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.scores import Evaluation, Score
from trax_rl_ext.core.state import TrainState, derive_key
from trax_rl_ext.core.step_rules import GradientStep, Step, StepRule, StopAtKL
from trax_rl_ext.core.target_networks import TargetNetworks
from trax_rl_ext.core.targets import Critic, StateCritic, Targets, replaying, successor_values
from trax_rl_ext.core.terms import ExtraTerms, OnStack, Reading, Terms
from trax_rl_ext.core.trust_region import TrustRegionStep
from trax_rl_ext.core.update import Update
from trax_rl_ext.core.update_orders import UpdateOrder, in_phases, in_turns
from trax_rl_ext.core.windows import TimeStepBatch
from trax_rl_ext.trajectory import Trajectory

__all__ = [
    "Actor",
    "Algorithm",
    "Builder",
    "Critic",
    "Derivations",
    "EpochShape",
    "Evaluation",
    "ExtraTerms",
    "Fields",
    "GradientStep",
    "HierarchicalActor",
    "NaturalGradient",
    "Objective",
    "OnStack",
    "QCritic",
    "QEnsemble",
    "Reading",
    "Runner",
    "Score",
    "StateCritic",
    "Step",
    "StepRule",
    "StopAtKL",
    "TargetNetworks",
    "Targets",
    "Terms",
    "TimeStepBatch",
    "TrainState",
    "Trajectory",
    "TrustRegionStep",
    "Update",
    "UpdateOrder",
    "as_schedule",
    "basic_fields",
    "derive_key",
    "evaluate",
    "gradient_step",
    "in_phases",
    "in_turns",
    "meta",
    "policy_fields",
    "replaying",
    "successor_values",
]
