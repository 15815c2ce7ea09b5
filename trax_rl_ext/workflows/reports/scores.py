"""Gives each run one score, and compares the variants by those."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from trax_rl_ext.checks import check
from trax_rl_ext.errors import UsageError
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.runtime.run import EVAL_RETURN
from trax_rl_ext.workflows.reports import statistics
from trax_rl_ext.workflows.reports.frames import check_frame, import_for_report
from trax_rl_ext.workflows.reports.runs import AVG_RETURN

if TYPE_CHECKING:
    from pandas import DataFrame

Measure = Literal["evaluation", "training"]

ALL_ENVIRONMENTS = "All environments"
_LAST_SHARE = 0.1


def summarize_scores(runs: DataFrame, measure: Measure = "evaluation") -> DataFrame:
    """Returns the interquartile mean of each variant's scores, with a 95% bootstrap interval.

    Args:
        runs: what `load_runs` returns, or some of its rows.
        measure: "evaluation" scores each finished run by its last `rl/eval_return`. "training"
            scores runs by `rl/avg_return` over the last tenth of a budget that is the same for all
            in an environment, and so takes unfinished runs too.

    Returns:
        The columns `environment`, `variant`, `iqm`, `low`, `high` and `n_runs`. With several
        environments, the variants that have scores in each also get a row for "All environments",
        on a scale from each environment's lowest score, 0, to its highest, 1. `low` and `high` are
        NaN if an environment has only one run.
    """
    return interquartile_means(_some_scores(runs, measure))


def compare_variants(runs: DataFrame, measure: Measure = "evaluation") -> DataFrame:
    """Returns the probability that a run of one variant scores above a run of another.

    It is averaged over the environments that both have scores in, and a tie counts half. The
    arguments are those of `summarize_scores`.

    Returns:
        The columns `variant`, `other`, `probability`, `low`, `high`, `n_environments` and `n_runs`,
        which is the smaller side's. A pair has a row for each order, if it shares an environment.
    """
    return probabilities(_some_scores(runs, measure))


def score_runs(runs: DataFrame, measure: Measure) -> DataFrame:
    """Returns `run`, `variant`, `environment`, `n_interactions` and `score` of those with one."""
    is_training = measure == "training"
    tag, rows = AVG_RETURN if is_training else EVAL_RETURN, []
    logged = runs[np.isfinite(runs[tag])] if tag in runs else runs.iloc[:0]
    ends = runs.groupby("run", observed=True)[STEP].max()
    for environment, reports in logged.groupby("environment", sort=False, observed=True):
        budget = _common_budget(reports.assign(end=ends[reports["run"]].to_numpy()))
        for name, run in reports.sort_values(STEP).groupby("run", observed=True):
            steps, values = run[STEP].to_numpy(), run[tag].to_numpy()
            identity = name, run["variant"].iloc[0], environment
            if is_training and ends[name] >= budget:
                rows.append((*identity, budget, _mean_before(budget, steps, values)))
            elif not is_training and run["status"].iloc[0] == "finished":
                rows.append((*identity, steps[-1], values[-1]))
    places = {name: place for place, name in enumerate(runs["run"].unique())}
    rows.sort(key=lambda row: places[row[0]])
    return _frame(rows, ["run", "variant", "environment", "n_interactions", "score"])


def interquartile_means(scores: DataFrame) -> DataFrame:
    """Returns the frame of `summarize_scores`."""
    environments, rows = scores["environment"].unique(), []
    if len(environments) > 1:
        for variant, strata in _strata(normalized(scores)).items():
            if len(strata) == len(environments):
                estimate = statistics.interquartile_mean(list(strata.values()))
                rows.append((ALL_ENVIRONMENTS, variant, *estimate, sum(map(len, strata.values()))))
    by_variant = _strata(scores)
    for environment, variant in itertools.product(sorted(environments), by_variant):
        if (own := by_variant[variant].get(environment)) is not None:
            rows.append((environment, variant, *statistics.interquartile_mean([own]), len(own)))
    return _frame(rows, ["environment", "variant", "iqm", "low", "high", "n_runs"])


def probabilities(scores: DataFrame) -> DataFrame:
    """Returns the frame of `compare_variants`."""
    by_variant, rows = _strata(scores), []
    for one, other in itertools.combinations(by_variant, 2):
        if shared := sorted(by_variant[one].keys() & by_variant[other].keys()):
            sides = [[by_variant[side][name] for name in shared] for side in (one, other)]
            value, low, high = statistics.probability_of_improvement(*sides)
            counts = len(shared), min(sum(map(len, side)) for side in sides)
            rows.append((one, other, value, low, high, *counts))
            rows.append((other, one, 1 - value, 1 - high, 1 - low, *counts))
    columns = ["variant", "other", "probability", "low", "high", "n_environments", "n_runs"]
    return _frame(rows, columns)


def normalized(scores: DataFrame) -> DataFrame:
    """Scales each environment's scores to lie from 0 to 1. If all are equal, they become 0.5."""
    by_environment = scores.groupby("environment")["score"]
    lowest, highest = by_environment.transform("min"), by_environment.transform("max")
    return scores.assign(score=((scores["score"] - lowest) / (highest - lowest)).fillna(0.5))


def _some_scores(runs: DataFrame, measure: Measure) -> DataFrame:
    check("measure", measure, Measure)
    check_frame(runs, AVG_RETURN if measure == "training" else STEP)
    if (scores := score_runs(runs, measure)).empty:
        raise UsageError(
            "None of these runs has finished with an evaluation. Pass measure='training' to "
            "compare them as far as they have come."
        )
    return scores


def _common_budget(reports: DataFrame) -> int:
    """The shortest run sets it, but no straggler of a variant that has finished, and no failure."""
    runs = reports.drop_duplicates("run")
    is_finished = runs["status"] == "finished"
    has_finished = runs["variant"].isin(runs["variant"][is_finished])
    deciding = runs[is_finished | (~has_finished & (runs["status"] != "failed"))]
    return int((runs if deciding.empty else deciding)["end"].min())


def _mean_before(budget: int, steps: np.ndarray, values: np.ndarray) -> float:
    """A report is the mean since the one before, so it weighs as much as that span overlaps."""
    edges = np.concatenate([[0], steps[:-1], [max(steps[-1], budget)]])
    overlaps = np.diff(np.clip(edges, (1 - _LAST_SHARE) * budget, budget))
    return float(np.average(values, weights=overlaps) if overlaps.any() else values[0])


def _strata(scores: DataFrame) -> dict[str, dict[str, np.ndarray]]:
    """Returns the scores by variant, and then by environment."""
    return {
        variant: {name: x.to_numpy() for name, x in own.groupby("environment")["score"]}
        for variant, own in scores.groupby("variant", sort=False)
    }


def _frame(rows: Sequence[tuple[object, ...]], columns: Sequence[str]) -> DataFrame:
    return import_for_report("pandas").DataFrame(rows, columns=columns)
