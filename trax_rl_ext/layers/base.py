"""`Layer`, the base of networks, losses and metrics, and `Fn`, which makes one from a function."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Self

import jax
import numpy as np

from trax_rl_ext import shapes
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers import custom_gradient, diagnostics
from trax_rl_ext.layers.frame import (
    Frame,
    Mode,
    Paths,
    current_frame,
    entered,
    frame_of,
    running_frame,
)
from trax_rl_ext.shapes import Array, Tree

EMPTY_WEIGHTS = ()
EMPTY_STATE = ()

# In a nested tree these stand for a shared layer at each use after its first.
GET_WEIGHTS_FROM_CACHE = {"__marker_for_cached_weights_": ()}
GET_STATE_FROM_CACHE = {"__marker_for_cached_state_": ()}

_Kind = Literal["weights", "state"]
_KINDS: dict[_Kind, dict[str, Any]] = {
    "weights": GET_WEIGHTS_FROM_CACHE,
    "state": GET_STATE_FROM_CACHE,
}


class Layer:
    """A function from `n_in` items on a data stack to `n_out` items, with weights and state.

    One item is passed bare; any other number as a tuple, top of the stack first.

    A subclass overrides `forward`, and `init_weights_and_state` if it has variables. One that
    calls other layers lists them in `self._sublayers`, and then has no variables of its own: use
    a `Weights` sublayer for those.

    >>> class Scale(Layer):
    ...     def init_weights_and_state(self, input_signature):
    ...         self.weights = np.float32(2)
    ...     def forward(self, inputs):
    ...         return inputs * self.weights
    >>> scale = Scale()
    >>> _ = scale.init(shapes.ShapeDtype((3,)))
    >>> scale(np.arange(3.0)).tolist()
    [0.0, 2.0, 4.0]
    """

    creation_site: str
    input_names: tuple[str, ...] | None = None
    """The names under which this layer asks for its inputs, if it does."""

    _mode: Mode = "train"
    _passes_extra_inputs = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here rather than in __init__, whose caller would be a subclass's constructor.
        layer = super().__new__(cls)
        layer.creation_site = diagnostics.creation_site()
        return layer

    def __init__(self, n_in: int = 1, n_out: int = 1, name: str | None = None) -> None:
        self._n_in = n_in
        self._n_out = n_out
        self._name = name or type(self).__name__
        self._sublayers: Sequence[Layer] = ()
        self._stored: dict[_Kind, Tree] = {}
        self._rng: Array | None = None

    # What a subclass overrides.

    def forward(self, inputs: Any) -> Any:
        """Computes the outputs. It may read `weights` and `rng`, and read and assign `state`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, inputs).")

    def init_weights_and_state(self, input_signature: Tree) -> None:
        """Assigns `weights` and `state` for inputs with this signature."""

    @property
    def has_backward(self) -> bool:
        """Whether `backward` replaces automatic differentiation."""
        return type(self).backward is not Layer.backward

    def backward(
        self,
        inputs: Any,
        output: Any,
        grad: Any,
        weights: Tree,
        state: Tree,
        new_state: Tree,
        rng: Array,
    ) -> tuple[Any, Tree]:
        """Returns the cotangents of (inputs, weights), given `grad`, that of the output."""
        raise NotImplementedError(f"{type(self).__name__} has_backward, but defines no backward.")

    # Structure.

    @property
    def name(self) -> str:
        """The name shown in `repr`, paths and errors."""
        return self._name

    @property
    def n_in(self) -> int:
        """How many stack items this layer takes."""
        return self._n_in

    @property
    def n_out(self) -> int:
        """How many stack items this layer leaves."""
        return self._n_out

    @property
    def sublayers(self) -> Sequence[Layer]:
        """The layers that this one calls."""
        return self._sublayers

    def walk(self) -> Iterator[Layer]:
        """Yields this layer and all those below it, depth first."""
        yield self
        for sublayer in self.sublayers:
            yield from sublayer.walk()

    def __repr__(self) -> str:
        text = self.name
        text += f"_in{self.n_in}" if self.n_in != 1 else ""
        text += f"_out{self.n_out}" if self.n_out != 1 else ""
        if not self.sublayers:
            return text
        lines = "\n".join(map(repr, self.sublayers)).replace("\n", "\n  ")
        return f"{text}[\n  {lines}\n]"

    # Variables.

    @property
    def weights(self) -> Tree:
        """The trained variables; for a combinator, a tuple with an entry per sublayer."""
        return self._read("weights", set())

    @weights.setter
    def weights(self, weights: Tree) -> None:
        self._write("weights", weights)

    @property
    def state(self) -> Tree:
        """The variables that the layer updates itself, nested like `weights`."""
        return self._read("state", set())

    @state.setter
    def state(self, state: Tree) -> None:
        self._write("state", state)

    @property
    def memory(self) -> Tree | None:
        """What this layer kept from the steps before this call, or None. Arrays are [B, ...]."""
        frame = running_frame()
        return frame.memory.get(frame.paths[self])

    @memory.setter
    def memory(self, memory: Tree) -> None:
        frame = running_frame()
        if frame.steps is not None and frame.paths[self] in frame.next_memory:
            raise UsageError(
                "a layer with memory is used twice in one network, where it would need two "
                "memories. Call it once and copy its output with Dup or Branch."
            )
        frame.next_memory[frame.paths[self]] = memory

    @property
    def rng(self) -> Array:
        """A random key. In a call it depends on the call's key and this layer's path alone."""
        frame = frame_of(self)
        if frame is None:
            return jax.random.PRNGKey(0) if self._rng is None else self._rng
        path = frame.paths[self]
        use = f"{path}#{frame.n_calls[path]}"
        return jax.random.fold_in(frame.key, np.uint32(zlib.crc32(use.encode())))

    @rng.setter
    def rng(self, rng: Array) -> None:
        self._rng = rng

    @property
    def mode(self) -> Mode:
        """The mode of the call under way; a layer created for evaluation stays in that mode."""
        frame = current_frame()
        if self._mode in ("eval", "predict") or frame is None or frame.mode is None:
            return self._mode
        return frame.mode

    def expose(self, name: str, value: Tree) -> None:
        """Shows an intermediate value to the caller of a `Network`. The first of a name wins."""
        running_frame().exposed.setdefault(name, value)

    def lacks_variables(self) -> bool:
        """Whether this layer needs `init` and has not had it."""
        frame = frame_of(self)
        if self.sublayers or (frame is not None and frame.initialized is not None):
            return False
        has_init = type(self).init_weights_and_state is not Layer.init_weights_and_state
        return has_init and not jax.tree.leaves((self.weights, self.state))

    # Calling.

    def init(self, input_signature: Tree, rng: Array | None = None) -> tuple[Tree, Tree]:
        """Draws new weights and state for inputs with this signature, and returns them."""
        if rng is not None and frame_of(self) is None:
            self._rng = rng
        with self._bound(rng, store=True) as frame:
            outer_initialized = frame.initialized
            frame.initialized = set() if outer_initialized is None else outer_initialized
            try:
                with diagnostics.blamed_on(self, input_signature):
                    self._initialize(frame, input_signature)
                if self.sublayers:
                    # Each sublayer initialises itself when the data first reaches it.
                    with entered(dataclasses.replace(frame, next_memory={})):
                        self._run(shapes.zeros(input_signature))
            finally:
                frame.initialized = outer_initialized
            return self.weights, self.state

    def __call__(
        self, x: Any, weights: Tree = None, state: Tree = None, rng: Array | None = None
    ) -> Any:
        """Runs the layer and keeps its new state. `weights`, if given, serve this call only."""
        if weights is None and state is None and (rng is None or frame_of(self) is None):
            with self._bound(rng, store=True):
                return self._run(x)
        outputs, self.state = self.pure_fn(
            x,
            self.weights if weights is None else weights,
            self.state if state is None else state,
            rng,
        )
        return outputs

    def pure_fn(
        self, x: Any, weights: Tree, state: Tree, rng: Array | None, use_cache: bool = False
    ) -> tuple[Any, Tree]:
        """Returns (outputs, new state) for the given variables, and changes no layer.

        `use_cache` is accepted for Trax's sake: shared layers need no cache here.
        """
        with self._bound(rng, store=False) as outer:
            frame = dataclasses.replace(
                outer,
                weights=dict(outer.weights),
                state=dict(outer.state),
                key=outer.key if rng is None else rng,
            )
            with entered(frame):
                self.weights, self.state = weights, state
                return self._run(x), self.state

    def output_signature(self, input_signature: Tree) -> Tree:
        """Returns the signature of the outputs, without computing them."""

        def outputs() -> Any:
            return self.pure_fn(shapes.zeros(input_signature), self.weights, self.state, None)[0]

        return shapes.signature(jax.eval_shape(outputs))

    def _run(self, inputs: Any) -> Any:
        frame = running_frame()
        inputs = tuple(inputs) if isinstance(inputs, list) else inputs
        with diagnostics.blamed_on(self, inputs):
            n_given = len(as_stack(inputs))
            if n_given < self.n_in or (n_given > self.n_in > 1 and not self._passes_extra_inputs):
                raise UsageError(f"it takes {self.n_in} inputs, but got {n_given}.")
            if frame.initialized is not None:
                self._initialize(frame, shapes.signature(inputs))
            frame.n_calls[frame.paths[self]] += 1
            if self.has_backward and frame.initialized is None:
                return custom_gradient.call(self, inputs)
            return self.forward(inputs)

    def _initialize(self, frame: Frame, input_signature: Tree) -> None:
        path = frame.paths[self]
        if frame.initialized is None or path in frame.initialized:
            return
        frame.initialized.add(path)
        self.init_weights_and_state(input_signature)
        for kind, assigned in self._stored.items() if frame.keep_assigned else ():
            fresh = getattr(frame, kind).get(path, assigned)
            if [*map(np.shape, jax.tree.leaves(fresh))] != [
                *map(np.shape, jax.tree.leaves(assigned))
            ]:
                raise UsageError(
                    f"it holds {kind} {shapes.describe(assigned)}, but these inputs need "
                    f"{shapes.describe(fresh)}. Use a new layer, or one initialised for them."
                )
            getattr(frame, kind)[path] = assigned

    @contextlib.contextmanager
    def _bound(self, rng: Array | None, store: bool) -> Iterator[Frame]:
        """Yields the frame with this layer's variables; outside any, one of the stored ones."""
        frame = frame_of(self)
        if frame is not None:
            yield frame
            return
        paths = Paths()
        paths.add(self, self.name)
        frame = Frame(paths, weights={}, state={}, key=self.rng if rng is None else rng)
        if (outer := current_frame()) is not None:
            # A helper layer made inside a `forward` still follows its caller's mode and key.
            frame.mode = outer.mode
            if rng is None:
                outer.n_calls[self.name] += 1
                frame.key = outer.key
                frame.n_calls = collections.Counter(
                    dict.fromkeys(paths.values(), outer.n_calls[self.name])
                )
        for layer, path in paths.items():
            for kind, value in layer._stored.items():
                getattr(frame, kind)[path] = value
        with entered(frame):
            yield frame
        for layer, path in paths.items() if store else ():
            for kind in _KINDS:
                if path in getattr(frame, kind):
                    layer._stored[kind] = getattr(frame, kind)[path]

    def _read(self, kind: _Kind, seen: set[Layer]) -> Tree:
        is_repeat = self in seen
        seen.add(self)
        if self.sublayers:
            return tuple(sublayer._read(kind, seen) for sublayer in self.sublayers)
        frame = frame_of(self)
        if frame is None:
            value = self._stored.get(kind, ())
        else:
            value = getattr(frame, kind).get(frame.paths[self], ())
        return _KINDS[kind] if is_repeat and jax.tree.leaves(value) else value

    def _write(self, kind: _Kind, value: Tree) -> None:
        if not jax.tree.leaves(value):  # Nothing, or the marker of a shared layer.
            return
        if self.sublayers:
            if not isinstance(value, tuple | list) or len(value) != len(self.sublayers):
                raise UsageError(
                    f"{self.name} has {len(self.sublayers)} sublayers, so its {kind} must be a "
                    f"tuple with an entry for each, not {shapes.describe(value)}."
                )
            for sublayer, part in zip(self.sublayers, value, strict=True):
                sublayer._write(kind, part)
        elif (frame := frame_of(self)) is not None:
            getattr(frame, kind)[frame.paths[self]] = value
        else:
            self._stored[kind] = value


def as_stack(items: Any) -> tuple[Any, ...]:
    """Returns a layer's inputs or outputs as a tuple, however many there are."""
    return tuple(items) if isinstance(items, tuple | list) else (items,)


def from_stack(items: Sequence[Any]) -> Any:
    """Returns stack items as layers pass them: one bare, any other number as a tuple."""
    return items[0] if len(items) == 1 else tuple(items)


class PureLayer(Layer):
    """A layer without variables, which calls `forward_fn(inputs)`."""

    def __init__(
        self,
        forward_fn: Callable[[Any], Any],
        n_in: int = 1,
        n_out: int = 1,
        name: str = "PureLayer",
    ) -> None:
        super().__init__(n_in, n_out, name)
        self._forward_fn = forward_fn

    def forward(self, inputs: Any) -> Any:
        outputs = self._forward_fn(inputs)
        stack = () if outputs is None else as_stack(outputs)
        if len(stack) != self.n_out:
            raise UsageError(f"it returned {len(stack)} values, but its n_out is {self.n_out}.")
        return from_stack(stack)


def Fn(name: str, f: Callable[..., Any], n_out: int = 1) -> Layer:
    """Returns a layer without variables that applies `f`, with one input for each argument.

    In an extra loss or metric, the names of the arguments choose the fields.

    >>> Fn("SumAndMax", lambda x, y: (x + y, max(x, y)), n_out=2)((2, 3))
    (5, 3)
    """
    if not isinstance(name, str) or not callable(f):
        raise UsageError(
            "Fn takes a name and then a function, as in Fn('Double', lambda x: 2 * x)."
        )
    parameters = inspect.signature(f).parameters.values()
    for parameter in parameters:
        if parameter.default is not parameter.empty:
            problem = "default arguments"
        elif parameter.kind in (parameter.VAR_KEYWORD, parameter.KEYWORD_ONLY):
            problem = "keyword arguments"
        elif parameter.kind is parameter.VAR_POSITIONAL:
            problem = "variable args"
        else:
            continue
        raise UsageError(
            f"The function of Fn {name!r} has {problem} ({parameter}), so its number of inputs is "
            "unclear. Wrap it in a lambda that takes only the inputs."
        )
    layer = PureLayer(lambda inputs: f(*as_stack(inputs)), len(parameters), n_out, name)
    layer.input_names = tuple(parameter.name for parameter in parameters)
    return layer
