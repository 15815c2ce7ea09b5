import jax
import numpy as np
import pytest

from tests.layers.samples import KEY, OTHER_KEY, assert_close
from trax_rl_ext.buffers.slices import Slices, cut_into_windows, join_windows

NUMBERS = np.arange(1, 22).reshape(3, 7)
ROWS = {"numbers": NUMBERS, "vectors": np.stack([NUMBERS, -NUMBERS], axis=-1)}
MASK = np.arange(7) < np.array([[7], [0], [4]])


def slow_windows(array, length, margin):
    windows = []
    for row in array:
        for start in range(0, len(row), length):
            steps = range(start, start + length + margin)
            windows.append([row[t] if t < len(row) else 0 * row[0] for t in steps])
    return np.array(windows)


def batches(length, batch_size, n_batches, mask=MASK, key=KEY):
    @jax.jit
    def draw(mask):
        slices = Slices(ROWS | {"mask": mask}, length, batch_size)
        return jax.lax.map(slices.take, slices.plan(key, n_batches))

    return jax.device_get(draw(mask))


@pytest.mark.parametrize(("length", "margin"), [(1, 0), (3, 0), (3, 2), (2, 5), (7, 1), (9, 1)])
def test_windows_agree_with_a_loop_and_can_be_joined(length, margin):
    windows = jax.jit(lambda rows: cut_into_windows(rows, length, margin))(ROWS)
    assert_close(windows, {name: slow_windows(x, length, margin) for name, x in ROWS.items()})
    assert_close(join_windows(jax.device_get(windows), length, NUMBERS.shape), ROWS)


def test_each_pass_draws_every_real_slice_once_and_no_padding():
    # There are five real slices, so passes end in the middle of batches.
    drawn = batches(length=3, batch_size=2, n_batches=10)
    assert drawn["numbers"].shape == (10, 2, 3)
    passes = drawn["numbers"][..., 0].reshape(4, 5)
    assert np.sort(passes).tolist() == [[1, 4, 7, 15, 18]] * 4
    assert len(np.unique(passes, axis=0)) > 1


def test_the_columns_of_a_batch_belong_together():
    drawn = batches(length=3, batch_size=5, n_batches=1)
    np.testing.assert_array_equal(drawn["vectors"][..., 1], -drawn["numbers"])
    np.testing.assert_array_equal(np.sort(drawn["numbers"][drawn["mask"]]), NUMBERS[MASK])


def test_the_key_decides_the_order():
    first, second = (batches(1, 11, 1, key=key)["numbers"] for key in (KEY, OTHER_KEY))
    assert (first != second).any()


def test_without_a_batch_size_every_batch_is_everything():
    drawn = batches(length=3, batch_size=None, n_batches=2)
    assert_close(drawn["numbers"], np.stack([slow_windows(NUMBERS, 3, 0)] * 2))


def test_a_slice_is_no_longer_than_a_row():
    assert batches(length=100, batch_size=4, n_batches=1)["numbers"].shape == (1, 4, 7)


def test_nothing_but_padding_gives_batches_of_padding():
    drawn = batches(length=3, batch_size=2, n_batches=2, mask=np.zeros_like(MASK))
    assert drawn["mask"].shape == (2, 2, 3)
    assert not drawn["mask"].any()
