"""Meta-learning: adapting to each of many tasks, and learning through that adaptation."""

from trax_rl_ext.core.meta.adaptation import Adaptation, InnerStep
from trax_rl_ext.core.meta.held_out import HeldOutProtocol
from trax_rl_ext.core.meta.learning import MetaAlgorithm, MetaShape, dominance_weights
from trax_rl_ext.core.meta.objective import MetaObjective, TaskBatches
from trax_rl_ext.core.meta.stages import mean_returns
from trax_rl_ext.envs.infos import InfoLayout

__all__ = [
    "Adaptation",
    "HeldOutProtocol",
    "InfoLayout",
    "InnerStep",
    "MetaAlgorithm",
    "MetaObjective",
    "MetaShape",
    "TaskBatches",
    "dominance_weights",
    "mean_returns",
]
