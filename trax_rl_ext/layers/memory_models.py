"""Four memory models on `Memoroid`. Each maps [B, T, features] to [B, T, n_units].

Three are linear recurrences h' = a·h + u over complex numbers. An element is (a, u), as four real
arrays: XLA vectorises those, and not complex ones.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from trax_rl_ext.checks import Size, checked
from trax_rl_ext.layers.activations import Gelu, Relu, Sigmoid
from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.layers.combinators import Branch, Parallel, Residual, Serial
from trax_rl_ext.layers.core import Dense
from trax_rl_ext.layers.memoroid import Memoroid
from trax_rl_ext.layers.normalization import LayerNorm
from trax_rl_ext.layers.stack import Add, Concatenate, Select
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array, ShapeDtype

_Affine = tuple[Array, Array, Array, Array]
"""The real and imaginary parts of a, then those of u."""


@shipped
@checked
def FFM(n_units: Size, n_traces: Size = 32, n_contexts: Size = 4) -> Layer:
    """Fast and Forgetful Memory (Morad et al. 2023).

    Each trace of the input decays at its own rate, and turns at the frequency of each context.
    """
    mix = Serial(
        Select([0, 1, 1]),
        Parallel(Dense(n_units), [Dense(n_units), Sigmoid()], Dense(n_units)),
        Fn("Gate", lambda z, gate, skip: (z * gate, skip * (1 - gate)), n_out=2),
        LayerNorm(),
        Add(),
    )
    return _LinearRecurrence([_GatedDense(n_traces), _FFMElement(n_contexts)], mix, "FFM")


@shipped
@checked
def LRU(n_units: Size, state_size: Size = 64, n_layers: Size = 1) -> Layer:
    """Linear Recurrent Units (Orvieto et al. 2023): a Dense, then residual blocks."""

    def draw_output_map(key: Array, n_features: int) -> Array:
        return _complex_normal(key, (state_size, n_features)) / math.sqrt(state_size)

    def recurrence() -> Layer:
        return _LinearRecurrence(_LRUElement(state_size), _RealPart(draw_output_map, 1))

    return Serial(
        Dense(n_units), [_Block(recurrence(), n_units) for _ in range(n_layers)], name="LRU"
    )


@shipped
@checked
def S5(n_units: Size, state_size: Size = 64, n_layers: Size = 1) -> Layer:
    """Simplified state space layers (Smith et al. 2023): a Dense, then residual blocks.

    `state_size` counts the complex numbers that are kept, one of each conjugate pair.
    """
    frequencies, basis = _hippo_eigenpairs(state_size)

    def draw_output_map(key: Array, n_features: int) -> Array:
        return basis.T @ _complex_normal(key, (len(basis), n_features)) / math.sqrt(len(basis))

    def recurrence() -> Layer:
        return _LinearRecurrence(_S5Element(frequencies, basis), _RealPart(draw_output_map, 2))

    return Serial(
        Dense(n_units), [_Block(recurrence(), n_units) for _ in range(n_layers)], name="S5"
    )


@shipped
@checked
def LinearAttention(n_units: Size, key_size: Size = 16, value_size: Size = 16) -> Layer:
    """Attention over the episode so far, as running sums (Katharopoulos et al. 2020)."""

    def Features() -> Layer:
        return Serial(Dense(key_size), Fn("Positive", lambda x: 1 + jax.nn.elu(x)))

    def attend(query: Array, products: Array, keys: Array) -> Array:
        total_weight = jnp.sum(keys * query, axis=-1, keepdims=True)
        return jnp.sum(products * query[..., None], axis=-2) / jnp.maximum(total_weight, 1e-6)

    element = [
        Branch(Features(), Dense(value_size)),
        Fn("Outer", lambda key, value: (key[..., :, None] * value[..., None, :], key), n_out=2),
    ]
    readout = [
        Select([2, 0, 1, 2]),
        Parallel(
            [Features(), Fn("Attend", attend), Dense(n_units), Relu(), Dense(n_units)],
            Dense(n_units),
        ),
        Add(),
        LayerNorm(),
    ]
    return Memoroid(
        lambda a, b: jax.tree.map(jnp.add, a, b), (0, 0), element, readout, "LinearAttention"
    )


def _LinearRecurrence(
    element: Layer | list[Layer], readout: Layer, name: str | None = None
) -> Layer:
    """`readout` takes (the real parts of h beside its imaginary ones, x)."""
    return Memoroid(_compose, (1, 0, 0, 0), element, [Select([2, 3]), Concatenate(), readout], name)


def _compose(earlier: _Affine, later: _Affine) -> _Affine:
    """(a, u) • (a', u') = (a'·a, a'·u + u')."""
    a_re, a_im, u_re, u_im = later

    def times_a(re: Array, im: Array) -> tuple[Array, Array]:
        return a_re * re - a_im * im, a_re * im + a_im * re

    kept_re, kept_im = times_a(*earlier[2:])
    return (*times_a(*earlier[:2]), kept_re + u_re, kept_im + u_im)


def _element(a: Array, u_re: Array, u_im: Array) -> _Affine:
    return jnp.broadcast_to(a.real, u_re.shape), jnp.broadcast_to(a.imag, u_re.shape), u_re, u_im


class _FFMElement(Layer):
    """Maps traces X to (Γ, X), with Γ = exp(−|a| + i·ω) for each pair of a trace and a context.

    Weights: (a [n_traces], ω [n_contexts]).
    """

    def __init__(self, n_contexts: int) -> None:
        super().__init__(n_out=4, name="Element")
        self._n_contexts = n_contexts

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        periods = jnp.linspace(1, 1000, self._n_contexts)
        self.weights = (jnp.linspace(1e-6, 0.5, input_signature.shape[-1]), 2 * math.pi / periods)

    def forward(self, inputs: Array) -> _Affine:
        rates, frequencies = self.weights
        decays = jnp.exp(1j * frequencies[:, None] - jnp.abs(rates)[None, :])
        traces = jnp.tile(inputs, self._n_contexts)
        return _element(decays.ravel(), traces, jnp.zeros_like(traces))


class _LRUElement(Layer):
    """Maps x to (λ, κ·Bx), with λ = exp(−exp ν + i·exp ϑ). Weights: (ν, ϑ, log κ, Re B, Im B)."""

    def __init__(self, state_size: int) -> None:
        super().__init__(n_out=4, name="Element")
        self._size = state_size

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        n_features = input_signature.shape[-1]
        ring_key, input_key = jax.random.split(self.rng)
        squares, turns = jax.random.uniform(ring_key, (2, self._size), minval=1e-6, maxval=1 - 1e-6)
        b = _complex_normal(input_key, (n_features, self._size)) / math.sqrt(2 * n_features)
        log_rates, log_phases = jnp.log(-0.5 * jnp.log(squares)), jnp.log(2 * math.pi * turns)
        self.weights = (log_rates, log_phases, 0.5 * jnp.log1p(-squares), b.real, b.imag)

    def forward(self, inputs: Array) -> _Affine:
        log_rates, log_phases, log_gains, b_re, b_im = self.weights
        gains = jnp.exp(log_gains)[None]
        decays = jnp.exp(1j * jnp.exp(log_phases) - jnp.exp(log_rates))
        return _element(decays, inputs @ (gains * b_re), inputs @ (gains * b_im))


class _S5Element(Layer):
    """Maps x to (exp(ΛΔ), (exp(ΛΔ) − 1)/Λ·Bx). Weights: (log −Re Λ, Im Λ, log Δ, Re B, Im B)."""

    def __init__(self, frequencies: np.ndarray, basis: np.ndarray) -> None:
        super().__init__(n_out=4, name="Element")
        self._frequencies = frequencies
        self._basis = basis

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        n_features, shape = input_signature.shape[-1], self._frequencies.shape
        step_key, input_key = jax.random.split(self.rng)
        log_steps = jax.random.uniform(step_key, shape, minval=math.log(1e-3), maxval=math.log(0.1))
        b = jax.random.normal(input_key, (n_features, len(self._basis))) @ self._basis.conj()
        b /= math.sqrt(n_features)
        log_rates = jnp.full(shape, math.log(0.5), jnp.float32)
        self.weights = (log_rates, jnp.asarray(self._frequencies), log_steps, b.real, b.imag)

    def forward(self, inputs: Array) -> _Affine:
        log_rates, frequencies, log_steps, b_re, b_im = self.weights
        eigenvalues = 1j * frequencies - jnp.exp(log_rates)
        growth = jnp.expm1(eigenvalues * jnp.exp(log_steps))
        b = (growth / eigenvalues)[None] * (b_re + 1j * b_im)
        return _element(1 + growth, inputs @ b.real, inputs @ b.imag)


class _RealPart(Layer):
    """Maps (h, x) to factor·Re(Ch) + D·x. Weights: (Re C above −Im C, D)."""

    def __init__(self, draw_output_map: Callable[[Array, int], Array], factor: int) -> None:
        super().__init__(n_in=2, name="Readout")
        self._draw_output_map = draw_output_map
        self._factor = factor

    def init_weights_and_state(self, input_signature: tuple[ShapeDtype, ShapeDtype]) -> None:
        n_features = input_signature[1].shape[-1]
        output_key, skip_key = jax.random.split(self.rng)
        c = self._draw_output_map(output_key, n_features)
        self.weights = (jnp.vstack([c.real, -c.imag]), jax.random.normal(skip_key, (n_features,)))

    def forward(self, inputs: tuple[Array, Array]) -> Array:
        (states, x), (c, d) = inputs, self.weights
        return self._factor * (states @ c) + x * jnp.broadcast_to(d, x.shape)


def _Block(recurrence: Layer, n_units: int) -> Layer:
    return Residual(LayerNorm(), recurrence, Gelu(), _GatedDense(n_units))


def _GatedDense(n_units: int) -> Layer:
    return Serial(Dense(2 * n_units), Fn("Gate", lambda x: jax.nn.glu(x)), name="GatedDense")


def _complex_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Both parts have variance 1."""
    return jax.lax.complex(*jax.random.normal(key, (2, *shape)))


def _hippo_eigenpairs(n_pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns Im Λ and the eigenvectors for one of each conjugate pair. Every Re Λ is −½."""
    roots = np.sqrt(2 * np.arange(2 * n_pairs) + 1)
    above = np.triu(0.5 * np.outer(roots, roots), 1)
    frequencies, basis = np.linalg.eigh(-1j * (above - above.T))
    return frequencies[n_pairs:].astype(np.float32), basis[:, n_pairs:].astype(np.complex64)
