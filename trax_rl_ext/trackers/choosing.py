"""Turns the value of `tracker=` or `--tracker` into trackers.

>>> chosen("wandb:cartpole")[0].project
'cartpole'
"""

from collections.abc import Callable, Sequence

from trax_rl_ext.errors import UsageError, suggestion
from trax_rl_ext.trackers.mlflow_runs import MLflow
from trax_rl_ext.trackers.protocols import Tracker
from trax_rl_ext.trackers.wandb_runs import WandB

TrackerChoice = str | Tracker | Sequence[str | Tracker] | None

_BY_NAME: dict[str, Callable[[str | None], Tracker]] = {"wandb": WandB, "mlflow": MLflow}
_FORMS = "Give 'wandb', 'wandb:PROJECT', 'mlflow' or 'mlflow:EXPERIMENT'"


def chosen(choice: TrackerChoice) -> list[Tracker]:
    """Returns none, one or several. It imports no library of theirs."""
    several = choice if isinstance(choice, list | tuple) else [] if choice is None else [choice]
    trackers = list(map(_tracker, several))
    if any(x in trackers[:place] for place, x in enumerate(trackers)):
        raise UsageError("A tracker is given twice, and would get each report twice. Give it once.")
    return trackers


def _tracker(choice: object) -> Tracker:
    if isinstance(choice, str):
        name, _, project = choice.partition(":")
        if name not in _BY_NAME:
            raise UsageError(f"There is no tracker {name!r}.{suggestion(name, _BY_NAME)} {_FORMS}.")
        return _BY_NAME[name](project or None)
    if isinstance(choice, type) or not isinstance(choice, Tracker):
        raise UsageError(
            f"tracker is {choice!r}. {_FORMS}, or an object such as rl.trackers.WandB(). A "
            "function that takes reports is a callback."
        )
    return choice
