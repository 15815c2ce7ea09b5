"""The networks of CrossQ and XQC, which normalise over the batch."""

import functools
from collections.abc import Sequence
from typing import Any

import gin

from trax_rl_ext import layers as tl
from trax_rl_ext.checks import Count, Size
from trax_rl_ext.distributions import Distribution
from trax_rl_ext.models.heads import Body, Policy
from trax_rl_ext.models.perception import Perception

_N_WARMUP_BATCHES = 500
"""By then the running moments have settled. Until then, what learns differs from what acts."""


@gin.configurable(denylist=["policy_distribution"])
def RenormalizedPolicy(
    policy_distribution: Distribution,
    layer_widths: Sequence[int] = (64, 64),
    n_warmup_batches: Count = _N_WARMUP_BATCHES,
) -> tl.Layer:
    """A `Policy` with `BatchRenorm` on its input, and after each rectified layer."""
    body = tl.Serial(Perception(), _renormalized(layer_widths, n_warmup_batches))
    return Policy(policy_distribution, body)


@gin.configurable(denylist=["n_outputs"])
def RenormalizedValue(
    layer_widths: Sequence[int] = (256, 256),
    n_outputs: Size = 1,
    n_warmup_batches: Count = _N_WARMUP_BATCHES,
) -> tl.Layer:
    """CrossQ's critic on (observations, actions), with `BatchRenorm` as in `RenormalizedPolicy`."""
    return _critic(_renormalized(layer_widths, n_warmup_batches), n_outputs)


@gin.configurable(denylist=["n_outputs"])
def XQCValue(layer_widths: Sequence[int] = (512,) * 4, n_outputs: Size = 1) -> tl.Layer:
    """XQC's critic: batch norm on the input, and between each bias-free layer and its rectifier."""
    blocks = [[tl.Dense(n, use_bias=False), _batch_norm(), tl.Relu()] for n in layer_widths]
    return _critic([_batch_norm(), blocks], n_outputs)


def _renormalized(widths: Sequence[int], n_warmup_batches: int) -> list[Any]:
    norm = functools.partial(tl.BatchRenorm, n_warmup_batches=n_warmup_batches)
    return [norm(), [[tl.Dense(n), tl.Relu(), norm()] for n in widths]]


def _batch_norm() -> tl.Layer:
    return tl.BatchNorm(axis=(0, 1), momentum=0.99)


def _critic(layers: list[Any], n_outputs: int) -> tl.Layer:
    body = tl.Serial(Perception(), tl.Concatenate(), layers)
    return tl.Serial(Body(body), tl.Dense(n_outputs), name="Value")
