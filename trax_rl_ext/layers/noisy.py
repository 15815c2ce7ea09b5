"""Noisy networks (Fortunato et al. 2018), which explore by noise on their weights."""

from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext.checks import NonNegative, Size, checked
from trax_rl_ext.layers.base import Layer
from trax_rl_ext.layers.network import Network, Variables
from trax_rl_ext.layers.products import matmul
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, ShapeDtype, along_leading_axes


@shipped
class NoisyDense(Layer):
    """x·μ_W + μ_b + f(ε_out)·((f(ε_in)·x)·σ_W + σ_b), where f(ε) = sign(ε)·√|ε|.

    In training, a batch shares one draw of the normal ε. In acting, each environment has its own at
    every step, and a greedy policy has none. Each σ starts at `std` / √(the number of inputs).

    Weights: (μ_W, μ_b, σ_W, σ_b). State: whether there is noise outside training, which is 0 but
    under `with_noise`.
    """

    @checked
    def __init__(self, n_units: Size, std: NonNegative = 0.5) -> None:
        super().__init__(name=f"NoisyDense_{n_units}")
        self._n_units, self._std = n_units, std

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        n_inputs = input_signature.shape[-1]
        shapes, bound = [(n_inputs, self._n_units), (self._n_units,)], n_inputs**-0.5
        means = [
            jax.random.uniform(key, shape, jnp.float32, -bound, bound)
            for key, shape in zip(jax.random.split(self.rng), shapes, strict=True)
        ]
        self.weights = (*means, *(jnp.full(x, self._std * bound, jnp.float32) for x in shapes))
        self.state = jnp.zeros((), jnp.float32)

    def forward(self, inputs: Array) -> Array:
        kernel, bias, kernel_std, bias_std = self.weights
        scale = jnp.ones(()) if self.mode == "train" else self.state
        leading = along_leading_axes(scale, inputs).shape[:-1]
        normal = jax.random.normal(self.rng, (*leading, sum(kernel.shape)))
        of_inputs, of_outputs = jnp.split(
            jnp.sign(normal) * jnp.abs(normal) ** 0.5, [len(kernel)], -1
        )
        noise = of_outputs * _affine(of_inputs * inputs, kernel_std, bias_std)
        return _affine(inputs, kernel, bias) + along_leading_axes(scale, inputs) * noise


def _affine(inputs: Array, kernel: Array, bias: Array) -> Array:
    rows = matmul(inputs.reshape(-1, len(kernel)), kernel) + bias[None]
    return rows.reshape(*inputs.shape[:-1], len(bias))


def noisy_paths(network: Network) -> list[str]:
    """Returns the paths of the network's noisy layers."""
    return [network.path_of(x) for x in network.layer.walk() if isinstance(x, NoisyDense)]


def with_noise(variables: Variables, paths: list[str], is_on: Any = True) -> Variables:
    """Returns the variables with noise in those layers. With a flag for each row, each draws."""
    return variables._replace(state=variables.state | dict.fromkeys(paths, jnp.float32(is_on)))
