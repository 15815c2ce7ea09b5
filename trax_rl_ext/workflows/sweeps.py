"""Turns `--sweep` flags into points, each with its bindings and the name of its folder."""

import itertools
import math
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from trax_rl_ext.config.loading import blamed_on
from trax_rl_ext.config.reading import parse_binding
from trax_rl_ext.config.spellings import refuse_ambiguous
from trax_rl_ext.errors import UsageError

MOST_RUNS = 10_000
_LONGEST_NAME = 120


class Choice(NamedTuple):
    """One value of each sweep."""

    values: dict[str, str]
    """By key, in gin's language."""

    @property
    def bindings(self) -> list[str]:
        return [f"{key} = {value}" for key, value in self.values.items()]

    @property
    def folder(self) -> str:
        """A name that any file system takes. Where it leaves something out, it has a checksum."""
        full = ",".join(f"{key}={value}" for key, value in sorted(self.values.items()))
        name = re.sub(r"[^\w.=,+@-]+", "_", full, flags=re.ASCII)[:_LONGEST_NAME]
        return name if name == full else f"{name.rstrip('_')}_{zlib.crc32(full.encode()):08x}"


def choices(sweeps: Sequence[str], n_seeds: int) -> list[Choice]:
    """Returns every combination of the sweeps' values. Without sweeps that is one, of none."""
    axes: dict[str, list[str]] = {}
    for sweep in sweeps:
        with blamed_on(source := f"--sweep={sweep!r}"):
            key, values = parse_binding(sweep)
        refuse_ambiguous(sweep, source)
        if not isinstance(values, list) or not values:
            raise UsageError(f"{source} needs a list of values, as in '{key}=[0.1, 0.2]'.")
        texts = [repr(value) for value in values]
        if key in axes or len(set(texts)) < len(texts):
            raise UsageError(f"{source} repeats a key or a value. Give each only once.")
        axes[key] = texts
    refuse_too_many(n_seeds * math.prod(map(len, axes.values())), "seeds or values")
    return [Choice(dict(zip(axes, x, strict=True))) for x in itertools.product(*axes.values())]


def refuse_too_many(n_runs: int, factors: str) -> None:
    """Raises `UsageError` past the limit, with the advice to take fewer of these."""
    if n_runs > MOST_RUNS:
        raise UsageError(
            f"That is {n_runs:,} runs, but the limit is {MOST_RUNS:,}. Take fewer {factors}."
        )
