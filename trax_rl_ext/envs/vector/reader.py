"""`Reader`: turns what a vector environment shows into checked arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv

from trax_rl_ext import spaces
from trax_rl_ext.envs import action_masks, steps
from trax_rl_ext.envs.action_masks import METHOD
from trax_rl_ext.envs.infos import InfoLayout
from trax_rl_ext.envs.making import chain
from trax_rl_ext.envs.vector import infos, traits
from trax_rl_ext.errors import UsageError
from trax_rl_ext.spaces import MASK, Masked, fitting, nests


class Form(NamedTuple):
    """What a task reads of its environments."""

    name: str
    observed_space: spaces.Space
    infos: InfoLayout
    use_action_mask: bool


def mask_method(env: VectorEnv) -> Callable[[], Any] | None:
    """Returns the function that gives all environments' masks, if they have a method for that."""
    core: Any = env.unwrapped
    found = [getattr(x, METHOD) for x in chain(env) if hasattr(x, METHOD)]
    if not (found or traits.each_has(env, METHOD)):
        return None

    def masks() -> Any:
        given = found[0]() if found else core.call(METHOD)
        return list(given) if isinstance(given, tuple) else given  # That has one for each.

    return masks


class Reader:
    """Its results are new arrays, with a row for each of the `indices` that it is asked for."""

    def __init__(self, form: Form, env: VectorEnv) -> None:
        self._form, self._size = form, env.num_envs
        space = form.observed_space
        self._entries = steps.entries(form.name, space)
        self._masked = space if isinstance(space, Masked) and space.is_apart else None
        is_by_method = self._masked is not None and self._masked.source == "method"
        self._method = mask_method(env) if is_by_method else None
        self._must_lack_mask = action_masks.must_lack_mask(
            space, env.single_action_space, form.use_action_mask
        )

    def shown(
        self,
        observations: Any,
        info: Any,
        indices: np.ndarray,
        terminated: np.ndarray | None = None,
        is_last: np.ndarray | bool = False,
    ) -> steps.Begun:
        """Reads a reset, or with `terminated` a step. A row that `is_last` may lack its mask."""
        leaves = spaces.observation_leaves(spaces.unmasked(self._form.observed_space), observations)
        pairs = zip(self._entries[-len(leaves) :], leaves, strict=True)
        drafts = [entry.rows(leaf, self._size, indices) for entry, leaf in pairs]
        if self._masked is not None:
            source = {MASK: self._method()} if self._method else info
            drafts.insert(0, self._masks(self._masked, source, indices, is_last))
        elif self._must_lack_mask and infos.column(info, MASK, self._size)[1].any():
            raise action_masks.unsteady_mask(self._form.name)
        columns = steps.finished(self._entries, drafts, terminated)
        return steps.Begun(columns, self._infos(info, indices, is_reset=terminated is None))

    def final(self, info: Any, indices: np.ndarray, terminated: np.ndarray) -> steps.Begun:
        """Reads the ends of episodes, which an environment that has reset them puts aside."""
        observations, is_given = infos.column(info, "final_obs", self._size)
        if not is_given[indices].all():
            raise UsageError(
                f"{self._form.name} resets in the step that ends an episode, so it must give that "
                "episode's last observation in info['final_obs']. Add that, or correct "
                f"metadata[{traits.MODE!r}]."
            )
        last_info, has_info = infos.column(info, "final_info", self._size)
        space = spaces.unmasked(self._form.observed_space)
        drafts = [entry.draft(len(indices)) for entry in self._entries]
        for row, index in enumerate(indices):
            leaves = spaces.observation_leaves(space, infos.row(observations, index))
            for place, leaf in enumerate(leaves, start=-len(leaves)):
                self._entries[place].write(drafts[place], row, leaf)
        if (
            self._masked is not None
        ):  # The mask beside them, or from a method, is the next episode's.
            source = last_info if has_info.any() and self._method is None else {}
            drafts[0] = self._masks(self._masked, source, indices, is_last=True)
        rows = self._infos(last_info if has_info.any() else info, indices, is_reset=False)
        return steps.Begun(steps.finished(self._entries, drafts, terminated), rows)

    def allowed(self, columns: steps.Columns) -> np.ndarray:
        """Returns the masks in these observations, or rows without entries if there are none."""
        space, n_rows = self._form.observed_space, len(columns[0])
        if not isinstance(space, Masked):
            return np.zeros((n_rows, 0), bool)
        if space.is_apart:
            return columns[0]
        paths = [path for path, _ in nests.named_leaves(space.space)]
        own = [x for path, x in zip(paths, columns, strict=True) if path.startswith(f"[{MASK!r}]")]
        return np.hstack([x.reshape(n_rows, -1) for x in own]) != 0

    def numbers(self, values: Any, what: str) -> np.ndarray:
        """Returns a step's rewards, or its `terminated` or `truncated`, or raises `UsageError`."""
        array, is_flag = fitting.as_numbers(values), what != "rewards"
        if array is not None and array.size == self._size:
            result = array.astype(bool if is_flag else np.float32).ravel()
            if not is_flag or array.dtype == bool or (result == array.ravel()).all():
                return result
        kind = "True or False" if is_flag else "one number"
        raise UsageError(
            f"The step of {self._form.name} must return {kind} for each of its {self._size} "
            f"environments as {what}, but returns {values!r}."
        )

    def _masks(self, space: Masked, info: Any, indices: np.ndarray, is_last: Any) -> np.ndarray:
        values, is_given = infos.column(info, MASK, self._size)
        is_given = is_given[indices]
        if not (is_given | is_last).all():
            raise action_masks.unsteady_mask(self._form.name, space.place)
        flags = np.ones((len(indices), sum(space.sizes)), bool)
        if is_given.any():
            given = infos.rows(values, indices[is_given])
            if isinstance(given, list) or not np.isfinite(given).all():
                flags[is_given] = [space.flags(mask) for mask in given]
            else:
                space.flags(given[0])  # What is right for one row is so for all.
                flags[is_given] = given.reshape(len(given), -1) != 0
        return flags

    def _infos(self, info: Any, indices: np.ndarray, is_reset: bool) -> np.ndarray:
        name, _, layout, _ = self._form
        rows = layout.blank(len(indices))
        for key in layout.keys:
            values, is_given = infos.column(info, key, self._size)
            if not isinstance(values, dict | tuple | None) and np.shape(values)[:1] != (
                self._size,
            ):
                raise UsageError(
                    f"info[{key!r}] of {name} must have a row for each of its {self._size} "
                    f"environments, but is {values!r}. Leave it out of RLTask.info_keys."
                )
            if len(at := np.flatnonzero(is_given[indices])):
                layout.write(rows, at, {key: infos.rows(values, indices[at])}, name, is_reset)
        return rows
