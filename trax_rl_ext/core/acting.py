"""`Actor`: chooses actions by running the trained network on one step."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes
from trax_rl_ext.core.compiling import jit_repeatably
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.layers.base import as_stack
from trax_rl_ext.layers.noisy import noisy_paths, with_noise
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory


class Decision(NamedTuple):
    """One step of acting. Every array is [B, ...]."""

    points: Array
    """The raw samples, which are stored and scored."""
    actions: Array
    """In the environment's units, but not yet clipped to its space."""
    dist_inputs: Array
    memory: Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Actor:
    """A network whose first output parametrises a distribution over actions."""

    network: tl.Network
    distribution: Distribution
    followers: tuple[tl.Network, ...] = ()
    """Other networks that read observations. Acting keeps their memory up to date too."""

    @property
    def model(self) -> tl.Layer:
        """The part of its network between the encoder and any heads, mask and acting layers."""
        return self.network.layer.sublayers[1]

    @property
    def networks(self) -> tuple[tl.Network, ...]:
        """All networks that read observations."""
        return (self.network, *self.followers)

    @property
    def paths(self) -> frozenset[str]:
        """Those of the variables that choosing an action needs."""
        return self.network.paths

    def init(self, key: Array, observations: Tree) -> tl.Variables:
        """Returns new weights and state, for observations like these, [B, ...]."""
        variables = tl.Variables({}, {}, {})
        steps = _one_step(jnp.ones(shapes.n_rows(observations), bool))
        for network in self.networks:
            result = network.init(variables, _with_time(observations), key, steps)
            variables = result.variables._replace(memory={})
        return variables

    def blank_memory(self, variables: tl.Variables, observations: Tree) -> Tree:
        """Returns memory of the right shape. Its values do not matter on an episode's start."""

        def memory() -> Tree:
            starts = jnp.ones(shapes.n_rows(observations), bool)
            return self._run(variables, {}, observations, starts)[1]

        return shapes.zeros(jax.eval_shape(memory))

    def blank_rows(self, variables: tl.Variables, observations: Tree, n_steps: int) -> Trajectory:
        """Returns `n_steps` steps of zeros, in a row for each observation."""

        def first_step() -> Trajectory:
            flags = jnp.zeros(shapes.n_rows(observations), bool)
            memory = self.blank_memory(variables, observations)
            noise = self.distribution.noise(jax.random.PRNGKey(0), flags.shape)
            decision = self.act(variables, memory, observations, flags, noise)
            return Trajectory(
                observations=observations,
                actions=decision.points,
                rewards=flags.astype(jnp.float32),
                terminated=flags,
                truncated=flags,
                next_observations=observations,
                mask=flags,
                starts=flags,
                dist_inputs=decision.dist_inputs,
                memory=memory,
            )

        return jax.tree.map(
            lambda x: jnp.zeros((x.shape[0], n_steps, *x.shape[1:]), x.dtype),
            jax.eval_shape(first_step),
        )

    def act(
        self,
        variables: tl.Variables,
        memory: Tree,
        observations: Tree,
        starts: Array,
        noise: Array,
        is_random: Array | None = None,
    ) -> Decision:
        """Acts on the distribution's `noise`, where zeros are greedy; or uniformly at random."""
        key = None
        if self._noisy_paths:  # Their noise follows from the distribution's, and ends with that.
            bits = jax.lax.bitcast_convert_type(jnp.float32(noise), jnp.uint32).reshape(
                len(starts), -1
            )
            key = jax.random.fold_in(jax.random.PRNGKey(0), bits.sum(dtype=jnp.uint32))
            variables = with_noise(
                variables, self._noisy_paths, (jnp.reshape(noise, bits.shape) != 0).any(axis=1)
            )
        dist_inputs, memory = self._run(variables, memory, observations, starts, key)
        points = self.distribution.sample_with(dist_inputs, noise)
        if is_random is not None:
            points = jnp.where(
                is_random, self.distribution.uniform_with(dist_inputs, noise), points
            )
        return Decision(points, self.distribution.to_action(points), dist_inputs, memory)

    @functools.cached_property
    def compiled_act(self) -> Callable[..., Decision]:
        """`act`, for callers on the host."""
        return jit_repeatably(self.act)

    @functools.cached_property
    def compiled_noise(self) -> Callable[[ArrayLike, tuple[int, ...]], Array]:
        """The distribution's `noise`, for callers on the host."""
        return jax.jit(self.distribution.noise, static_argnums=1)

    @functools.cached_property
    def _noisy_paths(self) -> list[str]:
        return noisy_paths(self.network)

    def _run(
        self,
        variables: tl.Variables,
        memory: Tree,
        observations: Tree,
        starts: Array,
        key: Array | None = None,
    ) -> tuple[Array, Tree]:
        variables = variables._replace(memory=memory)
        inputs, steps = _with_time(observations), _one_step(starts)
        # Compilation drops a follower that has no memory, since nothing reads its output.
        results = [network.apply(variables, inputs, key, steps=steps) for network in self.networks]
        memory = {k: v for result in results for k, v in result.variables.memory.items()}
        return as_stack(results[0].outputs)[0][:, 0], memory


def _one_step(starts: Array) -> tl.Steps:
    return tl.Steps(mask=jnp.ones((len(starts), 1), bool), starts=starts[:, None])


def _with_time(observations: Tree) -> Tree:
    return shapes.index(observations, np.s_[:, None])
