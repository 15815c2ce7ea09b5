"""Drivers whose programs read settings from the state, and so serve any values of them.

As in Optax's `inject_hyperparams`, the algorithm is made anew inside each trace, from traced
numbers. So whatever is computed from them follows them, and JAX refuses any other use.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext import spaces
from trax_rl_ext.core import epoch_loop
from trax_rl_ext.core.compiling import jit_in_place
from trax_rl_ext.core.drivers import CompiledDriver, Driver, HostDriver, Hyperparams
from trax_rl_ext.core.offline import OfflineDriver
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory

CLOCK = "the interactions so far"
"""A number that comes with the settings, under a name that none of them can have."""

UseDriver = Callable[[Hyperparams, Callable[[Any], Any]], Any]
"""Makes the driver that has these settings, and returns what a function makes of it."""


def swept(first: Driver, use: UseDriver, example: Mapping[str, float]) -> Driver:
    """Returns the driver for all values. `first` is one point's own, and `example` its numbers."""
    driver: Driver
    if first.epoch is not None:
        driver = _SweptCompiled(first, use)
    elif isinstance(first, HostDriver):
        driver = _SweptHost(first, use)
    elif isinstance(first, OfflineDriver):
        driver = _SweptOffline(first, use, example)
    else:
        raise UsageError("A meta-learner's settings can be arrays only on tasks written in JAX.")
    driver.example_hyperparams = example
    return driver


def traced_learning(driver: Driver) -> Any:
    """Returns what a swept driver learns with as a program, which checks each use of a number."""
    if driver.epoch is not None:
        return driver.epoch.trace(driver.signature)  # type: ignore[attr-defined]

    def learn(state: TrainState) -> Any:
        rows = _blank_rows(driver, state, driver.shape.n_steps)
        return driver.learn(state, rows)  # type: ignore[attr-defined]

    return jax.jit(learn).trace(driver.signature)


class _SweptCompiled(CompiledDriver):
    def __init__(self, first: Driver, use: UseDriver) -> None:
        Driver.__init__(self, first.task, first.learner, first.shape, first.placement)
        self._use, self.preview = use, first.preview  # type: ignore[method-assign]
        self.epoch = jax.jit(self._epoch)  # Jitted, so that all loops over it share one trace.
        self.epochs = jit_in_place(epoch_loop.repeated(self.epoch))

    def _init(self, seed: Array, hyperparams: Hyperparams) -> TrainState:
        return _first_state(self._use, seed, hyperparams)

    def _epoch(self, state: TrainState) -> tuple[TrainState, Array]:
        return self._use(_numbers_of(state), lambda driver: driver.epoch(state))


class _SweptHost(HostDriver):
    """Only learning follows the numbers. Neither acting nor the environments may need them."""

    steps_in_python = True  # It is traced at its first call, from gin, which threads would share.

    def __init__(self, first: Driver, use: UseDriver) -> None:
        super().__init__(first.task, first.learner, first.shape, first.placement)
        self._use = use

    def learn(self, state: TrainState, new: Trajectory) -> tuple[TrainState, Array]:
        return self._use(_numbers_of(state), lambda driver: driver.learn(state, new))

    def _init(self, seed: Array, hyperparams: Hyperparams) -> TrainState:
        state = _first_state(self._use, seed, hyperparams)

        def act(numbers: Hyperparams) -> Any:
            return self._use(numbers, lambda driver: _blank_decision(driver, state))

        numbers = jax.tree.map(lambda x: x[None], _numbers_of(state))
        try:  # With out_axes=None, vmap insists that the result does not depend on what is mapped.
            jax.eval_shape(jax.vmap(act, out_axes=None), numbers)
        except ValueError as error:
            raise UsageError("On the host, the policy must act without such a number.") from error
        return state


class _SweptOffline(OfflineDriver):
    steps_in_python = True

    def __init__(self, first: OfflineDriver, use: UseDriver, example: Mapping[str, float]) -> None:
        def use_online(numbers: Hyperparams, function: Callable[[Any], Any]) -> Any:
            return use(numbers, lambda driver: function(driver.online))

        online = swept(first.online, use_online, example)
        super().__init__(online, first.recording, first.n_epochs)
        self._use = use

    def learn(self, state: TrainState, rows: Trajectory) -> TrainState:
        return self._use(_numbers_of(state), lambda driver: driver.learn(state, rows))


def _first_state(use: UseDriver, seed: Array, hyperparams: Hyperparams) -> TrainState:
    state = use({**hyperparams, CLOCK: jnp.zeros(())}, lambda driver: driver._init(seed, {}))
    return state._replace(hyperparams=hyperparams)


def _numbers_of(state: TrainState) -> Hyperparams:
    return {**state.hyperparams, CLOCK: state.n_interactions}


def _blank_rows(driver: Driver, state: TrainState, n_steps: int) -> Trajectory:
    observations = spaces.blank_observations(driver.task.observed_space, driver.shape.n_envs)
    return driver.learner.actor.blank_rows(state.variables, observations, n_steps)


def _blank_decision(driver: Driver, state: TrainState) -> Any:
    actor, step = (
        driver.learner.actor,
        jax.tree.map(lambda x: x[:, 0], _blank_rows(driver, state, 1)),
    )
    noise = actor.distribution.noise(state.key, step.starts.shape)
    situation = step.memory, step.observations, step.starts, noise
    return actor.act(state.variables, *situation, driver.learner.is_warming_up(state))
