"""The report as one HTML page, which holds its data and Plotly, and may load nothing else.

Jinja escapes every name in the markup. The script gets its data packed, and no name as markup.
"""

from __future__ import annotations

import base64
import collections
import gzip
import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any, NamedTuple

from trax_rl_ext.workflows.reports import rankings, statistics
from trax_rl_ext.workflows.reports.curves import MOST_POINTS, summarize_curves
from trax_rl_ext.workflows.reports.frames import import_for_report, tag_columns, to_frame
from trax_rl_ext.workflows.reports.runs import AVG_RETURN, Run
from trax_rl_ext.workflows.reports.searches import Search
from trax_rl_ext.workflows.reports.variants import Variant, differing_keys, group_runs

if TYPE_CHECKING:
    from pandas import DataFrame

# Curves get coarser as they get more, so that the page stays at a few megabytes.
_POINTS_IN_PAGE = 100_000
_FEWEST_POINTS = 25
_COLORS = (
    *("#2a78d6", "#e8702a", "#1a9e77", "#c9479b", "#8463d6"),
    *("#b8920a", "#d63c3c", "#17a5bd", "#7d8794", "#75a323"),
    *("#9c6644", "#e07f96", "#4f5bb0", "#4f7d6f", "#a03fc4"),
)


class Mark(NamedTuple):
    """How the page shows a variant. The letter tells it apart where the colour does not."""

    label: str
    letter: str
    color: str


def render_page(runs: Sequence[Run], searches: Sequence[Search] = ()) -> str:
    """Returns the page. The same runs give the same text."""
    jinja = import_for_report("jinja2")
    plotly = import_for_report("plotly.offline").get_plotlyjs()
    variants = group_runs(runs)
    marks = {variant.label: _mark(variant.label, i) for i, variant in enumerate(variants)}
    charts, of_runs = _of_runs(runs, variants, marks) if runs else ([], {})
    data = {
        "variants": [mark._asdict() for mark in marks.values()],
        "charts": charts,
        "searches": [[chart._asdict() for chart in search.charts] for search in searches],
    }
    script = _asset("page.js")

    templates = jinja.Environment(
        loader=jinja.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"number": _number, "verdict": rankings.verdict}
    templates.tests["missing"] = math.isnan
    templates.globals["marks"] = marks
    return templates.get_template("page.html").render(
        runs=runs,
        searches=searches,
        **of_runs,
        style=_asset("page.css"),
        script=script,
        script_hashes=[_hash(script), _hash(plotly)],
        packed_plotly=_packed(plotly),
        packed_data=_packed(json.dumps(data, allow_nan=False, separators=(",", ":"))),
    )


def _of_runs(
    runs: Sequence[Run], variants: Sequence[Variant], marks: Mapping[str, Mark]
) -> tuple[list[list[Any]], dict[str, Any]]:
    """Returns the charts of the runs, and what the template needs for their sections."""
    frame, tags = to_frame(variants), list(tag_columns(variants).values())
    return _charts(frame, tags, marks), {
        "variants": variants,
        "variant_of": {run: variant.label for variant in variants for run in variant.runs},
        "environments": sorted({run.environment for run in runs}),
        "statuses": sorted(collections.Counter(run.status for run in runs).items()),
        "common_folder": _common_folder(runs),
        "settings": _settings(variants),
        "rankings": [x for m in ("evaluation", "training") if (x := rankings.rank(frame, m))],
        "tags": tags,
        "main_tag": AVG_RETURN,
        "n_resamples": statistics.N_RESAMPLES,
        "enough_runs": rankings.ENOUGH_RUNS,
    }


def _mark(label: str, index: int) -> Mark:
    cycle, letter = divmod(index, 26)
    return Mark(label, chr(ord("A") + letter) + str(cycle or ""), _COLORS[index % len(_COLORS)])


def _charts(frame: DataFrame, tags: Sequence[str], marks: Mapping[str, Mark]) -> list[list[Any]]:
    """Returns each tag's charts, one for each environment."""
    n_curves = max(1, len(tags) * frame.groupby(["environment", "variant"]).ngroups)
    n_points = min(MOST_POINTS, max(_FEWEST_POINTS, _POINTS_IN_PAGE // n_curves))
    places, charts = {label: place for place, label in enumerate(marks)}, []
    for tag in tags:
        curves = summarize_curves(frame, tag, MOST_POINTS if tag == AVG_RETURN else n_points)
        by_environment = collections.defaultdict(list)
        for (environment, label), curve in curves.groupby(["environment", "variant"], sort=False):
            counts = {name: curve[name].tolist() for name in ("n_interactions", "n_runs")}
            band = {name: list(map(_rounded, curve[name])) for name in ("mean", "low", "high")}
            by_environment[environment].append({"variant": places[label], **counts, **band})
        charts.append([{"environment": k, "curves": v} for k, v in sorted(by_environment.items())])
    return charts


def _settings(variants: Sequence[Variant]) -> dict[str, Any]:
    """Sorts the settings into those that all runs share, and each variant's others."""
    runs = [run for variant in variants for run in variant.runs]
    differing = differing_keys(runs)
    own: dict[str, list[tuple[str, dict[str, str | None]]]] = {}
    for variant in variants:
        by_environment = {run.environment: run.settings for run in variant.runs}
        own[variant.label] = [
            (key, {name: settings.get(key) for name, settings in sorted(by_environment.items())})
            for key in differing
            if key in variant.choices or any(key in x for x in by_environment.values())
        ]
    shared = set(runs[0].settings.items()).intersection(*(run.settings.items() for run in runs))
    return {"shared": sorted(shared), "own": own}


def _common_folder(runs: Sequence[Run]) -> str:
    parents = [re.findall("[^/]*/", run.name) for run in runs]  # Of paths or of URLs.
    levels = map(set, zip(*parents, strict=False))
    return "".join(names.pop() for names in itertools.takewhile(lambda x: len(x) == 1, levels))


def _number(value: float, whole: bool = False) -> str:
    return f"{value:,.0f}" if whole or 999.95 <= abs(value) < 1e12 else f"{value:#.4g}"


def _rounded(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _packed(text: str) -> str:
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
