"""Where layers find their variables during a call.

A call binds flat `{path: value}` maps in a context variable, and `layer.weights` looks its own
path up there. So a traced call mutates no layer, and a layer used twice has one set of weights.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import jax.numpy as jnp

from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array, Tree

if TYPE_CHECKING:
    from trax_rl_ext.layers.base import Layer

Mode = Literal["train", "eval", "predict", "collect"]
Collection = dict[str, Tree]


class Paths(dict["Layer", str]):
    """The path of each layer. A layer keeps the path under which it was first met."""

    def add(self, layer: Layer, path: str) -> None:
        """Names `layer` and every layer below it that has no path yet."""
        self._add(layer, path, taken=set(self.values()))

    def _add(self, layer: Layer, path: str, taken: set[str]) -> None:
        if layer in self:
            return
        # Two layers with one path would share their variables by accident.
        while path in taken:
            path += "+"
        taken.add(path)
        self[layer] = path
        # Counting namesakes rather than all siblings keeps a path, and so a layer's random
        # numbers, the same when a layer of another kind is inserted.
        namesakes: collections.Counter[str] = collections.Counter()
        for sublayer in layer.sublayers:
            self._add(sublayer, f"{path}/{sublayer.name}.{namesakes[sublayer.name]}", taken)
            namesakes[sublayer.name] += 1


class Steps(NamedTuple):
    """What a batch of time steps says about itself, beside a network's inputs."""

    mask: Array
    """[B, T]: true for real steps, false for padding."""
    starts: Array
    """[B, T]: true on an episode's first step, where memory is reset."""


@dataclasses.dataclass
class Frame:
    """Everything that one call of a layer can read and write."""

    paths: Paths
    weights: Collection
    state: Collection
    key: Array
    memory: Collection = dataclasses.field(default_factory=dict)
    mode: Mode | None = None
    steps: Steps | None = None
    next_memory: Collection = dataclasses.field(default_factory=dict)
    exposed: dict[str, Tree] = dataclasses.field(default_factory=dict)
    n_calls: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    initialized: set[str] | None = None
    """While initialising, the paths that are done. None in an ordinary call."""
    keep_assigned: bool = False
    """Whether initialising keeps the weights and state that a layer already holds."""
    caller: str = ""
    """The path of the layer whose code is running."""

    def awaits_init(self, layer: Layer) -> bool:
        """Whether this call has still to initialise `layer`."""
        return self.initialized is not None and self.paths[layer] not in self.initialized

    def fork(self, key: Array | None = None) -> Frame:
        """Returns a frame whose variables can change without changing those of this one."""
        return dataclasses.replace(
            self,
            weights=dict(self.weights),
            state=dict(self.state),
            initialized=None if self.initialized is None else set(self.initialized),
            key=self.key if key is None else key,
            # The same explicit key must give the same numbers, however many calls came before.
            n_calls=self.n_calls if key is None else collections.Counter(),
        )

    def adopt(self, fork: Frame, paths: set[str]) -> None:
        """Takes over the variables that `fork` has at these paths."""
        self.weights.update({path: x for path, x in fork.weights.items() if path in paths})
        self.state.update({path: x for path, x in fork.state.items() if path in paths})
        if self.initialized is not None and fork.initialized is not None:
            self.initialized.update(fork.initialized & paths)

    @contextlib.contextmanager
    def running(self, path: str) -> Iterator[None]:
        """Makes the layer at `path` the caller of any helper layers."""
        previous, self.caller = self.caller, path
        try:
            yield
        finally:
            self.caller = previous


_FRAME: contextvars.ContextVar[Frame | None] = contextvars.ContextVar("frame", default=None)


def current_frame() -> Frame | None:
    """Returns the frame of the innermost call under way, if there is one."""
    return _FRAME.get()


def frame_of(layer: Layer) -> Frame | None:
    """Returns the current frame if it holds the variables of `layer`."""
    frame = _FRAME.get()
    return frame if frame is not None and layer in frame.paths else None


def running_frame() -> Frame:
    """Returns the current frame, for code that is only reached through a call."""
    frame = _FRAME.get()
    if frame is None:
        raise RuntimeError("Call the layer itself, as layer(inputs), instead of its forward().")
    return frame


@contextlib.contextmanager
def entered(frame: Frame) -> Iterator[Frame]:
    """Makes `frame` the current one."""
    token = _FRAME.set(frame)
    try:
        yield frame
    finally:
        _FRAME.reset(token)


def n_batch_axes(default: int) -> int:
    """Returns how many leading axes count steps in this call, or `default` if that is unknown."""
    steps = running_frame().steps
    return default if steps is None else steps.mask.ndim


def episode_starts(inputs: Array) -> Array:
    """Returns where a layer that is given `inputs` must reset its memory, [B, T]."""
    if inputs.ndim != 3:
        raise UsageError("its input must have three axes, [batch, time, features].")
    steps = running_frame().steps
    return jnp.zeros(inputs.shape[:2], bool) if steps is None else steps.starts
