"""Deep Q-learning (Mnih et al. 2015), with the parts of Rainbow (Hessel et al. 2018)."""

from typing import Any

import gin
import jax.numpy as jnp

from trax_rl_ext import core, distributions, losses, models
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Flag, Group, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.common import of_actions


@gin.configurable
@settings
class DQNTrainer(Trainer):
    """Regresses Q(s, a) on r + γ·max Q̄(s′, ·). It acts on the mean of its heads."""

    double_dqn: Flag = True
    """Whether the trained network chooses the action that the target network values."""
    scale_value_targets: Flag = False
    """Whether the heads' last layers predict (1 − γ)·Q, and errors are measured in those units."""
    network_settings = Group(common.QNetworkSettings)
    replay_settings = Group(common.ReplaySettings)
    td_settings = Group(
        common.TDSettings, td_error=losses.HuberError, updates_per_step=0.25, ensemble_size=1
    )

    missing_from = staticmethod(common.too_many_actions)

    def default_epoch(self) -> core.EpochShape:
        return core.EpochShape.of_steps(self.task.n_envs, 16)

    def declare(self, build: core.Builder) -> core.Algorithm:
        self.tau, self.sync_freq = self.td_settings.target_timing()
        td, choice = self.td_settings, self.network_settings.choice(build)
        error, heads = self._error_and_heads(build, choice.n_inputs)
        actor = self.network_settings.actor(build, self.make_body(), heads)
        network = actor.network

        def bootstrap(ahead: core.Fields) -> common.Bootstrap:
            target = ahead.target(network)
            greedy = choice.mode((ahead.frozen(network) if self.double_dqn else target).outputs)
            each = of_actions(target, greedy)
            if not self.double_dqn:  # Each head takes its own best action.
                allowed = distributions.is_allowed(target.outputs)[..., None, :]
                each = jnp.where(allowed, target.exposed["q_values"], -jnp.inf).max(axis=-1)
            return td.bootstrap(ahead, each, lambda: of_actions(target, greedy, "predictions"))

        fields = common.q_network_fields(network) | common.td_fields(bootstrap, self.task.gamma)
        # Its loss is losses.TDLoss(error).
        update = td.update(
            build, [network], error, lagging=[network], fields=fields, aliases=["policy", "value"]
        )

        def value_of(run: core.Runner, actions: Array) -> Array:
            return of_actions(run(network), choice.to_point(actions)).mean(axis=-1)

        explore, schedule = self.network_settings.exploration(n_decay_steps=10_000)
        schedules = {explore: lambda state: schedule(self.exploration_step(state))}
        return self.replay_settings.algorithm(
            build, actor, [update], acting=[explore], schedules=schedules, value_of=value_of
        )

    def make_body(self) -> tl.Layer:
        """Returns the layers that all heads read."""
        return models.build_layer("value_body", self.network_settings.value_body)

    def make_head(self, n_actions: int, dueling: bool) -> tl.Layer:
        """Returns new layers from the body's output to a value for each action."""
        return self.network_settings.head(n_actions, dueling, self.td_settings.ensemble_size > 1)

    def exploration_step(self, state: core.TrainState) -> Array:
        """Returns the step that the schedule of exploration is at."""
        return state.n_interactions

    def _error_and_heads(self, build: core.Builder, n_actions: int) -> tuple[tl.Layer, Any]:
        error = self.td_settings.error(build, self.network_settings.value_head)
        n_heads, reads = self.td_settings.ensemble_size, losses.fields_of_error(error)
        heads = [self.make_head(n_actions, self.network_settings.dueling) for _ in range(n_heads)]
        if self.scale_value_targets:
            if "predictions" in reads:
                raise UsageError("A value_head has units of its own. Unset scale_value_targets.")
            scale = common.value_scale(True, self.task.gamma)
            error = tl.Serial(tl.Scale(1 / scale), error, name=error.name)
            heads = [tl.Serial(head, tl.Scale(scale)) for head in heads]
        n_variances = n_heads if "log_variances" in reads else 0
        variances = [self.make_head(n_actions, dueling=False) for _ in range(n_variances)]
        return error, models.QHeads(heads, variances)
