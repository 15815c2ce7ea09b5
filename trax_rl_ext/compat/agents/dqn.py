"""Trax's `DQN`."""

import functools
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import gin

from trax_rl_ext import advantages, core, losses, lr_schedules, models, spaces, trainers
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Factory, Flag, Positive, Size
from trax_rl_ext.compat.agents.base import Agent, UpdateView
from trax_rl_ext.settings import ScheduleSource, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import common

_EXPLORATION = functools.partial(
    lr_schedules.multifactor,
    factors="constant * decay_every",
    constant=1.0,
    decay_factor=0.99,
    steps_per_decay=1,
    minimum=0.1,
)


@gin.configurable
@settings
class DQN(Agent, trainers.DQNTrainer):
    """`DQNTrainer` on a `Quality`, counted in epochs.

    A target counts `max_slice_length` − 1 rewards, and the schedule of exploration counts epochs.
    """

    _idle: ClassVar[Mapping[str, str]] = {
        "sync_freq": "as in Trax, the target network is copied once in every epoch",
        **dict.fromkeys(["value_evals_per_epoch", "value_eval_steps"], "every step is measured"),
        "buffer_size": "n_replay_epochs sets it",
        "n_td_steps": "max_slice_length sets it",
    }
    _never_called = (*Agent._never_called, "value_loss", "value_mean", "returns_mean")

    value_lr_schedule: ScheduleSource = lr_schedules.multifactor
    value_batch_size: Size | None = 64
    value_train_steps_per_epoch: Count | None = 500
    exploration_rate: ScheduleSource | float = _EXPLORATION
    n_warmup_interactions: Count = 0
    n_replay_epochs: Size = 1
    scale_value_targets: Flag = True
    double_dqn: Flag = False
    smoothl1loss: Flag = True
    advantage_estimator: Factory = advantages.td_k
    head_init_range: Positive | None = None
    value_evals_per_epoch: Any = None
    value_eval_steps: Any = None
    buffer_size: Any = None
    n_td_steps: Any = None

    def __post_init__(self) -> None:
        if inspect.unwrap(self.advantage_estimator) is not inspect.unwrap(advantages.td_k):
            self._notice("advantage_estimator", "has no effect here: targets are those of td_k")
        super().__post_init__()

    def value_batches_stream(self) -> Iterator[tuple[Any, ...]]:
        """Yields (observations, actions, the network's targets, mask)."""
        scale = common.value_scale(self.scale_value_targets, self.task.gamma)
        return self._stream("value", lambda f: (f["actions"], f["returns"] / scale, f["mask"]))

    def _settings_in_effect(self, build: core.Builder) -> dict[str, Any]:
        n_envs, n_steps, _ = build.epoch
        n_episodes = n_envs * max(n_steps // (self.task.max_steps or n_steps), 1)
        return super()._settings_in_effect(build) | {
            # An episode's last observation takes a place too.
            "buffer_size": max(self.n_replay_epochs, 3) * (n_envs * n_steps + 2 * n_episodes),
            "n_td_steps": max((self.max_slice_length or 1) - 1, 1),
            "sync_freq": 1 if self.tau else max(int(self.td_settings.n_steps(build)), 1),
            "tau": self.tau or 1.0,
            "td_error": self.td_error if self.smoothl1loss else losses.L2Error,
        }

    def exploration_step(self, state: core.TrainState) -> Array:
        return state.epoch + 1

    @functools.cached_property
    def _quality(self) -> tl.Layer:
        """The whole model, so that gin's bindings for `Quality` hold."""
        given = {"head_init_range": self.head_init_range, "dueling": self.dueling}
        options = {name: value for name, value in given.items() if value}
        n_actions = math.prod(spaces.choice_sizes(self.task.action_space))
        return models.Quality(self.value_body, n_actions=n_actions, **options)

    def make_body(self) -> tl.Layer:
        *normalizer, body, _ = self._quality.sublayers
        return tl.Serial(normalizer, body) if normalizer else body.sublayers[0]

    def make_head(self, n_actions: int, dueling: bool) -> tl.Layer:
        is_traxs = (
            self.ensemble_size == 1
            and self.head_widths is None
            and not (self.noisy or self.value_head)
            and dueling == self.dueling
        )
        return self._quality.sublayers[-1] if is_traxs else super().make_head(n_actions, dueling)

    @property
    def _value_trainer(self) -> UpdateView:
        return self._view("value")
