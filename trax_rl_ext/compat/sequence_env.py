"""Trax's `SequenceDataEnv`: pairs of sequences as a task, in the old Gym's interface."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gin
import numpy as np
from gymnasium.spaces import Discrete

from trax_rl_ext.checks import Size, checked


@gin.configurable
class copy_stream(Iterator[list[np.ndarray]]):
    """Examples of `n` random sequences of tokens from `low` to below `high`, each given twice."""

    @checked
    def __init__(self, length: Size, low: int = 2, high: int = 15, n: Size = 1) -> None:
        self.length, self.n_pairs, self._limits = length, n, (low, high)
        self._random = np.random.default_rng()

    def __next__(self) -> list[np.ndarray]:
        return self.draw(self._random)

    def draw(self, random: np.random.Generator) -> list[np.ndarray]:
        """Returns an example, from the caller's random numbers."""
        inputs = random.integers(*self._limits, (self.n_pairs, self.length), np.int32)
        return list(np.repeat(inputs, 2, axis=0))


@gin.configurable
class SequenceDataEnv:
    """Shows an input token by token, and then takes the answer's tokens as actions until `eos_id`.

    While it shows an input, an action mask leaves no choice, so those steps teach a policy nothing.

    Args:
        data_stream: yields examples, in which inputs and their targets alternate.
        vocab_size: the number of tokens.
        metric: from (answer, target) to the reward. By default, the share of the target matched.
        eos_id: the token that ends an answer, and is shown at the start of one.
        max_length: an answer is ended once it has more tokens.
    """

    @checked
    def __init__(
        self,
        data_stream: Iterator[Sequence[Any]],
        vocab_size: Size,
        metric: Callable[[Sequence[int], Any], float] | None = None,
        eos_id: int = 1,
        max_length: Size = 1000,
    ) -> None:
        self.observation_space = self.action_space = Discrete(vocab_size)
        self._stream, self._metric = data_stream, metric or _share_matched
        self._eos, self._max_length = eos_id, max_length
        self._example: Sequence[Any] = ()
        self._index, self._actions = 0, list[int]()
        self._random = np.random.default_rng()
        if isinstance(data_stream, copy_stream):  # Knowing this saves most of the padding.
            self._max_episode_steps = data_stream.n_pairs * (data_stream.length + max_length + 1)

    def __deepcopy__(self, memo: Any) -> "SequenceDataEnv":
        """Copies share the stream, since a generator has none."""
        return copy.copy(self)

    def seed(self, seed: int) -> None:
        """Makes the examples of a `copy_stream` repeatable."""
        self._random = np.random.default_rng(seed)

    def reset(self) -> np.ndarray:
        """Begins the next example."""
        stream = self._stream
        self._example = (
            stream.draw(self._random) if isinstance(stream, copy_stream) else next(stream)
        )
        self._index, self._actions = 0, []
        return self._observation()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, dict[str, int]]:
        """Returns (observation, reward, done, info)."""
        is_answer, is_end, reward = self._is_answering, False, 0.0
        if not self._is_done:
            sequence = self._example[self._index]
            self._actions.append(int(action))
            if is_answer:
                is_end = action == self._eos or len(self._actions) > self._max_length
                reward = self._metric(self._actions[:-1], sequence) if is_end else 0.0
            else:
                is_end = len(self._actions) >= len(sequence)
        if is_end:
            self._index, self._actions = self._index + 1, []
        info = {"control_mask": int(is_answer), "discount_mask": int(is_answer and is_end)}
        return self._observation(), reward, self._is_done, info

    def action_masks(self) -> np.ndarray:
        """Returns which actions are allowed."""
        return self._is_answering | (np.arange(self.action_space.n) == 0)

    @property
    def _is_done(self) -> bool:
        return self._index >= len(self._example)

    @property
    def _is_answering(self) -> bool:
        return self._index % 2 == 1 and not self._is_done

    def _observation(self) -> np.ndarray:
        if self._is_done or self._is_answering:
            return np.array(self._actions[-1] if self._actions else self._eos, np.int32)
        return np.array(self._example[self._index][len(self._actions)], np.int32)


def _share_matched(answer: Sequence[int], target: Any) -> float:
    n_right = sum(given == wanted for given, wanted in zip(answer, target, strict=False))
    return float(n_right / max(len(answer), len(target), 1))
