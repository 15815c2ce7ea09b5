"""The base of trainers whose Gaussian policy learns from an ensemble of Q critics."""

import abc
import dataclasses
from collections.abc import Mapping
from fractions import Fraction as Ratio
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from trax_rl_ext import core, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Factory, Size
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.distributions import Distribution, Gaussian, squashed_distribution
from trax_rl_ext.errors import UsageError
from trax_rl_ext.models.building import build_layer
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import fields
from trax_rl_ext.trainers.optimizing import OptimizerSource, gradient_step
from trax_rl_ext.trainers.q_critics import Runner, with_actions
from trax_rl_ext.trainers.replay import ReplayTrainer
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.stochastic import StochasticPolicyTrainer
from trax_rl_ext.trainers.two_networks import TwoNetworks


class Duals(NamedTuple):
    """Weights that the policy's update trains with an optimiser of their own."""

    name: str
    network: tl.Network
    optimizer: OptimizerSource


class PolicyTerms(NamedTuple):
    """What an algorithm adds to the policy's update. Every layer reads fields by name."""

    losses: Mapping[str, tl.Layer]
    metrics: Mapping[str, tl.Layer]
    derivations: Derivations
    duals: Duals | None = None


@settings
class QActorCriticTrainer(ReplayTrainer, TwoNetworks):
    """Critics and policy take turns. A subclass gives the policy's terms and the target values."""

    _action_needs = "a Box with finite bounds, or a Tuple or Dict of those"
    _has_target_policy: ClassVar[bool]
    _policy_dist: Gaussian = dataclasses.field(init=False)

    policy_batch_size: Size | None = None
    """Steps in a batch. None means as many as in the critic's."""
    policy_delay: Size = 1
    """The critic's steps for each of the policy's."""
    policy_train_steps_per_epoch: Count | None = None
    """The same as a count, which replaces `policy_delay`."""

    @classmethod
    def _serves(cls, action_space: spaces.Space) -> bool:
        space = spaces.flat_space(action_space)
        return isinstance(space, Box) and bool(spaces.has_range(space.low, space.high).all())

    @property
    def _action_radii(self) -> np.ndarray:
        space = spaces.flat_space(self.task.action_space)
        return spaces.centre_and_radius(space.low, space.high)[1]

    @abc.abstractmethod
    def _policy_terms(self) -> PolicyTerms:
        """Returns the policy's losses, its metrics and their fields."""

    def _declare(self) -> core.Algorithm:
        self._policy = policy = self._policy_network()
        critic_models = [
            self._critic_model(policy, with_actions) for _ in range(self.ensemble_size)
        ]
        if isinstance(self.value_model, tl.Layer) and self.ensemble_size > 1:
            raise UsageError(
                "value_model must be a function (in gin: @name, without brackets), which is called "
                "once for each critic. A layer that is already made would be all of them."
            )
        self._critics = [
            self._binder.q_critic(f"value_{i}", x) for i, x in enumerate(critic_models)
        ]
        critics = [critic.network for critic in self._critics]
        shared = self._paths_with_shared_slots(policy, critics)
        terms = self._policy_terms()
        error = build_layer("td_error", self.td_error)
        if error.n_in != 1:
            raise UsageError("This td_error needs a variance head, which only DQNTrainer has.")
        value_update = self._value_update(
            ["value"],
            critics,
            [*critics, policy] if self._has_target_policy else critics,
            error,
            {**self._policy_fields(), **fields.body_fields(critics[0])},
            shared,
        )
        observers = [critic.observer for critic in self._critics]
        updates = [value_update, self._policy_update(terms, shared)]
        return self._learner_of([policy, *observers], updates)

    def _policy_update(self, terms: PolicyTerms, shared: frozenset[str]) -> core.Update:
        objective = self._terms.objective(
            ["policy"],
            {tag: self._terms.by_name(tag, loss) for tag, loss in terms.losses.items()},
            terms.metrics,
            {
                **self._policy_fields(),
                **fields.body_fields(self._policy),
                **self._td_fields(is_trained=False),
                **terms.derivations,
            },
        )
        main = gradient_step(
            "policy", "policy_", self.policy_optimizer, self.policy_lr_schedule, shared
        )
        trained = [self._policy]
        rule: core.StepRule = main
        if (duals := terms.duals) is not None:
            other = gradient_step(duals.name, f"{duals.name}_", duals.optimizer, None)
            trained.append(duals.network)
            rule = core.SplitStep(main, other, duals.network.paths)
        n_steps = self._n_value_steps / self.policy_delay
        if self.policy_train_steps_per_epoch is not None:
            self._refuse_both("policy_delay", "policy_train_steps_per_epoch")
            n_steps = Ratio(self.policy_train_steps_per_epoch)
        batches = self._batches(self._batch_sizes[1])
        return core.Update("policy", trained, objective, batches, rule, n_steps)

    @property
    def _batch_sizes(self) -> list[int | None]:
        return [self.value_batch_size, self.policy_batch_size or self.value_batch_size]

    def _policy_fields(self) -> Derivations:
        space, distribution = self.task.action_space, self._policy_dist
        derivations = fields.policy_fields(self._policy, distribution, space)
        return {name: derive for name, derive in derivations.items() if name != "old_log_probs"}

    def _each_q(self, run: Runner, actions: Array) -> Array:
        """Returns each critic's value of actions in the environment's units, [B, T, critics]."""
        return jnp.stack([critic.value_of(run, actions) for critic in self._critics], axis=-1)

    def _ensemble_q_values(self, fields: core.Fields, is_trained: bool) -> Array:
        run = fields.result_of if is_trained else fields.frozen
        return self._each_q(run, fields["actions"])

    def _value_of(self, run: Runner, actions: Array) -> Array:
        return self._each_q(run, actions).mean(axis=-1)

    def _sample(self, dist_inputs: Array, fields: core.Fields) -> Array:
        """Returns a point for each row of inputs, through which gradients flow."""
        return self._policy_dist.sample(dist_inputs, rng=fields.key_for("actions"))


@settings
class SquashedPolicyTrainer(QActorCriticTrainer, StochasticPolicyTrainer):
    """Its policy is tanh of a Gaussian with a learned σ."""

    policy_distribution: Factory = squashed_distribution

    def _make_distribution(self) -> Distribution:
        made = super()._make_distribution()
        if not (
            isinstance(made, Gaussian) and made.options["squash"] and made.options["learn_std"]
        ):
            raise UsageError(
                f"{type(self).__name__} needs a Gaussian with squash = True and a learn_std. Leave "
                "policy_distribution and those two options as they are."
            )
        return made
