"""The settings of trainers that can learn from a dataset."""

import os
from typing import Any

from trax_rl_ext import core
from trax_rl_ext.buffers import LastEpochs
from trax_rl_ext.checks import Count
from trax_rl_ext.core.offline import OfflineDriver
from trax_rl_ext.envs.datasets import Recording
from trax_rl_ext.errors import UsageError
from trax_rl_ext.trainers.base import Trainer
from trax_rl_ext.trainers.settings import settings


@settings
class OffPolicyTrainer(Trainer):
    """Its epochs can take their steps from a dataset, where they count as interactions too."""

    dataset: Any = None
    """A Minari dataset, or its id or folder."""
    n_offline_epochs: Count | None = None
    """After so many, the environment takes over. None means never."""

    def _make_driver(self, placement: core.Placement) -> core.Driver:
        online = super()._make_driver(placement)
        if self.dataset is None:
            self._note_idle("without a dataset", "n_offline_epochs")
            return online
        keeps_memory = self._binder.has_memory and isinstance(self._learner.buffer, LastEpochs)
        if keeps_memory and not self._epoch_shape.whole_episodes:
            raise UsageError(
                "A network has memory, which must follow a recorded episode from its start. Set "
                "n_trajectories_per_epoch."
            )
        if isinstance(self.dataset, os.PathLike):
            self.dataset = os.fspath(self.dataset)  # So that config.gin can hold it.
        recording = Recording.load(self.dataset, self.task)
        # A dataset keeps its name when episodes are added, and they change what each epoch reads.
        self._inputs = {"The dataset's size": f"{recording.lengths.sum():,} steps"}
        return OfflineDriver(online, recording, self.n_offline_epochs)
