"""What the page shows of the scores: ranked tables, who beats whom, and reasons for caution."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from trax_rl_ext.workflows.reports import scores as scoring

if TYPE_CHECKING:
    from pandas import DataFrame

ENOUGH_RUNS = 5
"""With fewer, chance alone often puts all runs of one variant above all of another."""
_MOST_COMPARED = 12
_SAME_BUDGET_RATIO = 1.1


class Row(NamedTuple):
    """One variant's estimate, and the scores behind it."""

    variant: str
    iqm: float
    low: float
    high: float
    scores: list[float]
    n_runs: int
    """Those without a score included."""
    budgets: tuple[int, int]


class Table(NamedTuple):
    """The variants in one environment, or in all, with the best first."""

    environment: str
    rows: list[Row]
    lowest: float
    highest: float

    @property
    def is_aggregate(self) -> bool:
        return self.environment == scoring.ALL_ENVIRONMENTS

    def position(self, score: float) -> float:
        """Returns the percentage of the way from the lowest score to the highest."""
        span = self.highest - self.lowest
        return round(100 * (score - self.lowest) / span, 1) if span else 50.0

    def positions(self, scores: Iterable[float]) -> list[float]:
        """Returns each position once, which bounds the dots of very many runs."""
        return sorted(set(map(self.position, scores)))


@dataclasses.dataclass
class Ranking:
    """All results under one measure."""

    measure: scoring.Measure
    tables: list[Table]
    compared: list[str]
    """The best variants. There are as many pairs as the square of their number."""
    n_not_compared: int
    pairs: dict[tuple[str, str], Any]
    """Rows of `compare_variants`."""
    cautions: list[str]


def rank(runs: DataFrame, measure: scoring.Measure) -> Ranking | None:
    """Returns None if no run has a score."""
    scores = scoring.score_runs(runs, measure)
    if scores.empty:
        return None
    started = runs.drop_duplicates("run")
    tables = [
        _table(estimates, scores, started)
        for _, estimates in scoring.interquartile_means(scores).groupby("environment", sort=False)
    ]
    places = scores.groupby("environment")["score"].rank(pct=True)
    by_place = places.groupby(scores["variant"], sort=False).mean()
    compared = list(by_place.sort_values(ascending=False, kind="stable").index[:_MOST_COMPARED])
    pairs = scoring.probabilities(scores[scores["variant"].isin(compared)])
    return Ranking(
        measure,
        tables,
        compared,
        len(by_place) - len(compared),
        {(pair.variant, pair.other): pair for pair in pairs.itertuples()},
        _cautions(scores, started),
    )


def verdict(pair: Any) -> str:
    """Returns "better" or "worse" only if there are enough runs, and their interval says so."""
    if pair.n_runs < ENOUGH_RUNS or not pair.low <= pair.high:
        return "too few runs"
    return "better" if pair.low > 0.5 else "worse" if pair.high < 0.5 else "unclear"


def _table(estimates: DataFrame, scores: DataFrame, started: DataFrame) -> Table:
    environment = estimates["environment"].iloc[0]
    if environment == scoring.ALL_ENVIRONMENTS:
        scores = scoring.normalized(scores)
    else:
        scores, started = (x[x["environment"] == environment] for x in (scores, started))
    n_started, rows = started["variant"].value_counts(), []
    for x in estimates.sort_values("iqm", ascending=False, kind="stable").itertuples():
        own = scores[scores["variant"] == x.variant]
        budgets = own["n_interactions"].min(), own["n_interactions"].max()
        figures = x.iqm, x.low, x.high, list(own["score"]), n_started[x.variant], budgets
        rows.append(Row(x.variant, *figures))
    return Table(environment, rows, scores["score"].min(), scores["score"].max())


def _cautions(scores: DataFrame, started: DataFrame) -> list[str]:
    cautions = []
    unscored = started[~started["run"].isin(scores["run"])]
    if len(unscored):
        statuses = unscored["status"].value_counts().sort_index()
        listed = ", ".join(f"{count} {status}" for status, count in statuses.items())
        bias = " Leaving out failures flatters a variant." * ("failed" in statuses)
        cautions.append(
            f"Runs without a score: {len(unscored)} of {len(started)} ({listed}).{bias}"
        )
    budgets = scores.groupby("environment")["n_interactions"]
    if (budgets.max() > _SAME_BUDGET_RATIO * budgets.min()).any():
        cautions.append("These runs had unequal budgets. The training return compares them at one.")
    if scores.groupby(["environment", "variant"]).size().between(2, ENOUGH_RUNS - 1).any():
        cautions.append(f"Intervals from fewer than {ENOUGH_RUNS} runs are much too narrow.")
    return cautions
