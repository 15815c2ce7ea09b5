"""Experiment trackers. Each imports its library only when it is used.

Gin does not know them, so that no `config.gin` can send a run's data anywhere.
"""

from trax_rl_ext.trackers.mlflow_runs import MLflow
from trax_rl_ext.trackers.wandb_runs import WandB

__all__ = ["MLflow", "WandB"]
