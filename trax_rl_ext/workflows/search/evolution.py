"""An evolution strategy with antithetic pairs (Salimans et al. 2017), as pure functions."""

from typing import NamedTuple

import numpy as np
import optax


class Strategy(NamedTuple):
    """Climbs the gradient of a fitness that is smoothed by Gaussian noise."""

    n_members: int
    """An even number."""
    noise: float
    optimizer: optax.GradientTransformation

    def directions(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Returns ξ, [members, size]. A member is the mean plus `noise` times its own."""
        half = rng.standard_normal((self.n_members // 2, size), np.float32)
        return np.concatenate([half, -half])

    def step(
        self, mean: np.ndarray, slots: optax.OptState, directions: np.ndarray, fitness: np.ndarray
    ) -> tuple[np.ndarray, optax.OptState]:
        """Returns (mean, slots) after a generation with this fitness, [members, trials]."""
        gradient = standardized(fitness).mean(axis=1) @ directions / (self.n_members * self.noise)
        change, slots = self.optimizer.update(-gradient.astype(np.float32), slots, mean)
        return mean + np.asarray(change), slots


def standardized(fitness: np.ndarray) -> np.ndarray:
    """Returns z-scores within each column, so that each task counts alike. NaN is the worst.

    >>> standardized(np.array([[3.0, 5.0], [np.nan, 5.0]])).tolist()
    [[1.0, 0.0], [-1.0, 0.0]]
    """
    sound = np.ma.masked_invalid(fitness)
    # Where all others tie, being as bad as the worst of them would cost nothing.
    worst = sound.min(axis=0) - (sound.ptp(axis=0) == 0)
    filled = np.where(sound.mask, worst.filled(0), fitness)
    spread = np.where(np.ptp(filled, axis=0) > 0, filled.std(axis=0), np.inf)
    return np.asarray((filled - filled.mean(axis=0)) / spread)
