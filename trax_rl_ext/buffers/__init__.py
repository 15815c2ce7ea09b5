"""Where experience is kept, and how batches are drawn from it. Everything here is pure."""

from trax_rl_ext.buffers.last_epochs import LastEpochs
from trax_rl_ext.buffers.shuffle import shuffled_passes
from trax_rl_ext.buffers.slices import Slices, cut_into_windows, join_windows

__all__ = ["LastEpochs", "Slices", "cut_into_windows", "join_windows", "shuffled_passes"]
