"""The two ways to run epochs: all compiled, or with Python stepping the environments."""

import abc
import contextlib
import copy
import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.core import epoch_loop
from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.compiling import Program, jit_in_place
from trax_rl_ext.core.host import HostRollout
from trax_rl_ext.core.host_envs import HostEnvs
from trax_rl_ext.core.placement import Placement
from trax_rl_ext.core.rollout import EpochShape, Rollout
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.envs import JaxEnv, RLTask, pools
from trax_rl_ext.envs.vector.joined import refuse_too_many
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory

Hyperparams = Mapping[str, Array]


class Driver(abc.ABC):
    """Alternates collecting and learning. Making one traces and compiles nothing."""

    epoch: epoch_loop.Epoch | None = None
    """A whole epoch as a pure function, unless a part of it runs on the host."""

    rates: Mapping[str, float] = {}
    """The learning rates that its programs read from the state, and so can serve any values of."""

    example_hyperparams: Mapping[str, float] = {}
    """Values of any other settings that they read from there."""

    def __init__(
        self, task: RLTask, learner: Algorithm, shape: EpochShape, placement: Placement
    ) -> None:
        self.task = task
        self.learner = placement.dividing_batches(learner)
        self.shape = shape
        self.placement = placement
        self.init = jax.jit(self._init)
        """Maps (a seed, hyperparams) to the state before the first epoch."""

    @functools.cached_property
    def traced_init(self) -> Any:
        """`init` as a program. Tracing it checks every layer."""
        seed = jax.ShapeDtypeStruct((), np.uint32, sharding=self.placement.copied)
        return self.init.trace(seed, self.as_arrays({**self.rates, **self.example_hyperparams}))

    @functools.cached_property
    def signature(self) -> TrainState:
        """The shapes of a state."""
        return self.traced_init.out_info

    @staticmethod
    def as_arrays(numbers: Mapping[str, float]) -> dict[str, Any]:
        """Returns a run's own settings as a state holds them."""
        return {name: np.float32(number) for name, number in numbers.items()}

    @abc.abstractmethod
    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        """Runs at least one epoch, and stops by the first boundary at or past either limit.

        A number that is not finite stops it too. Returns the new state and the number of
        interactions. The old state is used up.
        """

    def compile(self) -> None:  # noqa: B027  # The others compile as they first advance.
        """Does ahead of time what the first `advance` would wait for."""

    def preview(self, state: TrainState) -> Trajectory:
        """Returns an epoch's experience from new episodes, which training never sees."""
        envs = HostEnvs(self.task, pools.in_this_process(self.task, self.shape.n_envs))
        with contextlib.closing(HostRollout(self.learner.actor, envs)) as rollout:
            return rollout.collect(state.variables, state.key_for("preview"), self.shape)

    @property
    def programs(self) -> list[Program]:
        """Those that learn."""
        return [value for value in vars(self).values() if isinstance(value, Program)]

    @property
    def steps_in_python(self) -> bool:
        """Whether the environments hold Python's lock, so that threads would slow each other."""
        return self.task.backend in ("gymnasium", "vector") and not self.task.settings["n_workers"]

    def for_another_run(self, placement: Placement) -> Self:
        """Returns a driver with the same programs. Both must have one device."""
        other = copy.copy(self)
        other.placement = placement
        return other

    def close(self) -> None:  # noqa: B027  # Only host environments need closing.
        """Releases the environments."""

    def orders(self, state: TrainState) -> tuple[Array, Array | None]:
        """Returns the next collection's key, and whether it acts at random."""
        return state.key_for("collect"), self.learner.is_warming_up(state)

    def _init(self, seed: Array, hyperparams: Hyperparams) -> TrainState:
        state = self._first_state(jax.random.PRNGKey(seed))
        return self.placement.keep(state._replace(hyperparams=hyperparams))

    def _first_state(self, key: Array) -> TrainState:
        return self.learner.init(key, self.task.observed_space, self.shape)


class CompiledDriver(Driver):
    """Runs many epochs in one compiled call, which takes its limits at run time."""

    epoch: epoch_loop.Epoch

    def __init__(
        self, task: RLTask, learner: Algorithm, shape: EpochShape, placement: Placement, env: JaxEnv
    ) -> None:
        super().__init__(task, learner, shape, placement)
        self._rollout = Rollout(env, task.max_steps, learner.actor, shape, task.infos)
        self.epoch = self._epoch
        self.epochs = jit_in_place(epoch_loop.repeated(self.epoch, placement.keep))

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        state, n_taken = self.epochs(state, epoch_loop.as_limits([max_epochs, max_interactions]))
        return state, int(n_taken)

    def compile(self) -> None:
        self.epochs.compile(self.placement.placed(self.signature), np.zeros(2, np.int32))

    def _first_state(self, key: Array) -> TrainState:
        state = super()._first_state(key)
        return state._replace(envs=self._rollout.start(state.variables, state.key_for("start")))

    def _epoch(self, state: TrainState) -> tuple[TrainState, Array]:
        envs, new = self._rollout.collect(state.variables, state.envs, *self.orders(state))
        state = self.learner.learn(state._replace(envs=envs), self.placement.divide(new))
        return self.placement.keep(state), new.mask.sum()


class HostDriver(Driver):
    """Runs one epoch at a time: compiled acting between steps in Python, then compiled learning.

    Each host steps an equal share of the environments.
    """

    def __init__(
        self, task: RLTask, learner: Algorithm, shape: EpochShape, placement: Placement
    ) -> None:
        n_devices = len(placement.devices)
        if placement.n_hosts > 1 and (n_over := shape.n_envs % n_devices):
            fewer = shape.n_envs - n_over
            nearest = " or ".join(str(n) for n in (fewer, fewer + n_devices) if n)
            raise UsageError(
                f"{shape.n_envs} environments cannot be divided among the {n_devices} devices of "
                f"{placement.n_hosts} hosts. Run {nearest} side by side."
            )
        super().__init__(task, learner, shape, placement)
        self._share = shape._replace(n_envs=shape.n_envs // placement.n_hosts)
        if task.vector_source is not None:
            refuse_too_many(task.vector_source, self._share.n_envs)
        self._rollout: HostRollout | None = None
        self._compiled_learn = jit_in_place(self.learn)
        self._compiled_orders = jax.jit(self.orders)

    @property
    def rollout(self) -> HostRollout:
        """This run's environments on this host, which are made when they are first needed."""
        if self._rollout is None:
            n_envs = self._share.n_envs
            envs = HostEnvs.for_training(self.task, n_envs, self.placement.host * n_envs)
            self._rollout = HostRollout(self.learner.actor, envs)
        return self._rollout

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        placement = self.placement
        key, is_random = placement.local(self._compiled_orders(state))
        key = jax.random.fold_in(key, placement.host) if placement.host else key
        if self._rollout is None and self.task.n_reward_normalizers:
            shares = np.split(np.asarray(placement.gather(state).envs), placement.n_hosts)
            self.rollout.envs.restore_reward_statistics(shares[placement.host])
        new = self.rollout.collect(placement.local(state.variables), key, self._share, is_random)
        if self.task.n_reward_normalizers:
            state = state._replace(envs=placement.put_shares(self.rollout.envs.reward_statistics()))
        state, n_taken = self._compiled_learn(state, placement.put_shares(new))
        # Counted here if possible, so that another run can collect while this one learns.
        return state, int(new.mask.sum() if placement.n_hosts == 1 else n_taken)

    def learn(self, state: TrainState, new: Trajectory) -> tuple[TrainState, Array]:
        """Returns the state after an epoch with this experience, and its interactions."""
        state = self.learner.learn(state, self.placement.divide(new))
        return self.placement.keep(state), new.mask.sum()

    def for_another_run(self, placement: Placement) -> Self:
        other = super().for_another_run(placement)
        other._rollout = None
        return other

    def close(self) -> None:
        if self._rollout is not None:
            self._rollout.close()
        self._rollout = None

    def _first_state(self, key: Array) -> TrainState:
        state, n = super()._first_state(key), self.task.n_reward_normalizers
        return state._replace(envs=jnp.zeros((self.shape.n_envs, n, 3))) if n else state
