"""A replay buffer, and the choice of how it is sampled."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Literal

from trax_rl_ext import buffers, core
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, Location, Size

_BATCH_SIZE, _SEGMENT_LENGTH, _TAPE_WITHOUT_TIME_LIMIT = 128, 10, 1000

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ReplaySettings:
    """What fills a replay buffer, and whether it is read as transitions, a tape or segments."""

    buffer_size: Size = 250_000
    """The observations kept, over all environments."""
    batching: Literal["auto", "transitions", "tape", "segments"] = "auto"
    """By default segments if their length is set, or else tape if a network has memory."""
    segment_length: Size | None = None
    n_td_steps: Size = 1
    """How many rewards a target counts before it bootstraps."""
    n_warmup_interactions: Count = 1000
    """Until so many are collected, actions are uniformly random and nothing is learned."""
    dataset: Location = None
    """A Minari dataset, or its id or folder. Its steps count as interactions too."""
    n_offline_epochs: Count | None = None
    """After so many, the environment takes over. None means never."""

    def algorithm(
        self, build: core.Builder, actor: core.Actor, updates: Sequence[core.Update], **parts: Any
    ) -> core.Algorithm:
        """Returns the algorithm whose updates take turns on such a buffer, with other `parts`."""
        return core.Algorithm(
            actor,
            self._buffer(build, [update.batch_size for update in updates]),
            updates,
            order=core.in_turns,
            n_warmup_interactions=self.n_warmup_interactions,
            dataset=self.dataset,
            n_offline_epochs=self.n_offline_epochs,
            **parts,
        )

    def _buffer(self, build: core.Builder, batch_sizes: Sequence[int | None]) -> buffers.Replay:
        task, (n_envs, n_steps, _), batching = build.task, build.epoch, self._batching(build)
        kind: type[buffers.Replay] = buffers.Ring
        length, batch_size = 1, _BATCH_SIZE
        if batching == "segments":
            kind, length = buffers.Segments, self.segment_length or _SEGMENT_LENGTH
            batch_size = -(-_BATCH_SIZE // length) * length
        elif batching == "tape":
            two_episodes = 2 * (task.max_steps_to_plan_for or 0) or _TAPE_WITHOUT_TIME_LIMIT
            kind, batch_size = buffers.Tape, max(_BATCH_SIZE, two_episodes)
            length = _longest_on_tape(min(x or batch_size for x in batch_sizes), task.max_steps)
        least = n_envs * (max(2 * n_steps, length) + 2)
        if self.buffer_size < least:
            raise UsageError(
                f"buffer_size is {self.buffer_size}, but must be at least {least}: each of the "
                f"{n_envs} environments needs room for an epoch's steps with their "
                f"successors, and for a sequence of {length}. Raise it, or lower RLTask.n_envs."
            )
        return kind(self.buffer_size // n_envs, task.gamma, self.n_td_steps, length, batch_size)

    def _batching(self, build: core.Builder) -> str:
        if self.batching == "auto":
            by_memory = "tape" if build.has_memory else "transitions"
            return "segments" if self.segment_length else by_memory
        if self.segment_length and self.batching != "segments":
            raise UsageError(f"segment_length has no effect with batching = {self.batching!r}.")
        return self.batching


def _longest_on_tape(batch_size: int, max_steps: int | None) -> int:
    if max_steps is None or batch_size < max_steps:
        _logger.warning(
            "The tape holds %d steps, and episodes may be longer. Those are cut, and memory "
            "restarts there. Raise the batch size, or set a lower RLTask.max_steps.",
            batch_size,
        )
    return min(batch_size, max_steps or batch_size)
