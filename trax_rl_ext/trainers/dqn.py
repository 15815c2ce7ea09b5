"""Deep Q-learning (Mnih et al. 2015), with double, dueling and ensemble forms."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import gin
import jax
import jax.numpy as jnp
from gymnasium.spaces import Box

from trax_rl_ext import core, distributions, hyperparams, losses, lr_schedules, models, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, Fraction, NonNegative, Positive, Size, check
from trax_rl_ext.distributions.categorical import is_allowed
from trax_rl_ext.errors import UsageError
from trax_rl_ext.layers.network import Result
from trax_rl_ext.models.building import LayerSource, build_layer
from trax_rl_ext.models.exploration import Boltzmann, EpsilonGreedy
from trax_rl_ext.models.quality import QHeads
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import fields, value_terms
from trax_rl_ext.trainers.optimizing import ScheduleSource, make_schedule
from trax_rl_ext.trainers.q_critics import Runner
from trax_rl_ext.trainers.replay import ReplayTrainer
from trax_rl_ext.trainers.settings import settings

MOST_COMBINATIONS = 4096


@gin.configurable
@settings
class DQNTrainer(ReplayTrainer):
    """Regresses Q(s, a) on r + γ·max Q̄(s′, ·). It acts on the mean of its heads."""

    _action_needs = (
        f"discrete actions, in at most {MOST_COMBINATIONS:,} combinations if there are several"
    )
    _policy_dist: distributions.JointChoice = dataclasses.field(init=False)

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
    td_error: LayerSource = losses.HuberError
    updates_per_step: Positive = 0.25
    ensemble_size: Size = 1

    @classmethod
    def _serves(cls, action_space: spaces.Space) -> bool:
        if any(isinstance(leaf, Box) for leaf in spaces.leaves(action_space)):
            return False
        sizes = spaces.choice_sizes(action_space)
        return len(sizes) == 1 or math.prod(sizes) <= MOST_COMBINATIONS

    def _make_distribution(self) -> distributions.Distribution:
        space = self.task.action_space
        return distributions.JointChoice(spaces.choice_sizes(space), spaces.action_shape(space))

    def _declare(self) -> core.Algorithm:
        error = build_layer("td_error", self.td_error)
        has_variance = error.n_in == 2
        if self.scale_value_targets:
            error = tl.Serial(tl.Scale(1 / self._value_scale), error, name=error.name)
        heads = QHeads(
            [self._scaled(self._head(self.dueling)) for _ in range(self.ensemble_size)],
            [self._head(dueling=False) for _ in range(self.ensemble_size * has_variance)],
        )
        explore, schedule = self._exploration()
        self._network = network = self._binder.policy(
            "value_body", self._body(), self._policy_dist, heads=[heads], exploration=[explore]
        )
        derivations = {
            **fields.body_fields(network),
            "actions": lambda f: self._policy_dist.to_action(f["raw_actions"]),
            "all_q_values": lambda f: f.result_of(network).exposed["q_values"].mean(axis=-2),
        }
        if has_variance:
            derivations["log_variances"] = lambda f: _at(
                f.result_of(network), f["raw_actions"], "log_variances"
            )
        update = self._value_update(["policy", "value"], [network], [network], error, derivations)
        schedules = {self._binder.paths[explore]: lambda state: schedule(self._clock(state))}
        return self._learner_of([network], [update], schedules)

    def _clock(self, state: core.TrainState) -> Array:
        """Returns the step that the schedule of exploration is at."""
        return state.n_interactions

    @property
    def _value_scale(self) -> float:
        return value_terms.scale(self.scale_value_targets, self.task.gamma)

    def _scaled(self, head: tl.Layer) -> tl.Layer:
        return tl.Serial(head, tl.Scale(self._value_scale)) if self.scale_value_targets else head

    def _body(self) -> tl.Layer:
        return build_layer("value_body", self.value_body)

    def _ensemble_q_values(self, fields: core.Fields, is_trained: bool) -> Array:
        return _at(fields.result_of(self._network), fields["raw_actions"])

    def _target_values(self, ahead: core.Fields) -> Array:
        target = ahead.target(self._network)
        if self.double_dqn:
            greedy = self._policy_dist.mode(ahead.frozen(self._network).outputs)
            return self._reduced(_at(target, greedy), ahead)
        allowed = is_allowed(target.outputs)[..., None, :]
        best = jnp.where(allowed, target.exposed["q_values"], -jnp.inf).max(axis=-1)
        return self._reduced(best, ahead)

    def _value_of(self, run: Runner, actions: Array) -> Array:
        return _at(run(self._network), self._policy_dist.to_point(actions)).mean(axis=-1)

    def _head(self, dueling: bool) -> tl.Layer:
        widths = self.head_widths
        if widths is None:
            # Linear heads on one body, with one target, would all come to be the same.
            widths = (64,) if self.ensemble_size > 1 else ()
        return models.Quality(
            functools.partial(models.MLPBody, widths),
            None,
            None,
            n_actions=self._policy_dist.n_inputs,
            head_init_range=self.head_init_range,
            dueling=dueling,
        )

    def _exploration(self) -> tuple[tl.Layer, lr_schedules.Schedule]:
        if self.inverse_temperature is None:
            rate = self.exploration_rate
            rate = lr_schedules.linear_decay(1.0, 10_000, 0.05) if rate is None else rate
            return EpsilonGreedy(), _schedule("exploration_rate", rate, Fraction)
        if self.exploration_rate is not None:
            raise UsageError("inverse_temperature replaces exploration_rate. Set only one of them.")
        schedule = _schedule("inverse_temperature", self.inverse_temperature, NonNegative)
        return Boltzmann(), schedule


def _schedule(setting: str, source: ScheduleSource | float, kind: object) -> lr_schedules.Schedule:
    if not callable(source):
        return lr_schedules.constant(check(setting, source, kind))
    schedule = make_schedule(setting, source, "A number works too.")
    if not hyperparams.is_traced(start := schedule(0)):
        check(f"At the start, {setting}", float(start), kind)
    return schedule


def _at(result: Result, actions: Array, output: str = "q_values") -> Array:
    """Returns each head's output for these actions, [B, T, heads]."""
    outputs = result.exposed[output]
    is_taken = jax.nn.one_hot(actions[..., None], outputs.shape[-1], dtype=bool)
    return jnp.where(is_taken, outputs, 0).sum(axis=-1)
