"""The settings of a replay buffer, and the choice of how it is sampled."""

import functools
import logging
from collections.abc import Callable
from typing import Any, Literal

from trax_rl_ext import buffers
from trax_rl_ext.checks import Size
from trax_rl_ext.errors import UsageError
from trax_rl_ext.runtime.memory_estimate import Need, Sizes, of_batches
from trax_rl_ext.trainers.offline import OffPolicyTrainer
from trax_rl_ext.trainers.settings import settings

_BATCH_SIZE, _SEGMENT_LENGTH, _TAPE_WITHOUT_TIME_LIMIT = 128, 10, 1000
_BYTES_BESIDE_OBSERVATION = 20  # In a slot: an action, a reward, four flags and two indices.

_logger = logging.getLogger(__name__)


@settings
class BufferedTrainer(OffPolicyTrainer):
    """Keeps a replay buffer, and draws transitions, a tape or segments from it."""

    buffer_size: Size = 250_000
    """The observations kept, over all environments."""
    batching: Literal["auto", "transitions", "tape", "segments"] = "auto"
    """By default segments if their length is set, or else tape if a network has memory."""
    segment_length: Size | None = None
    n_td_steps: Size = 1
    """How many rewards a target counts before it bootstraps."""
    value_batch_size: Size | None = None
    """Steps in a batch. None means 128, and on tape at least two episodes."""

    def _identity(self) -> dict[str, Any]:
        # Stored episodes are already divided into pieces of this length.
        return super()._identity() | {"sequence_length": self._buffer.length}

    def _needs(self, sizes: Sizes) -> list[Need]:
        n_slots = self._buffer.n_slots * self._epoch_shape.n_envs
        return [
            *super()._needs(sizes),
            Need("buffer_size", n_slots, sizes.observation + _BYTES_BESIDE_OBSERVATION),
            *of_batches(self, sizes, length=1, n_in_all=self._batch_size(None)),
        ]

    def _batches(self, batch_size: int | None) -> Callable[[Any, buffers.Storage], buffers.Samples]:
        size = self._batch_size(batch_size)
        return lambda state, contents: buffers.Samples(self._buffer, contents, size)

    def _batch_size(self, requested: int | None) -> int:
        length = self.segment_length or _SEGMENT_LENGTH
        if self._batching == "segments" and requested and requested % length:
            lower = max(requested // length, 1) * length
            raise UsageError(
                f"A batch of {requested} steps is no whole number of segments of {length}. Make "
                f"it {lower} or {lower + length}, or change segment_length."
            )
        if requested is not None:
            return requested
        if self._batching == "tape":
            two_episodes = 2 * (self.task.max_steps_to_plan_for or 0) or _TAPE_WITHOUT_TIME_LIMIT
            return max(_BATCH_SIZE, two_episodes)
        return -(-_BATCH_SIZE // length) * length if self._batching == "segments" else _BATCH_SIZE

    @property
    def _batching(self) -> str:
        """Only meaningful once all networks are bound."""
        batching: str = self.batching
        if batching == "auto":
            by_memory = "tape" if self._binder.has_memory else "transitions"
            batching = "segments" if self.segment_length else by_memory
        if batching == "transitions" and self._binder.has_memory:
            raise UsageError(
                "A network has memory, which single transitions cannot train. Set batching to "
                "'tape' or 'segments'."
            )
        if self.segment_length and batching != "segments":
            raise UsageError(f"segment_length has no effect with batching = {batching!r}.")
        return batching

    @property
    def _batch_sizes(self) -> list[int | None]:
        return [self.value_batch_size]

    @functools.cached_property
    def _buffer(self) -> buffers.Replay:
        shape, max_steps = self._epoch_shape, self.task.max_steps
        kind: type[buffers.Replay] = buffers.Ring
        length = 1
        if self._batching == "segments":
            kind, length = buffers.Segments, self.segment_length or _SEGMENT_LENGTH
        elif self._batching == "tape":
            kind, length = buffers.Tape, min(map(self._batch_size, self._batch_sizes))
            if max_steps is None or length < max_steps:
                _logger.warning(
                    "The tape holds %d steps, and episodes may be longer. Those are cut, and "
                    "memory restarts there. Raise the batch size, or set a lower RLTask.max_steps.",
                    length,
                )
            length = min(length, max_steps or length)
        least = shape.n_envs * (max(2 * shape.n_steps, length) + 2)
        if self.buffer_size < least:
            raise UsageError(
                f"buffer_size is {self.buffer_size}, but must be at least {least}: each of the "
                f"{shape.n_envs} environments needs room for an epoch's steps with their "
                f"successors, and for a sequence of {length}. Raise it, or lower RLTask.n_envs."
            )
        return kind(self.buffer_size // shape.n_envs, self.task.gamma, self.n_td_steps, length)
