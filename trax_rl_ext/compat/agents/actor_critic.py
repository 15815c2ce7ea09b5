"""Trax's agents with a policy and a critic that are trained in turn."""

import dataclasses
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal

import gin
from gymnasium.spaces import Discrete

from trax_rl_ext import (
    advantages,
    core,
    distributions,
    lr_schedules,
    models,
    optimizers,
    trainers,
)
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Factory, Flag, NonNegative, Positive, Size
from trax_rl_ext.compat.agents.base import Agent, UpdateView
from trax_rl_ext.errors import UsageError
from trax_rl_ext.losses.sampling_awr import Aggregate
from trax_rl_ext.models.building import LayerSource, takes_argument
from trax_rl_ext.settings import OptimizerSource, ScheduleSource, settings
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.common import hooks

# An agent lists it last among its bases, so that its own trainer's loss comes first.
_AdvantageBased = trainers.AdvantageBasedActorCriticTrainer
_OF_Q = {
    "q_value_aggregate": "logsumexp",
    "q_value_temperature": 1.0,
    "q_value_n_samples": None,
    "q_value_normalization": False,
}


@gin.configurable
@settings
class ActorCriticAgent(Agent, trainers.ActorCriticTrainer):
    """A subclass sets `on_policy` and defines `policy_loss`."""

    _never_called = (*Agent._never_called, "value_mean")

    policy_distribution: Factory = distributions.create_distribution
    policy_lr_schedule: ScheduleSource = lr_schedules.multifactor
    policy_batch_size: Size | None = 64
    policy_train_steps_per_epoch: Count = 500
    value_lr_schedule: ScheduleSource = lr_schedules.multifactor
    value_batch_size: Size | None = 64
    value_train_steps_per_epoch: Count = 500
    q_value: Flag = False
    """Whether the critic is that of `SamplingAWRTrainer`, whose settings follow."""
    q_value_aggregate: Aggregate | None = None
    q_value_aggregate_max: Flag | None = None
    """How some releases chose between "max" and "mean"."""
    q_value_temperature: Positive | None = None
    q_value_n_samples: Size | None = None
    q_value_normalization: Literal[False, "std", "abs"] | None = None
    offline: Flag = False

    def __post_init__(self) -> None:
        owner = type(self).__name__
        for name in () if self.q_value else (*_OF_Q, "q_value_aggregate_max"):
            if getattr(self, name) is not None:
                self._notice(name, "has no effect, since q_value is False")
        if self.q_value and self.q_value_n_samples is None:
            self._notice(
                "q_value_n_samples",
                "is 1 by default in Trax, and one sample has no advantage. Here it lists discrete "
                "actions, and draws 4 of any others",
            )
        if self.offline:
            raise UsageError(
                f"{owner}.offline = True is not supported: Trax's trajectories do not load."
            )
        if not self.added_policy_slice_length and not self._estimates_from_returns:
            self._notice(
                "added_policy_slice_length",
                "is 0, with which Trax's estimator sees no later step and gives zero advantages. "
                "Here it sees all that were collected",
            )
        super().__post_init__()

    def policy_batches_stream(self) -> Iterator[tuple[Any, ...]]:
        """Yields (observations, actions, advantages, old_dist_inputs, mask)."""
        return self._stream("policy", lambda fields: fields[hooks.STACK][1:])

    def value_batches_stream(self) -> Iterator[tuple[Any, ...]]:
        """Yields (observations, actions if the critic takes them, its targets, mask)."""
        return self._stream(
            "value",
            lambda f: (
                *[f["actions"]] * self.q_value,
                f["returns"][..., None] / self.critic_settings.scale(self.task.gamma),
                f["mask"][..., None],
            ),
        )

    def _settings_in_effect(self, build: core.Builder) -> dict[str, Any]:
        of_q = {name: getattr(self, name) or default for name, default in _OF_Q.items()}
        if self.q_value_aggregate_max is not None:
            of_q["q_value_aggregate"] = "max" if self.q_value_aggregate_max else "mean"
        return super()._settings_in_effect(build) | of_q

    def _is_changed(self, name: str) -> bool:
        """While it is declared, a default stands in for None."""
        return super()._is_changed(name) and getattr(self, name) != _OF_Q.get(name)

    def make_networks(self, build: core.Builder) -> tuple[core.Actor, Any]:
        if not self.q_value:
            return super().make_networks(build)
        space = self.task.action_space

        def as_in_trax(source: Any) -> LayerSource:
            if takes_argument(source, "is_discrete") and isinstance(space, Discrete):
                source = functools.partial(source, is_discrete=True, vocab_size=int(space.n))
            return common.with_actions(source)

        distribution = common.make_distribution(self.policy_distribution, space)
        actor = build.policy(self.policy_model, distribution)
        model = self.network_settings.critic_model(actor, as_in_trax)
        options = {name.removeprefix("q_value_"): getattr(self, name) for name in _OF_Q}
        scale = self.critic_settings.scale(self.task.gamma)
        return actor, common.SampledCriticSettings(**options).critic(build, actor, model, scale)

    @property
    def _estimates_from_returns(self) -> bool:
        return inspect.unwrap(self.advantage_estimator) is inspect.unwrap(advantages.monte_carlo)

    @property
    def _policy_trainer(self) -> UpdateView:
        return self._view("policy")

    @property
    def _value_trainer(self) -> UpdateView:
        return self._view("value")


@gin.configurable
@settings
class AdvantageBasedActorCriticAgent(ActorCriticAgent, _AdvantageBased):
    """A subclass sets `on_policy` and defines `policy_loss_given_log_probs`."""

    @property
    def policy_metrics(self) -> Mapping[str, tl.Layer]:
        names = ("advantage_mean", "advantage_std")
        return {name: hooks.layer_of(self, name) for name in names}

    @property
    def advantage_mean(self) -> tl.Layer:
        """On the stack of `policy_loss`."""
        return super().policy_metrics["advantage_mean"]

    @property
    def advantage_std(self) -> tl.Layer:
        """On the stack of `policy_loss`."""
        return super().policy_metrics["advantage_std"]

    def _preprocess_advantages(self, advantages: Array) -> Array:
        """For a subclass's own `policy_loss`. It has no mask, so it needs slices of one step."""
        if not self.advantage_normalization:
            return advantages
        epsilon, mask = self.advantage_normalization_epsilon, 1 + 0 * advantages
        return self.advantage_normalization_factor * tl.masked_normalize(advantages, mask, epsilon)


@gin.configurable
@settings
class A2C(AdvantageBasedActorCriticAgent, trainers.A2CTrainer, _AdvantageBased):
    """`A2CTrainer`."""

    entropy_coeff: NonNegative = dataclasses.field(default=0.01, kw_only=False)


@gin.configurable
@settings
class PPO(AdvantageBasedActorCriticAgent, trainers.PPOTrainer, _AdvantageBased):
    """`PPOTrainer`."""

    epsilon: Positive = dataclasses.field(default=0.2, kw_only=False)
    entropy_coeff: NonNegative = 0.01


@gin.configurable
@settings
class AWR(AdvantageBasedActorCriticAgent, trainers.AWRTrainer, _AdvantageBased):
    """`AWRTrainer`."""

    beta: Positive = dataclasses.field(default=1.0, kw_only=False)


@gin.configurable
@settings
class SamplingAWR(AdvantageBasedActorCriticAgent, trainers.SamplingAWRTrainer, _AdvantageBased):
    """`SamplingAWRTrainer`."""

    beta: Positive = dataclasses.field(default=1.0, kw_only=False)
    q_value: Literal[True] = True


@gin.configurable
@settings
class LoopAWR(AdvantageBasedActorCriticAgent, trainers.AWRTrainer, _AdvantageBased):
    """AWR on one `PolicyAndValue`, which the critic's steps and the policy's train in turn."""

    _aliases: ClassVar[Mapping[str, str]] = {
        **Agent._aliases,
        "policy_n_steps_per_epoch": "policy_train_steps_per_epoch",
        "value_n_steps_per_epoch": "value_train_steps_per_epoch",
        "margin": "added_policy_slice_length",
        "n_eval_batches": "policy_eval_steps",
    }
    _idle: ClassVar[Mapping[str, str]] = {
        "network_eval_at": "losses and metrics are measured once in an epoch",
        "value_sync_at": "the critic's targets are computed anew once in an epoch",
        **dict.fromkeys(["policy_model", "value_model"], "model_fn makes both"),
        **dict.fromkeys(["policy_optimizer", "value_optimizer"], "optimizer is that of both"),
        **dict.fromkeys(["policy_batch_size", "value_batch_size"], "batch_size is that of both"),
    }

    model_fn: LayerSource = dataclasses.field(default=models.MLPPolicyAndValue, kw_only=False)
    optimizer: OptimizerSource = optimizers.Adam
    batch_size: Size | None = 64
    policy_train_steps_per_epoch: Count = 1000
    value_train_steps_per_epoch: Count = 1000
    advantage_estimator: Factory = advantages.monte_carlo
    q_value: Literal[False] = False
    network_eval_at: Any = None
    value_sync_at: Any = None
    policy_model: Any = None
    policy_optimizer: Any = None
    value_optimizer: Any = None
    policy_batch_size: Any = None
    value_batch_size: Any = None

    def _settings_in_effect(self, build: core.Builder) -> dict[str, Any]:
        shared = ("optimizer", "batch_size")
        for_each = {f"{x}_{k}": getattr(self, k) for x in ("policy", "value") for k in shared}
        return super()._settings_in_effect(build) | for_each

    def make_networks(self, build: core.Builder) -> tuple[core.Actor, Any]:
        distribution = common.make_distribution(self.policy_distribution, self.task.action_space)
        actor = build.policy(self.model_fn, distribution, setting="model_fn", has_value=True)
        return actor, core.StateCritic(actor.network, self.critic_settings.scale(self.task.gamma))

    @property
    def loop(self) -> UpdateView:
        """Its `step` counts those of both updates."""
        policy = self._policy_trainer
        return policy._replace(step=policy.step + self._value_trainer.step)
