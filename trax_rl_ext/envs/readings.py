"""Checks what an environment returns, where NumPy would cast it in silence."""

import reprlib
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from trax_rl_ext import spaces
from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces import fitting, nests

_BOOLEANS = (bool, np.bool_)


class Entry:
    """One array of an environment's observations, on its way into a column with a row for each."""

    def __init__(self, env_name: str, name: str, leaf: spaces.Space) -> None:
        self._env_name, self._name, self._leaf = env_name, name, leaf
        self._shape, self._dtype = leaf.shape or (), fitting.stored_dtype(leaf)
        self._is_encoded_whole = fitting.is_encoded_whole(leaf)
        # One check of a wide column costs less than one of each row. An image is too large for it.
        self._is_direct = self._is_encoded_whole and isinstance(leaf, Box)
        self._draft_dtype = self._dtype if self._is_direct else np.dtype(np.float64)
        self._low, self._high = (x.astype(np.float64) for x in fitting.safe_range(leaf))
        self._takes_ints = not self._shape and self._draft_dtype.kind == "f"
        self._harmless: set[np.dtype[Any]] = set()

    def draft(self, n_rows: int) -> np.ndarray:
        """Returns a column to `write` to."""
        return np.empty((n_rows, *self._shape), self._draft_dtype)

    def write(self, draft: np.ndarray, row: int, value: Any) -> None:
        """Copies, since an environment may reuse its arrays."""
        if getattr(value, "dtype", None) in self._harmless and value.shape == self._shape:
            draft[row] = value
        else:
            draft[row] = value if type(value) is int and self._takes_ints else self._checked(value)

    def rows(self, values: Any, n_rows: int, indices: np.ndarray) -> np.ndarray:
        """Returns a draft with some of the `n_rows` values in an array."""
        return self._checked(values, (n_rows,))[indices].astype(self._draft_dtype, copy=False)

    def finish(self, draft: np.ndarray, terminated: np.ndarray | None = None) -> np.ndarray:
        """Returns a column as it is stored.

        No value is taken of a final state, so that may lie outside a discrete space.
        """
        if not self._is_direct:  # The usual case, in few calls.
            stored = np.fmin(np.fmax(draft, self._low), self._high).astype(self._dtype)
            if 0 not in (stored == draft).tobytes():
                return stored
        if draft.dtype != self._dtype:
            self._refuse(draft, fitting.changed_by_storing(self._leaf, draft))
        if not self._is_encoded_whole:
            is_lost = fitting.lost_by_encoding(self._leaf, draft)
            if is_lost.any():
                if terminated is not None:
                    is_lost[terminated] = False
                self._refuse(draft, is_lost)
        return draft.astype(self._dtype, copy=False)

    def _checked(self, value: Any, batch_shape: tuple[int, ...] = ()) -> np.ndarray:
        array = fitting.as_numbers(value)
        if array is None:
            raise UsageError(
                f"{self._env_name} gave {reprlib.repr(value)} as {self._name}, which must hold "
                f"only real numbers, as its space {self._leaf} does."
            )
        if array.shape != batch_shape + self._shape:
            raise UsageError(
                f"{self._env_name} gave an {self._name} of shape {array.shape}, but its "
                f"observation_space is {self._leaf}{_for_each(*batch_shape)}. Make the two agree."
            )
        if self._draft_dtype.kind == "f" or np.can_cast(array.dtype, self._draft_dtype):
            self._harmless.add(array.dtype)
        else:
            column = array if batch_shape else array[None]
            self._refuse(column, fitting.changed_by_storing(self._leaf, column))
        return array

    def _refuse(self, column: np.ndarray, is_wrong: Any) -> None:
        if is_wrong is False or not is_wrong.any():
            return
        row, *place = np.argwhere(is_wrong)[0].tolist()
        raise UsageError(
            f"{self._env_name} gave {column[row, *place].item():.16g} as {self._name}"
            f"{place or ''}, which would not reach the networks as it is, since its space is "
            f"{self._leaf}. Widen the space, or change the value: fractions, and integers beyond "
            "2**24, need a Box of floats."
        )


def _for_each(n_envs: int = 0) -> str:
    return f" for each of {n_envs} environments" if n_envs else ""


def entries(env_name: str, space: spaces.Space) -> list[Entry]:
    """Returns one for each leaf of an observation space."""
    return [Entry(env_name, f"observation{path}", leaf) for path, leaf in nests.named_leaves(space)]


def reward(env_name: str, value: Any) -> float:
    """Returns a step's reward, or raises `UsageError`."""
    number = value if isinstance(value, float | int) else fitting.as_number(value)
    if number is None:
        raise UsageError(
            f"The step of {env_name} must return one number as the reward, but returns "
            f"{reprlib.repr(value)}. A wrapper in RLTask.wrappers can reduce a reward in parts."
        )
    return number


def flag(env_name: str, name: str, value: Any) -> bool:
    """Returns a step's `terminated` or `truncated`, or raises `UsageError`."""
    if isinstance(value, _BOOLEANS):
        return bool(value)
    if (number := fitting.as_number(value)) not in (0, 1):
        raise UsageError(
            f"The step of {env_name} must return True or False as {name}, but returns "
            f"{reprlib.repr(value)}."
        )
    return bool(number)
