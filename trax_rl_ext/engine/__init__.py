"""Collecting and learning, as pure functions of one `TrainState`. It knows no files and no gin."""

from trax_rl_ext.engine.acting import Actor
from trax_rl_ext.engine.cadences import in_phases, in_turns
from trax_rl_ext.engine.drivers import CompiledDriver, Driver, HostDriver, SweptDriver
from trax_rl_ext.engine.evaluation import evaluate
from trax_rl_ext.engine.hierarchy import HierarchicalActor
from trax_rl_ext.engine.learning import Learner
from trax_rl_ext.engine.objective import Fields, Objective, Term
from trax_rl_ext.engine.placement import Placement
from trax_rl_ext.engine.rollout import EpochShape
from trax_rl_ext.engine.state import TrainState
from trax_rl_ext.engine.step_rules import GradientStep, SplitStep, StepRule, StopAtKL
from trax_rl_ext.engine.target_networks import TargetNetworks
from trax_rl_ext.engine.trust_region import TrustRegionStep
from trax_rl_ext.engine.update import Update

__all__ = [
    "Actor",
    "CompiledDriver",
    "Driver",
    "EpochShape",
    "Fields",
    "GradientStep",
    "HierarchicalActor",
    "HostDriver",
    "Learner",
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
