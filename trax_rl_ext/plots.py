"""Plots, drawn by Matplotlib, which is imported only when one is made."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from trax_rl_ext.errors import import_extra
from trax_rl_ext.trainers import Trainer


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
