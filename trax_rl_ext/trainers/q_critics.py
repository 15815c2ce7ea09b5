"""Critics that take an action, and the ways to run them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.layers.network import Result
from trax_rl_ext.models.building import LayerSource, takes_argument
from trax_rl_ext.shapes import Array, Tree


class Runner(Protocol):
    """Runs networks on observations and weights of its own, as the methods of `Fields` do."""

    def __call__(self, network: tl.Network, *more: Array) -> Result:
        """Returns the result on the observations and `more` inputs."""


def runner(variables: tl.Variables, observations: Tree, steps: tl.Steps) -> Runner:
    """Returns the runner on these."""
    return lambda network, *more: network.apply(
        variables, (observations, *more) if more else observations, steps=steps
    )


@dataclasses.dataclass(frozen=True)
class QCritic:
    """A network from (observations, actions in the environment's units) to Q / `scale`."""

    network: tl.Network
    observer: tl.Network
    """The same layers on observations alone, for their initialisation, statistics and memory."""
    scale: float = 1.0

    def value_of(self, run: Runner, actions: Array) -> Array:
        """Returns Q of one action for each step, [B, T]."""
        return self.scale * run(self.network, actions).outputs[..., 0]

    def values_of_many(self, run: Runner, actions: Array) -> Array:
        """Maps actions [B, T, n, ...] to [B, T, n]. What precedes the actions runs only once."""
        return jax.vmap(functools.partial(self.value_of, run), 2, 2)(actions)


def with_actions(source: LayerSource) -> LayerSource:
    """Returns a value model's source, with `inject_actions` set if it has that argument."""
    function: Callable[..., Any] = source
    takes_it = takes_argument(source, "inject_actions")
    return functools.partial(function, inject_actions=True) if takes_it else source


def NoActions(shape: tuple[int, ...]) -> tl.Layer:
    """Maps observations to (observations, zeros in the shape of their actions)."""

    def pair(observations: Tree) -> tuple[Tree, Array]:
        return observations, jnp.zeros(jax.tree.leaves(observations)[0].shape[:2] + shape, int)

    return tl.Fn("NoActions", pair, n_out=2)
