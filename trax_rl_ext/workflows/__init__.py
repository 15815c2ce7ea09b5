"""What the commands do, as functions that a notebook can call too."""

from trax_rl_ext.config.loading import load_config, shipped_configs
from trax_rl_ext.runtime.stages import in_stages
from trax_rl_ext.workflows import reports
from trax_rl_ext.workflows.evaluation import evaluate_run
from trax_rl_ext.workflows.experiments import train_seeds
from trax_rl_ext.workflows.exports import export_policy
from trax_rl_ext.workflows.search.conclusion import SearchResult
from trax_rl_ext.workflows.search.discovery import discover
from trax_rl_ext.workflows.search.tuning import tune
from trax_rl_ext.workflows.train import check_config, train_rl

__all__ = [
    "SearchResult",
    "check_config",
    "discover",
    "evaluate_run",
    "export_policy",
    "in_stages",
    "load_config",
    "reports",
    "shipped_configs",
    "train_rl",
    "train_seeds",
    "tune",
]
