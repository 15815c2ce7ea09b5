"""Recurrent cells, and layers that run them over time and keep their memory between calls."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from trax_rl_ext import shapes
from trax_rl_ext.checks import Size, checked
from trax_rl_ext.layers.activations import Tanh
from trax_rl_ext.layers.axes import Scan, ScanMode
from trax_rl_ext.layers.base import Fn, Layer
from trax_rl_ext.layers.combinators import Branch, Parallel, Serial
from trax_rl_ext.layers.core import Conv, Dense, Dropout
from trax_rl_ext.layers.frame import episode_starts
from trax_rl_ext.layers.initializers import GLOROT_UNIFORM, ZEROS, Initializer
from trax_rl_ext.layers.stack import Dup, Gate, Multiply
from trax_rl_ext.serialization import shipped
from trax_rl_ext.shapes import Array


@shipped
class GRUCell(Layer):
    """Maps (x, h) to (h', h') (Cho et al. 2014).

    Weights: the update and reset gates' Dense, then the candidate's. Both read x before h.
    `forget_bias` is added to the update gate's initial bias.
    """

    @checked
    def __init__(
        self,
        n_units: Size,
        forget_bias: float = 0.0,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = ZEROS,
    ) -> None:
        super().__init__(n_in=2, n_out=2)
        gate_biases = _with_offsets(bias_initializer, (forget_bias, 0))
        self._sublayers = [
            Dense(2 * n_units, kernel_initializer, gate_biases),
            Dense(n_units, kernel_initializer, bias_initializer),
        ]

    def forward(self, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        x, hidden = inputs
        gates, candidate = self.sublayers
        update, reset = jnp.split(jax.nn.sigmoid(gates(jnp.concatenate([x, hidden], -1))), 2, -1)
        proposed = jnp.tanh(candidate(jnp.concatenate([x, reset * hidden], -1)))
        hidden = update * hidden + (1 - update) * proposed
        return hidden, hidden


@shipped
class LSTMCell(Layer):
    """Maps (x, [c, h]) to (h', [c', h']) (Hochreiter and Schmidhuber 1997).

    Weights: one Dense over x and h, giving input gate, candidate, forget gate and output gate.
    `forget_bias` is added to the forget gate's initial bias.
    """

    @checked
    def __init__(
        self,
        n_units: Size,
        forget_bias: float = 1.0,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = ZEROS,
    ) -> None:
        super().__init__(n_in=2, n_out=2)
        biases = _with_offsets(bias_initializer, (0, 0, forget_bias, 0))
        self._sublayers = [Dense(4 * n_units, kernel_initializer, biases)]

    def forward(self, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        x, carry = inputs
        cell, hidden = jnp.split(carry, 2, -1)
        gates = self.sublayers[0](jnp.concatenate([x, hidden], -1))
        write, candidate, forget, read = jnp.split(gates, 4, -1)
        cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(write) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return hidden, jnp.concatenate([cell, hidden], -1)


@shipped
def ConvGRUCell(n_units: int, kernel_size: Sequence[int] = (3, 3)) -> Layer:
    """Maps an image of `n_units` channels to the next (Kaiser and Sutskever 2016).

    Weights: the convolutions of the update gate, the reset gate and the candidate.
    """

    def convolution() -> Layer:
        return Conv(n_units, kernel_size, padding="SAME")

    def gate() -> list[Layer]:
        return [convolution(), Fn("Open", lambda x: jax.nn.sigmoid(x + 0.5))]

    candidate = [Dup(), *gate(), Multiply(), convolution(), Tanh(), Dropout(0.1)]
    return Serial(Branch([], gate(), candidate), Gate(), name="ConvGRUCell")


@shipped
class Recurrent(Layer):
    """Runs a cell, (x, carry) -> (y, carry), over the time axis of [B, T, features].

    The carry is zero at each episode's start. A trainer or policy hands it from one call to the
    next; a plain call starts from zero.
    """

    @checked
    def __init__(self, cell: Layer, carry_size: Size, name: str | None = None) -> None:
        super().__init__(name=name, sublayers_to_print=[] if name else None)
        reset = Fn("Reset", lambda starts, carry: jnp.where(starts[:, None], 0, carry))
        self._sublayers = [Scan(Serial(Parallel([], reset), cell), axis=1)]
        self._carry_size = carry_size

    def forward(self, inputs: Array) -> Array:
        starts = episode_starts(inputs)
        carry = self.memory
        if carry is None:
            dtype = jnp.result_type(inputs, jnp.float32)
            carry = shapes.zeros(shapes.ShapeDtype((len(inputs), self._carry_size), dtype))
        outputs, self.memory = self.sublayers[0]((inputs, starts, carry))
        return outputs


@shipped
class GRU(Recurrent):
    """A `GRUCell` over time: [B, T, features] to [B, T, n_units], in every `mode`."""

    @checked
    def __init__(self, n_units: Size, mode: ScanMode = "train") -> None:
        super().__init__(GRUCell(n_units), n_units, f"GRU_{n_units}")


@shipped
class LSTM(Recurrent):
    """An `LSTMCell` over time: [B, T, features] to [B, T, n_units], in every `mode`."""

    @checked
    def __init__(self, n_units: Size, mode: ScanMode = "train") -> None:
        super().__init__(LSTMCell(n_units), 2 * n_units, f"LSTM_{n_units}")


@shipped
def SRU(n_units: int, activation: Layer | None = None, mode: ScanMode = "train") -> Layer:
    """The simple recurrent unit (Lei et al. 2018) on [B, T, n_units], in every `mode`.

    Its gates r and f and its proposal y read only x: c' = f·c + (1 − f)·y, and the output is
    r·activation(c') + (1 − r)·x·√3. Weights: one Dense, which gives r, f and y.
    """

    def gates(x: Array) -> tuple[Array, Array]:
        reset, forget, proposal = jnp.split(x, 3, axis=-1)
        return jnp.concatenate([jax.nn.sigmoid(forget), proposal], axis=-1), jax.nn.sigmoid(reset)

    def cell(inputs: Array, carry: Array) -> tuple[Array, Array]:
        forget, proposal = jnp.split(inputs, 2, axis=-1)
        return (forget * carry + (1 - forget) * proposal,) * 2

    return Serial(
        Branch(Dense(3 * n_units), []),
        Fn("Gates", gates, n_out=2),
        Recurrent(Fn("Cell", cell, n_out=2), n_units),
        activation,
        Fn("Highway", lambda cells, reset, x: reset * cells + (1 - reset) * x * 3**0.5),
        name=f"SRU_{n_units}",
        sublayers_to_print=[],
    )


@shipped
def MarkStarts() -> Layer:
    """Adds a feature to [B, T, features] that is 1 on an episode's first step, and 0 elsewhere.

    A memory that is linear in its inputs can hardly tell the first from the second otherwise.
    """
    return Fn("MarkStarts", lambda x: jnp.concatenate([x, episode_starts(x)[..., None]], axis=-1))


def _with_offsets(initializer: Initializer, offsets: Sequence[float]) -> Initializer:
    """Adds one offset to each equal part of a bias."""

    def initialize(shape: Sequence[int], rng: Array) -> Array:
        per_unit = jnp.repeat(jnp.array(offsets, jnp.float32), shape[0] // len(offsets))
        return initializer(shape, rng) + per_unit

    return initialize
