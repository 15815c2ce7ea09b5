"""Declares how a policy adapts. A trainer and a loaded policy build it from the same settings."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import jax.numpy as jnp

from trax_rl_ext import advantages, buffers, core, hyperparams, losses, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.core import meta
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Flag, Fraction, NonNegative, Positive, Size
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers import common
from trax_rl_ext.trainers.maml.baselines import LinearBaseline

LOSS_ADVANTAGES = "_loss_advantages"
"""The field with the advantages as the built-in policy losses get them."""
_POLICY_STACK = ("dist_inputs", "raw_actions", LOSS_ADVANTAGES, "old_dist_inputs", "mask")
_STEP_SIZES = {"log_prob": 0.1, "ratio": 0.1, "ppo": 0.1, "natural": 0.2}


@dataclasses.dataclass(frozen=True)
class AdaptationSettings:
    """The settings that a meta-trained policy keeps. All are plain values, so they are stored."""

    inner_step: Literal["log_prob", "ratio", "ppo", "natural"] = "log_prob"
    inner_step_size: Positive | None = None
    """The learning rate, or for a natural step its KL. None suits `inner_step`."""
    inner_entropy_coeff: NonNegative = 0.0
    inner_n_passes: Size = 2
    """Of an inner PPO step, over its episodes."""
    inner_n_batches: Size = 2
    """Into how many batches of whole episodes each pass is divided."""
    inner_epsilon: Positive = 0.2
    """That step's clip range."""
    inner_cg_iterations: Size = 20
    inner_cg_damping: Positive = 0.01

    baseline: Literal["linear", "critic", "value_head", "adapted_critic"] = "linear"
    value_inner_step_size: Positive = 0.01
    value_loss_coeff: NonNegative = 0.5
    """The weight of a value head's squared error, inner and outer."""
    value_clip: Positive | None = None
    scale_value_targets: Flag = True
    """Whether a critic's network predicts (1 − γ)·V, which keeps plain steps on it stable."""

    gae_lambda: Fraction = 1.0
    advantage_normalization: Flag = True
    """Whether the losses get advantages that are normalised over each task's episodes."""
    advantage_normalization_epsilon: NonNegative = 1e-5
    averaging: Literal["per_step", "per_episode"] = "per_step"

    eval_first_step_size: Positive | None = None
    """Of adaptation after training. None means `inner_step_size`."""
    eval_later_step_size: Positive | None = None
    """None means half the first."""
    eval_entropy_coeff: NonNegative | None = None
    """None means `inner_entropy_coeff`."""


class InnerLoop:
    """The fields of a task's episodes, and the steps that adapt to them.

    Args:
        settings: of the steps.
        gamma: the discount.
        actor: its network is the policy's, and its follower, if any, the critic's.
        observation_space: of the tasks.
        choices: the space that the policy's distribution is over.
        terms: with the extras, of which those under `inner/` join the policy's step.
    """

    def __init__(
        self,
        settings: AdaptationSettings,
        gamma: float,
        actor: core.Actor,
        observation_space: spaces.Space,
        choices: spaces.Space,
        terms: core.Terms,
    ) -> None:
        self.settings, self.actor = settings, actor
        self.critic: core.StateCritic | None = None
        if actor.followers:
            scale = common.value_scale(settings.scale_value_targets, gamma)
            self.critic = core.StateCritic(actor.followers[0], scale)
        estimator = functools.partial(advantages.gae, lambda_=settings.gae_lambda)
        baseline = self.critic or LinearBaseline(observation_space, gamma)
        self._targets = core.Targets(baseline, gamma, estimator)
        self._choices, self._terms = choices, terms
        self.policy_step = self._policy_step()
        self.value_step = self._value_step() if settings.baseline == "adapted_critic" else None

    @functools.cached_property
    def in_training(self) -> meta.Adaptation:
        """Adaptation as the outer loop differentiates it."""
        return self._adaptation(self.policy_step)

    def in_use(self) -> meta.Adaptation:
        """Returns adaptation with the step sizes and the entropy bonus of evaluation."""
        step, settings = self.policy_step, self.settings
        first, later = settings.eval_first_step_size, settings.eval_later_step_size
        first = step.sizes[0] if first is None else first
        sizes = first, first / 2 if later is None else later
        terms = dict(step.objective.losses)
        if settings.eval_entropy_coeff is not None:
            network = tl.Network(self._policy_loss(self._inner_form, settings.eval_entropy_coeff))
            terms["inner_loss"] = dataclasses.replace(terms["inner_loss"], network=network)
        objective = core.Objective(terms, {}, step.objective.derivations)
        return self._adaptation(dataclasses.replace(step, objective=objective, sizes=sizes))

    def value_of(self, run: core.Runner, actions: Array) -> Array:
        """Returns the critic's values."""
        if self.critic is None:
            raise UsageError(
                "The linear baseline is fitted to each batch anew, so there is no critic to ask. "
                "Set MAMLTrainer.baseline = 'critic'."
            )
        return self.critic.value_of(run)

    def policy_term(self, form: tl.Layer, entropy_coeff: float) -> core.OnStack:
        """Returns the policy's loss, given one on (log_probs, advantages, old_log_probs, mask)."""
        return core.OnStack(self._policy_loss(form, entropy_coeff), _POLICY_STACK)

    def value_term(self, coeff: float = 1.0) -> tl.Layer:
        """Returns the baseline's squared error, times `coeff`."""
        loss = common.value_loss(self.critic or LinearBaseline, self.settings.value_clip)
        return loss if hyperparams.surely(coeff == 1) else tl.Serial(loss, tl.Scale(coeff))

    def value_head_term(self, tag: str) -> Mapping[str, tl.Layer]:
        """Returns the loss that a value head adds to the policy's, if there is one."""
        is_head = self.settings.baseline == "value_head"
        return {tag: self.value_term(self.settings.value_loss_coeff)} if is_head else {}

    def fields(self, trained: Sequence[tl.Network]) -> core.Derivations:
        """Returns the fields of a step or update that trains these networks."""
        fields = core.basic_fields(trained[0], self.actor.distribution)
        fields |= core.policy_fields(self.actor, self._choices)
        if self.critic is not None and self.critic.network in trained:
            return fields | common.critic_fields(self.critic)
        return fields | {"values": lambda f: f["old_values"]}

    def _prepare(self, variables: tl.Variables, episodes: core.Trajectory) -> buffers.Batch:
        settings = self.settings
        batch = self._targets.estimate(variables, episodes)[0].fields()
        if settings.averaging == "per_episode":  # A mask is also each step's weight in a mean.
            batch["mask"] = episodes.mask / jnp.maximum(episodes.mask.sum(axis=1, keepdims=True), 1)
        batch["normalized_advantages"] = tl.masked_normalize(
            batch["advantages"], batch["mask"], settings.advantage_normalization_epsilon
        )
        in_loss = "normalized_advantages" if settings.advantage_normalization else "advantages"
        return batch | {LOSS_ADVANTAGES: batch[in_loss]}

    @property
    def _inner_form(self) -> tl.Layer:
        if self.settings.inner_step == "ppo":
            return losses.PPOLoss(self.settings.inner_epsilon)
        return (
            losses.A2CLoss() if self.settings.inner_step == "log_prob" else losses.SurrogateLoss()
        )

    def _policy_loss(self, form: tl.Layer, entropy_coeff: float) -> tl.Layer:
        return losses.PolicyLoss(self.actor.distribution, form, None, entropy_coeff)

    def _policy_step(self) -> meta.InnerStep:
        settings = self.settings
        is_joint = settings.baseline == "value_head"
        networks = list(self.actor.networks) if is_joint else [self.actor.network]
        loss = self.policy_term(self._inner_form, settings.inner_entropy_coeff)
        terms: dict[str, Any] = {"inner_loss": loss, **self.value_head_term("inner_value_loss")}
        objective = self._terms.objective(["inner"], terms, {}, self.fields(networks))
        size = settings.inner_step_size
        size = _STEP_SIZES[settings.inner_step] if size is None else size
        step = meta.InnerStep("inner", networks, objective, (size, size))
        if settings.inner_step == "ppo":
            n_passes, n_batches = settings.inner_n_passes, settings.inner_n_batches
            return dataclasses.replace(step, n_passes=n_passes, n_batches=n_batches)
        if settings.inner_step == "natural":
            solver = settings.inner_cg_damping, settings.inner_cg_iterations
            natural = core.NaturalGradient(self.actor.distribution, *solver)
            return dataclasses.replace(step, natural=natural)
        return step

    def _value_step(self) -> meta.InnerStep:
        networks, size = list(self.actor.followers), self.settings.value_inner_step_size
        terms = {"inner_value_loss": self.value_term()}
        objective = self._terms.objective([], terms, {}, self.fields(networks))
        return meta.InnerStep("inner_value", networks, objective, (size, size))

    def _adaptation(self, policy_step: meta.InnerStep) -> meta.Adaptation:
        steps = [policy_step, *filter(None, [self.value_step])]
        return meta.Adaptation(self._prepare, steps, self.actor.followers)
