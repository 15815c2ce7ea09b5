"""`Layer`, the base of networks, losses and metrics, and `Fn`, which makes one from a function."""

from __future__ import annotations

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
"""The weights of a layer that has none."""
EMPTY_STATE = ()
"""The state of a layer that has none."""

GET_WEIGHTS_FROM_CACHE = {"__marker_for_cached_weights_": ()}
"""In nested weights, it stands for a shared layer's at each use after its first."""
GET_STATE_FROM_CACHE = {"__marker_for_cached_state_": ()}
"""In nested state, it stands for a shared layer's at each use after its first."""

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

    def __init__(
        self,
        n_in: int = 1,
        n_out: int = 1,
        name: str | None = None,
        sublayers_to_print: Sequence[Layer] | None = None,
    ) -> None:
        self._sublayers_to_print = sublayers_to_print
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
        shown = self.sublayers if self._sublayers_to_print is None else self._sublayers_to_print
        if not shown:
            return text
        lines = "\n".join(map(repr, shown)).replace("\n", "\n  ")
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

    def exposed(self, name: str) -> Tree | None:
        """Returns what an earlier layer of this call has exposed under that name, if any has."""
        return running_frame().exposed.get(name)

    @property
    def has_variables(self) -> bool:
        """Whether this layer may create weights or state of its own, apart from its sublayers'."""
        return type(self).init_weights_and_state is not Layer.init_weights_and_state

    def lacks_variables(self) -> bool:
        """Whether this layer needs `init` and has not had it."""
        frame = frame_of(self)
        if self.sublayers or (frame is not None and frame.awaits_init(self)):
            return False
        return self.has_variables and not jax.tree.leaves((self.weights, self.state))

    # Calling.

    def init(self, input_signature: Tree, rng: Array | None = None) -> tuple[Tree, Tree]:
        """Draws new weights and state for inputs with this signature, and returns them.

        The layer keeps them too, unless they are traced.
        """
        if rng is not None and current_frame() is None and not _is_traced(rng):
            self._rng = rng
        with self._bound(rng, for_init=True) as outer:
            initialized = set() if outer.initialized is None else outer.initialized
            frame = dataclasses.replace(outer, initialized=initialized, next_memory={}, exposed={})
            with entered(frame):
                with diagnostics.blamed_on(self, input_signature):
                    self._initialize(frame, input_signature)
                if self.sublayers:
                    # Each sublayer initialises itself when the data first reaches it.
                    self._run(shapes.zeros(input_signature))
                return self.weights, self.state

    def __call__(
        self, x: Any, weights: Tree = None, state: Tree = None, rng: Array | None = None
    ) -> Any:
        """Runs the layer and keeps its new state, unless that is traced: then use `pure_fn`.

        `weights`, if given, serve this call only.
        """
        with self._bound(rng):
            if weights is None and state is None and rng is None:
                return self._run(x)
            outputs, self.state = self.pure_fn(x, weights, state, rng)
            return outputs

    def pure_fn(
        self, x: Any, weights: Tree, state: Tree, rng: Array | None, use_cache: bool = False
    ) -> tuple[Any, Tree]:
        """Returns (outputs, new state) for the given variables, and changes no layer.

        `use_cache` is accepted for Trax's sake: shared layers need no cache here.
        """
        with self._bound(rng) as outer, entered(outer.fork(rng)) as frame:
            self.weights, self.state = weights, state
            outputs = self._run(x)
            if outer.initialized is not None and frame.initialized is not None:
                outer.adopt(frame, frame.initialized - outer.initialized)
            return outputs, self.state

    def output_signature(self, input_signature: Tree) -> Tree:
        """Returns the signature of the outputs, without computing them or needing `init`."""

        def outputs() -> Any:
            with self._bound(None) as outer, entered(outer.fork(outer.key)) as frame:
                frame.next_memory, frame.exposed = {}, {}
                frame.initialized = {*frame.weights, *frame.state}
                return self._run(shapes.zeros(input_signature))

        return shapes.signature(jax.eval_shape(outputs))

    def _run(self, inputs: Any) -> Any:
        frame = running_frame()
        path = frame.paths[self]
        inputs = tuple(inputs) if isinstance(inputs, list) else inputs
        with diagnostics.blamed_on(self, inputs), frame.running(path):
            n_given = len(as_stack(inputs))
            if n_given < self.n_in or (n_given > self.n_in > 1 and not self._passes_extra_inputs):
                raise UsageError(f"it takes {self.n_in} inputs, but got {n_given}.")
            if frame.initialized is not None:
                return self._run_to_initialize(frame, inputs)
            frame.n_calls[path] += 1
            return custom_gradient.call(self, inputs) if self.has_backward else self.forward(inputs)

    def _run_to_initialize(self, frame: Frame, inputs: Any) -> Any:
        path = frame.paths[self]
        self._initialize(frame, shapes.signature(inputs))
        frame.n_calls[path] += 1
        initial_state = frame.state.get(path)
        outputs = self.forward(inputs)
        # These inputs only show the shapes, so they must leave no mark on the state.
        if initial_state is not None:
            frame.state[path] = initial_state
        return outputs

    def _initialize(self, frame: Frame, input_signature: Tree) -> None:
        path = frame.paths[self]
        if frame.initialized is None or path in frame.initialized:
            return
        with frame.running(path):
            self.init_weights_and_state(input_signature)
        for kind, assigned in self._stored.items() if frame.keep_assigned else ():
            fresh = getattr(frame, kind).get(path, assigned)
            if _shapes(fresh) != _shapes(assigned):
                raise UsageError(
                    f"it holds {kind} {shapes.describe(assigned)}, but these inputs need "
                    f"{shapes.describe(fresh)}. Use a new layer, or one initialised for them."
                )
            getattr(frame, kind)[path] = assigned
        frame.initialized.add(path)

    @contextlib.contextmanager
    def _bound(self, rng: Array | None, for_init: bool = False) -> Iterator[Frame]:
        """Yields the current frame if it knows this layer, or else one with what the layer holds.

        A helper, which a layer calls without listing it as a sublayer, joins its caller's frame
        for the length of that call, so that it has the caller's mode, key and steps.
        """
        outer = current_frame()
        if outer is None:
            frame = Frame(Paths(), {}, {}, key=self.rng if rng is None else rng)
        elif self in outer.paths:
            yield outer
            return
        else:
            frame = dataclasses.replace(outer.fork(rng), paths=Paths(outer.paths))
        known = set(frame.paths.values())
        frame.paths.add(self, self.name if outer is None else f"{outer.caller}>{self.name}")
        added = {layer: path for layer, path in frame.paths.items() if path not in known}
        for layer, path in added.items():
            for kind, value in layer._stored.items():
                getattr(frame, kind)[path] = value
        if for_init:
            frame.keep_assigned = False
        elif frame.initialized is not None:
            frame.initialized.update(added.values())  # Nothing would keep a helper's new weights.
        with entered(frame):
            yield frame
        if outer is not None:
            outer.adopt(frame, known)
            outer.n_calls.update(added.values())  # The next helper of this name gets other keys.
        if outer is None or for_init:
            _store(frame, added)

    def _read(self, kind: _Kind, seen: set[Layer]) -> Tree:
        if self in seen:
            return _KINDS[kind] if jax.tree.leaves(self._read(kind, set())) else ()
        seen.add(self)
        if self.sublayers:
            return tuple(sublayer._read(kind, seen) for sublayer in self.sublayers)
        frame = frame_of(self)
        if frame is None:
            return self._stored.get(kind, ())
        return getattr(frame, kind).get(frame.paths[self], ())

    def _write(self, kind: _Kind, tree: Tree) -> None:
        # The whole tree is matched first, so that a wrong one changes nothing.
        for layer, value in list(self._match(kind, tree)):
            if (frame := frame_of(layer)) is not None:
                getattr(frame, kind)[frame.paths[layer]] = value
            else:
                layer._stored[kind] = value

    def _match(self, kind: _Kind, tree: Tree) -> Iterator[tuple[Layer, Tree]]:
        if not jax.tree.leaves(tree):  # Nothing, or the marker of a shared layer.
            return
        if not self.sublayers:
            yield self, tree
            return
        if not isinstance(tree, tuple | list) or len(tree) != len(self.sublayers):
            raise UsageError(
                f"{self.name} has {len(self.sublayers)} sublayers, so its {kind} must be a "
                f"tuple with an entry for each, not {shapes.describe(tree)}."
            )
        for sublayer, part in zip(self.sublayers, tree, strict=True):
            yield from sublayer._match(kind, part)


def _store(frame: Frame, paths: dict[Layer, str]) -> None:
    """Leaves the frame's new variables with their layers, unless a tracer would escape."""
    changes = [
        (layer, kind, value)
        for kind in _KINDS
        for layer, path in paths.items()
        if (value := getattr(frame, kind).get(path)) is not layer._stored.get(kind)
    ]
    if not _is_traced([value for _, _, value in changes]):
        for layer, kind, value in changes:
            layer._stored[kind] = value


def _is_traced(tree: Tree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _shapes(tree: Tree) -> list[tuple[int, ...]]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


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
