"""Schedules and estimators that users wrote for the Trax of 2020, in today's form."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from trax_rl_ext.models.building import takes_nothing


def schedule(source: Any) -> Any:
    """Then a schedule was made from a history, and gave its rate in a dictionary."""
    if not callable(source):
        return source
    if next(iter(inspect.signature(source).parameters), None) == "history":
        made = source(None)
    elif takes_nothing(source):
        made = source()
    else:  # A function of the history under another name, or already one of the step.
        made = found if callable(found := source(0)) else source

    def rate(step: Any) -> Any:
        return value["learning_rate"] if isinstance(value := made(step), Mapping) else value

    return rate if callable(made) else lambda: made


def estimator(source: Callable[..., Any]) -> Callable[..., Any]:
    """Then an estimator was one function, which knew nothing of episodes' ends."""
    if "n_extra_steps" not in inspect.signature(source).parameters:
        return source

    def estimate(
        gamma: float, margin: int, rewards: Any, returns: Any, values: Any, *_: Any, **__: Any
    ) -> Any:
        return source(rewards, returns, values, gamma=gamma, n_extra_steps=margin)

    return lambda gamma, margin: functools.partial(estimate, gamma, margin)
