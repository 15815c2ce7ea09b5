"""The bases of trainers that learn a stochastic policy from slices of recent experience."""

import functools
import logging
from collections.abc import Sequence
from typing import Any, ClassVar

from trax_rl_ext import advantages, core
from trax_rl_ext import layers as tl
from trax_rl_ext.buffers import LastEpochs
from trax_rl_ext.checks import Count, Factory, Flag, NonNegative, Positive, Size
from trax_rl_ext.core.objective import Derivations
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime.memory_estimate import Need, Sizes, of_batches
from trax_rl_ext.shapes import Array, Tree
from trax_rl_ext.trainers import fields, targets, value_terms
from trax_rl_ext.trainers.q_critics import Runner
from trax_rl_ext.trainers.settings import settings
from trax_rl_ext.trainers.stochastic import StochasticPolicyTrainer
from trax_rl_ext.trajectory import Trajectory

_SLICE_WITH_MEMORY = 16

_logger = logging.getLogger(__name__)


@settings
class PolicyTrainer(StochasticPolicyTrainer):
    """Learns from the last epochs' experience. Without a critic, the advantages are returns."""

    on_policy: ClassVar[bool | None] = None
    """Whether only the newest experience may be learned from. A subclass must say."""

    max_slice_length: Size | None = None
    """Consecutive steps in each row of a batch: by default 1, or 16 if a network has memory.

    Gradients reach this far back through that memory.
    """
    n_replay_epochs: Size = 1
    """How many of the last epochs are learned from."""
    advantage_normalization_epsilon: NonNegative = 1e-5

    @functools.cached_property
    def _advantage_estimator(self) -> advantages.Estimator:
        return advantages.monte_carlo(self.task.gamma, 1)

    @property
    def _slice_length(self) -> int:
        return self.max_slice_length or (_SLICE_WITH_MEMORY if self._binder.has_memory else 1)

    def _learner_of(
        self, networks: Sequence[tl.Network], updates: Sequence[core.Update]
    ) -> core.Algorithm:
        """Returns the algorithm in which the first network acts."""
        owner = type(self).__name__
        if self.on_policy is None:
            raise UsageError(f"The class {owner} must set on_policy = True or False.")
        if self.on_policy and self.n_replay_epochs > 1:
            raise UsageError(
                f"{owner} is on-policy, so n_replay_epochs must be 1, but is "
                f"{self.n_replay_epochs}. To learn from older experience, use AWRTrainer."
            )
        if self.max_slice_length == 1 and self._binder.has_memory:
            _logger.warning(
                "%s.max_slice_length is 1, so no gradient reaches back through the model's "
                "memory. Set it to the number of steps that the model must remember.",
                owner,
            )
        actor = core.Actor(networks[0], self._policy_dist, tuple(networks[1:]))
        return core.Algorithm(actor, LastEpochs(self.n_replay_epochs), updates, self.task.gamma)

    def _needs(self, sizes: Sizes) -> list[Need]:
        n_envs, n_steps, _ = self._epoch_shape
        n_kept = self.n_replay_epochs * n_envs * n_steps
        replay = "n_replay_epochs" + " or RLTask.n_envs" * (n_steps == 1)
        return [
            *super()._needs(sizes),
            Need(replay, n_kept - n_envs * n_steps, sizes.step),
            *of_batches(self, sizes, min(self._slice_length, n_steps), n_kept),
        ]

    def _policy_diagnostics(self) -> dict[str, tl.Layer]:
        """Returns metrics that read fields by name, and stay whatever the hooks return."""
        return {"policy_entropy": tl.Select(["entropy"])}

    def _policy_step_rule(self, rule: core.GradientStep, policy: tl.Network) -> core.StepRule:
        """Returns the rule of the update that trains `policy`, given the plain one."""
        return rule

    def _derivations(self, policy: tl.Network, trained: tl.Network) -> Derivations:
        return {
            **fields.policy_fields(policy, self._policy_dist, self.task.action_space),
            **fields.body_fields(trained),
            **fields.advantage_fields(self.advantage_normalization_epsilon),
        }

    def _targets(
        self, state: core.TrainState, experience: Trajectory
    ) -> tuple[targets.Windows, dict[str, Tree]]:
        """Returns the experience as windows, and as fields with `returns` and `advantages`."""
        windows = targets.make_windows(experience, None, self.task.gamma, None, 1)
        returns = windows.join(windows.batch.return_)
        return windows, fields.stored_fields(experience) | {
            "returns": returns,
            "advantages": returns,
        }


@settings
class CriticTrainer(PolicyTrainer):
    """Adds a critic, from which returns and advantages are estimated."""

    _prediction: ClassVar[str] = "values"
    """The field that the critic's network predicts."""

    advantage_estimator: Factory = advantages.td_lambda
    """A function (gamma, margin) -> estimator. The critic is trained on value + advantage."""
    added_policy_slice_length: Count = 0
    """How many steps past its slice the estimator sees. With 0, it sees all that were collected."""
    scale_value_targets: Flag = False
    """Whether the critic's network predicts (1 − γ)·V, which has the size of one reward."""
    normalize_rewards: Flag = False
    """Whether returns, values and advantages are in units of the usual discounted return."""
    value_clip: Positive | None = None
    """How far from its old value the loss lets V move freely, in the units of the returns."""

    @property
    def _value_scale(self) -> float:
        return value_terms.scale(self.scale_value_targets, self.task.gamma)

    def _value_of(self, run: Runner, actions: Array) -> Array:
        return self._critic.value_of(run, actions)

    def _use_critic(self, critic: targets.Critic) -> None:
        self._critic = critic
        # Whole rows get one step of padding, so that an estimator has a margin to drop.
        self._margin = self.added_policy_slice_length or 1
        self._advantage_estimator = self.advantage_estimator(
            gamma=self.task.gamma, margin=self._margin
        )

    def _targets(
        self, state: core.TrainState, experience: Trajectory
    ) -> tuple[targets.Windows, dict[str, Tree]]:
        windows = targets.make_windows(
            experience._replace(rewards=experience.rewards / self._reward_scale(state)),
            functools.partial(
                self._critic.value_rows, state.variables, key=state.key_for("targets")
            ),
            self.task.gamma,
            self._slice_length if self.added_policy_slice_length else None,
            self._margin,
        )
        return windows, targets.with_targets(experience, windows, self._advantage_estimator)

    def _live_values(self) -> Derivations:
        """Returns the critic's prediction, as a field of an update that trains it."""
        return {self._prediction: lambda f: self._value_of(f.result_of, f["actions"])}

    def _value_loss(self) -> tl.Layer:
        return value_terms.loss(self._prediction, self.value_clip, self._value_scale)

    def _value_diagnostics(self) -> dict[str, tl.Layer]:
        return value_terms.diagnostics(self._prediction)

    def _reward_scale(self, state: core.TrainState) -> Any:
        return state.returns.reward_scale if self.normalize_rewards else 1.0
