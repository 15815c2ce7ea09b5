"""A critic that regresses on the field `returns`: its targets, loss, metrics and fields."""

import dataclasses
from collections.abc import Callable
from typing import Any

from trax_rl_ext import advantages, buffers, core, hyperparams, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, Factory, Flag, Positive
from trax_rl_ext.trainers.common.sampled_critic import SampledCritic
from trax_rl_ext.value_heads import ValueHead

HeadSource = ValueHead | Callable[[], ValueHead] | None
AnyCritic = core.StateCritic | SampledCritic
"""One with a network to train, from which advantages are estimated."""


@dataclasses.dataclass(frozen=True)
class CriticSettings:
    """How returns and advantages are estimated with a critic, and how that is trained."""

    advantage_estimator: Factory = advantages.td_lambda
    """A function (gamma, margin) -> estimator. The critic is trained on value + advantage."""
    added_policy_slice_length: Count = 0
    """How many steps past its slice the estimator sees. With 0, it sees all that were collected."""
    scale_value_targets: Flag = False
    """Whether the critic's network predicts (1 − γ)·V, which has the size of one reward."""
    normalize_rewards: Flag | None = None
    """Whether values are in units of the usual discounted return. None: if far from 1."""
    value_clip: Positive | None = None
    """How far from its old value the loss lets V move freely, in the units of the returns."""

    def scale(self, gamma: float) -> float:
        """Returns the value that an output of 1 stands for."""
        return value_scale(self.scale_value_targets, gamma)

    def loss(self, critic: AnyCritic, value_head: HeadSource = None) -> tl.Layer:
        """Returns the critic's squared error, or the error of its `value_head`."""
        if (pair := make_value_head(value_head)) is None:
            return value_loss(critic, self.value_clip)
        if self.scale_value_targets or self.value_clip is not None:
            raise UsageError(
                "A value_head has its own error. Unset scale_value_targets and value_clip."
            )
        if "bootstrap_predictions" in losses.fields_of_error(pair.error):
            raise UsageError(
                "This value_head bootstraps from a distribution, which advantages do not give. "
                "Use hl_gauss."
            )
        return losses.TDLoss(pair.error)

    def targets(
        self, critic: core.Critic, gamma: float, buffer: buffers.LastEpochs
    ) -> core.Targets:
        """Returns the step of `Update.prepare` that makes the targets."""
        return core.Targets(
            critic,
            gamma,
            self.advantage_estimator,
            length=buffer.length if self.added_policy_slice_length else None,
            margin=self.added_policy_slice_length or 1,
            normalizes_rewards=bool(self.normalize_rewards),
        )


def make_value_head(source: HeadSource) -> ValueHead | None:
    """Returns what the setting `value_head` is or makes."""
    made = source() if callable(source) and not isinstance(source, tl.Layer) else source
    if not isinstance(made, ValueHead | None):
        raise UsageError(
            "value_head must be one from trax_rl_ext.value_heads, such as hl_gauss(-10, 10) (in "
            f"gin: @hl_gauss), but is {source!r}."
        )
    return made


def value_scale(scale_value_targets: bool, gamma: float) -> float:
    """Returns the value that an output of 1 stands for."""
    if scale_value_targets and hyperparams.surely(gamma == 1):
        raise UsageError(
            "scale_value_targets multiplies by 1 − γ, so it needs gamma below 1. Set it to False."
        )
    return 1 / (1 - gamma) if scale_value_targets else 1.0


def value_loss(critic: Any, clip: float | None = None) -> tl.Layer:
    """Returns the critic's squared error, in the units of its network's output."""
    names = [
        critic.prediction,
        "returns",
        *[f"old_{critic.prediction}"] * (clip is not None),
        "mask",
    ]
    return core.Reading(names, losses.ValueLoss(clip), tl.Scale(critic.scale**-2))


def value_metrics(prediction: str = "values") -> dict[str, tl.Layer]:
    """Returns the metrics of the field with a critic's values, by their tags."""
    explained = core.Reading([prediction, "returns", "mask"], losses.ExplainedVariance())
    return {"value_mean": tl.Select([prediction]), "explained_variance": explained}


def critic_fields(critic: AnyCritic, is_trained: bool = True) -> dict[str, Any]:
    """Returns its field of values, which is that of the targets in an update that leaves it."""
    if not is_trained:
        return {critic.prediction: lambda f: f[f"old_{critic.prediction}"]}
    return {
        critic.prediction: lambda f: critic.value_of(f.result_of, f["actions"]),
        "predictions": lambda f: critic.predictions(f.result_of, f["actions"]),
    }
