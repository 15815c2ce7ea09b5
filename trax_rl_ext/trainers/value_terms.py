"""The loss and the metrics of a critic that regresses on the field `returns`."""

from trax_rl_ext import hyperparams, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers.terms import Reading


def scale(scale_value_targets: bool, gamma: float) -> float:
    """Returns the value that an output of 1 stands for."""
    if scale_value_targets and hyperparams.surely(gamma == 1):
        raise UsageError(
            "scale_value_targets multiplies by 1 − γ, so it needs gamma below 1. Set it to False."
        )
    return 1 / (1 - gamma) if scale_value_targets else 1.0


def loss(prediction: str, clip: float | None, scale: float) -> tl.Layer:
    """Returns the squared error of the field `prediction`, in the units of the network's output."""
    names = [prediction, "returns", *[f"old_{prediction}"] * (clip is not None), "mask"]
    return Reading(names, losses.ValueLoss(clip), tl.Scale(scale**-2))


def diagnostics(prediction: str) -> dict[str, tl.Layer]:
    """Returns the metrics, by their tags."""
    return {
        "value_mean": tl.Select([prediction]),
        "explained_variance": Reading([prediction, "returns", "mask"], losses.ExplainedVariance()),
    }
