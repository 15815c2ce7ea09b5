"""Prioritised and relabelled batches, by their frequencies and against lists of episodes."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_rl_ext.buffers import Hindsight, Prioritization, Relabeling, Ring, priorities
from trax_rl_ext.trajectory import Trajectory

KEY, GAMMA = jax.random.PRNGKey(0), 0.9
# Each number is an achieved goal, and names its step. The last episode of a row is under way.
ROWS = [[[10, 11, 12, 13], [20, 21, 22], [30, 31]], [[40, 41], [50, 51, 52, 53, 54], [60, 61]]]
TERMINATING = {12, 40}


def epoch(rows=ROWS):
    """Every step aims at 99, and a terminating one pays as if it had met that."""

    def column(of_step):
        return jnp.array(
            [[of_step(e, t, e is row[-1]) for e in row for t in range(len(e) - 1)] for row in rows]
        )

    def observations(offset):
        goals = column(lambda e, t, _: e[t + offset])
        return {"achieved_goal": goals, "desired_goal": jnp.full_like(goals, 99)}

    terminated = column(lambda e, t, _: e[t] in TERMINATING)
    is_last = column(lambda e, t, goes_on: t == len(e) - 2 and not goes_on)
    starts = column(lambda e, t, _: t == 0)
    return Trajectory(
        observations(0),
        jnp.zeros(starts.shape),
        terminated - 1.0,
        terminated,
        is_last & ~terminated,
        observations(1),
        np.ones_like(starts),
        starts,
        (),
        {},
    )


def filled(ring, *epochs):
    contents = ring.init(epoch())
    for new in epochs or [epoch()]:
        contents, _ = jax.jit(ring.add)(contents, new, 0)
    return contents


def drawn(ring, contents, n=20_000):
    def draw(contents):
        batches = ring.batches(contents, n)
        return batches.take(batches.plan(KEY, 1)[0])

    return jax.tree.map(lambda x: np.asarray(x)[:, 0], jax.jit(draw)(contents))


def frequencies(values):
    return {k: n / len(values) for k, n in collections.Counter(values.tolist()).items()}


def test_a_sum_tree_draws_in_proportion_and_never_an_empty_slot():
    shares = np.zeros(1500, np.float32)
    shares[[0, 31, 32, 1023, 1499]] = [1, 2, 3e-7, 3, 4]
    draws = np.asarray(priorities.draw(priorities.sum_tree(jnp.array(shares)), KEY, 20_000))
    assert frequencies(draws) == pytest.approx({0: 0.1, 31: 0.2, 1023: 0.3, 1499: 0.4}, abs=0.01)


def test_steps_are_drawn_by_priority_and_weighted_against_it():
    ring = Ring(16, GAMMA, prioritization=Prioritization(0.5, 0.4, 24, epsilon=1))
    contents = filled(ring)
    batch = drawn(ring, contents)
    names = batch["observations"]["achieved_goal"]
    steps = [x for row in ROWS for episode in row for x in episode[:-1]]
    assert frequencies(names) == pytest.approx(dict.fromkeys(steps, 1 / 12), abs=0.01)

    slots = np.array([[batch["slots"][names == x][0]] for x in (11, 52, 11)])
    contents = ring.with_priorities(contents, slots, np.array([[3.0], [8.0], [0.0]]))
    batch, shares = drawn(ring, contents), dict.fromkeys(steps, 1) | {11: 2, 52: 3}
    names = batch["observations"]["achieved_goal"]
    assert frequencies(names) == pytest.approx({k: x / 15 for k, x in shares.items()}, abs=0.01)
    beta = 0.4 + 0.6 * 12 / 24
    np.testing.assert_allclose(
        batch["importance_weights"], [shares[x] ** -beta for x in names], 1e-5
    )


def test_new_steps_get_the_greatest_priority_and_overwritten_ones_lose_theirs():
    ring = Ring(14, GAMMA, prioritization=Prioritization(1.0, epsilon=1))
    contents = ring.with_priorities(filled(ring), np.array([[0]]), np.array([[4.0]]))
    later = [[[x + 100 for x in episode] for episode in row] for row in ROWS]
    contents, _ = ring.add(contents, epoch(later), 1)
    is_new = np.asarray(contents.slots.observations["achieved_goal"]) > 100
    assert is_new[0, 0]
    expected = np.where(is_new, 5, 1) * np.asarray(contents.slots.is_step)
    np.testing.assert_array_equal(contents.priorities.shares, expected)


def outcome(achieved, desired):
    return (achieved == desired) - 1.0, achieved == desired


@pytest.mark.parametrize("prioritization", [None, Prioritization()])
@pytest.mark.parametrize("strategy", ["future", "final"])
def test_goals_come_from_the_rest_of_a_finished_episode(strategy, prioritization):
    relabel = Relabeling(Hindsight(3, strategy), outcome, 4, GAMMA)
    ring = Ring(16, GAMMA, relabel=relabel, prioritization=prioritization)
    batch = drawn(ring, filled(ring), 40_000)
    names, goals = (batch["observations"][key] for key in ("achieved_goal", "desired_goal"))
    for row in ROWS:
        for episode in row:
            for time, name in enumerate(episode[:-1]):
                later = episode[time + 1 :] if strategy == "future" else episode[-1:]
                expected = {99: 0.25} | dict.fromkeys(later, 0.75 / len(later))
                expected = {99: 1} if episode is row[-1] else expected
                assert frequencies(goals[names == name]) == pytest.approx(expected, abs=0.03)

    np.testing.assert_array_equal(batch["next_observations"]["desired_goal"], goals)
    np.testing.assert_equal(batch["_ahead"]["observations"], batch["next_observations"])
    is_met = np.where(goals == 99, np.isin(names, list(TERMINATING)), goals == names + 1)
    np.testing.assert_array_equal(batch["terminated"], is_met)
    np.testing.assert_array_equal(batch["n_step_rewards"], is_met - 1.0)
    np.testing.assert_allclose(batch["discounts"], GAMMA * ~is_met)


def test_without_a_rule_for_ends_a_success_ends_nothing_under_another_goal():
    relabel = Relabeling(Hindsight(), lambda *goals: (outcome(*goals)[0], None), 4, GAMMA)
    ring, new = Ring(16, GAMMA, relabel=relabel), epoch()
    new = new._replace(rewards=new.rewards.at[1, 0].set(-1))  # That end was a failure.
    batch = drawn(ring, filled(ring, new))
    names, goals = (batch["observations"][key] for key in ("achieved_goal", "desired_goal"))
    np.testing.assert_array_equal(
        batch["terminated"], (names == 40) | (names == 12) & (goals == 99)
    )
