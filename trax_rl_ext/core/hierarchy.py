"""`HierarchicalActor`: its network chooses a latent, which a frozen policy turns into an action."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Tuple

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.core.acting import Actor, Decision
from trax_rl_ext.models.encoder import as_vectors
from trax_rl_ext.shapes import Array, Tree

_LOW_LEVEL = "low_level"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class HierarchicalActor(Actor):
    """The points that are stored and scored are latents. The low level acts greedily.

    All the low level's variables are one entry of the state, which no update trains.
    """

    low_level: Actor
    low_level_space: spaces.Space
    """What it observes: a Tuple of observation and latent, or a Box of the two as one vector."""
    low_level_variables: tl.Variables | None = None
    """What `init` starts it with. With None, it gets new ones."""
    observation_space: spaces.Space
    latent_space: spaces.Space

    @property
    def paths(self) -> frozenset[str]:
        return super().paths | {_LOW_LEVEL}

    def init(self, key: Array, observations: Tree) -> tl.Variables:
        variables = super().init(key, observations)
        low = self.low_level_variables or self.low_level.init(key, self._blank_inputs(observations))
        state = variables.state | {_LOW_LEVEL: jax.tree.map(jnp.array, low)}
        return variables._replace(state=state)

    def blank_memory(self, variables: tl.Variables, observations: Tree) -> Tree:
        inputs = self._blank_inputs(observations)
        low = self.low_level.blank_memory(variables.state[_LOW_LEVEL], inputs)
        return super().blank_memory(variables, observations) | {_LOW_LEVEL: low}

    def act(
        self,
        variables: tl.Variables,
        memory: Tree,
        observations: Tree,
        starts: Array,
        noise: Array,
        is_random: Array | None = None,
    ) -> Decision:
        high = super().act(variables, memory, observations, starts, noise, is_random)
        latents = spaces.action_parts(self.latent_space, high.actions)
        no_noise = jnp.zeros_like(
            self.low_level.distribution.noise(jax.random.PRNGKey(0), starts.shape)
        )
        low = self.low_level.act(
            variables.state[_LOW_LEVEL],
            memory[_LOW_LEVEL],
            self._inputs(observations, latents),
            starts,
            no_noise,
        )
        return high._replace(actions=low.actions, memory=high.memory | {_LOW_LEVEL: low.memory})

    def _inputs(self, observations: Tree, latents: Array) -> Tree:
        if not isinstance(self.low_level_space, Box):
            return dict(enumerate([observations, latents]))
        both = Tuple([self.observation_space, self.latent_space])
        return as_vectors(both, shapes.index([observations, latents], np.s_[:, None]))[:, 0]

    def _blank_inputs(self, observations: Tree) -> Tree:
        return spaces.blank_observations(self.low_level_space, shapes.n_rows(observations))
