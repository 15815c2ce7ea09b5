"""A replay buffer, and the choice of how it is sampled."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

from trax_rl_ext import buffers, core, envs
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, Flag, Location, Size
from trax_rl_ext.shapes import Array
from trax_rl_ext.trainers.common.td import n_step_rewards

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
    prioritization: buffers.Prioritization | Callable[[], buffers.Prioritization] | None = None
    """Makes the critics draw their transitions by their errors."""
    hindsight: buffers.Hindsight | Callable[[], buffers.Hindsight] | None = None
    """Replays transitions with goals that their episodes achieved."""
    normalize_rewards: Flag | None = None
    """Whether values are in units of the usual discounted return. None: if far from 1."""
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
        algorithm = core.Algorithm(
            actor,
            self._buffer(build, [update.batch_size for update in updates]),
            updates,
            order=core.in_turns,
            n_warmup_interactions=self.n_warmup_interactions,
            dataset=self.dataset,
            n_offline_epochs=self.n_offline_epochs,
            **parts,
        )
        if self.normalize_rewards:
            algorithm = _with_normalized_rewards(algorithm)
        if self.hindsight is not None:
            algorithm = self._with_hindsight(algorithm, build.task)
        return algorithm if self.prioritization is None else self._with_priorities(algorithm)

    def _with_hindsight(self, algorithm: core.Algorithm, task: envs.RLTask) -> core.Algorithm:
        hindsight = _part("hindsight", self.hindsight, buffers.Hindsight, algorithm)
        outcome = envs.goal_outcome(task)
        if self.n_td_steps > 1 or task.max_steps is None:
            raise UsageError(
                "hindsight relabels single steps of episodes that end. Leave n_td_steps at 1, and "
                "give the task a time limit, RLTask.max_steps."
            )
        relabel = buffers.Relabeling(hindsight, outcome, task.max_steps, task.gamma)
        ring = dataclasses.replace(cast(buffers.Ring, algorithm.buffer), relabel=relabel)
        return dataclasses.replace(
            algorithm, buffer=ring, checks=[*algorithm.checks, _keeps_rewards]
        )

    def _with_priorities(self, algorithm: core.Algorithm) -> core.Algorithm:
        part = _part("prioritization", self.prioritization, buffers.Prioritization, algorithm)
        ring = dataclasses.replace(cast(buffers.Ring, algorithm.buffer), prioritization=part)

        def write_back(state: core.TrainState, slots: Array, priorities: Array) -> core.TrainState:
            return state._replace(buffer=ring.with_priorities(state.buffer, slots, priorities))

        # Only the critics' loss corrects for the priorities, so the others draw uniformly.
        for name in [update.name for update in algorithm.updates if update.name != "value"]:
            algorithm = algorithm.with_changes(name, batches=ring.uniform_batches)
        algorithm = algorithm.with_changes("value", after_step=[write_back])
        return dataclasses.replace(algorithm, buffer=ring)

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
        least = n_envs * kind.least_slots(n_steps, length)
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


def _with_normalized_rewards(algorithm: core.Algorithm) -> core.Algorithm:
    """The buffer keeps them raw, so that old steps and new ones are in the same units."""
    fields = {"n_step_rewards": lambda f: n_step_rewards(f) / f.reward_scale}
    updates = [dataclasses.replace(x, fields={**x.fields, **fields}) for x in algorithm.updates]
    return dataclasses.replace(
        algorithm, updates=updates, value_unit=lambda state: state.returns.reward_scale
    )


def _longest_on_tape(batch_size: int, max_steps: int | None) -> int:
    if max_steps is None or batch_size < max_steps:
        _logger.warning(
            "The tape holds %d steps, and episodes may be longer. Those are cut, and memory "
            "restarts there. Raise the batch size, or set a lower RLTask.max_steps.",
            batch_size,
        )
    return min(batch_size, max_steps or batch_size)


def _part(setting: str, source: Any, kind: type, algorithm: core.Algorithm) -> Any:
    """Returns what a setting is or makes, which must be of this kind and have a `Ring`."""
    made = source() if callable(source) else source
    if not isinstance(made, kind):
        name = kind.__name__
        raise UsageError(
            f"{setting} must be a buffers.{name} (in gin: @{name}), but is {source!r}."
        )
    if algorithm.buffer.has_history:
        raise UsageError(
            f"{setting} draws single transitions, so it takes no memory, tape or segments."
        )
    return made


def _keeps_rewards(algorithm: core.Algorithm) -> None:
    if any(getattr(step, "__name__", "") == "reward_layer" for step in algorithm.process):
        raise UsageError(
            "With hindsight, rewards come from the environment's compute_reward, so a reward_layer "
            "would reach only some steps. Change that method instead."
        )
