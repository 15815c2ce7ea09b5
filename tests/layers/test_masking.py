import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.layers.samples import assert_close, normal
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError

VALUES = normal(3, 4)
MASK = np.array([[1, 1, 1, 1], [1, 0, 0, 0], [0, 0, 0, 0]], np.float32)
WEIGHTS = MASK * np.array([0.5, 1, 2, 3], np.float32)
STATISTICS = {
    "mean": tl.MaskedMean(),
    "mean_per_episode": tl.MaskedMean(per_episode=True),
    "std": tl.MaskedStd(),
    "std_per_episode": tl.MaskedStd(per_episode=True),
    "min": tl.MaskedMin(),
    "max": tl.MaskedMax(),
    "normalize": tl.MaskedNormalize(),
    "normalize_per_episode": tl.MaskedNormalize(epsilon=0, per_episode=True),
}


def slow_mean(values, mask, per_episode):
    episodes = [
        [(float(x), float(m)) for step, m in zip(*row, strict=True) if m for x in np.ravel(step)]
        for row in zip(values, mask, strict=True)
    ]
    groups = [steps for steps in episodes if steps]
    if not per_episode:
        groups = [[step for steps in groups for step in steps]]
    return np.mean([sum(x * m for x, m in steps) / sum(m for _, m in steps) for steps in groups])


@pytest.fixture(scope="module", params=STATISTICS)
def with_gradient(request):
    """Maps (values, mask) to a statistic and its gradient."""

    def total(values, mask):
        outputs = STATISTICS[request.param]((values, mask))
        return jnp.sum(jnp.sin(outputs + 1)), outputs

    def compute(values, mask):
        gradient, outputs = jax.grad(total, has_aux=True)(values, mask)
        return outputs, gradient

    return jax.jit(compute)


@pytest.mark.parametrize("per_episode", [False, True])
@pytest.mark.parametrize(
    ("values", "mask"),
    [(VALUES, MASK != 0), (VALUES, WEIGHTS), (normal(3, 4, 2), MASK)],
    ids=["flags", "weights", "vectors"],
)
def test_statistics_agree_with_a_loop(values, mask, per_episode):
    mean = slow_mean(values, mask, per_episode)
    std = math.sqrt(slow_mean((values - mean) ** 2, mask, per_episode))
    normalized = (values - mean) / (std + 0.1)
    normalized[mask == 0] = 0
    statistics = tl.Branch(
        tl.MaskedMean(per_episode), tl.MaskedStd(per_episode), tl.MaskedNormalize(0.1, per_episode)
    )
    assert_close(jax.jit(statistics)((values, mask)), (mean, std, normalized))


@pytest.mark.parametrize("values", [VALUES - 10, np.arange(12, dtype=np.uint8).reshape(3, 4)])
def test_extremes_are_those_of_the_real_steps(values):
    extremes = jax.jit(tl.Branch(tl.MaskedMin(), tl.MaskedMax()))((values, MASK))
    assert_close(extremes, (values[MASK != 0].min(), values[MASK != 0].max()))


@pytest.mark.parametrize("garbage", [np.nan, np.inf, -1e30])
def test_padding_changes_no_value_or_gradient(with_gradient, garbage):
    outputs, gradient = with_gradient(np.where(MASK, VALUES, np.float32(garbage)), MASK)
    assert_close((outputs, gradient), with_gradient(VALUES, MASK))
    assert np.any(gradient)
    assert not np.any(np.asarray(gradient)[MASK == 0])


def test_nothing_but_padding_gives_zeros(with_gradient):
    outputs, gradient = with_gradient(np.full_like(VALUES, np.nan), np.zeros_like(MASK))
    assert not np.any(outputs)
    assert not np.any(gradient)


def test_equal_values_give_finite_results(with_gradient):
    outputs, gradient = with_gradient(np.ones_like(VALUES), MASK)
    assert np.isfinite(outputs).all()
    assert np.isfinite(gradient).all()


def test_inputs_are_not_modified():
    values, mask = VALUES.copy(), WEIGHTS.copy()
    tl.Branch(*STATISTICS.values(), tl.ClearPadding(2))((values, mask))
    assert_close((values, mask), (VALUES, WEIGHTS), tolerance=0)


def test_clear_padding_keeps_dtypes_and_the_mask():
    actions = np.arange(1, 13, dtype=np.int32).reshape(3, 4)
    cleared = tl.ClearPadding(3)((VALUES[..., None], actions, WEIGHTS))
    assert_close(cleared, ((VALUES * MASK)[..., None], actions * MASK, WEIGHTS))
    assert cleared[1].dtype == np.int32


@pytest.mark.parametrize(
    "mask", [MASK[..., None], MASK[:, :1], MASK[0]], ids=["extra_axis", "one_step", "no_batch"]
)
def test_a_mask_that_would_broadcast_is_refused(mask):
    with pytest.raises(UsageError, match="must begin with the shape of their mask"):
        tl.masked_mean(VALUES, mask)
