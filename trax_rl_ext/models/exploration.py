"""Layers that turn Q-values into the logits of an exploring policy, whose mode stays greedy.

The state of each is its one parameter, which a trainer sets from a schedule.
"""

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.distributions.categorical import is_allowed
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, ShapeDtype

# Even a policy that is meant to be uniform must still show which action is greedy.
_TINY = 1e-5


class _Scheduled(tl.Layer):
    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        self.state = jnp.zeros((), jnp.float32)


@shipped
class EpsilonGreedy(_Scheduled):
    """With probability ε any allowed action alike, and otherwise the greedy one. State: ε."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, inputs: Array) -> Array:
        allowed = is_allowed(inputs)
        epsilon = jnp.clip(self.state, 1e-30, 1 - _TINY)
        is_greedy = jax.nn.one_hot(inputs.argmax(axis=-1), inputs.shape[-1])
        chances = epsilon / allowed.sum(axis=-1, keepdims=True) + (1 - epsilon) * is_greedy
        return jnp.where(allowed, jnp.log(chances), inputs)


@shipped
class Boltzmann(_Scheduled):
    """Each action in proportion to exp(β·Q). State: the inverse temperature β."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, inputs: Array) -> Array:
        logits = jnp.maximum(self.state, _TINY) * (inputs - inputs.max(axis=-1, keepdims=True))
        return jnp.where(is_allowed(inputs), logits, inputs)
