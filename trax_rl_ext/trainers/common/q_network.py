"""A network with a Q-value for each of a few discrete actions, and how it explores."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

from trax_rl_ext import core, distributions, lr_schedules, models, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Flag, Fraction, LayerSource, NonNegative, Positive, ScheduleSource
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers.common.values import HeadSource, make_value_head

_MOST_COMBINATIONS = 4096


def too_many_actions(action_space: spaces.Space) -> str | None:
    """Serves as `Trainer.missing_from` for a network with an output for each action."""
    if not any(isinstance(leaf, Box) for leaf in spaces.leaves(action_space)):
        sizes = spaces.choice_sizes(action_space)
        if len(sizes) == 1 or math.prod(sizes) <= _MOST_COMBINATIONS:
            return None
    return f"discrete actions, in at most {_MOST_COMBINATIONS:,} combinations if there are several"


def of_actions(result: tl.Result, actions: Array, output: str = "q_values") -> Array:
    """Returns what each of the `models.QHeads` gives for these actions, [B, T, heads, ...]."""
    if output not in result.exposed:
        raise UsageError(f"the heads of this trainer give no {output}.")
    outputs = result.exposed[output]
    is_taken = jax.nn.one_hot(actions[..., None], outputs.shape[3], dtype=bool)
    return jnp.where(jnp.expand_dims(is_taken, range(4, outputs.ndim)), outputs, 0).sum(axis=3)


@dataclasses.dataclass(frozen=True)
class QNetworkSettings:
    """The body, the heads and the exploration."""

    value_body: LayerSource = models.MLPBody
    """The layers from observations to the features that the heads read."""
    dueling: Flag = False
    noisy: Flag = False
    """Whether the heads are made of `NoisyDense`, which then explores in place of ε."""
    value_head: HeadSource = None
    """One from `value_heads`, to predict a distribution."""
    head_widths: Sequence[int] | None = None
    """Each head's own hidden layers. None means one of 64 units in an ensemble, or else none."""
    head_init_range: Positive | None = 1e-3
    """Of the last kernels. Larger first values would drown small rewards for a long time."""
    exploration_rate: ScheduleSource | float = None
    """ε, or its schedule over interactions. None means from 1 to 0.05 at first, or 0 if noisy."""
    inverse_temperature: ScheduleSource | float = None
    """β or its schedule, to explore by softmax(β·Q) instead."""

    def actor(self, build: core.Builder, body: tl.Layer, heads: tl.Layer) -> core.Actor:
        """Returns the actor of a body and its `models.QHeads`."""
        if self.noisy:
            build.note_idle("on noisy heads", "head_init_range")
        return build.policy(body, self.choice(build), setting="value_body", heads=[heads])

    @staticmethod
    def choice(build: core.Builder) -> distributions.JointChoice:
        """Returns the distribution over all combinations of the task's actions."""
        space = build.task.action_space
        return distributions.JointChoice(spaces.choice_sizes(space), spaces.action_shape(space))

    def head(self, n_actions: int, dueling: bool, is_one_of_several: bool = False) -> tl.Layer:
        """Returns new layers from the body's output to a value for each action."""
        widths = self.head_widths
        if widths is None:
            # Linear heads on one body, with one target, would all come to be the same.
            widths = (64,) if is_one_of_several else ()
        pair, hidden = make_value_head(self.value_head), functools.partial(models.MLPBody, widths)
        options: dict[str, Any] = {"n_actions": n_actions, "dueling": dueling}
        if not (self.noisy or pair):
            return models.Quality(
                hidden, None, None, head_init_range=self.head_init_range, **options
            )
        n_outputs = (n_actions + dueling) * (pair.n_outputs if pair else 1)
        if self.noisy:
            layers: list[Any] = [tl.Flatten(2), *([tl.NoisyDense(n), tl.Relu()] for n in widths)]
            layers.append(tl.NoisyDense(n_outputs))
        else:
            initializer = self.head_init_range and tl.RandomUniformInitializer(self.head_init_range)
            layers = [hidden(), tl.Dense(n_outputs, initializer or tl.GlorotUniformInitializer())]
        means = [pair.head] if pair else []
        return tl.Serial(layers, models.ByAction(**options), means, tl.Flatten(2), name="Quality")

    def exploration(self, n_decay_steps: int) -> tuple[tl.Layer, lr_schedules.Schedule]:
        """Returns the acting layer and its schedule. By default ε falls for so many steps."""
        if self.inverse_temperature is None:
            rate = self.exploration_rate
            if rate is None:
                rate = 0.0 if self.noisy else lr_schedules.linear_decay(1.0, n_decay_steps, 0.05)
            return models.EpsilonGreedy(), core.as_schedule("exploration_rate", rate, Fraction)
        if self.exploration_rate is not None:
            raise UsageError("inverse_temperature replaces exploration_rate. Set only one of them.")
        schedule = core.as_schedule("inverse_temperature", self.inverse_temperature, NonNegative)
        return models.Boltzmann(), schedule


def q_network_fields(network: tl.Network) -> dict[str, Any]:
    """Returns `all_q_values`, and each head's outputs for the stored actions."""

    def of_stored_actions(output: str, f: core.Fields) -> Array:
        return of_actions(f.result_of(network), f["raw_actions"], output)

    outputs = {
        "ensemble_q_values": "q_values",
        "log_variances": "log_variances",
        "predictions": "predictions",
    }
    return {
        "all_q_values": lambda f: f.result_of(network).exposed["q_values"].mean(axis=-2),
        **{name: functools.partial(of_stored_actions, x) for name, x in outputs.items()},
    }
