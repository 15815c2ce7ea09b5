"""The two ways to run epochs: all compiled, or with Python stepping the environments."""

import abc
import contextlib
import copy
import functools
from typing import Self

import jax
import numpy as np

from trax_rl_ext.engine.compiling import jit_in_place
from trax_rl_ext.engine.epoch_loop import EpochLoop
from trax_rl_ext.engine.host import HostRollout
from trax_rl_ext.engine.host_envs import HostEnvs
from trax_rl_ext.engine.learning import Learner
from trax_rl_ext.engine.placement import Placement
from trax_rl_ext.engine.rollout import EpochShape, Rollout
from trax_rl_ext.engine.state import TrainState
from trax_rl_ext.envs import JaxEnv, RLTask, pools
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.trajectory import Trajectory

# One call counts its interactions in 32 bits. The caller's total is a Python integer.
_MOST_PER_CALL = 2**30


class Driver(abc.ABC):
    """Alternates collecting and learning. Making one checks every layer, and compiles nothing."""

    def __init__(
        self, task: RLTask, learner: Learner, shape: EpochShape, placement: Placement
    ) -> None:
        self.placement = placement
        self._task = task
        self._learner = placement.dividing_batches(learner)
        self._shape = shape
        init = jax.jit(lambda seed: placement.keep(self._init(jax.random.PRNGKey(seed))))
        traced = init.trace(np.uint32(0))
        self.signature: TrainState = traced.out_info
        """The shapes of a state."""
        self._compile_init = functools.cache(lambda: traced.lower().compile())

    def init(self, seed: int) -> TrainState:
        """Returns the state before the first epoch."""
        with jax.disable_jit(False):  # It was traced as the driver was made.
            return self.placement.put(self._compile_init()(np.uint32(seed)))

    @abc.abstractmethod
    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        """Runs at least one epoch, and stops by the first boundary at or past either limit.

        A fault stops it too. Returns the new state and the number of interactions.
        The old state is used up.
        """

    def preview(self, state: TrainState) -> Trajectory:
        """Returns an epoch's experience from new episodes, which training never sees."""
        envs = HostEnvs(self._task, pools.in_this_process(self._task, self._shape.n_envs))
        with contextlib.closing(HostRollout(self._learner.actor, envs)) as rollout:
            return rollout.collect(state.variables, state.key_for("preview"), self._shape)

    @property
    def steps_in_python(self) -> bool:
        """Whether the environments hold Python's lock, so that threads would slow each other."""
        return self._task.backend == "gymnasium" and not self._task.settings["n_workers"]

    def for_another_run(self, placement: Placement) -> Self:
        """Returns a driver with the same programs. Both must have one device."""
        other = copy.copy(self)
        other.placement = placement
        return other

    def close(self) -> None:  # noqa: B027  # Only host environments need closing.
        """Releases the environments."""

    def _init(self, key: Array) -> TrainState:
        return self._learner.init(key, self._task.observed_space, self._shape)

    def _orders(self, state: TrainState) -> tuple[Array, Array | None]:
        """Returns the next collection's key, and whether it acts at random."""
        return state.key_for("collect"), self._learner.is_warming_up(state)


class CompiledDriver(Driver):
    """Runs many epochs in one compiled call, which takes its limits at run time."""

    def __init__(
        self, task: RLTask, learner: Learner, shape: EpochShape, placement: Placement, env: JaxEnv
    ) -> None:
        self._rollout = Rollout(env, task.max_steps, learner.actor, shape)
        super().__init__(task, learner, shape, placement)
        self.loop = EpochLoop(self._epoch)
        self.point = 0
        """Which of a merged loop's epochs is this driver's."""

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        state, counts = self.loop.alone(state, *self.arguments(max_epochs, max_interactions))
        return state, int(np.asarray(counts)[1])

    def arguments(self, max_epochs: int, max_interactions: int) -> tuple[np.int32, np.ndarray]:
        """Returns what the loop takes after the state."""
        limits = np.minimum([max_epochs, max_interactions], _MOST_PER_CALL)
        return np.int32(self.point), limits.astype(np.int32)

    def _init(self, key: Array) -> TrainState:
        state = super()._init(key)
        return state._replace(envs=self._rollout.start(state.variables, state.key_for("start")))

    def _epoch(self, state: TrainState, point: Array) -> tuple[TrainState, Array]:
        envs, new = self._rollout.collect(state.variables, state.envs, *self._orders(state))
        state = self._learner.learn(state._replace(envs=envs), self.placement.divide(new))
        return self.placement.keep(state), new.mask.sum()


class HostDriver(Driver):
    """Runs one epoch at a time: compiled acting between steps in Python, then compiled learning.

    Each host steps an equal share of the environments.
    """

    def __init__(
        self, task: RLTask, learner: Learner, shape: EpochShape, placement: Placement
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
        self._rollout: HostRollout | None = None
        self._compiled_learn = jit_in_place(self._learn)
        self._compiled_orders = jax.jit(self._orders)

    def advance(
        self, state: TrainState, max_epochs: int, max_interactions: int
    ) -> tuple[TrainState, int]:
        placement = self.placement
        share = self._shape._replace(n_envs=self._shape.n_envs // placement.n_hosts)
        if self._rollout is None:
            envs = HostEnvs.for_training(self._task, share.n_envs, placement.host * share.n_envs)
            self._rollout = HostRollout(self._learner.actor, envs)
        key, is_random = placement.local(self._compiled_orders(state))
        key = jax.random.fold_in(key, placement.host) if placement.host else key
        new = self._rollout.collect(placement.local(state.variables), key, share, is_random)
        state, n_taken = self._compiled_learn(state, placement.put_shares(new))
        # Counted here if possible, so that another run can collect while this one learns.
        return state, int(new.mask.sum() if placement.n_hosts == 1 else n_taken)

    def for_another_run(self, placement: Placement) -> Self:
        other = super().for_another_run(placement)
        other._rollout = None
        return other

    def close(self) -> None:
        if self._rollout is not None:
            self._rollout.close()
        self._rollout = None

    def _learn(self, state: TrainState, new: Trajectory) -> tuple[TrainState, Array]:
        state = self._learner.learn(state, self.placement.divide(new))
        return self.placement.keep(state), new.mask.sum()
