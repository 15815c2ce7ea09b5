"""Each twin against the environment that POPGym ships."""

import sys

import jax
import numpy as np
import pytest
from scipy import stats

from tests.layers.samples import KEY
from trax_rl_ext import envs
from trax_rl_ext.envs import RLTask, popgym
from trax_rl_ext.envs.twins import TWINS
from trax_rl_ext.errors import UsageError

IDS = [name for name in TWINS if name.startswith("popgym-")]


def is_cart(twin):
    return isinstance(twin, envs.PositionOnlyCartPole)


def choose(original, random):
    """Mostly plays well, since a right answer or a long episode is rare by chance."""
    if random.random() < 0.3:
        return original.action_space.sample()
    if hasattr(original, "counts"):
        return original.counts[original.query]
    return int(original.state @ [0.1, 0.5, 10, 2] > 0) if hasattr(original, "state") else 0


def compare(original, twin, monkeypatch):
    """Plays an episode in both. The twin draws the cards which the original has just shown."""

    def draw(left, key):
        kind = key[0]
        return left - jax.nn.one_hot(kind, len(left), dtype=left.dtype), kind

    def as_key(observation):
        return np.int32(np.ravel(observation)).reshape(*np.shape(observation), 1)

    monkeypatch.setattr(popgym, "_draw", draw)
    monkeypatch.setattr(jax.random, "split", lambda key: key)
    random, step = np.random.default_rng(0), jax.jit(twin.step)
    observation, _ = original.reset(seed=0)
    original.action_space.seed(0)
    if is_cart(twin):
        state, shown = np.float32(original.state), np.float32(original.state)[::2]
    else:
        state, shown = jax.jit(twin.reset)(as_key(observation))
    rewards, is_over = [], False
    while not is_over:
        np.testing.assert_allclose(shown, observation, atol=1e-5)
        action = choose(original, random)
        state = np.float32(original.state) if is_cart(twin) else state
        observation, reward, terminated, truncated, _ = original.step(action)
        state, shown, twins_reward, twin_ended = step(state, action, as_key(observation))
        assert (float(twins_reward), bool(twin_ended)) == (pytest.approx(reward), terminated)
        rewards.append(reward)
        is_over = terminated or truncated
    assert len(rewards) == twin.max_steps or (is_cart(twin) and terminated)
    assert is_cart(twin) or min(rewards) < 0 < max(rewards)


@pytest.mark.parametrize("env_id", IDS)
def test_a_twin_has_its_originals_spaces_limit_rewards_and_ending(env_id, monkeypatch):
    task = RLTask(env_id)
    twin = task.jax_env
    assert (twin.observation_space, twin.action_space) == (
        task.observation_space,
        task.action_space,
    )
    assert twin.max_steps == task.max_steps
    compare(task.make_env().unwrapped, twin, monkeypatch)


def test_a_twin_takes_its_originals_arguments(monkeypatch):
    from popgym.envs import RepeatPrevious

    compare(RepeatPrevious(num_decks=2, k=10), envs.RepeatPrevious(num_decks=2, k=10), monkeypatch)


def test_the_cart_starts_as_cartpole_does_and_shows_its_position_and_angle():
    state, shown = envs.PositionOnlyCartPole().reset(KEY)
    assert np.array_equal(state, envs.CartPole().reset(KEY)[0])
    assert shown.tolist() == [state[0], state[2]]


@pytest.mark.parametrize("twin", [envs.RepeatFirst(), envs.CountRecall(n_kinds=4)])
def test_cards_come_as_from_a_shuffled_deck(twin):
    def deal(key):
        keys = jax.random.split(key, 52)
        state, first = twin.reset(keys[0])
        _, rest = jax.lax.scan(lambda state, key: twin.step(state, 0, key)[:2], state, keys[1:])
        return jax.numpy.concatenate([first[None], rest]).reshape(52, -1)

    cards = np.asarray(jax.jit(jax.vmap(deal))(jax.random.split(KEY, 2000)))
    assert np.all(np.sort(cards, axis=1) == np.repeat(range(4), 13)[:, None])
    for time in (0, 20, 50):
        assert stats.chisquare(np.bincount(cards[:, time, 0])).pvalue > 1e-3
    assert np.mean(cards[:, 1:] == cards[:, :-1]) == pytest.approx(12 / 51, abs=0.005)
    if cards.shape[-1] == 2:
        assert np.mean(cards[..., 0] == cards[..., 1]) == pytest.approx(1 / 4, abs=0.005)


def test_a_missing_package_and_an_impossible_k_are_named(monkeypatch):
    with pytest.raises(UsageError, match="must be below the 52 cards"):
        envs.RepeatPrevious(k=52)
    monkeypatch.setitem(sys.modules, "popgym", None)
    with pytest.raises(UsageError, match="Run: pip install popgym"):
        RLTask(IDS[0])
