"""Meta-learning: adapting to each of many tasks, and learning through that adaptation."""

from trax_rl_ext.core.meta.adaptation import Adaptation, InnerStep
from trax_rl_ext.core.meta.driver import MetaDriver
from trax_rl_ext.core.meta.learning import MetaLearner, MetaShape
from trax_rl_ext.core.meta.objective import MetaObjective, TaskBatches
from trax_rl_ext.core.meta.rollouts import TaskRollouts
from trax_rl_ext.core.meta.stages import Stage, best_stages

__all__ = [
    "Adaptation",
    "InnerStep",
    "MetaDriver",
    "MetaLearner",
    "MetaObjective",
    "MetaShape",
    "Stage",
    "TaskBatches",
    "TaskRollouts",
    "best_stages",
]
