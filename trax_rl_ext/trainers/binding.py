"""`Binder`: puts a trainer's models behind their encoders, and checks what they give."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack, from_stack
from trax_rl_ext.layers.lookback import lookbacks
from trax_rl_ext.models.action_masks import ForbidActions
from trax_rl_ext.models.atari import ScalePixels
from trax_rl_ext.models.encoder import ActionEncoder, ObservationEncoder
from trax_rl_ext.policy import NETWORK_NAME
from trax_rl_ext.runtime import members
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers.q_critics import NoActions, QCritic


class Binder:
    """Makes networks that share the layers they have in common. Each begins with an encoder.

    A `horizon` becomes that of every layer which looks back.
    """

    def __init__(
        self,
        task: RLTask,
        normalize_observations: bool,
        scale_pixels: bool = True,
        horizon: int | None = None,
    ) -> None:
        self.paths = tl.Paths()
        self._task = task
        self._normalizes = normalize_observations or task.normalizes_observations
        self._scales_pixels = scale_pixels
        self._horizon = horizon
        self._encoders: dict[tuple[bool, bool], tl.Layer] = {}
        self._has_memory = False
        self._unchecked: list[Callable[[], None]] = []

    @property
    def has_memory(self) -> bool:
        """Whether any network so far keeps something from step to step."""
        self.check()
        return self._has_memory

    def check(self) -> None:
        """Traces the networks that have not been, which most members of a population can skip."""
        while self._unchecked:
            self._unchecked.pop(0)()

    def network(
        self,
        name: str,
        setting: str,
        model: tl.Layer,
        widths: Sequence[int],
        top: Sequence[tl.Layer] = (),
    ) -> tl.Network:
        """Binds a model, and layers on `top`, which give an output [B, T, width] for each width."""
        network = tl.Network(tl.Serial(self._encoder(model), model, top), name, self.paths)
        self._add(setting, network, widths)
        return network

    def policy(
        self,
        setting: str,
        model: tl.Layer,
        distribution: Distribution,
        has_value: bool = False,
        heads: Sequence[tl.Layer] = (),
        exploration: Sequence[tl.Layer] = (),
    ) -> tl.Network:
        """Binds the model that acts. Any action mask applies between its heads and exploration."""
        is_masked = isinstance(self._task.observed_space, spaces.Masked)
        mask = [ForbidActions(distribution.flags_of_logits())] if is_masked else []
        widths = [distribution.n_inputs, *[1] * has_value]
        return self.network(NETWORK_NAME, setting, model, widths, [*heads, *mask, *exploration])

    def q_critic(self, name: str, model: tl.Layer, scale: float = 1.0) -> QCritic:
        """Binds a model from (observations, encoded actions) to [B, T, 1]."""
        if model.n_in != 2:
            raise UsageError(
                f"value_model must take (observations, actions) here, but takes {model.n_in} "
                "inputs. Give a function with the argument inject_actions, such as Value (in gin: "
                "@Value, without brackets), or a layer with two inputs."
            )
        space = self._task.action_space
        encode_actions = tl.Parallel([], ActionEncoder(space))
        layer = tl.Serial(self._encoder(model), encode_actions, model)
        network = tl.Network(layer, name, self.paths)
        alone = tl.Serial(NoActions(spaces.action_shape(space)), layer)
        observer = tl.Network(alone, f"{name}_observer", self.paths)
        self._add("value_model", observer, (1,))
        if self.has_memory:
            self._refuse_memory_of_actions(network)
        return QCritic(network, observer, scale)

    def _encoder(self, model: tl.Layer) -> tl.Layer:
        keep_integers = any(isinstance(layer, tl.Embedding) for layer in model.walk())
        scales = self._scales_pixels and not any(isinstance(x, ScalePixels) for x in model.walk())
        if (keep_integers, scales) not in self._encoders:
            self._encoders[keep_integers, scales] = ObservationEncoder(
                self._task.observed_space, keep_integers, self._normalizes, scales
            )
        return self._encoders[keep_integers, scales]

    def _add(self, setting: str, network: tl.Network, widths: Sequence[int]) -> None:
        for layer in lookbacks(network.layer):
            layer.horizon = self._horizon or layer.horizon
        self._unchecked.append(lambda: self._check(setting, network, widths))
        if not members.are_being_made():
            self.check()

    def _example(self) -> tuple[Tree, tl.Steps, Array]:
        """Returns the signatures of (observations, steps, a key), for B = 3 and T = 2."""
        one = spaces.observation_signature(self._task.observed_space)
        observations = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, 2, *x.shape), x.dtype), one)
        flags: Any = jax.ShapeDtypeStruct((3, 2), bool)
        key: Any = jax.ShapeDtypeStruct((2,), jnp.uint32)
        return observations, tl.Steps(flags, flags), key

    def _refuse_memory_of_actions(self, network: tl.Network) -> None:
        """Targets try new actions at all steps at once, which such a memory would take as past."""
        actions = jax.ShapeDtypeStruct(
            (1, 3, 2, *spaces.action_shape(self._task.action_space)), int
        )
        # With out_axes=None, vmap insists that the result does not depend on what is mapped.
        memory = jax.vmap(lambda *inputs: _try(network, *inputs)[1], (None, 0), out_axes=None)
        try:
            jax.eval_shape(memory, self._example(), actions)
        except ValueError as error:
            raise UsageError(
                "In value_model, actions must enter after any layer with memory. Put that layer in "
                "the body, as in functools.partial(Value, body=...)."
            ) from error

    def _check(self, setting: str, network: tl.Network, widths: Sequence[int]) -> None:
        given, memory = jax.eval_shape(lambda example: _try(network, example), self._example())
        if [output.shape for output in as_stack(given)] != [(3, 2, width) for width in widths]:
            wanted = " and ".join(f"[B, T, {width}]" for width in widths)
            raise UsageError(
                f"{setting} must map observations [B, T, ...] to {wanted}, but for B = 3 and "
                f"T = 2 it gives {shapes.describe(given)}."
            )
        self._has_memory |= bool(memory)


def _try(network: tl.Network, example: tuple[Tree, tl.Steps, Array], *more: Array) -> Any:
    """Returns a new network's (outputs, memory)."""
    observations, steps, key = example
    result = network.init(tl.Variables({}, {}, {}), from_stack((observations, *more)), key, steps)
    return result.outputs, result.variables.memory
