"""Observations that come with a mask of the actions that are allowed."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from gymnasium import spaces

from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces.fitting import as_numbers
from trax_rl_ext.spaces.nests import Space

MASK = "action_mask"
"""Its key in an observation, or in an environment's info."""

Source = Literal["observation", "info", "method"]
_PLACES = {
    "observation": f"observation[{MASK!r}]",
    "info": f"info[{MASK!r}]",
    "method": "action_masks()",
}


class Masked(spaces.Space[Any]):
    """The elements of `space`, each with a flag for every option of choices of these `sizes`."""

    def __init__(self, space: Space, sizes: Sequence[int], source: Source) -> None:
        super().__init__()
        self.space, self.sizes, self.source = space, list(sizes), source

    def __repr__(self) -> str:
        return f"{self.space} with an action mask in {self.place}"

    @property
    def place(self) -> str:
        """Where the environment puts the mask, for messages."""
        return _PLACES[self.source]

    @property
    def is_apart(self) -> bool:
        """Whether the mask is no part of the observation, and so is stored beside it."""
        return self.source != "observation"

    def flags(self, mask: Any) -> np.ndarray:
        """Returns one mask, which may be nested as the actions are, as a vector."""
        if mask is None:
            return np.ones(sum(self.sizes), bool)
        flags = np.concatenate([np.ravel(part) for part in jax.tree.leaves(mask)])
        if len(flags) != sum(self.sizes):
            raise UsageError(
                f"The action mask in {self.place} has {len(flags)} entries, but needs "
                f"{sum(self.sizes)}: one for each option of each discrete action. If it is no such "
                "mask, set RLTask.use_action_mask = False."
            )
        if flags.dtype.kind not in "biu" and not _are_finite(flags):
            raise UsageError(
                f"The action mask in {self.place} must have 1 for each allowed option and 0 for "
                f"the others, but is {flags}."
            )
        return flags != 0


def _are_finite(flags: np.ndarray) -> bool:
    """A mask that is added to logits has 0 for what is allowed, and would be read inverted."""
    numbers = as_numbers(flags)
    return numbers is not None and bool(np.isfinite(numbers).all())


def unmasked(space: Space) -> Space:
    """Returns the space of the environment's own observations."""
    return space.space if isinstance(space, Masked) else space
