"""The critic, and the returns and advantages that are estimated with it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import advantages
from trax_rl_ext import layers as tl
from trax_rl_ext.core import pieces
from trax_rl_ext.core.critics import Runner, predictions_of
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.windows import Windows, make_windows
from trax_rl_ext.layers.base import as_stack
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory, next_priors


class Critic(Protocol):
    """What returns and advantages are estimated with."""

    def old_fields(
        self, variables: tl.Variables, rows: Trajectory, values: Array
    ) -> dict[str, Tree]:
        """Returns `old_values`, which are these values, and any more fields that it has."""

    def value_rows(
        self, variables: tl.Variables, rows: Trajectory, is_cut: Array, key: Array
    ) -> tuple[Array, Array]:
        """Returns the value of each step's state, and where `is_cut` that of its successor."""


@dataclasses.dataclass(frozen=True)
class StateCritic:
    """A network whose last output, times `scale`, is the value of each observation."""

    network: tl.Network
    scale: float = 1.0

    prediction: ClassVar[str] = "values"
    """The name of the field with its values."""

    def old_fields(
        self, variables: tl.Variables, rows: Trajectory, values: Array
    ) -> dict[str, Tree]:
        return {"old_values": values}

    def predictions(self, run: Runner, actions: Array | None = None) -> Array:
        """Returns what its head exposes as `predictions`."""
        return predictions_of(run(self.network))

    def value_of(self, run: Runner, actions: Array | None = None) -> Array:
        """Returns the value of each step, [B, T], whatever the actions."""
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
    start = variables._replace(memory=memory)
    return pieces.runner(start, rows.observations, rows.steps, n_copies, extras=rows.extras)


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
        after = step.next_observations, next_priors(step.extras)
        before = step.observations, {name: step.extras[name] for name in after[1]}
        pair, priors = jax.tree.map(lambda *x: jnp.stack(x, 1), before, after)
        starts = jnp.stack([step.starts, jnp.zeros_like(step.starts)], axis=1)
        steps = tl.Steps(jnp.broadcast_to(pending.any(axis=1, keepdims=True), starts.shape), starts)
        here = variables._replace(memory=step.memory)
        run = pieces.runner(here, pair, steps, n_copies, extras=priors)
        found = value(run)[:, 1:]
        is_found = pending & jax.nn.one_hot(times, n_steps, dtype=bool)
        return jnp.where(is_found, found, values), pending & ~is_found

    start = (jnp.zeros(wanted.shape), wanted)
    return jax.lax.while_loop(lambda carry: carry[1].any(), next_round, start)[0]


class Targets:
    """A step of `Update.prepare` that adds the fields `returns`, `advantages` and `old_values`.

    The returns are V + A. A time limit and the end of a row bootstrap from the true successor.

    Args:
        critic: gives the values. Without one, both fields are the discounted returns.
        gamma: the discount.
        estimator: a function (gamma, margin) -> estimator, such as `advantages.gae`.
        length: the estimator sees windows of so many steps, or with None whole rows.
        margin: how many steps follow each window. Whole rows get so many of padding.
        normalizes_rewards: whether all is in units of the usual discounted return.
    """

    def __init__(
        self,
        critic: Critic | None,
        gamma: float,
        estimator: Callable[..., advantages.Estimator] = advantages.td_lambda,
        *,
        length: int | None = None,
        margin: int = 1,
        normalizes_rewards: bool = False,
    ) -> None:
        self.critic, self.estimator = critic, estimator(gamma=gamma, margin=margin)
        self._gamma, self._length, self._margin = gamma, length, margin
        self._normalizes_rewards = normalizes_rewards

    def __call__(self, state: TrainState, rows: Trajectory) -> Trajectory:
        return self.with_windows(state, rows)[0]

    def unit(self, state: TrainState) -> Any:
        """Returns the reward that a value of 1 stands for."""
        return state.returns.reward_scale if self._normalizes_rewards else 1.0

    def with_windows(self, state: TrainState, rows: Trajectory) -> tuple[Trajectory, Windows]:
        """Returns the rows with those fields, and the windows that the estimator saw."""
        return self.estimate(state.variables, rows, state.key_for("targets"), self.unit(state))

    def estimate(
        self, variables: tl.Variables, rows: Trajectory, key: Any = None, unit: Any = 1.0
    ) -> tuple[Trajectory, Windows]:
        """Does what `with_windows` does for any variables, such as those adapted to a task."""
        critic = self.critic
        value_rows: Any = critic and functools.partial(critic.value_rows, variables, key=key)
        scaled = rows._replace(rewards=rows.rewards / unit)
        windows = make_windows(scaled, value_rows, self._gamma, self._length, self._margin)
        if critic is None:
            returns = windows.join(windows.batch.return_)
            return rows.with_extras(returns=returns, advantages=returns), windows
        values = windows.join(windows.values)
        estimates = windows.call(
            "advantage_estimator", lambda batch, values: batch.advantages(self.estimator, values)
        )
        old = critic.old_fields(variables, rows, values)
        return rows.with_extras(advantages=estimates, returns=values + estimates, **old), windows
