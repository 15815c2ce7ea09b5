"""Learning curves: each variant's runs brought to the same steps, and averaged."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from trax_rl_ext.checks import Size, check
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.workflows.reports.frames import check_frame, import_for_report
from trax_rl_ext.workflows.reports.runs import AVG_RETURN
from trax_rl_ext.workflows.reports.statistics import mean_with_band

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_POINTS = 200


def summarize_curves(
    runs: DataFrame, tag: str = AVG_RETURN, max_points: int = MOST_POINTS
) -> DataFrame:
    """Returns a tag's mean over runs, for each environment and variant, with a 95% band.

    A run counts from its first report to its last, and is interpolated between them.

    Args:
        runs: what `load_runs` returns, or some of its rows.
        tag: the column to summarise.
        max_points: the limit for each curve. Beyond it, neighbouring reports are averaged.

    Returns:
        The columns `environment`, `variant`, `tag`, `n_interactions`, `mean`, `low`, `high` and
        `n_runs`. Where only one run has a value, `low` and `high` are NaN.
    """
    check_frame(runs, tag)
    max_points = check("max_points", max_points, Size)
    pandas = import_for_report("pandas")
    logged = runs[np.isfinite(runs[tag])]
    steps, values = logged[STEP].to_numpy(), logged[tag].to_numpy(float)
    run_numbers, _ = pandas.factorize(logged["run"])
    groups = logged.groupby(["environment", "variant"], sort=False, observed=True).indices
    curves = []
    for (environment, variant), rows in sorted(groups.items(), key=_by_environment):
        grid = _thinned(np.unique(steps[rows]), max_points)
        by_run = [rows[run_numbers[rows] == number] for number in np.unique(run_numbers[rows])]
        aligned = np.stack([_on_grid(steps[own], values[own], grid) for own in by_run])
        means, radii, counts = mean_with_band(aligned)
        names = {"environment": environment, "variant": variant, "tag": tag}
        band = {"mean": means, "low": means - radii, "high": means + radii, "n_runs": counts}
        curves.append(pandas.DataFrame({**names, "n_interactions": grid, **band}))
    return pandas.concat(curves, ignore_index=True)


def _by_environment(group: tuple[tuple[str, str], np.ndarray]) -> tuple[str, int]:
    """Within one, the variants keep the order of their rows."""
    (environment, _), rows = group
    return environment, rows[0]


def _thinned(steps: np.ndarray, most: int) -> np.ndarray:
    return steps[np.linspace(0, len(steps) - 1, min(most, len(steps))).round().astype(int)]


def _on_grid(steps: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Averages the reports nearest to each point, where picking one would drop the others."""
    nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, steps)
    points, cells, counts = np.unique(nearest, return_inverse=True, return_counts=True)
    mean_steps, mean_values = (np.bincount(cells, x) / counts for x in (steps, values))
    aligned = np.full(len(grid), np.nan)
    covered = slice(points[0], points[-1] + 1)
    aligned[covered] = np.interp(grid[covered], mean_steps, mean_values)
    return aligned
