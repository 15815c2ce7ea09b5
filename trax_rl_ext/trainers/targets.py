"""The critic, and the returns and advantages that are estimated with it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import advantages, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import cut_into_windows, join_windows
from trax_rl_ext.core import pieces
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack
from trax_rl_ext.layers.diagnostics import explain
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers.fields import stored_fields
from trax_rl_ext.trainers.hooks import EnvInfo, TimeStepBatch
from trax_rl_ext.trainers.q_critics import Runner
from trax_rl_ext.trajectory import Trajectory


class Critic(Protocol):
    """What returns and advantages are estimated with."""

    @property
    def network(self) -> tl.Network:
        """The network that is trained."""

    @property
    def observer(self) -> tl.Network:
        """The same layers, on observations alone."""

    def value_of(self, run: Runner, actions: Array) -> Array:
        """Returns the network's prediction, [B, T]. Actions are in the environment's units."""

    def value_rows(
        self, variables: tl.Variables, rows: Trajectory, is_cut: Array, key: Array
    ) -> tuple[Array, Array]:
        """Returns the value of each step's state, and where `is_cut` that of its successor."""


@dataclasses.dataclass(frozen=True)
class StateCritic:
    """A network whose last output, times `scale`, is the value of each observation."""

    network: tl.Network
    scale: float = 1.0

    @property
    def observer(self) -> tl.Network:
        return self.network

    def value_of(self, run: Runner, actions: Array | None = None) -> Array:
        values = as_stack(run(self.network).outputs)[-1]
        return self.scale * values.reshape(values.shape[:2])

    def value_rows(
        self, variables: tl.Variables, rows: Trajectory, is_cut: Array, key: Array | None = None
    ) -> tuple[Array, Array]:
        values = self.value_of(replaying(variables, rows))
        return values, successor_values(self.value_of, variables, rows, is_cut)


def replaying(variables: tl.Variables, rows: Trajectory, n_copies: int = 1) -> Runner:
    """Returns the runner on these rows, from the memory at their first step. It gives only outputs.

    `n_copies` is the number of actions for which each step will be run.
    """
    memory = jax.tree.map(lambda x: x[:, 0], rows.memory)
    return pieces.runner(variables._replace(memory=memory), rows.observations, rows.steps, n_copies)


def successor_values(
    value: Callable[[Runner], Array],
    variables: tl.Variables,
    rows: Trajectory,
    wanted: Array,
    n_copies: int = 1,
) -> Array:
    """Returns the value of the true next observation where `wanted`, and 0 elsewhere.

    Those steps are few, so each round takes one from every row. It replays that step from its
    stored memory, and then looks at the successor.
    """
    n_rows, n_steps = wanted.shape

    def next_round(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, pending = carry
        times = jnp.argmax(pending, axis=1)
        step = jax.tree.map(lambda x: x[jnp.arange(n_rows), times], rows)
        pair = jax.tree.map(lambda *x: jnp.stack(x, 1), step.observations, step.next_observations)
        starts = jnp.stack([step.starts, jnp.zeros_like(step.starts)], axis=1)
        steps = tl.Steps(jnp.broadcast_to(pending.any(axis=1, keepdims=True), starts.shape), starts)
        run = pieces.runner(variables._replace(memory=step.memory), pair, steps, n_copies)
        found = value(run)[:, 1:]
        is_found = pending & jax.nn.one_hot(times, n_steps, dtype=bool)
        return jnp.where(is_found, found, values), pending & ~is_found

    start = (jnp.zeros(wanted.shape), wanted)
    return jax.lax.while_loop(lambda carry: carry[1].any(), next_round, start)[0]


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
        try:
            result = function(self.batch, self.values)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(f"{label} failed: {explain(error)}") from error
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


def estimate(estimator: advantages.Estimator, batch: TimeStepBatch, values: Array) -> Array:
    """Returns the advantages of a batch of windows, without their margin."""
    return estimator(batch.reward, batch.return_, values, batch.done, batch.env_info.discount_mask)


def with_targets(
    experience: Trajectory, windows: Windows, estimator: advantages.Estimator
) -> dict[str, Tree]:
    """Returns the experience's fields, with `old_values`, `advantages` and `returns`."""
    values = windows.join(windows.values)
    estimates = windows.call("advantage_estimator", functools.partial(estimate, estimator))
    targets = {"old_values": values, "advantages": estimates, "returns": values + estimates}
    return stored_fields(experience) | targets
