"""Where experience is kept, and how batches are drawn from it. Everything here is pure."""

from trax_rl_ext.buffers.last_epochs import LastEpochs
from trax_rl_ext.buffers.replay import Replay, Ring, Samples, Segments, Tape
from trax_rl_ext.buffers.shuffle import shuffled_passes
from trax_rl_ext.buffers.slices import Slices, cut_into_windows, join_windows
from trax_rl_ext.buffers.storage import Storage

__all__ = [
    "LastEpochs",
    "Replay",
    "Ring",
    "Samples",
    "Segments",
    "Slices",
    "Storage",
    "Tape",
    "cut_into_windows",
    "join_windows",
    "shuffled_passes",
]
