"""The distribution of continuous actions."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import gin
import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext import hyperparams
from trax_rl_ext.checks import Flag, Positive, checked
from trax_rl_ext.distributions.base import Distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array
from trax_rl_ext.spaces import centre_and_radius, has_range

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid, "softplus": jax.nn.softplus}
_ALMOST_1 = 1 - 1e-6


@gin.configurable(denylist=["shape", "bounds"])
@shipped
class Gaussian(Distribution):
    """A normal distribution with independent dimensions. The inputs hold the means first.

    | `learn_std` | σ, given the remaining inputs x |
    |---|---|
    | None | `std` |
    | "free" | `std`·exp(x), where x is a trained vector, the same for every observation |
    | "log" | `std`·exp(x), where x is an output of the network |
    | "separate" | softplus(x + `std`), as in Trax |
    | "shared" | the same, with one x for all dimensions |

    Args:
        shape: of one point.
        std: see the table.
        learn_std: see the table.
        log_std_limits: (least, greatest) log σ, such as (-20, 2).
        mean_activation: applied to the means.
        mean_scale: multiplies the activated means; one number, or one for each dimension.
        fit_to_bounds: whether means and σ are in units in which `bounds` are ±1.
        squash: whether a point u stands for the action tanh(u), stretched over `bounds`.
            Otherwise the environment receives the point, clipped to its bounds.
        bounds: (low, high) of the action space.
    """

    @checked
    def __init__(
        self,
        shape: Sequence[int] = (),
        std: Positive = 1.0,
        learn_std: Literal[None, "free", "log", "separate", "shared"] = None,
        log_std_limits: tuple[float, float] | None = None,
        mean_activation: Literal[None, "tanh", "sigmoid", "softplus"] = None,
        mean_scale: float | Sequence[float] = 1.0,
        fit_to_bounds: Flag = False,
        squash: Flag = False,
        bounds: tuple[Any, Any] = (-1.0, 1.0),
    ) -> None:
        self.shape = tuple(shape)
        self._n_dims = math.prod(self.shape)
        self._n_stds = {None: 0, "shared": 1}.get(learn_std, self._n_dims)
        self.n_free_inputs = self._n_dims if learn_std == "free" else 0
        self.options: dict[str, Any] = {
            "std": std,
            "learn_std": learn_std,
            "log_std_limits": log_std_limits,
            "mean_activation": mean_activation,
            "mean_scale": mean_scale,
            "fit_to_bounds": fit_to_bounds,
            "squash": squash,
        }
        """The arguments that do not come from the action space."""
        self._std = std
        self._learn_std = learn_std
        self._log_std_limits = log_std_limits
        self._mean_activation = mean_activation
        self._mean_scale = self._per_dimension("mean_scale", mean_scale)
        self._fits = fit_to_bounds and not squash
        self._squash = squash
        if log_std_limits is not None and not (
            np.shape(log_std_limits) == (2,) and log_std_limits[0] < log_std_limits[1]
        ):
            raise UsageError(
                f"Gaussian.log_std_limits must be (least, greatest), but is {log_std_limits!r}."
            )

        low, high = (self._per_dimension("bounds", bound) for bound in bounds)
        if squash and not has_range(low, high).all():
            raise UsageError(
                f"Gaussian.squash needs a finite range in every dimension, but the actions go "
                f"from {low} to {high}. Set Gaussian.squash = False."
            )
        self._centre, self._radius = centre_and_radius(low, high)

    @property
    def n_inputs(self) -> int:
        return self._n_dims + self._n_stds

    def noise(self, rng: Array, batch_shape: tuple[int, ...]) -> Array:
        return jax.random.normal(rng, (*batch_shape, *self.shape))

    def sample_with(self, inputs: Array, noise: Array) -> Array:
        mean, log_std = self.mean_and_log_std(inputs)
        return mean + jnp.exp(log_std) * noise

    def uniform_with(self, inputs: Array, noise: Array) -> Array:
        fractions = jnp.clip(jax.lax.erf(noise / math.sqrt(2)), -_ALMOST_1, _ALMOST_1)
        return jnp.arctanh(fractions) if self._squash else self._stretch(fractions)

    def mode(self, inputs: Array) -> Array:
        return self.mean_and_log_std(inputs)[0]

    def to_action(self, point: Array) -> Array:
        return self._stretch(jnp.tanh(point)) if self._squash else point

    def to_point(self, action: Array) -> Array:
        if not self._squash:
            return action
        fractions = (action - _like(action, self._centre)) / _like(action, self._radius)
        return jnp.arctanh(jnp.clip(fractions, -_ALMOST_1, _ALMOST_1))

    def log_prob(self, inputs: Array, point: Array) -> Array:
        self._check(inputs, point)
        mean, log_std = self.mean_and_log_std(inputs)
        terms = -0.5 * ((point - mean) * jnp.exp(-log_std)) ** 2 - log_std - _HALF_LOG_2PI
        return self._total(terms - self._log_slope(point) if self._squash else terms)

    def entropy(self, inputs: Array) -> Array:
        mean, log_std = self.mean_and_log_std(inputs)
        terms = log_std + _HALF_LOG_2PI + 0.5
        if self._squash:
            # The mean log-slope has no closed form, so integrate it by Gauss-Hermite quadrature.
            nodes, weights = np.polynomial.hermite_e.hermegauss(32)
            slopes = jax.vmap(lambda node: self._log_slope(mean + jnp.exp(log_std) * node))(nodes)
            terms += jnp.tensordot(weights / weights.sum(), slopes, axes=1)
        return self._total(terms)

    def kl(self, inputs: Array, other_inputs: Array) -> Array:
        mean, log_std = self.mean_and_log_std(inputs)
        other_mean, other_log_std = self.mean_and_log_std(other_inputs)
        spread = (jnp.exp(2 * log_std) + (mean - other_mean) ** 2) * jnp.exp(-2 * other_log_std)
        return self._total(other_log_std - log_std + 0.5 * (spread - 1))

    def mean_and_log_std(self, inputs: Array) -> tuple[Array, Array]:
        """Returns the two parameters of the points, each [..., *shape]."""
        self._check(inputs)
        mean, rest = jnp.split(inputs, [self._n_dims], axis=-1)
        if self._learn_std is None:
            log_std = jnp.full_like(mean, hyperparams.log(self._std))
        elif self._learn_std in ("free", "log"):
            log_std = hyperparams.log(self._std) + rest
        else:
            log_std = jnp.broadcast_to(_log_softplus(rest + self._std), mean.shape)
        if self._log_std_limits is not None:
            log_std = jnp.clip(log_std, *self._log_std_limits)
        if self._mean_activation is not None:
            mean = _ACTIVATIONS[self._mean_activation](mean)
        mean, log_std = (x.reshape((*inputs.shape[:-1], *self.shape)) for x in (mean, log_std))
        mean = mean * _like(mean, self._mean_scale)
        if self._fits:
            return self._stretch(mean), log_std + _like(log_std, np.log(self._radius))
        return mean, log_std

    def _stretch(self, x: Array) -> Array:
        return _like(x, self._centre) + _like(x, self._radius) * x

    def _log_slope(self, point: Array) -> Array:
        """Returns log(d action / d point), in a form that stays finite where tanh saturates."""
        log_sech_squared = 2 * (math.log(2) - point - jax.nn.softplus(-2 * point))
        return log_sech_squared + _like(point, np.log(self._radius))

    def _total(self, terms: Array) -> Array:
        return jnp.sum(terms, axis=range(-len(self.shape), 0))

    def _per_dimension(self, name: str, value: Any) -> np.ndarray:
        try:
            return np.broadcast_to(np.asarray(value, np.float64), self.shape)
        except ValueError:
            raise UsageError(
                f"Gaussian.{name} must be one number or have the actions' shape, {self.shape}, "
                f"but is {value!r}."
            ) from None


def _log_softplus(x: Array) -> Array:
    # Far below zero, softplus rounds to 0, whose logarithm has no gradient. There it is exp(x).
    is_tiny = x < -20
    return jnp.where(is_tiny, x, jnp.log(jax.nn.softplus(jnp.where(is_tiny, 0, x))))


def _like(array: Array, per_dimension: np.ndarray) -> Array:
    return jnp.broadcast_to(jnp.asarray(per_dimension, array.dtype), array.shape)
