"""How a run is scored for its record."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from trax_rl_ext.core.state import TrainState
from trax_rl_ext.shapes import Tree


class Score(NamedTuple):
    """The outcome of one of a run's evaluations."""

    eval_return: float
    logs: Mapping[str, float] = {}
    """Further values for the report, by tag."""
    figures: Mapping[str, Any] = {}
    """Further entries of the summary."""
    episodes: Mapping[str, np.ndarray] | None = None
    """To keep in the run folder."""


class Evaluation(NamedTuple):
    """An evaluation that runs on the device, so that a population can batch it."""

    starts: Callable[[int], Tree]
    """Maps a run's seed to the arrays that say how its episodes begin."""
    play: Callable[[TrainState, Tree], Tree]
    """A pure function of a state's weights and those arrays."""
    score: Callable[[Tree], Score]
    """Reads what `play` returned, on the host."""
