"""The ranges of `--search`: how each is read, drawn from, and changed a little."""

import dataclasses
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np

from trax_rl_ext.config import gin_tables, loading, spellings, validation
from trax_rl_ext.config.reading import parse_binding
from trax_rl_ext.errors import UsageError, suggestion

Value = float | int | str
"""A number, or any other value in gin's language."""
Values = dict[str, Value]

_KINDS = ("log_uniform", "uniform", "choice")
_EXAMPLE = "'Adam.learning_rate=log_uniform(1e-5, 1e-2)'"
_DIGITS = 4


@dataclasses.dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float
    is_log: bool = False
    is_whole: bool = False

    @property
    def extremes(self) -> Sequence[Value]:
        """The values which, if they can be used, show that all can."""
        return self.nearest(self.low), self.nearest(self.high)

    @property
    def is_fractional(self) -> bool:
        """Whether its values may become arrays, and so share a program."""
        return not self.is_whole

    def at(self, quantile: float) -> Value:
        """Returns the value that has this share of the draws below it."""
        margin = 0.5 * self.is_whole  # So that the ends are as likely as their neighbours.
        low, high = self.low - margin, self.high + margin
        if self.is_log:
            return self.nearest(low * (high / low) ** quantile)
        return self.nearest(low + (high - low) * quantile)

    def nudged(self, value: Any, is_up: bool) -> Value:
        """Returns 0.8 or 1.2 times a value, or on a linear scale one a tenth of the range away.

        That treats a discount as it treats 1 − γ, and lets a coefficient leave 0.
        """
        if self.is_log:
            return self.nearest(value * (1.2 if is_up else 0.8))
        return self.nearest(value + (self.high - self.low) * (0.1 if is_up else -0.1))

    def nearest(self, number: Any) -> Value:
        """Returns the value in the range that is nearest to a number, and has few digits."""
        if self.is_whole:
            return int(min(max(round(number), self.low), self.high))
        scale = abs(number) if self.is_log else self.high - self.low
        rounded = round(float(number), _DIGITS - 1 - math.floor(math.log10(scale)))
        return float(min(max(rounded, self.low), self.high))


@dataclasses.dataclass(frozen=True)
class Options:
    """Some values, of which all are equally likely."""

    extremes: Sequence[Value]
    is_fractional: bool

    def at(self, quantile: float) -> Value:
        """Returns the value that has this share of the draws before it."""
        return self.extremes[int(quantile * len(self.extremes))]

    def nearest(self, value: Any) -> Value:
        """Returns one of its values as it is."""
        return self.extremes[self.extremes.index(value)]

    def nudged(self, value: Any, is_up: bool) -> Value:
        """Returns a value's neighbour in the list."""
        place = self.extremes.index(value) + (1 if is_up else -1)
        return self.extremes[min(max(place, 0), len(self.extremes) - 1)]


Space = Mapping[str, Interval | Options]
"""A range for each key in gin."""


def parse(texts: Sequence[str]) -> Space:
    """Returns the ranges of texts such as "RLTask.gamma = uniform(0.9, 0.999)"."""
    if not texts:
        raise UsageError(f"A search needs a range, as in --search={_EXAMPLE}.")
    space: dict[str, Interval | Options] = {}
    for text in texts:
        key, found = _parse_one(text, source := f"--search={text!r}")
        if any(validation.are_same(key, other) for other in space):
            raise UsageError(f"{source} repeats a key. Give each only once.")
        space[key] = found
    return space


def n_combinations(space: Space) -> float:
    """Returns how many there are, which only choices limit."""
    return math.prod(
        len(x.extremes) if isinstance(x, Options) else math.inf for x in space.values()
    )


def spread(space: Space, n_trials: int, rng: np.random.Generator) -> list[Values]:
    """Returns a Latin hypercube, or all combinations if there are no more than `n_trials`."""
    if n_combinations(space) <= n_trials:
        combinations = itertools.product(*(x.extremes for x in space.values()))
        return [dict(zip(space, x, strict=True)) for x in combinations]
    columns = (
        map(x.at, (rng.permutation(n_trials) + rng.random(n_trials)) / n_trials)
        for x in space.values()
    )
    return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]


def _parse_one(text: str, source: str) -> tuple[str, Interval | Options]:
    if not (found := re.fullmatch(r"(?s)([^=]+)=\s*(\w+)\s*\((.*)\)\s*", text)):
        raise UsageError(
            f"{source} is no range. Write KEY=uniform(a, b), KEY=log_uniform(a, b) or "
            f"KEY=choice(x, y, ...), as in --search={_EXAMPLE}."
        )
    if (kind := found[2]) not in _KINDS:
        advice = suggestion(kind, _KINDS) or f" Choose from {', '.join(_KINDS)}."
        raise UsageError(f"{source} has the unknown kind of range {kind!r}.{advice}")
    with loading.blamed_on(source), gin_tables.as_of(gin_tables.moment()):
        binding = loading.translated(f"{found[1].strip()} = [{found[3]}]")
        key, items = parse_binding(binding)
        gin.parse_config(binding)  # Which checks every name.
    spellings.refuse_ambiguous(binding, source)
    if key.startswith("train_rl.") and key not in ("train_rl.trainer", "train_rl.init_from"):
        raise UsageError(f"{source} is no setting to search, since all trials have one plan.")
    are_numbers = all(type(x) in (int, float) and math.isfinite(x) for x in items)
    # A default such as 1 says little, so there it counts how the range is written.
    is_whole = spellings.takes_counts(key, by_default=float not in map(type, items))
    if kind == "choice":
        options = [x if type(x) in (int, float) else repr(x) for x in items]
        if len(options) < 2 or len(set(options)) < len(options):
            raise UsageError(f"{source} needs at least two values, and each only once.")
        is_fractional = are_numbers and not is_whole and float in map(type, items)
        return key, Options(options, is_fractional)
    if not (are_numbers and len(items) == 2 and items[0] < items[1]):
        raise UsageError(f"{source} needs two numbers, the lower first, as in {kind}(0.1, 0.5).")
    if kind == "log_uniform" and items[0] <= 0:
        raise UsageError(f"{source} needs numbers above 0. Raise the first, or use uniform.")
    if is_whole and any(x % 1 for x in items):
        raise UsageError(f"{source} needs whole numbers, since {key} is a count.")
    if is_whole and items[1] - items[0] == 1:
        raise UsageError(
            f"{source} could mean two whole numbers or all between them. Write "
            f"choice({items[0]}, {items[1]}), or {kind}({items[0]:.1f}, {items[1]:.1f})."
        )
    return key, Interval(items[0], items[1], kind == "log_uniform", is_whole)
