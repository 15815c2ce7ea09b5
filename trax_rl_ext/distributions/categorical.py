"""The distribution of discrete actions."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.distributions.base import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array

# Finite, unlike -inf, so that an impossible category adds exactly 0 to entropy and gradients.
_IMPOSSIBLE = -1e30
FORBIDDEN = -1e9
"""The logit of an action that a mask forbids. Its chance is exactly 0, and its square finite."""


def is_allowed(logits: Array) -> Array:
    """Returns which logits no action mask has replaced."""
    return logits != FORBIDDEN


@shipped
class Categorical(Distribution):
    """Independent choices, each among `n_categories`, given by logits.

    `n_categories` is one number, or an array of that `shape` with a number for each choice.
    Every choice takes as many logits as the largest needs.
    """

    def __init__(self, n_categories: int | np.ndarray, shape: Sequence[int] = ()) -> None:
        self.shape = tuple(shape)
        if np.shape(n_categories) not in ((), self.shape) or np.min(n_categories) < 1:
            raise UsageError(
                "Categorical.n_categories must be a number of at least 1, or an array of such "
                f"numbers with the shape {self.shape}, but is {n_categories!r}."
            )
        self._width = int(np.max(n_categories))
        sizes = np.broadcast_to(n_categories, self.shape)
        self._is_possible = np.greater.outer(sizes, np.arange(self._width))

    @property
    def n_inputs(self) -> int:
        return math.prod(self.shape) * self._width

    def noise(self, rng: Array, batch_shape: tuple[int, ...]) -> Array:
        return jax.random.gumbel(rng, (*batch_shape, *self.shape, self._width))

    def sample_with(self, inputs: Array, noise: Array) -> Array:
        return jnp.argmax(self._logits(inputs) + noise, axis=-1)

    def uniform_with(self, inputs: Array, noise: Array) -> Array:
        return self.sample_with(jnp.where(is_allowed(inputs), 0, inputs), noise)

    def flags_of_logits(self) -> np.ndarray:
        return (np.cumsum(self._is_possible) - 1)[:, None]

    def mode(self, inputs: Array) -> Array:
        return jnp.argmax(self._logits(inputs), axis=-1)

    def log_prob(self, inputs: Array, point: Array) -> Array:
        self._check(inputs, point)
        is_chosen = jax.nn.one_hot(point, self._width, dtype=bool)
        return self._total(jnp.where(is_chosen, self._log_probs(inputs), 0))

    def entropy(self, inputs: Array) -> Array:
        log_probs = self._log_probs(inputs)
        return -self._total(jnp.exp(log_probs) * log_probs)

    def kl(self, inputs: Array, other_inputs: Array) -> Array:
        log_probs = self._log_probs(inputs)
        return self._total(jnp.exp(log_probs) * (log_probs - self._log_probs(other_inputs)))

    def _logits(self, inputs: Array) -> Array:
        self._check(inputs)
        logits = jnp.reshape(inputs, (*inputs.shape[:-1], *self.shape, self._width))
        if self._is_possible.all():
            return logits
        return jnp.where(jnp.broadcast_to(self._is_possible, logits.shape), logits, _IMPOSSIBLE)

    def _log_probs(self, inputs: Array) -> Array:
        logits = self._logits(inputs)
        # Not `log_softmax`: a CPU takes its logarithms, which have a last axis of 1, one by one.
        rows = logits.reshape(-1, self._width)
        rows -= jax.lax.stop_gradient(rows.max(axis=1))[:, None]
        rows -= jnp.log(jnp.exp(rows).sum(axis=1))[:, None]
        return jnp.maximum(rows, _IMPOSSIBLE).reshape(logits.shape)

    def _total(self, terms: Array) -> Array:
        return jnp.sum(terms, axis=range(-len(self.shape) - 1, 0))


@shipped
class JointChoice(Categorical):
    """One choice among all combinations of several. A point is a combination's number.

    Args:
        sizes: how many options each of those has.
        action_shape: in which an action holds them.
    """

    def __init__(self, sizes: Sequence[int], action_shape: Sequence[int]) -> None:
        super().__init__(math.prod(sizes))
        self._sizes, self._action_shape = tuple(sizes), tuple(action_shape)

    def to_action(self, point: Array) -> Array:
        choices = jnp.stack(jnp.unravel_index(point, self._sizes), axis=-1)
        return choices.reshape(*point.shape, *self._action_shape)

    def to_point(self, action: Array) -> Array:
        choices = action.reshape(*action.shape[: action.ndim - len(self._action_shape)], -1)
        return jnp.ravel_multi_index(jnp.unstack(choices, axis=-1), self._sizes, mode="clip")

    def flags_of_logits(self) -> np.ndarray:
        combinations = np.indices(self._sizes).reshape(len(self._sizes), -1).T
        return combinations + np.cumsum(self._sizes) - self._sizes
