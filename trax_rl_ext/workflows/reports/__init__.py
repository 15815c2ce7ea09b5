"""Compares runs: as a page, as a CSV file, or as pandas frames."""

from trax_rl_ext.workflows.reports.curves import summarize_curves
from trax_rl_ext.workflows.reports.frames import load_runs
from trax_rl_ext.workflows.reports.scores import compare_variants, summarize_scores
from trax_rl_ext.workflows.reports.writing import write_report

__all__ = ["compare_variants", "load_runs", "summarize_curves", "summarize_scores", "write_report"]
