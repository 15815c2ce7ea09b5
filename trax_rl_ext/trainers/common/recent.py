"""Learning from slices of the last epochs' experience, in phases."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from trax_rl_ext import buffers, core, optimizers
from trax_rl_ext import layers as tl
from trax_rl_ext.errors import UsageError
from trax_rl_ext.settings import Count, NonNegative, OptimizerSource, ScheduleSource, Size

_SLICE_WITH_MEMORY = 16

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SliceSettings:
    """What is kept, and what a row of a batch is."""

    max_slice_length: Size | None = None
    """Consecutive steps in each row of a batch: by default 1, or 16 if a network has memory.

    Gradients reach this far back through that memory.
    """
    n_replay_epochs: Size = 1
    """How many of the last epochs are learned from."""
    advantage_normalization_epsilon: NonNegative = 1e-5

    def buffer(self, build: core.Builder, on_policy: bool | None) -> buffers.LastEpochs:
        """Returns the buffer for the networks that have been made."""
        if on_policy is None:
            raise UsageError(f"The class {build.owner} must set on_policy = True or False.")
        if on_policy and self.n_replay_epochs > 1:
            raise UsageError(
                f"{build.owner} is on-policy, so n_replay_epochs must be 1, but is "
                f"{self.n_replay_epochs}. To learn from older experience, use AWRTrainer."
            )
        if self.max_slice_length == 1 and build.has_memory:
            _logger.warning(
                "%s.max_slice_length is 1, so no gradient reaches back through the model's "
                "memory. Set it to the number of steps that the model must remember.",
                build.owner,
            )
        length = self.max_slice_length or (_SLICE_WITH_MEMORY if build.has_memory else 1)
        return buffers.LastEpochs(self.n_replay_epochs, length)

    def fields(self, build: core.Builder, actor: core.Actor) -> dict[str, Any]:
        """Returns the policy's fields, and `normalized_advantages`."""
        epsilon = self.advantage_normalization_epsilon
        return core.policy_fields(actor, build.task.action_space) | {
            "normalized_advantages": lambda f: tl.masked_normalize(
                f["advantages"], f["mask"], epsilon
            )
        }


@dataclasses.dataclass(frozen=True)
class StepSettings:
    """How one update steps. In a trainer with several, each has a prefix, such as `policy_`."""

    optimizer: OptimizerSource = optimizers.Adam
    lr_schedule: ScheduleSource = None
    batch_size: Size | None = 128
    """Slices in a batch; None means all of them."""
    train_steps_per_epoch: Count = 16
    evals_per_epoch: Count = 1
    """How many times in an epoch the losses and metrics are measured for the log."""
    eval_steps: Size = 1
    """On how many batches each time."""

    def update(
        self,
        name: str,
        networks: Sequence[tl.Network],
        shared_paths: frozenset[str] = frozenset(),
        prefix: str | None = None,
        **parts: Any,
    ) -> core.Update:
        """Returns the update with these other `parts`. The rest is as in `core.gradient_step`."""
        rule = core.gradient_step(
            name, self.optimizer, self.lr_schedule, shared_paths=shared_paths, prefix=prefix
        )
        return core.Update(
            name,
            networks,
            step_rule=rule,
            n_steps=self.train_steps_per_epoch,
            batch_size=self.batch_size,
            n_evals=self.evals_per_epoch,
            n_eval_steps=self.eval_steps,
            **parts,
        )
