"""`Builder`: what a trainer's `declare` makes its networks with."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

from trax_rl_ext import layers as tl
from trax_rl_ext import shapes, spaces
from trax_rl_ext.core.acting import Actor
from trax_rl_ext.core.critics import NoActions, QCritic
from trax_rl_ext.core.field_inputs import Encoders, OnFields, names_read, seen_by
from trax_rl_ext.core.rollout import EpochShape
from trax_rl_ext.core.state import TrainState
from trax_rl_ext.core.terms import ExtraTerms, Terms
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.envs import RLTask
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.base import as_stack, from_stack
from trax_rl_ext.layers.lookback import lookbacks
from trax_rl_ext.models.action_masks import ForbidActions
from trax_rl_ext.models.atari import ScalePixels
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.models.encoder import ActionEncoder, ObservationEncoder
from trax_rl_ext.models.perception import Perception
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trajectory import Trajectory

POLICY = "policy"
"""The name of the network that acts."""

_logger = logging.getLogger(__name__)


class Builder:
    """Makes networks that share the layers they have in common, and checks what they give.

    One that reads observations begins with an encoder. Acting keeps its memory up to date, and its
    normalisers see each observation once. A critic may begin by naming fields, to read infos too.
    """

    def __init__(
        self,
        owner: str,
        task: RLTask,
        epoch: EpochShape,
        *,
        normalize_observations: bool = False,
        extra_terms: tuple[ExtraTerms | None, ExtraTerms | None] = (None, None),
        is_changed: Callable[[str], bool] = lambda setting: False,
        defers_checks: bool = False,
    ) -> None:
        self.owner, self.task, self.epoch = owner, task, epoch
        self.is_changed = is_changed
        """Says whether a setting of the trainer differs from its default."""
        self.scales_pixels = True
        self.sees_boards = False
        """Whether `Perception` convolves small boards and grey images of floats."""
        self.horizon: int | None = None
        """If set, that of every layer which looks back."""
        self.paths = tl.Paths()
        self.actor: Actor | None = None
        self.observers: list[tl.Network] = []
        self.info_readers: list[tl.Network] = []
        self.initializers: list[Callable[[TrainState, Trajectory], tl.Variables]] = []
        self.idle_settings: dict[str, str] = {}
        self._normalizes = normalize_observations or task.normalizes_observations
        self._extra_terms, self._defers_checks = extra_terms, defers_checks
        self._encoders: dict[tuple[bool, ...], tl.Layer] = {}
        self._info_encoders: dict[str, tl.Layer] = {}
        self._has_memory = False
        self._unchecked: list[Callable[[], None]] = []

    def policy(
        self,
        model: LayerSource,
        distribution: Distribution,
        *,
        setting: str = "policy_model",
        has_value: bool = False,
        heads: Sequence[tl.Layer] = (),
    ) -> Actor:
        """Returns the actor of a model whose output, [B, T, n], parametrises `distribution`.

        Args:
            model: a layer, or a function that makes one from the `policy_distribution`.
            distribution: over the actions.
            setting: what an error calls the model.
            has_value: whether it has a second output, [B, T, 1].
            heads: layers that follow it, before any action mask applies.
        """
        if self.actor is not None:
            raise UsageError(
                f"{self.owner} calls build.policy twice. Use build.network for others."
            )
        layer = build_layer(setting, model, policy_distribution=distribution)
        if names := self._names_read(setting, layer):
            raise UsageError(
                f"{setting} reads {' and '.join(names)}, but the network that acts gets only "
                "observations. Read infos in the value_model of a trainer with a separate critic."
            )
        is_masked = isinstance(self.task.observed_space, spaces.Masked)
        mask = [ForbidActions(distribution.flags_of_logits())] if is_masked else []
        network = self.bound(POLICY, tl.Serial(self._encoder(layer), layer, *heads, *mask))
        self._policy_widths = [distribution.n_inputs, *[1] * has_value]
        self._add(setting, network, self._policy_widths)
        self.actor = Actor(network, distribution)
        return self.actor

    def network(
        self,
        name: str,
        model: LayerSource,
        n_outputs: int | None = 1,
        *,
        setting: str | None = None,
    ) -> tl.Network:
        """Returns the network of a model on observations.

        Args:
            name: of the network, with which the paths of its layers begin.
            model: a layer, or a function without arguments that makes one.
            n_outputs: what it is checked to give, [B, T, n_outputs]. None allows any shape.
            setting: what an error calls the model.
        """
        setting = setting or f"The model of the network {name!r}"
        layer = build_layer(setting, model)
        names = self._names_read(setting, layer)
        network = self.bound(name, tl.Serial(self._encoder(layer, names), layer), names)
        self._observe(setting, network, n_outputs and [n_outputs])
        return network

    def q_critic(self, name: str, model: LayerSource, scale: float = 1.0) -> QCritic:
        """Returns the critic of a model from (observations, encoded actions) to [B, T, 1]."""
        layer, space = build_layer("value_model", model), self.task.action_space
        names = self._names_read("value_model", layer)
        if layer.n_in != (len(names) or 1) + 1:
            raise UsageError(
                f"value_model must take (observations, actions) here, but takes {layer.n_in} "
                "inputs. Give a function with the argument inject_actions, such as Value (in gin: "
                "@Value, without brackets), or a layer with two inputs."
            )
        actions = tl.Parallel(*[[]] * (layer.n_in - 1), ActionEncoder(space))
        encoded = tl.Serial(self._encoder(layer, names), actions, layer)
        network = self.bound(name, encoded, names)
        alone = tl.Serial(NoActions(spaces.action_shape(space)), encoded)
        self._observe("value_model", self.bound(f"{name}_observer", alone, names), [1])
        if self.has_memory:
            self._refuse_memory_of_actions(network)
        return QCritic(network, scale)

    def auxiliary(self, name: str, layer: tl.Layer, inputs: Tree = ()) -> tl.Network:
        """Returns a network on other inputs than observations, or on none, as a temperature is.

        `inputs` are arrays, or their signatures, like those that `Fields.call` will give it.
        """
        network = self.bound(name, layer)

        def init(state: TrainState, example: Trajectory) -> tl.Variables:
            key = state.key_for("weights")
            return network.init(state.variables, shapes.zeros(inputs), key).variables

        self.initializers.append(init)
        return network

    @property
    def has_memory(self) -> bool:
        """Whether any network so far keeps something from step to step."""
        self.check()
        return self._has_memory

    @functools.cached_property
    def terms(self) -> Terms:
        """Makes an objective that is no update's, such as an inner step's."""
        if self.actor is None:
            raise UsageError(f"{self.owner}.declare must make its actor with build.policy.")
        return Terms(self.paths, self.actor.distribution, *self._extra_terms)

    def note_idle(self, reason: str, *settings: str) -> None:
        """Says that these settings have no effect, which is an error for any that gin has bound."""
        for name in filter(self.is_changed, settings):
            self.idle_settings[name] = reason
            _logger.warning("%s.%s has no effect %s.", self.owner, name, reason)

    def refuse_changed(self, setting: str, replacement: str) -> None:
        """Raises `UsageError` if a setting was changed though its replacement is set."""
        if self.is_changed(setting):
            raise UsageError(f"{replacement} replaces {setting}. Set only one of them.")

    def check(self) -> None:
        """Traces the networks that have not been, which most members of a population can skip."""
        while self._unchecked:
            self._unchecked.pop(0)()

    def check_acting(self, network: tl.Network) -> None:
        """Checks the policy's network with the layers of `Algorithm.acting` on top."""
        self._add("The policy with its acting layers", network, self._policy_widths)

    def bound(self, name: str, layer: tl.Layer, fields: Sequence[str] = ()) -> tl.Network:
        """Returns the layer as a network that shares its variables with the others.

        With `fields`, its first input is a dictionary of those instead of the observations.
        """
        if name in self.paths.values():
            raise UsageError(f"{self.owner} has two networks named {name!r}. Rename one of them.")
        if fields:
            return OnFields(layer, name, self.paths, fields)
        return tl.Network(layer, name, self.paths)

    def _names_read(self, setting: str, model: tl.Layer) -> list[str]:
        return names_read(setting, model, self.task.infos.field_shapes)

    def _observe(self, setting: str, network: tl.Network, widths: Any) -> None:
        self._add(setting, network, widths)
        if not isinstance(network, OnFields):
            self.observers.append(network)
            return

        def init(state: TrainState, example: Trajectory) -> tl.Variables:
            inputs, key = seen_by(network, example.fields().get), state.key_for("weights")
            return network.init(state.variables, inputs, key, example.steps).variables

        self.info_readers.append(network)
        self.initializers.append(init)

    def _info_encoder(self, name: str) -> tl.Layer:
        if name not in self._info_encoders:
            space = Box(-jnp.inf, jnp.inf, self.task.infos.field_shapes[name])
            self._info_encoders[name] = ObservationEncoder(space, False, self._normalizes)
        return self._info_encoders[name]

    def _encoder(self, model: tl.Layer, fields: Sequence[str] = ()) -> tl.Layer:
        if fields:
            own = self._encoder(model)
            return Encoders(
                {x: own if x == "observations" else self._info_encoder(x) for x in fields}
            )
        keep_integers = any(isinstance(layer, tl.Embedding) for layer in model.walk())
        scales = self.scales_pixels and not any(isinstance(x, ScalePixels) for x in model.walk())
        perceptions = [layer for layer in model.walk() if isinstance(layer, Perception)]
        for layer in perceptions if self.sees_boards else ():
            layer.sees_boards = True
        if (
            kind := (keep_integers, scales, self.sees_boards and bool(perceptions))
        ) not in self._encoders:
            self._encoders[kind] = ObservationEncoder(
                self.task.observed_space, keep_integers, self._normalizes, *kind[1:]
            )
        return self._encoders[kind]

    def _add(self, setting: str, network: tl.Network, widths: Any) -> None:
        for layer in lookbacks(network.layer):
            layer.horizon = self.horizon or layer.horizon
        self._unchecked.append(lambda: self._check(setting, network, widths))
        if not self._defers_checks:
            self.check()

    def _example(self, network: tl.Network) -> tuple[Tree, tl.Steps, Array]:
        """Returns the signatures of (its first input, steps, a key), for B = 3 and T = 2."""
        one = spaces.observation_signature(self.task.observed_space)
        observations = jax.tree.map(lambda x: jax.ShapeDtypeStruct((3, 2, *x.shape), x.dtype), one)
        flags: Any = jax.ShapeDtypeStruct((3, 2), bool)
        key: Any = jax.ShapeDtypeStruct((2,), jnp.uint32)
        infos = self.task.infos.field_shapes.items()
        fields = {name: jax.ShapeDtypeStruct((3, 2, *shape), jnp.float32) for name, shape in infos}
        inputs = seen_by(network, (fields | {"observations": observations}).get)
        return inputs, tl.Steps(flags, flags), key

    def _refuse_memory_of_actions(self, network: tl.Network) -> None:
        """Targets try new actions at all steps at once, which such a memory would take as past."""
        shape = (1, 3, 2, *spaces.action_shape(self.task.action_space))
        actions = jax.ShapeDtypeStruct(shape, jnp.int32)
        # With out_axes=None, vmap insists that the result does not depend on what is mapped.
        memory = jax.vmap(lambda *inputs: _try(network, *inputs)[1], (None, 0), out_axes=None)
        try:
            jax.eval_shape(memory, self._example(network), actions)
        except ValueError as error:
            raise UsageError(
                "In value_model, actions must enter after any layer with memory. Put that layer in "
                "the body, as in functools.partial(Value, body=...)."
            ) from error

    def _check(self, setting: str, network: tl.Network, widths: Sequence[int] | None) -> None:
        given, memory = jax.eval_shape(functools.partial(_try, network), self._example(network))
        if widths and [x.shape for x in as_stack(given)] != [(3, 2, width) for width in widths]:
            wanted = " and ".join(f"[B, T, {width}]" for width in widths)
            raise UsageError(
                f"{setting} must map observations [B, T, ...] to {wanted}, but for B = 3 and "
                f"T = 2 it gives {shapes.describe(given)}."
            )
        if memory and isinstance(network, OnFields):
            raise UsageError(
                f"{setting} reads infos and has memory, which acting cannot keep up to date. Take "
                "the memory out, and put what it would recall into the info."
            )
        self._has_memory |= bool(memory)


def _try(network: tl.Network, example: tuple[Tree, tl.Steps, Array], *more: Array) -> Any:
    """Returns a new network's (outputs, memory)."""
    observations, steps, key = example
    result = network.init(tl.Variables({}, {}, {}), from_stack((observations, *more)), key, steps)
    return result.outputs, result.variables.memory
