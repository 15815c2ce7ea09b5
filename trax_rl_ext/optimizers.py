"""Optimisers under Trax's names, computed by Optax.

As in Trax, `weight_decay_rate` is the share of each weight that a step removes, whatever the
learning rate, and `clip_grad_norm` limits the norm of all of an update's gradients together.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import gin
import jax
import jax.numpy as jnp
import optax

from trax_rl_ext.checks import Factory, Flag, Fraction, NonNegative, Positive, checked
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, Tree

__all__ = ["SGD", "Adafactor", "Adam", "Momentum", "Optimizer", "RAdam", "RMSProp"]

_P = ParamSpec("_P")


@gin.configurable
@shipped
class Optimizer:
    """Any Optax optimiser, given as a function of the learning rate, such as `optax.lion`."""

    default_learning_rate = 1e-3
    """What `learning_rate` would be if nobody had chosen it."""
    hides_rate = False
    """Whether the rate is inside the transformation, and `learning_rate` only a factor of 1."""

    @checked
    def __init__(
        self,
        transformation: Factory,
        learning_rate: NonNegative = default_learning_rate,
        weight_decay_rate: Fraction = 0.0,
        clip_grad_norm: Positive | None = None,
    ) -> None:
        self._transformation: Callable[[Any], optax.GradientTransformation] = transformation
        self.learning_rate = learning_rate
        self.weight_decay_rate = weight_decay_rate
        self.clip_grad_norm = clip_grad_norm

    def init(self, weights: Tree) -> Tree:
        """Returns the initial slots, such as Adam's moments."""
        return self._transformation(self.learning_rate).init(weights)

    def clip(self, gradients: Tree) -> Tree:
        """Scales the gradients down to `clip_grad_norm`, if they are longer."""
        if self.clip_grad_norm is None:
            return gradients
        factor = self.clip_grad_norm / jnp.maximum(norm(gradients), self.clip_grad_norm)
        return jax.tree.map(lambda gradient: factor * gradient, gradients)

    def update(
        self, gradients: Tree, weights: Tree, slots: Tree, learning_rate: Any
    ) -> tuple[Tree, Tree]:
        """Returns (weights, slots) after one step along gradients that are already clipped."""
        changes, slots = self._transformation(learning_rate).update(gradients, slots, weights)
        decayed = jax.tree.map(lambda weight: (1 - self.weight_decay_rate) * weight, weights)
        return optax.apply_updates(decayed, changes), slots


def from_optax(transformation: optax.GradientTransformation) -> Optimizer:
    """Returns the optimiser that takes the steps of a finished transformation, as they are."""
    made = Optimizer(
        lambda factor: optax.chain(transformation, optax.scale(factor)), 1.0, 0.0, None
    )
    made.hides_rate = True
    return made


def norm(gradients: Tree) -> Array:
    """Returns the L2 norm of all the arrays together."""
    if jax.default_backend() != "cpu":
        return optax.tree.norm(gradients)
    # Without the barrier, XLA would store the squares in order to share them with the optimiser.
    arrays = map(jax.lax.optimization_barrier, jax.tree.leaves(gradients))
    return jnp.sqrt(sum(jnp.vdot(x, x).real for x in arrays))


def _knowing_its_default_rate(make: Callable[_P, Optimizer]) -> Callable[_P, Optimizer]:
    @functools.wraps(make)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> Optimizer:
        made = make(*args, **kwargs)
        made.default_learning_rate = inspect.signature(make).parameters["learning_rate"].default
        return made

    return wrapper


@gin.configurable
@shipped
@checked
@_knowing_its_default_rate
def SGD(learning_rate: NonNegative = 0.01, clip_grad_norm: Positive | None = None) -> Optimizer:
    """Plain gradient descent."""
    return Optimizer(optax.sgd, learning_rate, 0.0, clip_grad_norm)


@gin.configurable
@shipped
@checked
@_knowing_its_default_rate
def Momentum(
    learning_rate: NonNegative = 0.01,
    mass: Fraction = 0.9,
    weight_decay_rate: Fraction = 1e-5,
    nesterov: Flag = True,
    clip_grad_norm: Positive | None = None,
) -> Optimizer:
    """Gradient descent along v ← mass·v + gradient."""
    return Optimizer(
        lambda rate: optax.sgd(rate, mass, nesterov),
        learning_rate,
        weight_decay_rate,
        clip_grad_norm,
    )


@gin.configurable
@shipped
@checked
@_knowing_its_default_rate
def RMSProp(
    learning_rate: NonNegative = 1e-3,
    gamma: Fraction = 0.9,
    eps: Positive = 1e-8,
    clip_grad_norm: Positive | None = None,
) -> Optimizer:
    """Divides each gradient by `eps` plus its root mean square, which starts at 1."""
    return Optimizer(
        lambda rate: optax.rmsprop(rate, gamma, eps, initial_scale=1.0, eps_in_sqrt=False),
        learning_rate,
        0.0,
        clip_grad_norm,
    )


@gin.configurable
@shipped
@checked
@_knowing_its_default_rate
def Adafactor(
    learning_rate: NonNegative = 0.05,
    factored: Flag = True,
    multiply_by_parameter_scale: Flag = True,
    do_clipping: Flag = True,
    do_momentum: Flag = False,
    momentum_in_bfloat16: Flag = False,
    beta1: Fraction = 0.0,
    decay_rate: Positive = 0.8,
    clipping_threshold: Positive = 1.0,
    weight_decay_rate: Fraction = 1e-5,
    *,
    epsilon1: Positive = 1e-16,
    epsilon2: Positive = 1e-3,
    clip_grad_norm: Positive | None = None,
) -> Optimizer:
    """Adafactor (Shazeer and Stern 2018), which factors an array along its two longest axes."""

    def transformation(rate: Any) -> optax.GradientTransformation:
        steps = [optax.scale_by_factored_rms(factored, decay_rate, 0, 1, epsilon1)]
        steps += [optax.clip_by_block_rms(clipping_threshold)] * do_clipping
        steps += [optax.scale_by_param_block_rms(epsilon2)] * multiply_by_parameter_scale
        dtype = jnp.bfloat16 if momentum_in_bfloat16 else None
        momentum = [optax.ema(beta1, debias=False, accumulator_dtype=dtype)] * do_momentum
        return optax.chain(*steps, optax.scale(-rate), *momentum)

    return Optimizer(transformation, learning_rate, weight_decay_rate, clip_grad_norm)


@gin.configurable
@shipped
@checked
@_knowing_its_default_rate
def Adam(
    learning_rate: NonNegative = 1e-3,
    weight_decay_rate: Fraction = 1e-5,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: Positive = 1e-5,
    clip_grad_norm: Positive | None = None,
) -> Optimizer:
    """Adam (Kingma and Ba 2015)."""
    return Optimizer(
        lambda rate: optax.adam(rate, b1, b2, eps), learning_rate, weight_decay_rate, clip_grad_norm
    )


@gin.configurable
@shipped
@checked
@_knowing_its_default_rate
def RAdam(
    learning_rate: NonNegative = 1e-3,
    b1: Fraction = 0.9,
    b2: Fraction = 0.999,
    eps: Positive = 1e-8,
    clip_grad_norm: Positive | None = None,
) -> Optimizer:
    """Adam with a rectified variance, which needs no warm-up (Liu et al. 2020)."""
    return Optimizer(
        lambda rate: optax.radam(rate, b1, b2, eps), learning_rate, 0.0, clip_grad_norm
    )
