"""Collecting and learning, as pure functions of one `TrainState`. It knows no files and no gin."""

from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.drivers import CompiledDriver, Driver, HostDriver, SweptDriver
from trax_rl_ext.core.evaluation import evaluate
from trax_rl_ext.core.hierarchy import HierarchicalActor
from trax_rl_ext.core.objective import Fields, Objective, Term
from trax_rl_ext.core.placement import Placement
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.step_rules import GradientStep, SplitStep, StepRule, StopAtKL
from trax_rl_ext.core.target_networks import TargetNetworks
from trax_rl_ext.core.trust_region import TrustRegionStep
from trax_rl_ext.core.update import Update
from trax_rl_ext.core.update_orders import in_phases, in_turns

__all__ = [
    "Actor",
    "Algorithm",
    "CompiledDriver",
    "Driver",
    "EpochShape",
    "Fields",
    "GradientStep",
    "HierarchicalActor",
    "HostDriver",
    "Objective",
    "Placement",
    "SplitStep",
    "StepRule",
    "StopAtKL",
    "SweptDriver",
    "TargetNetworks",
    "Term",
    "TrainState",
    "TrustRegionStep",
    "Update",
    "evaluate",
    "in_phases",
    "in_turns",
]
