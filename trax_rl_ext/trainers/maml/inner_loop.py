"""Declares how a policy adapts. A trainer and a loaded policy build it from the same settings."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Literal

import jax
import jax.numpy as jnp

from trax_rl_ext import advantages, core, hyperparams, losses, spaces
from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Flag, Fraction, NonNegative, Positive, Size
from trax_rl_ext.core import meta
from trax_rl_ext.core.natural_gradient import NaturalGradient
from trax_rl_ext.core.objective import Batch, Derivations
from trax_rl_ext.layers.network import paths_of
from trax_rl_ext.trainers import fields, targets, value_terms
from trax_rl_ext.trainers.maml.baselines import LinearBaseline
from trax_rl_ext.trainers.terms import Terms
from trax_rl_ext.trajectory import Trajectory

LOSS_ADVANTAGES = "_loss_advantages"
"""The field with the advantages as the built-in policy losses get them."""
_POLICY_STACK = ("dist_inputs", "raw_actions", LOSS_ADVANTAGES, "old_dist_inputs", "mask")
_STEP_SIZES = {"log_prob": 0.1, "ratio": 0.1, "ppo": 0.1, "natural": 0.2}


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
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
        terms: Terms,
    ) -> None:
        self.settings, self.gamma, self.actor = settings, gamma, actor
        self.lone_actor = dataclasses.replace(actor, followers=())
        self.critic: targets.StateCritic | None = None
        if actor.followers:
            scale = value_terms.scale(settings.scale_value_targets, gamma)
            self.critic = targets.StateCritic(actor.followers[0], scale)
        self._baseline = self.critic or LinearBaseline(observation_space, gamma)
        self._observation_space, self._choices, self._terms = observation_space, choices, terms
        self.policy_step = self._policy_step()
        self.value_step = self._value_step() if settings.baseline == "adapted_critic" else None

    @functools.cached_property
    def in_training(self) -> meta.Adaptation:
        """Adaptation as the outer loop differentiates it."""
        return self._adaptation(self.policy_step)

    @functools.cached_property
    def in_use(self) -> meta.Adaptation:
        """Adaptation with the step sizes and the entropy bonus of evaluation."""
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

    @property
    def paths(self) -> frozenset[str]:
        """Those of the variables that acting and adapting need."""
        of_networks = self.actor.paths | paths_of(self.actor.networks)
        return of_networks | self.policy_step.objective.paths

    def blank_variables(self) -> tl.Variables:
        """Returns the signature of the variables at `paths`."""
        init = functools.partial(self.in_use.init, self.actor)
        return jax.eval_shape(
            init, jax.random.PRNGKey(0), spaces.blank_observations(self._observation_space, 1)
        )

    def policy_term(self, tag: str, form: tl.Layer, entropy_coeff: float) -> core.Term:
        """Returns the policy's loss, given one on (log_probs, advantages, old_log_probs, mask)."""
        return self._terms.by_position(
            tag,
            f"the built-in {tag}",
            self._policy_loss(form, entropy_coeff),
            lambda fields: tuple(fields[name] for name in _POLICY_STACK),
            [name.lstrip("_") for name in _POLICY_STACK],
        )

    def value_term(self, tag: str, coeff: float = 1.0) -> core.Term:
        """Returns the critic's squared error, times `coeff`."""
        scale = self.critic.scale if self.critic else 1.0
        loss = value_terms.loss("values", self.settings.value_clip, scale)
        is_plain = hyperparams.surely(coeff == 1)
        return self._terms.by_name(tag, loss if is_plain else tl.Serial(loss, tl.Scale(coeff)))

    def value_head_term(self, tag: str) -> Mapping[str, core.Term]:
        """Returns the loss that a value head adds to the policy's, if there is one."""
        if self.settings.baseline != "value_head":
            return {}
        return {tag: self.value_term(tag, self.settings.value_loss_coeff)}

    def derivations(self, trained: Sequence[tl.Network]) -> Derivations:
        """Returns the fields of a step or update that trains these networks."""
        critic = self.critic
        derivations = {
            **fields.policy_fields(self.actor.network, self.actor.distribution, self._choices),
            **fields.body_fields(trained[0]),
            "values": lambda fields: fields["old_values"],
        }
        if critic is not None and critic.network in trained:
            derivations["values"] = lambda fields: critic.value_of(fields.result_of)
        return derivations

    def _prepare(self, variables: tl.Variables, episodes: Trajectory) -> Batch:
        settings = self.settings
        value_rows = functools.partial(self._baseline.value_rows, variables)
        windows = targets.make_windows(episodes, value_rows, self.gamma, length=None, margin=1)
        estimator = advantages.gae(self.gamma, 1, settings.gae_lambda)
        batch = targets.with_targets(episodes, windows, estimator)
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
        loss = self.policy_term("inner_loss", self._inner_form, settings.inner_entropy_coeff)
        terms = {"inner_loss": loss, **self.value_head_term("inner_value_loss")}
        objective = self._terms.objective(["inner"], terms, {}, self.derivations(networks))
        size = settings.inner_step_size
        size = _STEP_SIZES[settings.inner_step] if size is None else size
        step = meta.InnerStep("inner", networks, objective, (size, size))
        if settings.inner_step == "ppo":
            n_passes, n_batches = settings.inner_n_passes, settings.inner_n_batches
            return dataclasses.replace(step, n_passes=n_passes, n_batches=n_batches)
        if settings.inner_step == "natural":
            solver = settings.inner_cg_damping, settings.inner_cg_iterations
            natural = NaturalGradient(self.actor.distribution, *solver)
            return dataclasses.replace(step, natural=natural)
        return step

    def _value_step(self) -> meta.InnerStep:
        networks, size = list(self.actor.followers), self.settings.value_inner_step_size
        terms = {"inner_value_loss": self.value_term("inner_value_loss")}
        objective = core.Objective(terms, {}, self.derivations(networks))
        return meta.InnerStep("inner_value", networks, objective, (size, size))

    def _adaptation(self, policy_step: meta.InnerStep) -> meta.Adaptation:
        steps = [policy_step, *filter(None, [self.value_step])]
        return meta.Adaptation(self._prepare, steps, self.actor.followers)
