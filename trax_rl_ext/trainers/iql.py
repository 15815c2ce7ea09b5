"""Implicit Q-learning (Kostrikov et al. 2022), which never values an action outside its data."""

import functools

import gin

from trax_rl_ext import core, distributions, losses, models
from trax_rl_ext import layers as tl
from trax_rl_ext.settings import (
    Factory,
    Fraction,
    Group,
    LayerSource,
    NonNegative,
    Positive,
    settings,
)
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainer import Trainer
from trax_rl_ext.trainers import common

_GAUSSIAN = functools.partial(
    distributions.trainable_distribution, std=1.0, log_std_limits=(-5, 2), mean_activation="tanh"
)


@gin.configurable
@settings
class IQLTrainer(Trainer):
    """V fits an upper expectile of Q̄ on stored actions, and each Q regresses on r + γ·V(s′).

    The policy imitates those actions, weighted by exp(β·(Q̄ − V)).
    """

    policy_distribution: Factory = _GAUSSIAN
    state_value_model: LayerSource = models.MLPValue
    """Of V, which steps as the Q critics do."""
    expectile: Fraction = 0.7
    """With ½, V is that of the policy behind the data. Towards 1 it is that of its best actions."""
    beta: NonNegative = 3.0
    """It multiplies the advantages, where AWR's divides them."""
    w_max: Positive = 100.0
    network_settings = Group(common.NetworkSettings)
    replay_settings = Group(common.ReplaySettings)
    td_settings = Group(common.TDSettings)
    policy_steps = Group(common.PolicyTurnSettings)

    missing_from = staticmethod(common.unbounded_actions)

    def default_epoch(self) -> core.EpochShape:
        return core.EpochShape.of_steps(self.task.n_envs, 16)

    def declare(self, build: core.Builder) -> core.Algorithm:
        self.tau, self.sync_freq = self.td_settings.target_timing()
        td, networks = self.td_settings, self.network_settings
        distribution = common.make_distribution(self.policy_distribution, self.task.action_space)
        actor = build.policy(networks.policy_model, distribution)
        critics = networks.q_ensemble(build, actor, td.ensemble_size)
        baseline = core.StateCritic(
            build.network("state_value", self.state_value_model, setting="state_value_model")
        )
        shared = networks.shared_paths(actor, critics.networks)

        def bootstrap(ahead: core.Fields) -> common.Bootstrap:
            return common.Bootstrap(baseline.value_of(ahead.frozen))

        def target_q_values(f: core.Fields) -> Array:
            return td.reduced(critics.each(f.target, f["actions"]), f)

        value = common.critics_update(
            build, td, networks, actor, critics, bootstrap, critics.networks
        )
        state_value = core.Update(
            "state_value",
            [baseline.network],
            losses={"state_value_loss": losses.ExpectileLoss(self.expectile)},
            metrics={"state_value_mean": tl.Select(["values"])},
            fields={"target_q_values": target_q_values, **common.critic_fields(baseline)},
            step_rule=core.gradient_step(
                "state_value", td.value_optimizer, td.value_lr_schedule, prefix="value_"
            ),
            n_steps=value.n_steps,
            batch_size=value.batch_size,
        )
        policy = self.policy_steps.update(
            build,
            actor,
            critics,
            value,
            shared,
            losses={"policy_loss": losses.IQLPolicyLoss(self.beta, self.w_max)},
            metrics={
                "policy_entropy": tl.Select(["entropy"]),
                "advantage_mean": losses.AdvantageMean(),
            },
            fields={"advantages": lambda f: target_q_values(f) - baseline.value_of(f.frozen)},
        )
        return self.replay_settings.algorithm(
            build, actor, [state_value, policy, value], value_of=critics.value_of
        )
