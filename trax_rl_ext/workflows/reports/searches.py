"""What a report says of a search: its test on fresh seeds, and charts as Plotly takes them."""

import html
import json
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records.search_folder import RECORD, Result, lineage
from trax_rl_ext.workflows.reports.finding import Found
from trax_rl_ext.workflows.reports.statistics import Estimate, mean_with_band

_BLUE, _ORANGE, _GREY, _RED = "#2a78d6", "#e8702a", "#8d97a4", "#d63c3c"
_PPO_EPSILON = 0.2
_METHODS = {
    "halving": "Successive halving",
    "pbt": "Population-based training",
    "tpe": "Proposals from Optuna",
}


class Comparison(NamedTuple):
    """The final returns of two configs on the same fresh seeds. None is a run that diverged."""

    task: str
    """Its bindings, if there are several."""
    start: Sequence[float | None]
    best: Sequence[float | None]

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The means of `start`, of `best` and of their difference, the `gain`, with 95% intervals.

        A run that has diverged counts as the worst one of either config. If all of one config's
        have, it has no mean.
        """
        both = np.array([self.start, self.best], float)
        worst = min((x for x in both.flat if not math.isnan(x)), default=0.0)
        start, best = np.nan_to_num(both, nan=worst)
        means, radii, _ = mean_with_band(np.stack([start, best, best - start], axis=1))
        pairs = zip(("start", "best", "gain"), means.tolist(), radii.tolist(), strict=True)
        estimates = {name: Estimate(x, x - radius, x + radius) for name, x, radius in pairs}
        for name in (name for name in ("start", "best") if set(getattr(self, name)) == {None}):
            estimates |= dict.fromkeys([name, "gain"], Estimate(math.nan))
        return estimates

    @property
    def verdict(self) -> str:
        """What the interval of the gain allows to say, or else the runs that have diverged."""
        gain = self.estimates["gain"]
        if gain.low > 0 or gain.high < 0:
            return "better" if gain.value > 0 else "worse"
        n_more = list(self.best).count(None) - list(self.start).count(None)
        return (
            "not clearly different"
            if not n_more
            else "less stable"
            if n_more > 0
            else "more stable"
        )

    def __str__(self) -> str:
        lines = [f"On {len(self.best)} fresh seeds{self.task and f', with {self.task}'}:"]
        for name, (mean, low, high) in self.estimates.items():
            line = f"  {name:5}  mean {mean:.4g} (95% interval {low:.4g} to {high:.4g})"
            if returns := getattr(self, name, None):
                median = statistics.median(-math.inf if x is None else x for x in returns)
                n_diverged = list(returns).count(None)
                line += f", median {median:.4g}" + f", {n_diverged} diverged" * bool(n_diverged)
            lines.append(line)
        return "\n".join([*lines, f"  The result is {self.verdict}."])


class Chart(NamedTuple):
    """A figure. All text but the caption is escaped for Plotly, which would read tags in it."""

    caption: str
    traces: list[dict[str, Any]]
    xaxis: dict[str, Any]
    yaxis: dict[str, Any]


class Search(NamedTuple):
    """One folder of `tune` or `discover`, as far as it has come."""

    name: str
    title: str
    n_rounds_done: int
    n_rounds: int
    bindings: dict[str, str]
    comparisons: list[Comparison]
    charts: list[Chart]


def read_search(folder: Found) -> Search:
    """Reads only the record, and so runs none of the user's code."""
    try:
        record = json.loads(folder.read(RECORD))
        arguments, history = record["arguments"], record.get("history", [])
        if record["command"] == "discover":
            title, n_rounds = "Discovery of a loss", arguments["n_generations"]
            charts = [*_of_shapes(record.get("shapes", {})), *_of_generations(history, arguments)]
        else:
            title, n_rounds = _METHODS[arguments["method"]], arguments["n_rounds"]
            results = [[Result(*x) for x in one_round] for one_round in history]
            charts = list(_of_trials(results, arguments, record.get("winner")))
        comparisons = [Comparison(*x) for x in record.get("comparisons", [])]
        bindings = {k: v for k, v in record.get("bindings", {}).items() if len(v) < 1000}
        json.dumps([charts, list(map(str, comparisons))], allow_nan=False)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, StopIteration) as error:
        raise RunFolderError(
            f"{folder.name}/{RECORD} cannot be read ({error!r}). Restore a copy of it, or "
            "report on the folders below this one."
        ) from error
    return Search(folder.name, title, len(history), n_rounds, bindings, comparisons, charts)


def _of_trials(history: list[list[Result]], arguments: Any, winner: int | None) -> Iterator[Chart]:
    results = [x for one_round in history for x in one_round]
    if not (sound := [x for x in results if x.score is not None]):
        return
    last = [x for x in results if x.trial == winner][-1:]
    ancestry = lineage(history, last[0]) if last else []
    lowest, returns = min(x.score or 0.0 for x in sound), _axis("Evaluation return")
    for key, range_ in arguments["search"].items():
        traces = []
        for number, one_round in enumerate(history):
            own = [x for x in one_round if x.score is not None]
            style = {"color": _BLUE, "opacity": 0.25 + 0.75 * (number + 1) / len(history)}
            traces.append(_dots(f"Round {number + 1}", own, key, style))
            traces[-1]["showlegend"] = number in (0, len(history) - 1)
        if diverged := [x for x in results if x.score is None]:
            crosses = _dots("Diverged", diverged, key, {"color": _RED, "symbol": "x"})
            traces.append(crosses | {"y": [lowest] * len(diverged)})
        traces += [_dots("Winner", last, key, {"color": _ORANGE, "symbol": "star", "size": 14})]
        yield Chart(f"Return against {key}", traces, _axis(key, range_), returns)
    if arguments["method"] == "tpe":
        return
    by_place = {(x.round, x.trial): x for x in results}
    steps = [[x] if x.parent is None else [by_place[x.round - 1, x.parent], x] for x in sound]
    lines = [
        _lines("Trials, each from its parent", _GREY, [_scores(x) for x in steps], 1),
        _lines("The winner's lineage", _ORANGE, [_scores(ancestry)]),
    ]
    yield Chart("Lineage", lines, _axis("Interactions"), returns)
    for key, range_ in arguments["search"].items() if arguments["method"] == "pbt" else ():
        lines = [
            _lines("Members", _GREY, [_stages(x, key)[-2:] for x in steps], 1),
            _lines("The winner's schedule", _ORANGE, [_stages(ancestry, key)]),
        ]
        yield Chart(f"Schedule of {key}", lines, _axis("Interactions"), _axis(key, range_))


def _of_shapes(shapes: Any) -> Iterator[Chart]:
    for row, advantage in enumerate((shapes.get("best") or {}).get("advantages", ())):
        ratios = np.array(shapes["best"]["ratios"], float)
        clipped = ratios.clip(1 - _PPO_EPSILON, 1 + _PPO_EPSILON)
        curves = [
            (
                f"PPO, ε = {_PPO_EPSILON}",
                _GREY,
                np.minimum(ratios * advantage, clipped * advantage),
            ),
            ("At the start", _BLUE, shapes["start"]["objectives"][row]),
            ("Learned", _ORANGE, shapes["best"]["objectives"][row]),
        ]
        traces = [
            _lines(name, color, [list(zip(ratios, y, strict=True))]) for name, color, y in curves
        ]
        traces[1]["line"]["dash"] = "dot"
        caption = f"The loss's shape at an advantage of {advantage:+g}"
        yield Chart(
            caption, traces, _axis("Probability ratio"), _axis("Objective, or minus the loss")
        )


def _of_generations(history: list[Any], arguments: Any) -> Iterator[Chart]:
    for place, task in enumerate(arguments["tasks"]):
        points = [(number, x["returns"][place]) for number, x in enumerate(history, start=1)]
        caption = ", with ".join(["The members' mean return", *task])
        trace = _lines("Members", _BLUE, [points]) | {"showlegend": False}
        yield Chart(caption, [trace], _axis("Generation"), _axis("Evaluation return"))


def _scores(results: Sequence[Result]) -> list[tuple[Any, Any]]:
    return [(x.n_interactions, x.score) for x in results]


def _stages(ancestry: Sequence[Result], key: str) -> list[tuple[Any, Any]]:
    """Returns both ends of each round's value."""
    ends = [0, *(x.n_interactions for x in ancestry)]
    return [(end, x.values[key]) for i, x in enumerate(ancestry) for end in ends[i : i + 2]]


def _dots(name: str, results: Sequence[Result], key: str, style: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        "mode": "markers",
        "x": [_plain(x.values[key]) for x in results],
        "y": [x.score for x in results],
        "text": [f"Trial {x.trial:d} at {x.n_interactions:,} interactions" for x in results],
        "marker": {"size": 8, **style},
    }


def _lines(
    name: str, color: str, stretches: Sequence[Sequence[tuple[Any, Any]]], width: float = 2.5
) -> dict[str, Any]:
    points = [point for stretch in stretches for point in (*stretch, (None, None))]
    x, y = ([_plain(point[i]) for point in points] for i in (0, 1))
    return {"name": name, "mode": "lines", "x": x, "y": y, "line": {"color": color, "width": width}}


def _axis(title: str, range_: Any = None) -> dict[str, Any]:
    axis = {"title": {"text": _plain(title), "standoff": 8}}
    if range_ and "extremes" in range_:
        return axis | {"type": "category", "categoryarray": list(map(_plain, range_["extremes"]))}
    return axis | ({"type": "log", "exponentformat": "e"} if range_ and range_["is_log"] else {})


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return html.escape(value, quote=False)
    return None if value is None else float(value)
