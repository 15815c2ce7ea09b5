"""`HierarchicalActor`: its network chooses a latent, which a frozen policy turns into an action."""

import dataclasses

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete, MultiDiscrete, flatdim

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.engine.acting import Actor, Decision
from trax_rl_ext.models import ObservationEncoder
from trax_rl_ext.shapes import Array, Tree

_LOW_LEVEL = "low_level"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class HierarchicalActor(Actor):
    """The points that are stored and scored are latents. The low level acts greedily.

    All the low level's variables are one entry of the state, which no update trains.
    """

    low_level: Actor
    """It reads (observation, latent), flattened as Gymnasium does."""
    low_level_variables: tl.Variables | None = None
    """What `init` starts it with. With None, it gets new ones."""
    observation_space: spaces.Space
    latent_space: spaces.Space

    @property
    def paths(self) -> frozenset[str]:
        return super().paths | {_LOW_LEVEL}

    def init(self, key: Array, observations: Array) -> tl.Variables:
        variables = super().init(key, observations)
        low = self.low_level_variables or self.low_level.init(key, self._blank_inputs(observations))
        state = variables.state | {_LOW_LEVEL: jax.tree.map(jnp.array, low)}
        return variables._replace(state=state)

    def blank_memory(self, variables: tl.Variables, observations: Array) -> Tree:
        inputs = self._blank_inputs(observations)
        low = self.low_level.blank_memory(variables.state[_LOW_LEVEL], inputs)
        return super().blank_memory(variables, observations) | {_LOW_LEVEL: low}

    def act(
        self,
        variables: tl.Variables,
        memory: Tree,
        observations: Array,
        starts: Array,
        noise: Array,
        is_random: Array | None = None,
    ) -> Decision:
        high = super().act(variables, memory, observations, starts, noise, is_random)
        latents = spaces.action_to_element(self.latent_space, high.actions)
        parts = _flat(self.observation_space, observations), _flat(self.latent_space, latents)
        no_noise = jnp.zeros_like(
            self.low_level.distribution.noise(jax.random.PRNGKey(0), starts.shape)
        )
        low = self.low_level.act(
            variables.state[_LOW_LEVEL], memory[_LOW_LEVEL], jnp.hstack(parts), starts, no_noise
        )
        return high._replace(actions=low.actions, memory=high.memory | {_LOW_LEVEL: low.memory})

    def _blank_inputs(self, observations: Array) -> Array:
        size = sum(map(flatdim, (self.observation_space, self.latent_space)))
        return shapes.zeros(shapes.ShapeDtype((len(observations), size)))


def _flat(space: spaces.Space, batch: Array) -> Array:
    if isinstance(space, Discrete | MultiDiscrete):
        batch = ObservationEncoder(space, keep_integers=False, normalize=False)(batch[:, None])
    return jnp.reshape(batch, (len(batch), -1)).astype(jnp.float32)
