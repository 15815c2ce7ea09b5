"""A trainer and its history, as text and as HTML for notebooks."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from trax_rl_ext import core, shapes, spaces
from trax_rl_ext.core.fields import Context
from trax_rl_ext.core.objective import Term
from trax_rl_ext.envs import RLTask
from trax_rl_ext.shapes import Tree

_WIDTH, _HEIGHT, _MOST_POINTS = 160, 24, 160


class History(dict[str, list[tuple[int, float]]]):
    """For each tag, (n_interactions, value) at every report that had a value for it."""

    def _repr_html_(self) -> str:
        rows = [
            f"<tr><td style='text-align:left'>{html.escape(tag)}</td><td>{points[0][1]:.4g}</td>"
            f"<td>{_sparkline(points)}</td><td>{points[-1][1]:.4g}</td></tr>"
            for tag, points in sorted(
                self.items(), key=lambda x: (not x[0].startswith("rl/"), x[0])
            )
        ]
        heading = "<tr><th>Tag</th><th>First</th><th></th><th>Last</th></tr>"
        return f"<table>{heading}{''.join(rows)}</table>" if rows else "<p>No reports yet.</p>"


def trainer_html(title: str, description: str, history: History) -> str:
    """Returns a title, and below it the two others, which can be folded."""
    return (
        f"<p><b>{html.escape(title)}</b></p><details><summary>Networks and losses</summary>"
        f"<pre>{html.escape(description)}</pre></details>"
        f"<details open><summary>History</summary>{history._repr_html_()}</details>"
    )


def describe(
    name: str,
    task: RLTask,
    algorithm: core.Algorithm,
    state: core.TrainState,
    epoch_shape: core.EpochShape,
) -> str:
    """Returns the task and each update as text. The state may be a signature."""
    lines = [
        f"{name} on {task.env_name} ({task.backend} backend)",
        f"observations: {task.observed_space}",
        f"actions: {task.action_space}",
        f"buffer: {_buffer(algorithm.buffer)}",
        *[f"warm-up: {algorithm.n_warmup_interactions:,} interactions"]
        * bool(algorithm.n_warmup_interactions),
        *(f"frozen: {path}" for path in sorted(algorithm.frozen)),
    ]

    def blank_experience(state: core.TrainState) -> Tree:
        observations = spaces.blank_observations(task.observed_space, epoch_shape.n_envs)
        played = algorithm.actor.blank_rows(state.variables, observations, epoch_shape.n_steps)
        return algorithm.experience_after(state, played)

    experience = jax.eval_shape(blank_experience, state)
    for update in algorithm.updates:
        lines += ["", *_update_lines(update, state, experience)]
    return "\n".join(lines)


def _update_lines(update: core.Update, state: core.TrainState, experience: Tree) -> list[str]:
    """Returns lines with an update's networks, and its loss as a tree."""
    objective = update.objective

    def signatures(state: core.TrainState, experience: Tree) -> tuple[Tree, Tree]:
        batches = update.draw(state, experience)
        batch = batches.take(batches.plan(state.key, 1)[0])
        fields = objective.fields(Context.of(state, batch, state.key))
        return {tag: term.read(fields) for tag, term in objective.losses.items()}, fields.public()

    inputs, fields = jax.eval_shape(signatures, state, experience)
    lines = [f"Update {update.name!r}: {float(update.n_steps):g} steps per epoch"]
    for network in update.networks:
        weights = network.nested(state.variables)[0]
        n_weights = sum(array.size for array in jax.tree.leaves(weights))
        lines.append(f"network {network.name!r}, {n_weights:,} weights: {network.layer!r}")
    if targets := update.targets:
        names = ", ".join(network.name for network in targets.networks)
        lines.append(
            f"target networks: {names}; tau {targets.tau:g}, sync_freq {targets.sync_freq}"
        )
    branches = {
        f"loss {tag}{_weight(term)}": _term_lines(term, inputs.get(tag, ()))
        for tag, term in objective.all_losses.items()
    }
    metrics = [name for name in objective.names if name not in objective.all_losses]
    return [
        *lines,
        "it minimises the sum of",
        *_tree(branches),
        f"metrics: {', '.join(metrics)}",
        "fields:",
        *(f"  {name}: {shapes.describe(value)}" for name, value in fields.items()),
    ]


def _buffer(buffer: object) -> str:
    attributes = getattr(buffer, "__dict__", {})
    numbers = (f"{k} {v:g}" for k, v in attributes.items() if type(v) in (int, float))
    return ", ".join([type(buffer).__name__, *numbers])


def _weight(term: Term) -> str:
    return "" if term.weight is None else f", with a weight of {float(term.weight(0)):g} at first"


def _term_lines(term: Term, inputs: Sequence[Any]) -> list[str]:
    named = zip(term.names, inputs[: term.network.layer.n_in], strict=False)
    reads = [f"reads {name}: {shapes.describe(value)}" for name, value in named]
    return [*reads, *repr(term.network.layer).splitlines()]


def _tree(branches: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for number, (title, lines) in enumerate(branches.items(), start=1):
        fork, stem = ("└─", "  ") if number == len(branches) else ("├─", "│ ")
        yield f"{fork} {title}"
        yield from (f"{stem}   {line}" for line in lines)


def _sparkline(points: Sequence[tuple[int, float]]) -> str:
    if not (points := [point for point in points if math.isfinite(point[1])]):
        return ""
    steps, values = zip(*points[:: -(-len(points) // _MOST_POINTS)], strict=True)

    def stretched(numbers: Sequence[float], size: int) -> list[float]:
        least, span = min(numbers), max(numbers) - min(numbers)
        return [1 + (size - 2) * ((x - least) / span if span else 0.5) for x in numbers]

    pairs = zip(stretched(steps, _WIDTH), stretched(values, _HEIGHT), strict=True)
    line = " ".join(f"{x:.1f},{_HEIGHT - y:.1f}" for x, y in pairs)
    return (
        f"<svg width='{_WIDTH}' height='{_HEIGHT}'>"
        f"<polyline points='{line}' fill='none' stroke='currentColor'/></svg>"
    )
