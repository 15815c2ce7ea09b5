"""Random ends of episodes and random padding, through estimators and buffers, against loops."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.buffers import test_replay as lists
from trax_rl_ext import advantages
from trax_rl_ext.buffers import Ring, Segments, Slices, Tape
from trax_rl_ext.core import Targets
from trax_rl_ext.trajectory import Trajectory

SHAPE, GAMMA, LAMBDA, N_AHEAD = (2, 6), 0.9, 0.7, 2


@st.composite
def rows(draw):
    """An observation is its own value. Padding is NaN."""
    numbers = arrays(np.float32, SHAPE, elements=st.integers(-9, 9), fill=st.nothing())
    flags = arrays(bool, SHAPE, elements=st.sampled_from([False, False, True]), fill=st.nothing())
    mask = np.arange(SHAPE[1]) < draw(arrays(int, (SHAPE[0], 1), elements=st.integers(0, SHAPE[1])))
    values, lasts, rewards = (np.where(mask, draw(numbers), np.nan) for _ in range(3))
    terminated, truncated = draw(flags), draw(flags)
    goes_on = np.pad(mask[:, 1:], ((0, 0), (0, 1))) & ~terminated & ~truncated
    successors = np.where(goes_on, np.roll(values, -1, axis=1), lasts)
    return Trajectory(
        values, values, rewards, terminated, truncated, successors, mask, mask, (), {}
    )


def slow_target(steps, row, time, n_ahead, lambda_):
    """Returns the λ-return of at most `n_ahead` steps."""
    reward, successor = steps.rewards[row, time], steps.next_observations[row, time]
    if steps.terminated[row, time]:
        return reward
    if n_ahead == 1 or steps.truncated[row, time] or not steps.mask[row, time + 1 :].any():
        return reward + GAMMA * successor
    later = slow_target(steps, row, time + 1, n_ahead - 1, lambda_)
    return reward + GAMMA * (lambda_ * later + (1 - lambda_) * successor)


class ObservationsAsValues:
    def value_rows(self, variables, steps, is_cut, key):
        return steps.observations, steps.next_observations

    def old_fields(self, variables, steps, values):
        return {}


@functools.partial(jax.jit, static_argnums=(1, 2))
def estimated(steps, estimator, margin):
    targets = Targets(ObservationsAsValues(), GAMMA, lambda **_: estimator, margin=margin)
    return targets.estimate(None, steps.cleared())[0].extras["advantages"]


@pytest.mark.parametrize(
    ("estimator", "margin", "n_ahead", "lambda_"),
    [
        (advantages.monte_carlo(GAMMA, 1), 1, np.inf, 1),
        (advantages.gae(GAMMA, 1, LAMBDA), 1, np.inf, LAMBDA),
        (advantages.td_k(GAMMA, N_AHEAD), N_AHEAD, N_AHEAD, 1),
    ],
    ids=["monte_carlo", "gae", "td_k"],
)
@given(steps=rows())
def test_an_estimator_agrees_with_a_recursion(estimator, margin, n_ahead, lambda_, steps):
    ours = np.asarray(estimated(steps, estimator, margin))
    assert np.isfinite(ours).all()
    for at in map(tuple, np.argwhere(steps.mask)):
        expected = slow_target(steps, *at, n_ahead, lambda_) - steps.observations[at]
        assert ours[at] == pytest.approx(expected, abs=1e-4)


@jax.jit
def slices_in_turn(mask, key):
    numbers = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    slices = Slices({"mask": mask, "numbers": numbers}, length=4, batch_size=1)
    return jax.vmap(slices.take)(slices.plan(key, 4))


@given(rows(), st.integers(0, 99))
def test_a_pass_over_slices_has_each_real_step_once(steps, seed):
    n_slices = sum(-(-length // 4) for length in steps.mask.sum(axis=1))
    drawn = jax.device_get(slices_in_turn(steps.mask, np.uint32([0, seed])))
    numbers = drawn["numbers"][:n_slices][drawn["mask"][:n_slices]]
    assert sorted(numbers) == np.flatnonzero(steps.mask).tolist()


@functools.partial(jax.jit, static_argnums=0)
def add_and_draw(buffer, contents, new, plan):
    contents, _ = buffer.add(contents, new, 0)
    return contents, buffer.batches(contents, buffer.length).take(plan)


@pytest.mark.parametrize(("kind", "length"), [(Ring, 1), (Segments, 3), (Tape, 8)])
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32), ending_rate=st.sampled_from([0, 0.05, 0.3, 1]))
def test_a_replay_buffer_agrees_with_lists_of_episodes(kind, length, seed, ending_rate):
    buffer, world = (
        kind(lists.N_SLOTS, lists.GAMMA, N_AHEAD, length),
        lists.World(seed, ending_rate),
    )
    contents = buffer.init(lists.World().epoch())
    for _ in range(12):
        plan = world.random.integers(2**32, size=8, dtype=np.uint32)
        contents, batch = jax.device_get(add_and_draw(buffer, contents, world.epoch(), plan))
        lists.check_steps(world, batch, N_AHEAD, to_the_rows_end=kind is not Ring)
        assert set(batch["observations"][batch["mask"] > 0]) <= set(world.kept())
        assert batch["mask"].any() == bool(world.piece_starts(length))
