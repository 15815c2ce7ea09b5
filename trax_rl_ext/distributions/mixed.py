"""The distribution of actions that are partly discrete and partly continuous."""

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.distributions.base import Distribution
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


@shipped
class Mixed(Distribution):
    """A vector of choices and a vector of numbers, independent of each other.

    Inputs, points and noise each hold those of `discrete`, and then those of `continuous`.
    """

    def __init__(self, discrete: Distribution, continuous: Distribution) -> None:
        self.discrete, self.continuous = discrete, continuous
        self.shape = (discrete.shape[0] + continuous.shape[0],)
        self.n_free_inputs = continuous.n_free_inputs

    @property
    def n_inputs(self) -> int:
        return self.discrete.n_inputs + self.continuous.n_inputs

    def noise(self, rng: Array, batch_shape: tuple[int, ...]) -> Array:
        first, second = jax.random.split(rng)
        of_choices = self.discrete.noise(first, batch_shape).reshape(*batch_shape, -1)
        return _join(of_choices, self.continuous.noise(second, batch_shape))

    def sample_with(self, inputs: Array, noise: Array) -> Array:
        logits, rest = self._split_inputs(inputs)
        of_choices, of_numbers = jnp.split(noise, [self.discrete.n_inputs], axis=-1)
        of_choices = of_choices.reshape(*noise.shape[:-1], *self.discrete.shape, -1)
        choices = self.discrete.sample_with(logits, of_choices)
        return _join(choices, self.continuous.sample_with(rest, of_numbers))

    def mode(self, inputs: Array) -> Array:
        logits, rest = self._split_inputs(inputs)
        return _join(self.discrete.mode(logits), self.continuous.mode(rest))

    def to_action(self, point: Array) -> Array:
        choices, numbers = self._split_point(point)
        return _join(choices, self.continuous.to_action(numbers))

    def to_point(self, action: Array) -> Array:
        choices, numbers = self._split_point(action)
        return _join(choices, self.continuous.to_point(numbers))

    def log_prob(self, inputs: Array, point: Array) -> Array:
        self._check(inputs, point)
        (logits, rest), (choices, numbers) = self._split_inputs(inputs), self._split_point(point)
        return self.discrete.log_prob(logits, choices) + self.continuous.log_prob(rest, numbers)

    def entropy(self, inputs: Array) -> Array:
        logits, rest = self._split_inputs(inputs)
        return self.discrete.entropy(logits) + self.continuous.entropy(rest)

    def kl(self, inputs: Array, other_inputs: Array) -> Array:
        logits, rests = zip(*map(self._split_inputs, (inputs, other_inputs)), strict=True)
        return self.discrete.kl(*logits) + self.continuous.kl(*rests)

    def flags_of_logits(self) -> np.ndarray:
        return self.discrete.flags_of_logits()

    def _split_inputs(self, inputs: Array) -> list[Array]:
        self._check(inputs)
        return jnp.split(inputs, [self.discrete.n_inputs], axis=-1)

    def _split_point(self, point: Array) -> tuple[Array, Array]:
        choices, numbers = jnp.split(point, self.discrete.shape, axis=-1)
        return choices.astype(int), numbers


def _join(discrete: Array, continuous: Array) -> Array:
    return jnp.concatenate([discrete.astype(continuous.dtype), continuous], axis=-1)
