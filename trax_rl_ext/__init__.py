"""Reinforcement learning on JAX, in which networks, losses and metrics are all layers.

Importing the package also makes its names known to gin.
"""

import gin

from trax_rl_ext import (
    advantages,
    buffers,
    compat,
    core,
    distributions,
    envs,
    errors,
    hyperparams,
    layers,
    losses,
    lr_schedules,
    models,
    optimizers,
    plots,
    settings,
    shapes,
    spaces,
    terms,
    trackers,
    trainers,
    value_heads,
    workflows,
)
from trax_rl_ext.envs import RLTask
from trax_rl_ext.meta_policy import MetaPolicy
from trax_rl_ext.policy import TrainedPolicy
from trax_rl_ext.stored_policy import StoredPolicy
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.workflows.loading import load_policy

__version__ = "0.1.0"

# Otherwise a notebook's cell that defines a configurable could run only once.
gin.enter_interactive_mode()

__all__ = [
    "MetaPolicy",
    "RLTask",
    "StoredPolicy",
    "TrainedPolicy",
    "Trainer",
    "advantages",
    "buffers",
    "compat",
    "core",
    "distributions",
    "envs",
    "errors",
    "hyperparams",
    "layers",
    "load_policy",
    "losses",
    "lr_schedules",
    "models",
    "optimizers",
    "plots",
    "settings",
    "shapes",
    "spaces",
    "terms",
    "trackers",
    "trainers",
    "value_heads",
    "workflows",
]
