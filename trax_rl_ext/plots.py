"""Plots, drawn by Matplotlib, which is imported only when one is made."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.trainers import Trainer

__all__ = ["plot_curves", "plot_memory_probe", "plot_scores"]


def plot_memory_probe(
    trainer: Trainer, observations: Iterable[Any], action: Any = None, axes: Any = None
) -> Any:
    """Draws `trainer.memory_probe` by each observation's age, and returns the Matplotlib axes."""
    if axes is None:
        _, axes = import_extra("matplotlib.pyplot", needed_by="A plot").subplots()
    norms = trainer.memory_probe(observations, action)
    axes.bar(np.arange(1 - len(norms), 1), norms)
    axes.set_xlabel("Step of the observation, relative to the last")
    axes.set_ylabel("L1 norm of the last value's gradient")
    axes.locator_params(axis="x", integer=True)
    return axes


def plot_curves(curves: Any) -> Any:
    """Draws a frame of `summarize_curves`, a panel for each environment, and returns the figure."""
    _check_columns(curves, ["tag", "n_interactions", "mean"], "summarize_curves")
    figure, panels = _panels(curves, height=3.6)
    colors, lines = _colors(curves), {}
    for axes, rows in panels:
        for variant, curve in rows.groupby("variant", sort=False):
            steps, means, color = curve["n_interactions"], curve["mean"], colors[variant]
            (lines[variant],) = axes.plot(steps, means, color=color)
            if len(curve) == 1:  # Neither a line nor a band would show.
                axes.errorbar(steps, means, curve["high"] - means, color=color, marker="o")
            axes.fill_between(steps, curve["low"], curve["high"], color=color, alpha=0.2, lw=0)
        axes.set_xlabel("Interactions")
        axes.set_ylabel(rows["tag"].iloc[0], parse_math=False)
        axes.locator_params(axis="x", nbins=5)
    # Labels are set afterwards, since Matplotlib may skip those that begin with an underscore.
    legend = figure.legend(
        lines.values(), ["-"] * len(lines), loc="outside right upper", frameon=False
    )
    for text, variant in zip(legend.get_texts(), lines, strict=True):
        text.set(text=_wrapped(variant), parse_math=False)
    return figure


def plot_scores(scores: Any) -> Any:
    """Draws a frame of `summarize_scores`, a panel for each environment, and returns the figure."""
    _check_columns(scores, ["iqm"], "summarize_scores")
    colors = _colors(scores)
    figure, panels = _panels(scores, height=1.2 + 0.45 * len(colors), sharey=True)
    places = {variant: place for place, variant in enumerate(colors)}
    for axes, rows in panels:
        for row in rows.itertuples():
            place, color = places[row.variant], colors[row.variant]
            axes.hlines(place, row.low, row.high, color=color, alpha=0.4, linewidth=10)
            axes.plot(row.iqm, place, color=color, marker="o")
        axes.set_yticks(range(len(places)), map(_wrapped, places), parse_math=False)
        axes.set_ylim(len(places) - 0.5, -0.5)
        axes.set_xlabel("Interquartile mean")
    return figure


def _check_columns(frame: Any, columns: Sequence[str], maker: str) -> None:
    needed = {"environment", "variant", "low", "high", *columns}
    if not needed <= set(getattr(frame, "columns", ())) or frame.empty:
        raise UsageError(
            f"This plot needs rows with the columns {', '.join(sorted(needed))}. Pass what "
            f"{maker}(runs) returns."
        )


def _panels(frame: Any, height: float, **sharing: bool) -> tuple[Any, list[tuple[Any, Any]]]:
    """Returns a new figure, and the axes and the rows of each environment."""
    groups = list(frame.groupby("environment", sort=False))
    n_columns = min(len(groups), 3)
    n_rows = -(-len(groups) // n_columns)
    figure, grid = import_extra("matplotlib.pyplot", needed_by="A plot").subplots(
        n_rows,
        n_columns,
        figsize=(2.5 + 4 * n_columns, height * n_rows),
        layout="constrained",
        squeeze=False,
        **sharing,
    )
    for spare in grid.flat[len(groups) :]:
        spare.remove()
    panels = []
    for axes, (environment, rows) in zip(grid.flat, groups, strict=False):
        axes.set_title(environment, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
        panels.append((axes, rows))
    return figure, panels


def _colors(frame: Any) -> dict[str, str]:
    return {variant: f"C{index}" for index, variant in enumerate(frame["variant"].unique())}


def _wrapped(label: Any) -> str:
    return textwrap.fill(str(label), width=32)
