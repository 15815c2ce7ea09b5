"""Twins of four POPGym tasks, which need memory (Morad et al. 2023). The best return is 1.

Cards are drawn one at a time from those that are left, which deals as a shuffled deck does and
needs no sorting.
"""

from typing import Literal

import gin
import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete, MultiDiscrete

from trax_rl_ext.checks import Size, checked
from trax_rl_ext.envs.classic_control import CartPole, symmetric_box
from trax_rl_ext.errors import UsageError
from trax_rl_ext.shapes import Array
from trax_rl_ext.spaces import Space

_DECK_SIZE, _N_SUITS = 52, 4
_State = tuple[Array, Array]
"""How many cards of each kind are left, and what the task remembers."""


def _new_decks(num_decks: int, n_kinds: int) -> Array:
    return jnp.full(n_kinds, _DECK_SIZE * num_decks // n_kinds, jnp.int32)


def _draw(left: Array, key: Array) -> tuple[Array, Array]:
    """Returns the cards that are left after drawing one, and the kind of that one."""
    kind = jnp.sum(left.cumsum() <= jax.random.randint(key, (), 0, left.sum()))
    return left - jax.nn.one_hot(kind, len(left), dtype=left.dtype), kind


def _score(is_right: Array, n_answers: int) -> Array:
    return jnp.where(is_right, 1, -1) / n_answers


@gin.configurable
class RepeatFirst:
    """Shows the suit of one card after another. Every answer must be the first card's suit."""

    observation_space: Space = Discrete(_N_SUITS)
    action_space: Space = Discrete(_N_SUITS)

    @checked
    def __init__(self, num_decks: Size = 1) -> None:
        self._num_decks = num_decks
        self._n_answers = _DECK_SIZE * num_decks - 1
        self.max_steps: int | None = self._n_answers

    def reset(self, key: Array) -> tuple[_State, Array]:
        left, first = _draw(_new_decks(self._num_decks, _N_SUITS), key)
        return (left, first), first

    def step(self, state: _State, action: Array, key: Array) -> tuple[_State, Array, Array, Array]:
        (left, suit), first = _draw(state[0], key), state[1]
        return (left, first), suit, _score(action == first, self._n_answers), ~left.any()


@gin.configurable
class RepeatPrevious:
    """Shows one suit after another. The answer is the k-th most recent, counting the one in view.

    Until k have been shown, no answer is scored.
    """

    observation_space: Space = Discrete(_N_SUITS)
    action_space: Space = Discrete(_N_SUITS)

    @checked
    def __init__(self, num_decks: Size = 1, k: Size = 4) -> None:
        n_cards = _DECK_SIZE * num_decks
        if k >= n_cards:
            raise UsageError(f"RepeatPrevious.k is {k}, but must be below the {n_cards} cards.")
        self._num_decks, self._k = num_decks, k
        self._n_answers = n_cards - k
        self.max_steps: int | None = n_cards - 1

    def reset(self, key: Array) -> tuple[_State, Array]:
        return self._show_next((_new_decks(self._num_decks, _N_SUITS), jnp.full(self._k, -1)), key)

    def step(self, state: _State, action: Array, key: Array) -> tuple[_State, Array, Array, Array]:
        answer = state[1][0]
        reward = jnp.where(answer < 0, 0, _score(action == answer, self._n_answers))
        state, suit = self._show_next(state, key)
        return state, suit, reward, ~state[0].any()

    def _show_next(self, state: _State, key: Array) -> tuple[_State, Array]:
        left, suit = _draw(state[0], key)
        return (left, jnp.append(state[1][1:], suit)), suit


@gin.configurable
class CountRecall:
    """Shows (a card's kind, a queried kind), each from decks of its own.

    The answer is how often the queried kind has been dealt, counting the card in view. The kinds
    are the 2 colours, the 4 suits or the 13 ranks.
    """

    @checked
    def __init__(self, num_decks: Size = 1, n_kinds: Literal[2, 4, 13] = 2) -> None:
        self._num_decks, self._n_kinds = num_decks, n_kinds
        self._n_per_kind = _DECK_SIZE * num_decks // n_kinds
        self._n_answers = _DECK_SIZE * num_decks - 1
        self.observation_space: Space = MultiDiscrete([n_kinds, n_kinds])
        self.action_space: Space = Discrete(self._n_per_kind + 1)
        self.max_steps: int | None = self._n_answers

    def reset(self, key: Array) -> tuple[_State, Array]:
        return self._show_next(jnp.stack([_new_decks(self._num_decks, self._n_kinds)] * 2), key)

    def step(self, state: _State, action: Array, key: Array) -> tuple[_State, Array, Array, Array]:
        left, query = state
        reward = _score(action == self._n_per_kind - left[0, query], self._n_answers)
        state, shown = self._show_next(left, key)
        return state, shown, reward, ~state[0].any()

    def _show_next(self, left: Array, key: Array) -> tuple[_State, Array]:
        left, shown = jax.vmap(_draw)(left, jax.random.split(key))
        return (left, shown[1]), shown


@gin.configurable
class PositionOnlyCartPole(CartPole):
    """`CartPole` that shows only x and θ, and pays 1 / `max_episode_length` for each step."""

    observation_space = symmetric_box(2 * CartPole._MAX_X, 2 * CartPole._MAX_ANGLE)

    @checked
    def __init__(self, max_episode_length: Size = 200) -> None:
        self.max_steps = max_episode_length
        self._reward = 1 / max_episode_length

    def reset(self, key: Array) -> tuple[Array, Array]:
        state, _ = super().reset(key)
        return state, state[::2]

    def step(self, state: Array, action: Array, key: Array) -> tuple[Array, Array, Array, Array]:
        state, _, reward, has_fallen = super().step(state, action, key)
        return state, state[::2], self._reward * reward, has_fallen
