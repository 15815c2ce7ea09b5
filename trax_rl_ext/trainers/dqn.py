"""Deep Q-learning (Mnih et al. 2015), with double, dueling and ensemble forms."""

import functools
import math
from collections.abc import Sequence

import gin
import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

from trax_rl_ext import core, distributions, losses, lr_schedules, models, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import (
    Flag,
    Fraction,
    Group,
    LayerSource,
    NonNegative,
    Positive,
    ScheduleSource,
    settings,
)
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common

MOST_COMBINATIONS = 4096


@gin.configurable
@settings
class DQNTrainer(Trainer):
    """Regresses Q(s, a) on r + γ·max Q̄(s′, ·). It acts on the mean of its heads."""

    value_body: LayerSource = models.MLPBody
    """The layers from observations to the features that the heads read."""
    dueling: Flag = False
    head_widths: Sequence[int] | None = None
    """Each head's own hidden layers. None means one of 64 units in an ensemble, or else none."""
    head_init_range: Positive | None = 1e-3
    """Of the last kernels. Larger first values would drown small rewards for a long time."""
    double_dqn: Flag = True
    """Whether the trained network chooses the action that the target network values."""
    exploration_rate: ScheduleSource | float = None
    """ε, or its schedule over interactions. None means from 1 to 0.05 in the first 10,000."""
    inverse_temperature: ScheduleSource | float = None
    """β or its schedule, to explore by softmax(β·Q) instead."""
    scale_value_targets: Flag = False
    """Whether the heads' last layers predict (1 − γ)·Q, and errors are measured in those units."""
    replay_settings = Group(common.ReplaySettings)
    td_settings = Group(
        common.TDSettings, td_error=losses.HuberError, updates_per_step=0.25, ensemble_size=1
    )

    @classmethod
    def missing_from(cls, action_space: spaces.Space) -> str | None:
        if not any(isinstance(leaf, Box) for leaf in spaces.leaves(action_space)):
            sizes = spaces.choice_sizes(action_space)
            if len(sizes) == 1 or math.prod(sizes) <= MOST_COMBINATIONS:
                return None
        return (
            f"discrete actions, in at most {MOST_COMBINATIONS:,} combinations if there are several"
        )

    def default_epoch(self) -> core.EpochShape:
        return core.EpochShape.of_steps(self.task.n_envs, 16)

    def declare(self, build: core.Builder) -> core.Algorithm:
        self.tau, self.sync_freq = self.td_settings.target_timing()
        td, space = self.td_settings, self.task.action_space
        choice = distributions.JointChoice(spaces.choice_sizes(space), spaces.action_shape(space))
        error, heads = self._error_and_heads(choice.n_inputs)
        actor = build.policy(self.make_body(), choice, setting="value_body", heads=[heads])
        network = actor.network

        def next_values(ahead: core.Fields) -> Array:
            target = ahead.target(network)
            if self.double_dqn:
                return td.reduced(_at(target, choice.mode(ahead.frozen(network).outputs)), ahead)
            allowed = distributions.is_allowed(target.outputs)[..., None, :]
            return td.reduced(
                jnp.where(allowed, target.exposed["q_values"], -jnp.inf).max(-1), ahead
            )

        def of_stored_actions(output: str, f: core.Fields) -> Array:
            return _at(f.result_of(network), f["raw_actions"], output)

        fields = common.td_fields(
            functools.partial(of_stored_actions, "q_values"), next_values, self.task.gamma
        )
        fields["all_q_values"] = lambda f: f.result_of(network).exposed["q_values"].mean(axis=-2)
        for output in ("log_variances", "predictions"):
            fields[output] = functools.partial(of_stored_actions, output)
        update = td.update(
            build, [network], error, lagging=[network], fields=fields, aliases=["policy", "value"]
        )

        explore, schedule = self._exploration()
        return self.replay_settings.algorithm(
            build,
            actor,
            [update],
            acting=[explore],
            schedules={explore: lambda state: schedule(self.exploration_step(state))},
            value_of=lambda run, actions: _at(run(network), choice.to_point(actions)).mean(axis=-1),
        )

    def make_body(self) -> tl.Layer:
        """Returns the layers that all heads read."""
        return models.build_layer("value_body", self.value_body)

    def make_head(self, n_actions: int, dueling: bool) -> tl.Layer:
        """Returns new layers from the body's output to a value for each action."""
        widths = self.head_widths
        if widths is None:
            # Linear heads on one body, with one target, would all come to be the same.
            widths = (64,) if self.td_settings.ensemble_size > 1 else ()
        hidden = functools.partial(models.MLPBody, widths)
        options = {"head_init_range": self.head_init_range, "dueling": dueling}
        return models.Quality(hidden, None, None, n_actions=n_actions, **options)

    def exploration_step(self, state: core.TrainState) -> Array:
        """Returns the step that the schedule of exploration is at."""
        return state.n_interactions

    def _error_and_heads(self, n_actions: int) -> tuple[tl.Layer, tl.Layer]:
        error = models.build_layer("td_error", self.td_settings.td_error)
        n_heads, reads = self.td_settings.ensemble_size, losses.fields_of_error(error)
        heads = [self.make_head(n_actions, self.dueling) for _ in range(n_heads)]
        if self.scale_value_targets:
            if "predictions" in reads:
                raise UsageError(
                    "A td_error of predictions has its own units. Unset scale_value_targets."
                )
            scale = common.value_scale(True, self.task.gamma)
            error = tl.Serial(tl.Scale(1 / scale), error, name=error.name)
            heads = [tl.Serial(head, tl.Scale(scale)) for head in heads]
        n_variances = n_heads if "log_variances" in reads else 0
        variances = [self.make_head(n_actions, dueling=False) for _ in range(n_variances)]
        return error, models.QHeads(heads, variances)

    def _exploration(self) -> tuple[tl.Layer, lr_schedules.Schedule]:
        if self.inverse_temperature is None:
            rate = self.exploration_rate
            rate = lr_schedules.linear_decay(1.0, 10_000, 0.05) if rate is None else rate
            return models.EpsilonGreedy(), core.as_schedule("exploration_rate", rate, Fraction)
        if self.exploration_rate is not None:
            raise UsageError("inverse_temperature replaces exploration_rate. Set only one of them.")
        schedule = core.as_schedule("inverse_temperature", self.inverse_temperature, NonNegative)
        return models.Boltzmann(), schedule


def _at(result: tl.Result, actions: Array, output: str = "q_values") -> Array:
    """Returns each head's output for these actions, [B, T, heads, ...]."""
    if output not in result.exposed:
        raise UsageError(f"the heads of this trainer give no {output}.")
    outputs = result.exposed[output]
    is_taken = jax.nn.one_hot(actions[..., None], outputs.shape[3], dtype=bool)
    return jnp.where(jnp.expand_dims(is_taken, range(4, outputs.ndim)), outputs, 0).sum(axis=3)
