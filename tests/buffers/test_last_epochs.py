import jax
import numpy as np

from trax_rl_ext.buffers import LastEpochs
from trax_rl_ext.trajectory import Trajectory


def epoch_of(number):
    numbers = np.full((2, 4), number, np.float32)
    pixels = np.full((2, 4, 3), number, np.uint8)
    no = np.zeros((2, 4), bool)
    return Trajectory(pixels, numbers, numbers, no, no, pixels, ~no, no, numbers, {"gru": numbers})


def test_the_last_epochs_are_kept_and_unfilled_rows_are_padding():
    buffer = LastEpochs(3)
    add = jax.jit(buffer.add)
    contents = buffer.init(epoch_of(99))
    for epoch in range(8):
        contents, rows = jax.device_get(add(contents, epoch_of(epoch + 1), epoch))
        kept = range(max(1, epoch - 1), epoch + 2)
        assert rows.mask.shape == (6, 4)
        assert sorted(rows.rewards[rows.mask]) == np.repeat(kept, 8).tolist()
        np.testing.assert_array_equal(rows.memory["gru"], rows.rewards)
        np.testing.assert_array_equal(rows.observations[..., 2], rows.rewards)
        assert rows.observations.dtype == np.uint8


def test_a_buffer_of_one_epoch_stores_nothing():
    buffer, new = LastEpochs(1), epoch_of(1)
    contents, rows = buffer.add(buffer.init(new), new, 5)
    assert rows is new
    assert jax.tree.leaves(contents) == []


def test_a_trajectory_tells_where_episodes_start_and_end():
    terminated, truncated, starts = np.array([[0, 1, 0, 1], [0, 0, 1, 1], [1, 0, 1, 1]], bool)
    rows = epoch_of(1)._replace(terminated=terminated, truncated=truncated, starts=starts)
    assert rows.dones.tolist() == [False, True, True, True]
    assert rows.steps.starts is starts
    assert rows.steps.mask is rows.mask
