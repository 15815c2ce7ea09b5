"""The weights of advantage-weighted regression, in all its forms."""

import dataclasses

from trax_rl_ext import core, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import Count, Location, Positive


@dataclasses.dataclass(frozen=True)
class AWRSettings:
    """The weight of each step, and any dataset that steps come from."""

    beta: Positive = 1.0
    """The temperature of the weights, exp(A/β)."""
    w_max: Positive = 20.0
    thresholds: losses.Thresholds | None = None
    """Steps that replace the exponential: (percentile, weight, least advantage or None)."""
    dataset: Location = None
    """A Minari dataset, or its id or folder. Its steps count as interactions too."""
    n_offline_epochs: Count | None = None
    """After so many, the environment takes over. None means never."""

    def loss(self) -> tl.Layer:
        """Returns −⟨w·log π⟩, on (log_probs, advantages, old_log_probs, mask)."""
        return losses.AWRLoss(self.beta, self.w_max, self.thresholds)

    def complete(
        self, algorithm: core.Algorithm, advantages: str, factor: float = 1.0, mask: str = "mask"
    ) -> core.Algorithm:
        """Returns the algorithm with the dataset, and with statistics of the weights as metrics.

        The loss's advantages are the field of that name, times `factor`.
        """
        metrics = {
            f"awr_weight_{statistic}": core.Reading(
                [advantages, mask],
                tl.Scale(factor),
                losses.AWRWeightStatistic(statistic, self.beta, self.w_max, self.thresholds),
            )
            for statistic in ("mean", "std", "min", "max")
        }
        update = algorithm.policy_update
        algorithm = algorithm.with_changes(update.name, metrics={**metrics, **update.metrics})
        return dataclasses.replace(
            algorithm, dataset=self.dataset, n_offline_epochs=self.n_offline_epochs
        )
