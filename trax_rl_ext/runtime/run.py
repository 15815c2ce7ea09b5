"""`Run`: one seed at one choice of settings, and how it is scored."""

import dataclasses
from collections.abc import Callable
from typing import Any

from trax_rl_ext.core import Score
from trax_rl_ext.runtime.checkpointer import Checkpointer, Subject
from trax_rl_ext.runtime.run_progress import RunProgress

EVAL_RETURN = "rl/eval_return"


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
    subject: Callable[[], Subject]
    """Describes its trainer, which takes time, and without a folder only trackers need."""
    run_id: str
    """Random. A resumed run has the one that it had, unless its settings have changed."""
    group: str | None = None
    """Among runs that train together, a name for those that differ only in their seeds."""
    configure: Callable[[], Any] = lambda: None
    """Puts its settings in force, before code of the user's that may read them is called."""
