"""What every distribution offers."""

import abc
import random

import jax
import numpy as np

from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array


class Distribution(abc.ABC):
    """A family of distributions. Its parameters, `inputs`, are [..., n_inputs].

    A point is [..., *shape]. Log-probabilities, entropies and divergences are [...]: they are
    summed over a point's dimensions.
    """

    shape: tuple[int, ...]
    n_free_inputs = 0
    """How many of the last inputs are plain weights, the same for every observation."""

    @property
    @abc.abstractmethod
    def n_inputs(self) -> int:
        """How many parameters a network must output."""

    @abc.abstractmethod
    def noise(self, rng: Array, batch_shape: tuple[int, ...]) -> Array:
        """Draws the random numbers of that many samples. Drawing in bulk is much faster."""

    @abc.abstractmethod
    def sample_with(self, inputs: Array, noise: Array) -> Array:
        """Returns the sample that `noise` stands for. Zero noise gives the mode."""

    @abc.abstractmethod
    def mode(self, inputs: Array) -> Array:
        """Returns the greedy point."""

    @abc.abstractmethod
    def log_prob(self, inputs: Array, point: Array) -> Array:
        """Returns the log-probability, or log-density, of the action that `point` stands for."""

    @abc.abstractmethod
    def entropy(self, inputs: Array) -> Array:
        """Returns the entropy, in nats."""

    @abc.abstractmethod
    def kl(self, inputs: Array, other_inputs: Array) -> Array:
        """Returns KL(the distribution at `inputs` ‖ that at `other_inputs`)."""

    def uniform_with(self, inputs: Array, noise: Array) -> Array:
        """Returns points spread evenly over the allowed actions, for a replay trainer's warm-up."""
        raise UsageError(
            f"{type(self).__name__} cannot act at random. Define its uniform_with(inputs, noise), "
            "or set n_warmup_interactions = 0."
        )

    def flags_of_logits(self) -> np.ndarray:
        """Returns for each of the first inputs a row of the entries of an action mask it needs."""
        raise UsageError(
            f"{type(self).__name__} cannot honour an action mask. Define its flags_of_logits(), or "
            "set RLTask.use_action_mask = False."
        )

    def to_action(self, point: Array) -> Array:
        """Returns the action that a point stands for, in the environment's units."""
        return point

    def to_point(self, action: Array) -> Array:
        """Undoes `to_action`."""
        return action

    def sample(self, inputs: Array, temperature: float = 1.0, rng: Array | None = None) -> Array:
        """Draws a point. A lower temperature means less noise, and 0 gives the mode."""
        if temperature == 0:
            return self.mode(inputs)
        if rng is None:
            if isinstance(inputs, jax.core.Tracer):
                raise UsageError("Under jit, sample needs rng=, or every call would draw the same.")
            rng = jax.random.PRNGKey(random.getrandbits(31))
        return self.sample_with(inputs, temperature * self.noise(rng, inputs.shape[:-1]))

    def LogProb(self) -> tl.Layer:
        """Returns a layer from (inputs, point) to the log-probability."""
        return tl.Fn(
            "LogProb", lambda dist_inputs, raw_actions: self.log_prob(dist_inputs, raw_actions)
        )

    def Entropy(self) -> tl.Layer:
        """Returns a layer from inputs to the entropy."""
        return tl.Fn("Entropy", lambda dist_inputs: self.entropy(dist_inputs))

    def _check(self, inputs: Array, point: Array | None = None) -> None:
        name = type(self).__name__
        if inputs.shape[-1:] != (self.n_inputs,):
            raise UsageError(
                f"{name} takes inputs of shape [..., {self.n_inputs}], but got {inputs.shape}."
            )
        expected = (*inputs.shape[:-1], *self.shape)
        if point is not None and jax.numpy.shape(point) != expected:
            raise UsageError(
                f"For inputs of shape {inputs.shape}, {name} takes points of shape {expected}, "
                f"but got {jax.numpy.shape(point)}."
            )


def LogLoss(distribution: Distribution) -> tl.Layer:
    """Maps (inputs, points, weights) to minus the weighted sum of the log-probabilities."""
    return tl.Serial(
        tl.ClearPadding(3), distribution.LogProb(), tl.Negate(), tl.WeightedSum(), name="LogLoss"
    )
