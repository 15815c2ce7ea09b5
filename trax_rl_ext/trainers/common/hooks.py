"""Trax's hooks, which a subclass overrides, as the parts of an update."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax

from trax_rl_ext import advantages, core, hyperparams, losses
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import MissingHookError, UsageError
from trax_rl_ext.settings import Flag, NonNegative, Positive
from trax_rl_ext.shapes import Array

__all__ = [
    "STACK",
    "LossSettings",
    "default_policy_inputs",
    "default_policy_loss",
    "default_policy_metrics",
    "label",
    "layer_of",
    "policy_parts",
]

STACK = "_policy_stack"
"""The field with the stack of `policy_loss` and `policy_metrics`."""
_POLICY_INPUTS = ("observations", "raw_actions", "advantages", "old_dist_inputs", "mask")


@dataclasses.dataclass(frozen=True)
class LossSettings:
    """What surrounds `policy_loss_given_log_probs`. A trainer has them as `loss_settings`."""

    advantage_normalization: Flag = True
    """Whether the loss gets advantages that are normalised within each batch."""
    advantage_normalization_factor: Positive = 1.0
    """Multiplies them afterwards."""
    entropy_coeff: NonNegative = 0.0
    """The weight of the entropy bonus."""

    def in_loss(self, advantages: str) -> tuple[str, float]:
        """Returns the field, and the factor on it, that the loss gets for these advantages."""
        if not self.advantage_normalization:
            return advantages, 1.0
        return f"normalized_{advantages}", self.advantage_normalization_factor


def default_policy_inputs(
    estimator: advantages.Estimator, trajectory: core.TimeStepBatch, values: Array
) -> tuple[Array, ...]:
    """Returns (observations, actions, advantages, old_dist_inputs, mask), without the margin."""
    estimates = trajectory.advantages(estimator, values)
    arrays = (trajectory.observation, trajectory.action, estimates, trajectory.dist_inputs)
    return jax.tree.map(lambda x: x[:, : estimates.shape[1]], (*arrays, trajectory.mask))


def default_policy_loss(trainer: Any) -> tl.Layer:
    """Returns the trainer's `policy_loss_given_log_probs`, less the entropy bonus."""
    options: LossSettings | None = getattr(trainer, "loss_settings", None)
    if options is None:
        raise MissingHookError(f"{type(trainer).__name__} must define policy_loss.")
    normalize = losses.NormalizeAdvantages(trainer.advantage_normalization_epsilon)
    if not hyperparams.surely(options.advantage_normalization_factor == 1):
        normalize = tl.Serial(normalize, tl.Scale(options.advantage_normalization_factor))
    return losses.PolicyLoss(
        trainer._policy_dist,
        layer_of(trainer, "policy_loss_given_log_probs", n_in=4),
        normalize if options.advantage_normalization else None,
        options.entropy_coeff,
    )


def default_policy_metrics(trainer: Any) -> dict[str, tl.Layer]:
    """Returns the mean and the spread of the advantages, if the stack is known to have them."""
    if not hasattr(trainer, "loss_settings"):
        return {}
    places = [_POLICY_INPUTS.index(name) for name in ("advantages", "mask")]
    return {
        "advantage_mean": tl.Serial(tl.Select(places), losses.AdvantageMean()),
        "advantage_std": tl.Serial(tl.Select(places), losses.AdvantageStd()),
    }


def policy_parts(trainer: Any, targets: core.Targets, fields: core.Derivations) -> dict[str, Any]:
    """Returns `prepare`, `losses`, `metrics` and `fields` of the update that the hooks describe.

    Its loss is `policy_loss`, on the policy's output and then the rest of `policy_inputs`.
    """
    trainer._advantage_estimator = targets.estimator  # Trax's subclasses read it by this name.
    # With `LossSettings` the hook's results are known fields, so that all terms see the same.
    named = _POLICY_INPUTS if hasattr(trainer, "loss_settings") else _POLICY_INPUTS[:1]

    def policy_inputs(state: core.TrainState, rows: core.Trajectory) -> core.Trajectory:
        rows, windows = targets.with_windows(state, rows)
        if trainer.policy_inputs is None:
            return rows
        inputs = windows.call(label(trainer, "policy_inputs"), trainer.policy_inputs)
        if not isinstance(inputs, tuple | list) or not inputs:
            raise UsageError(f"{label(trainer, 'policy_inputs')} must return a tuple of arrays.")
        if len(inputs) < len(named):
            raise UsageError(
                f"{label(trainer, 'policy_inputs')} must return (observations, actions, "
                f"advantages, old_dist_inputs, mask), but returns {len(inputs)} items."
            )
        by_name = dict(zip(named, inputs, strict=False))
        return rows.with_extras(**by_name, _more_inputs=tuple(inputs[len(named) :]))

    def stack(f: core.Fields) -> tuple[Array, ...]:
        return f["dist_inputs"], *(f[name] for name in named[1:]), *f["_more_inputs"]

    def on_stack(hook: str, layer: tl.Layer) -> core.OnStack:
        names = ("dist_inputs", *_POLICY_INPUTS[1:])
        return core.OnStack(layer, names, lambda f: f[STACK], label(trainer, hook))

    loss = on_stack("policy_loss", layer_of(trainer, "policy_loss"))
    own_metrics = {
        tag: on_stack(f"policy_metrics[{tag!r}]", layer)
        for tag, layer in _metrics_of(trainer).items()
        if tag != "policy_loss"  # Trax's users list it, but a loss is always logged here.
    }
    return {
        "prepare": [policy_inputs],
        "losses": {"policy_loss": loss},
        "metrics": {"policy_entropy": tl.Select(["entropy"]), **own_metrics},
        "fields": {**fields, STACK: stack},
    }


def label(trainer: Any, hook: str) -> str:
    """Returns what an error calls a hook."""
    return f"{type(trainer).__name__}.{hook}"


def layer_of(trainer: Any, hook: str, n_in: int | None = None) -> tl.Layer:
    """Returns a hook's layer, named after the hook. With `n_in`, it takes exactly that many."""
    layer = _read(trainer, hook)
    if not isinstance(layer, tl.Layer):
        raise UsageError(f"{label(trainer, hook)} must return a layer, but returns {layer!r}.")
    if n_in is None:
        return tl.Serial(layer, name=hook)
    if layer.n_in > n_in or layer.n_out != 1:
        raise UsageError(
            f"{label(trainer, hook)} must take at most {n_in} inputs and give 1 output, but takes "
            f"{layer.n_in} and gives {layer.n_out}."
        )
    return tl.Serial(tl.Select(range(layer.n_in), n_in), layer, name=hook)


def _metrics_of(trainer: Any) -> Mapping[str, tl.Layer]:
    layers = _read(trainer, "policy_metrics")
    if not isinstance(layers, Mapping) or not all(isinstance(x, tl.Layer) for x in layers.values()):
        raise UsageError(
            f"{label(trainer, 'policy_metrics')} must return a dictionary of layers, but returns "
            f"{layers!r}."
        )
    return layers


def _read(trainer: Any, hook: str) -> Any:
    """A hook is a property, as in Trax, but a plain method works too."""
    value = getattr(trainer, hook)
    return value() if callable(value) and not isinstance(value, tl.Layer) else value
