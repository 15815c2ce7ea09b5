"""`Run`: one seed at one choice of settings, and how it is scored."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from trax_rl_ext.core import TrainState
from trax_rl_ext.runtime.checkpointer import Checkpointer
from trax_rl_ext.runtime.run_progress import RunProgress
from trax_rl_ext.shapes import Tree

EVAL_RETURN = "rl/eval_return"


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


@dataclasses.dataclass
class Run:
    """All of a run that is on the host. Its arrays are in a population."""

    name: str
    seed: int
    progress: RunProgress
    checkpointer: Checkpointer | None
    """None if the run has no folder."""
    score: Callable[[], Score] | None
    """Evaluates it by itself, where its population cannot. None turns evaluations off."""
    configure: Callable[[], Any] = lambda: None
    """Puts its settings in force, before code of the user's that may read them is called."""
