"""`Network`: a layer as a pure function of its variables."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax

from trax_rl_ext.checks import check
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.frame import Collection, Frame, Mode, Paths, Steps, entered
from trax_rl_ext.shapes import Array, Tree


class Variables(NamedTuple):
    """Flat maps from a layer's path to its own arrays. Several networks can use the same ones."""

    weights: Collection
    """Trained by gradient."""
    state: Collection
    """Updated by the layers themselves, such as a normaliser's statistics."""
    memory: Mapping[str, Tree] = {}
    """Carried from step to step within an episode; arrays are [B, ...]."""

    def at(self, paths: frozenset[str]) -> "Variables":
        """Returns only the weights and state of the layers with these paths."""
        weights, state = ({k: v for k, v in part.items() if k in paths} for part in self[:2])
        return Variables(weights, state, {})


class Result(NamedTuple):
    """What a call of a `Network` returns."""

    outputs: Any
    variables: Variables
    exposed: dict[str, Tree]
    """The values that layers passed to `Layer.expose`."""


class Network:
    """A layer bound for pure use. Neither `init` nor `apply` changes any layer.

    Networks made with the same `paths` share the variables of the layers they have in common.
    """

    def __init__(self, layer: Layer, name: str | None = None, paths: Paths | None = None) -> None:
        self.layer, self.name = layer, name or layer.name
        self._paths = Paths() if paths is None else paths
        self._paths.add(layer, self.name)

    @property
    def paths(self) -> frozenset[str]:
        """The paths of all layers in this network."""
        return frozenset(self._paths[layer] for layer in self.layer.walk())

    def path_of(self, layer: Layer) -> str:
        """Returns the key of a layer's own variables."""
        return self._paths[layer]

    def init(
        self, variables: Variables, inputs: Any, key: Array, steps: Steps | None = None
    ) -> Result:
        """Like `apply`, but first creates the variables that `variables` lacks.

        A layer that already holds weights or state starts from those. `inputs` change no state.
        """
        frame = self._frame(variables, key, "eval", steps)
        frame.initialized = {*variables.weights, *variables.state}
        frame.keep_assigned = True
        return self._call(frame, inputs)

    def apply(
        self,
        variables: Variables,
        inputs: Any,
        key: Array | None = None,
        mode: Mode = "eval",
        steps: Steps | None = None,
    ) -> Result:
        """Returns the outputs, and the variables with their new state and memory."""
        check("Network.apply.mode", mode, Mode)
        key = jax.random.PRNGKey(0) if key is None else key
        return self._call(self._frame(variables, key, mode, steps), inputs)

    def nested(self, variables: Variables, layer: Layer | None = None) -> tuple[Tree, Tree]:
        """Returns (weights, state) of this network, or of a layer in it, as `Layer` nests them."""
        layer = layer or self.layer
        with entered(self._frame(variables, jax.random.PRNGKey(0), "eval", None)):
            return layer.weights, layer.state

    def _frame(self, variables: Variables, key: Array, mode: Mode, steps: Steps | None) -> Frame:
        weights, state, memory = map(dict, variables)
        return Frame(self._paths, weights, state, key, memory, mode, steps)

    def _call(self, frame: Frame, inputs: Any) -> Result:
        with entered(frame):
            outputs = self.layer(inputs)
        return Result(
            outputs, Variables(frame.weights, frame.state, frame.next_memory), frame.exposed
        )


def paths_of(networks: Iterable[Network]) -> frozenset[str]:
    """Returns the paths of the layers that are in any of these networks."""
    return frozenset[str]().union(*(network.paths for network in networks))
