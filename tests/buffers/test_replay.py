"""The replay buffers against lists of episodes, in which every observation is a serial number."""

import collections
import functools
import itertools
from typing import NamedTuple

import jax
import numpy as np
import pytest

from trax_rl_ext.buffers import Ring, Segments, Tape
from trax_rl_ext.trajectory import Trajectory

GAMMA, N_ENVS, N_STEPS, N_SLOTS, N_EPOCHS = 0.5, 3, 4, 23, 20


class Step(NamedTuple):
    episode: list
    time: int
    observation: int
    successor: int
    terminated: bool
    truncated: bool


class World:
    """Episodes that terminate, are truncated or are abandoned, in epochs that may be padded."""

    def __init__(self, seed=0, ending_rate=0.12):
        self.random, self.ending_rate = np.random.default_rng(seed), ending_rate
        self.numbers = itertools.count(1)
        self.rows = [[] for _ in range(N_ENVS)]
        self.steps = {}

    def epoch(self):
        columns = collections.defaultdict(lambda: np.full((N_ENVS, N_STEPS), 77))
        mask = np.arange(N_STEPS) < self.random.choice([0, 2, N_STEPS, N_STEPS], (N_ENVS, 1))
        for env, t in np.argwhere(mask):
            step = self._step(self.rows[env], may_abandon=t == 0)
            for name in Step._fields[1:]:
                columns[name][env, t] = getattr(step, name)
        observations = np.int16(columns["observation"])
        return Trajectory(
            observations,
            -np.int32(observations),
            np.float32(observations),
            columns["terminated"] > 0,
            columns["truncated"] > 0,
            np.int16(columns["successor"]),
            mask,
            columns["time"] % 77 == 0,
            (),
            {},
        )

    def _step(self, episodes, may_abandon):
        last = episodes[-1][-1] if episodes else None
        is_abandoned = may_abandon and self.random.random() < 0.1
        if last is None or last.terminated or last.truncated or is_abandoned:
            episodes.append([])
        episode = episodes[-1]
        observation = episode[-1].successor if episode else next(self.numbers)
        endings = self.random.random(2) < self.ending_rate
        step = Step(episode, len(episode), observation, next(self.numbers), *endings)
        episode.append(step)
        self.steps[observation] = step
        return step

    def kept(self):
        """Returns the observations in the newest slots: each step's, and each episode's last."""
        rows = [
            [x for e in episodes for x in (*(s.observation for s in e), e[-1].successor)]
            for episodes in self.rows
        ]
        return [x for row in rows for x in row[-N_SLOTS:]]

    def piece_starts(self, length):
        return [x for x in self.kept() if x in self.steps and self.steps[x].time % length == 0]


def batches(buffer, plan):
    """Yields (the world, a batch) after each epoch, for long enough to go round twice."""
    world = World()
    add = jax.jit(lambda contents, new: buffer.add(contents, new, 0)[0])
    take = jax.jit(lambda contents: buffer.batches(contents, buffer.length).take(np.uint32(plan)))
    contents = jax.jit(buffer.init)(World().epoch())
    assert not np.any(take(contents)["mask"]), "an empty buffer gave a step"
    for _ in range(N_EPOCHS):
        contents = add(contents, world.epoch())
        stored = np.asarray(contents.slots.observations)
        assert stored.dtype == np.int16
        assert sorted(stored[stored > 0]) == sorted(world.kept()), "not each observation once"
        yield world, jax.device_get(take(contents))
    assert len(world.steps) > 1.5 * N_ENVS * N_SLOTS


def check_steps(world, batch, n_td_steps, to_the_rows_end):
    ahead = batch["_ahead"]["observations"]
    for row, t in np.argwhere(batch["mask"]):
        step = world.steps[batch["observations"][row, t]]
        n_left = batch["mask"].shape[1] - t if to_the_rows_end else n_td_steps
        counted = step.episode[step.time :][: min(n_td_steps, n_left)]
        expected = {
            "next_observations": step.successor,
            "raw_actions": -step.observation,
            "rewards": step.observation,
            "terminated": step.terminated,
            "truncated": step.truncated,
            "dones": step.terminated or step.truncated,
            "n_step_rewards": sum(GAMMA**i * s.observation for i, s in enumerate(counted)),
            "discounts": 0 if counted[-1].terminated else GAMMA ** len(counted),
        }
        assert {name: batch[name][row, t] for name in expected} == pytest.approx(expected)
        if not counted[-1].terminated:
            assert ahead[row, batch["_ahead_times"][row, t]] == counted[-1].successor


def check_each_is_drawn_once(firsts, expected):
    """The plan counts up from 0, so it goes through all pieces, and then through them again."""
    assert sorted(firsts[: len(expected)]) == sorted(expected)
    assert firsts[len(expected)] == firsts[0]


@pytest.mark.parametrize("n_td_steps", [1, 3])
def test_the_ring_gives_each_kept_step_its_rewards_and_true_successor(n_td_steps):
    for world, batch in batches(Ring(N_SLOTS, GAMMA, n_td_steps), range(N_ENVS * N_SLOTS)):
        assert batch["mask"].tolist() == [[1]] * N_ENVS * N_SLOTS
        check_each_is_drawn_once(batch["observations"][:, 0], world.piece_starts(1))
        check_steps(world, batch, n_td_steps, to_the_rows_end=False)
        assert not batch["_ahead"]["starts"].any(), "a successor is never an episode's first step"


def test_segments_split_episodes_and_pad_the_last_piece():
    for world, batch in batches(Segments(N_SLOTS, GAMMA, 2, length=3), range(N_ENVS * N_SLOTS)):
        check_each_is_drawn_once(batch["observations"][:, 0], world.piece_starts(3))
        check_steps(world, batch, 2, to_the_rows_end=True)
        assert "_memory" not in batch | batch["_ahead"]  # Each segment starts from a blank one.
        for observations, mask in zip(batch["observations"], batch["mask"], strict=True):
            first = world.steps[observations[0]]
            piece = [step.observation for step in first.episode[first.time :][:3]]
            assert mask.tolist() == [1] * len(piece) + [0] * (3 - len(piece))
            assert observations[: len(piece)].tolist() == piece


@pytest.mark.parametrize("size", [4, 20], ids=["cutting_long_episodes", "whole_episodes"])
def test_the_tape_is_episodes_end_to_end_with_a_last_observation_only_where_it_counts(size):
    plan = np.random.default_rng(1).integers(2**32, size=size)
    n_episodes = 0
    for world, batch in batches(Tape(N_SLOTS, GAMMA, 2, length=size), plan):
        check_steps(world, batch, 2, to_the_rows_end=True)
        (history,), (starts,) = batch["_ahead"]["observations"], batch["_ahead"]["starts"]
        expected, mask = [], []
        for time in np.flatnonzero(starts):
            assert time == len(expected)
            assert history[time] in world.piece_starts(size)
            first = world.steps[history[time]]
            piece = first.episode[first.time :][:size]
            last = [] if piece[-1].terminated else [piece[-1].successor]
            expected += [step.observation for step in piece] + last
            mask += [1] * len(piece) + [0] * len(last)
            n_episodes += 1
        assert history.tolist() == expected[: size + 1]
        assert batch["observations"].tolist() == [expected[:size]]
        assert batch["starts"].tolist() == [starts[:size].tolist()]
        assert batch["mask"].tolist() == [mask[:size]]
    assert n_episodes > N_EPOCHS


@pytest.mark.parametrize(
    ("make", "n_pieces"), [(Ring, 12), (Tape, 12), (functools.partial(Segments, length=4), 3)]
)
def test_a_longer_plan_begins_with_the_shorter(make, n_pieces):
    samples = make(N_SLOTS, GAMMA).batches(None, batch_size=12)
    short, long = (np.asarray(samples.plan(jax.random.PRNGKey(0), n)) for n in (2, 5))
    assert long.shape == (5, n_pieces)
    assert np.array_equal(short, long[:2])
    assert len(np.unique(long)) == long.size
