"""Critics of states and of actions, and the ways to run them."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, Protocol

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.core.field_inputs import seen_by
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import from_stack
from trax_rl_ext.layers.network import Result
from trax_rl_ext.shapes import Array, Tree


class Runner(Protocol):
    """Runs networks on observations and weights of its own, as the methods of `Fields` do."""

    def __call__(self, network: tl.Network, *more: Array) -> Result:
        """Returns the result on the observations and `more` inputs."""


def runner(variables: tl.Variables, observations: Tree, steps: tl.Steps) -> Runner:
    """Returns the runner on these."""
    read = {"observations": observations}.get
    return lambda network, *more: network.apply(
        variables, from_stack((seen_by(network, read), *more)), steps=steps
    )


def predictions_of(result: Result) -> Array:
    """Returns what a critic's head has exposed as `predictions`, such as the logits of bins."""
    if "predictions" not in result.exposed:
        raise UsageError(
            "the field 'predictions' is what the critic's head exposes under that name, and this "
            "one exposes none."
        )
    return result.exposed["predictions"]


@dataclasses.dataclass(frozen=True)
class QCritic:
    """A network from (observations, actions in the environment's units) to Q / `scale`."""

    network: tl.Network
    scale: float = 1.0

    prediction: ClassVar[str] = "q_values"
    """The name of the field with its values."""

    def value_of(self, run: Runner, actions: Array) -> Array:
        """Returns Q of one action for each step, [B, T]."""
        return self.scale * run(self.network, actions).outputs[..., 0]

    def predictions(self, run: Runner, actions: Array) -> Array:
        """Returns what its head exposes as `predictions`."""
        return predictions_of(run(self.network, actions))

    def values_of_many(self, run: Runner, actions: Array) -> Array:
        """Maps actions [B, T, n, ...] to [B, T, n]. What precedes the actions runs only once."""
        return jax.vmap(functools.partial(self.value_of, run), 2, 2)(actions)


@dataclasses.dataclass(frozen=True)
class QEnsemble:
    """Several Q critics, whose results lie along the third axis: [B, T, critics, ...]."""

    critics: Sequence[QCritic]

    @property
    def networks(self) -> list[tl.Network]:
        """Each critic's."""
        return [critic.network for critic in self.critics]

    def each(self, run: Runner, actions: Array) -> Array:
        """Returns each critic's value of actions in the environment's units."""
        return jnp.stack([critic.value_of(run, actions) for critic in self.critics], axis=2)

    def predictions(self, run: Runner, actions: Array) -> Array:
        """Returns what each one's head exposes as `predictions`."""
        return jnp.stack([critic.predictions(run, actions) for critic in self.critics], axis=2)

    def value_of(self, run: Runner, actions: Array) -> Array:
        """Returns their mean, [B, T]."""
        return self.each(run, actions).mean(axis=-1)


def NoActions(shape: tuple[int, ...]) -> tl.Layer:
    """Maps observations to (observations, zeros in the shape of their actions)."""

    def pair(observations: Tree) -> tuple[Tree, Array]:
        return observations, jnp.zeros(jax.tree.leaves(observations)[0].shape[:2] + shape, int)

    return tl.Fn("NoActions", pair, n_out=2)
