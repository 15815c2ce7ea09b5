"""What `trax.layers` has beside this package's layers: helpers, and methods of `Layer`."""

import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext import distributions, shapes
from trax_rl_ext import layers as tl
from trax_rl_ext.compat.checkpoints import Checkpoint
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack, from_stack
from trax_rl_ext.shapes import Array, Tree

__all__ = [
    "Accelerate",
    "flatten_weights_and_state",
    "gumbel_sample",
    "log_gaussian_diag_pdf",
    "log_gaussian_pdf",
    "log_softmax",
    "logsoftmax_sample",
    "one_hot",
    "to_list",
    "unflatten_weights_and_state",
]

one_hot = jax.nn.one_hot
log_softmax = jax.nn.log_softmax


def add_methods() -> None:
    """Gives `Layer` the methods that it has only for Trax's sake."""
    for method in (init_from_file, weights_and_state_signature):
        setattr(tl.Layer, method.__name__, method)


def weights_and_state_signature(self: tl.Layer, input_signature: Tree) -> tuple[Tree, Tree]:
    """Returns the signatures of what `init` would, without changing the layer."""
    return shapes.signature(jax.eval_shape(lambda key: self.init(input_signature, key), self.rng))


def init_from_file(
    self: tl.Layer,
    file_name: str | os.PathLike[str],
    weights_only: bool = False,
    input_signature: Tree = None,
) -> tuple[Tree, Tree]:
    """Loads the weights and state in a `model.pkl.gz` of Trax's, and returns them."""
    checkpoint = Checkpoint.read(file_name)
    signature = checkpoint.input_signature if input_signature is None else input_signature
    if signature is None:
        raise UsageError(f"{file_name} does not say what its model takes. Give input_signature.")
    signature = from_stack(as_stack(signature)[: self.n_in])  # A trainer's has the targets too.
    weights, state = weights_and_state_signature(self, signature)
    weights = checkpoint.filled("weights", weights)
    self.state = self.init(signature)[1] if weights_only else checkpoint.filled("state", state)
    self.weights = weights
    return self.weights, self.state


def flatten_weights_and_state(weights: Tree, state: Tree) -> tuple[list[Array], list[Array]]:
    """Returns their arrays, depth first."""
    return jax.tree.leaves(weights), jax.tree.leaves(state)


def unflatten_weights_and_state(
    flat_weights: Sequence[Array],
    flat_state: Sequence[Array],
    weights_and_state_signature: tuple[Tree, Tree],
    weights_only: bool = False,
) -> tuple[Tree, Tree]:
    """Undoes `flatten_weights_and_state`."""
    of_weights, of_state = map(jax.tree.structure, weights_and_state_signature)
    state = None if weights_only else jax.tree.unflatten(of_state, flat_state)
    return jax.tree.unflatten(of_weights, flat_weights), state


def Accelerate(layer: tl.Layer, n_devices: int | None = None) -> tl.Layer:
    """Returns `layer` itself: trainers compile what they run, and `jax.jit` does elsewhere."""
    return layer


def to_list(outputs: Any) -> list[Any]:
    """Returns one array, or several, as nested lists."""
    return [x.tolist() for x in outputs] if isinstance(outputs, tuple | list) else outputs.tolist()


def logsoftmax_sample(log_probs: Array, temperature: float = 1.0) -> Array:
    """Draws an index along the last axis."""
    return distributions.Categorical(log_probs.shape[-1]).sample(log_probs, temperature)


gumbel_sample = logsoftmax_sample


def log_gaussian_pdf(x: Array, mu: Array, sigma: Array) -> Array:
    """Returns the log-density of a normal distribution with the covariance matrix `sigma`."""
    return jnp.asarray(jax.scipy.stats.multivariate_normal.logpdf(x, mu, sigma))


def log_gaussian_diag_pdf(x: Array, mu: Array, diag_sigma: Array) -> Array:
    """The same, given the variances of independent dimensions."""
    return -0.5 * jnp.sum(jnp.log(2 * math.pi * diag_sigma) + (x - mu) ** 2 / diag_sigma, axis=-1)
