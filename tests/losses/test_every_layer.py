"""What holds for all losses and metrics."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.layers.samples import assert_close
from tests.losses.catalog import BATCH, CATALOG, MASK
from trax_rl_ext import losses
from trax_rl_ext.errors import UsageError

for_each_layer = pytest.mark.parametrize("name", CATALOG)


@functools.cache
def compiled(name):
    """Maps a batch to the layer's output and its gradient with respect to all but the mask."""
    entry = CATALOG[name]

    def total(fields, mask):
        outputs = entry.layer(entry.inputs(fields | {"mask": mask}))
        return jnp.sum(jnp.sin(outputs + 1)), outputs

    return jax.jit(lambda batch: jax.grad(total, has_aux=True)(batch, batch["mask"])[::-1])


def is_finite(tree):
    return all(np.isfinite(array).all() for array in jax.tree.leaves(tree))


def test_the_catalog_lists_every_layer_that_takes_a_mask():
    without_mask = {"PPOObjective", "ProbsRatio"}
    without_mask |= {"Aggregate", "Reduction", "Thresholds", "AWR_STACK", "ON_POLICY_STACK"}
    without_mask |= {x for x in losses.__all__ if x[0].islower() or x.endswith("Error")}
    assert {name.partition("-")[0] for name in CATALOG} == set(losses.__all__) - without_mask


@for_each_layer
def test_value_agrees_with_a_slow_version(name):
    outputs = np.asarray(compiled(name)(BATCH)[0])
    assert_close(outputs[MASK != 0] if outputs.ndim else outputs, CATALOG[name].expected())


@for_each_layer
def test_padding_changes_no_value_or_gradient(name):
    clean = compiled(name)(BATCH)
    for garbage in (np.nan, np.inf, -1e30, 7):
        dirty = {field: array.copy() for field, array in BATCH.items()}
        for field in dirty.keys() - {"mask"}:
            dirty[field][MASK == 0] = garbage
        assert_close(compiled(name)(dirty), clean, tolerance=0)
    assert not any(np.asarray(gradient)[MASK == 0].any() for gradient in clean[1].values())


@for_each_layer
def test_a_batch_of_one_step_gives_finite_results(name):
    assert is_finite(compiled(name)({field: array[:1, :1] for field, array in BATCH.items()}))


@for_each_layer
@pytest.mark.parametrize("value", [0, 0.7])
def test_constant_advantages_give_finite_results(name, value):
    constant = np.full_like(MASK, value)
    batch = BATCH | {"advantages": constant, "values": constant, "returns": 2 * constant}
    assert is_finite(compiled(name)(batch))


@for_each_layer
def test_nothing_but_padding_gives_zero_and_no_gradient(name):
    batch = {field: np.full_like(array, np.nan) for field, array in BATCH.items()}
    outputs, gradients = compiled(name)(batch | {"mask": np.zeros_like(MASK)})
    assert is_finite(outputs) if outputs.ndim else outputs == 0
    assert not any(map(np.any, jax.device_get(gradients).values()))


@for_each_layer
def test_a_stray_last_axis_is_refused_instead_of_broadcast(name):
    entry = CATALOG[name]
    # With B = T = 1 every shape fits every other, so only a real check can object.
    inputs = entry.inputs({field: array[:1, :1] for field, array in BATCH.items()})
    for i, array in enumerate(inputs):
        if array.ndim == 2:
            stray = (*inputs[:i], array[..., None], *inputs[i + 1 :])
            with jax.numpy_rank_promotion("allow"), pytest.raises(UsageError):
                jax.eval_shape(entry.layer, stray)
