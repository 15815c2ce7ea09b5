"""Where experience is kept, and how batches are drawn from it. Everything here is pure."""

from trax_rl_ext.buffers.hindsight import Hindsight, Relabeling
from trax_rl_ext.buffers.last_epochs import LastEpochs
from trax_rl_ext.buffers.priorities import Prioritization
from trax_rl_ext.buffers.protocols import Batch, Batches, Buffer
from trax_rl_ext.buffers.replay import Replay, Segments, Tape
from trax_rl_ext.buffers.ring import Ring
from trax_rl_ext.buffers.shuffle import shuffled_passes
from trax_rl_ext.buffers.slices import Slices

__all__ = [
    "Batch",
    "Batches",
    "Buffer",
    "Hindsight",
    "LastEpochs",
    "Prioritization",
    "Relabeling",
    "Replay",
    "Ring",
    "Segments",
    "Slices",
    "Tape",
    "shuffled_passes",
]
