"""`Placement`: the devices of one run, and how its arrays lie on them.

The rows of environments, buffer and batches are divided among the devices, and all else is copied
to each. The compiler derives the communication, so the algorithms know nothing of this.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from trax_rl_ext import shapes
from trax_rl_ext.buffers import Batch, Batches
from trax_rl_ext.core.algorithm import Algorithm
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.update import Update
from trax_rl_ext.shapes import Array, Tree

_ROWS = "rows"


@dataclasses.dataclass(frozen=True)
class Placement:
    """With several hosts, each of them must make the same calls in the same order."""

    devices: tuple[Any, ...]

    @classmethod
    def current(cls) -> "Placement":
        """Returns all devices of all hosts, unless `jax.default_device` has chosen one."""
        chosen = jax.default_device.value
        is_device = isinstance(chosen, jax.Device)
        return cls((chosen,) if is_device else tuple(jax.devices(chosen)))

    @classmethod
    def local_devices(cls) -> tuple[Any, ...]:
        """Returns those of the current devices that belong to this host."""
        return tuple(x for x in cls.current().devices if x.process_index == jax.process_index())

    @property
    def first_local_device(self) -> Any:
        """Where `local` arrays lie."""
        return next(x for x in self.devices if x.process_index == jax.process_index())

    @property
    def is_cpu(self) -> bool:
        """Whether the arrays lie in the host's own memory."""
        return bool(self.devices[0].platform == "cpu")

    @property
    def copied(self) -> jax.sharding.Sharding:
        """The layout in which each device has all of an array."""
        return self._sharding()

    @property
    def by_rows(self) -> jax.sharding.Sharding:
        """The layout in which each device has an equal share of an array's first axis."""
        return self._sharding(_ROWS)

    @functools.cached_property
    def n_hosts(self) -> int:
        """How many processes share the run."""
        return len({device.process_index for device in self.devices})

    @property
    def host(self) -> int:
        """This process's number among them. Number 0 writes the run folder."""
        return jax.process_index() if self.n_hosts > 1 else 0

    def put(self, state: TrainState) -> TrainState:
        """Moves a whole state, which every host has, to the devices."""
        if len(self.devices) == 1:
            return jax.device_put(state, self.copied)
        return jax.tree.map(self._put, state, self._layout(state))

    def placed(self, signature: TrainState) -> TrainState:
        """Returns the signature of a state that has been `put`."""
        return jax.tree.map(lambda x, to: x.update(sharding=to), signature, self._layout(signature))

    def put_rows(self, tree: Tree) -> Tree:
        """Deals the rows of arrays out to the devices of this one host."""
        return jax.device_put(tree, self.by_rows)

    def on_each_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a function of such rows, which each device applies to its share by itself."""
        if len(self.devices) == 1:
            return function
        mesh, rows = Mesh(self.devices, _ROWS), PartitionSpec(_ROWS)
        return jax.shard_map(function, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)

    def put_shares(self, rows: Tree) -> Tree:
        """Joins the rows that each host has collected."""
        if self.n_hosts == 1:
            return rows
        join = functools.partial(jax.make_array_from_process_local_data, self._sharding(_ROWS))
        return jax.tree.map(lambda array: join(np.asarray(array)), rows)

    def keep(self, state: TrainState) -> TrainState:
        """Holds a traced state to its layout."""
        if len(self.devices) == 1:
            return state
        return jax.lax.with_sharding_constraint(state, self._layout(state))

    def divide(self, rows: Tree) -> Tree:
        """Divides arrays among the devices by their first axis, if that comes out even."""
        if len(self.devices) == 1:
            return rows
        return jax.lax.with_sharding_constraint(rows, jax.tree.map(self._by_rows, rows))

    def dividing_batches(self, learner: Algorithm) -> Algorithm:
        """Returns the algorithm in which each device takes a part of every batch."""

        def divided(update: Update) -> Update:
            whole: Any = update.batches
            return dataclasses.replace(update, batches=lambda *x: _Divided(whole(*x), self))

        return dataclasses.replace(learner, updates=[divided(x) for x in learner.updates])

    def local(self, copies: Tree) -> Tree:
        """Returns one local copy of arrays that all devices have. Using it involves no other."""
        if len(self.devices) == 1:
            return copies
        return jax.tree.map(lambda array: array.addressable_data(0), copies)

    def gather(self, state: Tree) -> Tree:
        """Returns the state, or a part of it, in arrays that this host can read whole."""
        if self.n_hosts == 1:
            return state
        return multihost_utils.process_allgather(state, tiled=True)

    def to_host(self, tree: Tree) -> Tree:
        """Returns arrays that this host can read as NumPy's. On a CPU those are views."""
        if not self.is_cpu:
            return jax.device_get(tree)
        # This is quicker, which counts with thousands of runs. NumPy has no type for keys.
        return jax.tree.map(lambda x: x if shapes.is_key(x) else np.asarray(x), tree)

    def poll(self, numbers: Sequence[int]) -> np.ndarray:
        """Returns every host's numbers, [hosts, numbers], so that all can decide alike."""
        if self.n_hosts == 1:
            return np.array([numbers])
        return np.asarray(multihost_utils.process_allgather(np.array(numbers, np.int32)))

    def _put(self, array: Any, sharding: jax.sharding.Sharding) -> Array:
        if self.n_hosts == 1 or isinstance(array, jax.Array):
            return jax.device_put(array, sharding)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    def _layout(self, state: TrainState) -> TrainState:
        copied = jax.tree.map(lambda _: self.copied, state)
        envs, buffer = jax.tree.map(self._by_rows, (state.envs, state.buffer))
        return copied._replace(envs=envs, buffer=buffer)

    def _by_rows(self, array: Array) -> jax.sharding.Sharding:
        is_even = array.ndim > 0 and len(array) % len(self.devices) == 0
        return self.by_rows if is_even else self.copied

    def _sharding(self, *axes: str) -> jax.sharding.Sharding:
        if len(self.devices) == 1:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        return NamedSharding(Mesh(self.devices, _ROWS), PartitionSpec(*axes))


@dataclasses.dataclass(frozen=True)
class _Divided:
    batches: Batches
    placement: Placement

    def plan(self, key: Array, n_batches: int) -> Array:
        return self.batches.plan(key, n_batches)

    def take(self, plan: Array) -> Batch:
        return self.placement.divide(self.batches.take(plan))
