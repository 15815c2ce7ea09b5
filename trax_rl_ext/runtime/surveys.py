"""What a report needs to know of a state, reduced to two small arrays where the state lies."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.core import TrainState, non_finite
from trax_rl_ext.core.state import Totals, mean_of
from trax_rl_ext.records.arrays import named_arrays
from trax_rl_ext.shapes import Tree

# Other metrics may be undefined on a batch without anything being wrong.
_CHECKED_METRICS = ("metrics/policy_loss", "metrics/value_loss", "metrics/joint_loss")


class Survey(NamedTuple):
    """Of one run."""

    totals: np.ndarray
    """[tags, 4], in the order of the sorted tags."""
    is_finite: np.ndarray
    """For each array that has been learned."""

    @classmethod
    def of(cls, state: TrainState, xp: Any) -> "Survey":
        """Computes it with `jax.numpy`, or with NumPy, which on a CPU saves compiling."""
        arrays = [xp.asarray(array) for array in jax.tree.leaves(_learned(state))]
        totals = xp.array([xp.asarray(total) for total in jax.tree.leaves(state.totals)])
        return cls(totals, xp.array([xp.isfinite(array).all() for array in arrays]))

    def means(self, signature: TrainState) -> dict[str, float]:
        """Returns the mean of each tag that has had a value since the last report.

        Raises `TrainingError` for a number that is not finite, though no step has run into it yet.
        """
        if not self.is_finite.all():
            learned = _learned(signature)
            names = [
                f"The {kind} {x}" for kind in sorted(learned) for x in named_arrays(learned[kind])
            ]
            broken = [
                name for name, is_finite in zip(names, self.is_finite, strict=True) if not is_finite
            ]
            # A broken weight is what breaks the others.
            raise non_finite.in_learning(min(broken, key=lambda x: not x.startswith("The weight")))
        pairs = zip(sorted(signature.totals), map(mean_of, self.totals), strict=True)
        means = {tag: mean for tag, mean in pairs if mean is not None}
        for tag in _CHECKED_METRICS:
            if not math.isfinite(means.get(tag, 0)):
                raise non_finite.in_learning(f"After the last step, {tag}")
        return means


@jax.jit
def cleared(totals: Totals, is_cleared: Any) -> Totals:
    """Returns the sums of a run, or of a stack of runs, with zeros where that is asked for."""
    return {tag: jnp.where(is_cleared[..., None], 0, total) for tag, total in totals.items()}


def _learned(state: TrainState) -> dict[str, Tree]:
    return {
        "weight": state.variables.weights,
        "target weight": state.target_weights,
        "state": state.variables.state,
        "optimiser slot": state.slots,
    }
