"""Experience as advantage estimators and Trax's hook `policy_inputs` see it."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from trax_rl_ext import advantages, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers.slices import cut_into_windows, join_windows
from trax_rl_ext.core.user_code import blaming
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

_SINGULARS = {
    "observations": "observation",
    "actions": "action",
    "rewards": "reward",
    "dones": "done",
    "returns": "return_",
}


class EnvInfo(NamedTuple):
    """Trax's per-step masks. Both are always 1 here."""

    control_mask: Array
    discount_mask: Array


class TimeStepBatch(NamedTuple):
    """Slices of experience under Trax's names, [B, T, ...], with the steps that look ahead.

    Where a slice is cut short, `reward` includes the discounted value of what follows and `done`
    is set, so an estimator need not tell the two kinds of ending apart.
    """

    observation: Tree
    action: Array
    reward: Array
    done: Array
    mask: Array
    dist_inputs: Array
    env_info: EnvInfo
    return_: Array

    def advantages(self, estimator: advantages.Estimator, values: Array) -> Array:
        """Returns those that an estimator gives with these values, without the margin."""
        return estimator(self.reward, self.return_, values, self.done, self.env_info.discount_mask)

    def __getattr__(self, name: str) -> Array:
        """Trax's earlier releases named the fields in the plural."""
        if name not in _SINGULARS:
            raise AttributeError(f"The batch has no {name!r}, only: {', '.join(self._fields)}.")
        return getattr(self, _SINGULARS[name])


class Windows(NamedTuple):
    """Experience as estimators see it: `length` steps at a time, followed by a margin."""

    batch: TimeStepBatch
    values: Array
    length: int
    rows_shape: tuple[int, ...]

    def join(self, windows: Tree) -> Tree:
        """Returns arrays with a row for each window in the experience's shape, [B, T, ...]."""
        return join_windows(windows, self.length, self.rows_shape)

    def call(self, label: str, function: Callable[[TimeStepBatch, Array], Tree]) -> Tree:
        """Returns the joined result of the user's `function(batch, values)`, or names its fault."""
        with blaming(label):
            result = function(self.batch, self.values)
        leading = (len(self.values), self.length)
        for array in jax.tree.leaves(result):
            if jnp.ndim(array) < 2 or len(array) != leading[0] or array.shape[1] < leading[1]:
                raise UsageError(
                    f"{label} must return arrays whose shape begins with {list(leading)}, but "
                    f"returns {shapes.describe(result)}."
                )
        return self.join(result)


def make_windows(
    experience: Trajectory,
    value_rows: Callable[[Trajectory, Array], tuple[Array, Array]] | None,
    gamma: float,
    length: int | None,
    margin: int,
) -> Windows:
    """Values the experience, and cuts it into windows; with `length` None, one for each row.

    `value_rows(rows, is_cut)` is a `Critic`'s; without it, all values are 0. A row's end is treated
    as a time limit.
    """
    mask = experience.mask
    is_last = mask & ~jnp.pad(mask[:, 1:], ((0, 0), (0, 1)))
    is_cut = (experience.truncated | is_last) & ~experience.terminated
    values = next_values = jnp.zeros(mask.shape)
    if value_rows is not None:
        values, next_values = value_rows(experience, is_cut)
        values = tl.clear_padding(values, mask)
    rewards, dones = advantages.close_episodes(
        experience.rewards, experience.terminated, is_cut, next_values, gamma
    )
    batch = TimeStepBatch(
        observation=experience.observations,
        action=experience.actions,
        reward=rewards,
        done=dones,
        mask=mask.astype(jnp.float32),
        dist_inputs=experience.dist_inputs,
        env_info=EnvInfo(jnp.ones(mask.shape), jnp.ones(mask.shape)),
        return_=advantages.discounted_returns(rewards, jnp.where(dones, 0, gamma)),
    )
    length = min(length or mask.shape[1], mask.shape[1])
    batch, values = cut_into_windows((batch, values), length, margin)
    return Windows(batch, values, length, mask.shape)
