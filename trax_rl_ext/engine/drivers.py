"""The two ways to run epochs: all compiled, or with Python stepping the environments."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.engine.host import HostRollout
from trax_rl_ext.engine.learning import Learner
from trax_rl_ext.engine.rollout import EpochShape, Rollout
from trax_rl_ext.engine.state import TrainState
from trax_rl_ext.envs import JaxEnv, RLTask
from trax_rl_ext.shapes import Array

# One call counts its interactions in 32 bits. The caller's total is a Python integer.
_MOST_PER_CALL = 2**30


def jit_in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function that uses up its first argument, unless a NaN would have it run again."""
    return jax.jit(function, donate_argnums=() if jax.debug_nans.value else 0)


class Driver(abc.ABC):
    """Alternates collecting and learning."""

    def __init__(self, task: RLTask, learner: Learner, shape: EpochShape) -> None:
        self._task = task
        self._learner = learner
        self._shape = shape

    def init(self, seed: int) -> TrainState:
        """Returns the state before the first epoch."""
        return jax.jit(lambda seed: self._init(jax.random.PRNGKey(seed)))(np.uint32(seed))

    @abc.abstractmethod
    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        """Runs at least one epoch, and stops by the first boundary at or past either limit.

        A fault stops it too. Returns the new state and the number of interactions.
        The old state is used up.
        """

    def close(self) -> None:  # noqa: B027  # Only host environments need closing.
        """Releases the environments."""

    def _init(self, key: Array) -> TrainState:
        return self._learner.init(key, self._task.observed_space, self._shape)

    def _orders(self, state: TrainState) -> tuple[Array, Array | None]:
        """Returns the next collection's key, and whether it acts at random."""
        return state.key_for("collect"), self._learner.is_warming_up(state)


class CompiledDriver(Driver):
    """Runs many epochs in one compiled call, which takes its limits at run time."""

    def __init__(self, task: RLTask, learner: Learner, shape: EpochShape, env: JaxEnv) -> None:
        super().__init__(task, learner, shape)
        self._rollout = Rollout(env, task.max_steps, learner.actor, shape)
        self._compiled_epochs = jit_in_place(self._epochs)

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        limits = np.minimum([max_epochs, max_interactions], _MOST_PER_CALL).astype(np.int32)
        state, counts = self._compiled_epochs(state, limits)
        return state, int(np.asarray(counts)[1])

    def _init(self, key: Array) -> TrainState:
        state = super()._init(key)
        return state._replace(envs=self._rollout.start(state.variables, state.key_for("start")))

    def _epochs(self, state: TrainState, limits: Array) -> tuple[TrainState, Array]:
        def epoch(carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, counts = carry
            envs, new = self._rollout.collect(state.variables, state.envs, *self._orders(state))
            state = self._learner.learn(state._replace(envs=envs), new)
            return state, counts + jnp.array([1, new.mask.sum()], jnp.int32)

        def goes_on(carry: tuple[TrainState, Array]) -> Array:
            state, counts = carry
            return jnp.all(counts < limits) & ~state.fault.is_found

        return jax.lax.while_loop(goes_on, epoch, (state, jnp.zeros(2, jnp.int32)))


class HostDriver(Driver):
    """Runs one epoch at a time: compiled acting between steps in Python, then compiled learning."""

    def __init__(self, task: RLTask, learner: Learner, shape: EpochShape) -> None:
        super().__init__(task, learner, shape)
        self._learn = jit_in_place(learner.learn)
        self._compiled_orders = jax.jit(self._orders)

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        key, is_random = self._compiled_orders(state)
        new = self._rollout.collect(state.variables, key, self._shape, is_random)
        return jax.block_until_ready(self._learn(state, new)), int(new.mask.sum())

    def close(self) -> None:
        if (rollout := self.__dict__.pop("_rollout", None)) is not None:
            rollout.close()

    @functools.cached_property
    def _rollout(self) -> HostRollout:
        envs = [self._task.make_env() for _ in range(self._shape.n_envs)]
        return HostRollout(self._task, self._learner.actor, envs)
