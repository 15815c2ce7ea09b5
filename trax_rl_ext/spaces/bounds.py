"""The bounds of a Box."""

import numpy as np

# A Box whose bounds are as wide as its dtype allows has, in effect, none.
_UNBOUNDED = 1e30


def has_range(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Returns which dimensions of a Box lie between two different, finite bounds."""
    return (low > -_UNBOUNDED) & (low < high) & (high < _UNBOUNDED)


def centre_and_radius(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns those of each dimension of a Box. Where it has no range, the radius is 1.

    The centre is then 1 inside a single bound, since all that is beyond it would be clipped alike.
    """
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    low, high = np.where(has_low, low, 0.0), np.where(has_high, high, 0.0)
    centre = np.where(has_low & has_high, (high + low) / 2, (low + has_low) + (high - has_high))
    return centre, np.where(has_low & has_high & (low < high), (high - low) / 2, 1.0)
