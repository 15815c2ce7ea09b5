"""Losses of one network that outputs both policy and value.

Each is L_policy + value_loss_coeff·⟨(V − G)²⟩ − entropy_coeff·⟨entropy⟩, where the advantages
are G − V with no gradient. As in Trax, values, returns, dones and rewards are [B, T, 1]. With
`value_clip`, each takes the old values, [B, T, 1], as one more input after the mask.
"""

import jax
import jax.numpy as jnp

from trax_rl_ext import layers as tl
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.losses.awr import AWRLoss, Thresholds
from trax_rl_ext.losses.by_name import Pick
from trax_rl_ext.losses.policy import A2CLoss, EntropyLoss, NormalizeAdvantages, PPOLoss
from trax_rl_ext.losses.value import ValueLoss

ON_POLICY_STACK = (
    "dist_inputs",
    "values",
    "returns",
    "dones",
    "rewards",
    "raw_actions",
    "old_log_probs",
    "mask",
)
"""The names of the inputs of the joint losses of A2C and PPO, top first."""
AWR_STACK = ("dist_inputs", "values", "returns", "raw_actions", "mask")
"""The names of the inputs of joint AWR's loss, top first."""


def A2CJointLoss(
    distribution: Distribution,
    value_loss_coeff: float = 0.1,
    entropy_coeff: float = 0.01,
    normalize_advantages: bool = True,
    value_clip: float | None = None,
    normalization_epsilon: float = 1e-5,
) -> tl.Layer:
    """Takes (dist_inputs, values, returns, dones, rewards, actions, old_log_probs, mask)."""
    critic = _CriticPart(ON_POLICY_STACK, value_loss_coeff, value_clip)
    normalize = NormalizeAdvantages(normalization_epsilon) if normalize_advantages else None
    actor = _ActorPart(ON_POLICY_STACK, distribution, A2CLoss(), normalize)
    return _Total("A2CJointLoss", ON_POLICY_STACK, actor, critic, distribution, entropy_coeff)


def PPOJointLoss(
    distribution: Distribution,
    epsilon: float = 0.2,
    value_loss_coeff: float = 0.1,
    entropy_coeff: float = 0.01,
    normalize_advantages: bool = True,
    value_clip: float | None = None,
    normalization_epsilon: float = 1e-5,
) -> tl.Layer:
    """Takes (dist_inputs, values, returns, dones, rewards, actions, old_log_probs, mask)."""
    critic = _CriticPart(ON_POLICY_STACK, value_loss_coeff, value_clip)
    normalize = NormalizeAdvantages(normalization_epsilon) if normalize_advantages else None
    actor = _ActorPart(ON_POLICY_STACK, distribution, PPOLoss(epsilon), normalize)
    return _Total("PPOJointLoss", ON_POLICY_STACK, actor, critic, distribution, entropy_coeff)


def AWRJointLoss(
    distribution: Distribution,
    beta: float = 1.0,
    w_max: float = 20.0,
    value_loss_coeff: float = 0.1,
    thresholds: Thresholds | None = None,
    normalize_advantages: bool = True,
    value_clip: float | None = None,
    normalization_epsilon: float = 1e-5,
) -> tl.Layer:
    """Takes (dist_inputs, values, returns, actions, mask). It has no entropy term."""
    critic = _CriticPart(AWR_STACK, value_loss_coeff, value_clip)
    loss = AWRLoss(beta, w_max, thresholds)
    normalize = NormalizeAdvantages(normalization_epsilon) if normalize_advantages else None
    actor = _ActorPart(AWR_STACK, distribution, loss, normalize)
    return _Total("AWRJointLoss", AWR_STACK, actor, critic, distribution, 0.0)


def _ActorPart(
    stack: tuple[str, ...], distribution: Distribution, loss: tl.Layer, normalize: tl.Layer | None
) -> tl.Layer:
    advantages = tl.Serial(
        tl.Parallel(_DropLastAxis(), _DropLastAxis()),
        tl.ClearPadding(3, same_shape=True),
        tl.Fn("Advantages", lambda values, returns: jax.lax.stop_gradient(returns - values)),
        normalize or Pick(("advantages", "mask"), "advantages"),
    )
    # AWR reads no old log-probabilities, so anything of their shape can take that place.
    old = "old_log_probs" if "old_log_probs" in stack else "mask"
    return tl.Serial(
        Pick(stack, "dist_inputs", "raw_actions", "mask", "values", "returns", "mask", old, "mask"),
        tl.Parallel(
            [tl.ClearPadding(3), distribution.LogProb(), Pick(("log_probs", "mask"), "log_probs")],
            advantages,
        ),
        loss,
        name="Actor",
    )


def _CriticPart(stack: tuple[str, ...], coeff: float, clip: float | None) -> tl.Layer:
    names = ["values", "returns", *([] if clip is None else ["old_values"])]
    return tl.Serial(
        Pick((*stack, *names[2:]), *names, "mask"),
        tl.Parallel(*(_DropLastAxis() for _ in names)),
        ValueLoss(clip),
        tl.Scale(coeff),
        name="Critic",
    )


def _Total(
    name: str,
    stack: tuple[str, ...],
    actor: tl.Layer,
    critic: tl.Layer,
    distribution: Distribution,
    entropy_coeff: float,
) -> tl.Layer:
    entropy = [Pick(stack, "dist_inputs", "mask"), EntropyLoss(distribution, entropy_coeff)]
    return tl.Serial(tl.Branch(actor, critic, entropy), tl.Add(), tl.Add(), name=name)


def _DropLastAxis() -> tl.Layer:
    return tl.Fn("DropLastAxis", lambda x: jnp.squeeze(x, axis=2) if x.ndim == 3 else x)
