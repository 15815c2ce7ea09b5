"""`Population`: the arrays of one run or of thousands, and all that is computed on them."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from trax_rl_ext.core import Driver, Placement, Score, TrainState
from trax_rl_ext.runtime.run_progress import Counts
from trax_rl_ext.runtime.surveys import Survey


class Start(NamedTuple):
    """Where one run of a population begins."""

    seed: int
    hyperparams: Mapping[str, float]
    restored: TrainState | None = None
    """Its checkpoint, on the host."""
    adjust: Callable[[TrainState], TrainState] | None = None
    """Changes a new state, on the host."""


class Limits(NamedTuple):
    """A call ends by the first epoch boundary at or past either."""

    n_epochs: int
    n_interactions: int


class Population(Protocol):
    """Runs that share their programs. Each is known by its index among the starts.

    Weights, optimiser slots and buffers leave the device only through `fetch`.
    """

    @property
    def driver(self) -> Driver:
        """The one that all runs have in common."""

    @property
    def can_evaluate(self) -> bool:
        """Whether `evaluate` works. Otherwise each run scores itself."""

    @property
    def placement(self) -> Placement:
        """Its devices. If they are on several hosts, all of those must make the same calls."""

    def compile(self, evaluates: bool) -> None:
        """Compiles, side by side, the programs that training is about to need."""

    def advance(self, limits: Mapping[int, Limits]) -> dict[int, Counts | Exception]:
        """Trains these runs for at least an epoch. The states of the others may be lost.

        An exception is what a run's environments raised.
        """

    def survey(self, indices: Sequence[int]) -> list[Survey]:
        """Returns these runs' sums for a report, and which of their arrays are finite."""

    def clear_totals(self, indices: Sequence[int]) -> None:
        """Begins these runs' sums for the next report."""

    def evaluate(self, indices: Sequence[int]) -> list[Score]:
        """Scores these runs' policies."""

    def is_intact(self, index: int) -> bool:
        """Whether a run still has its state, which a compiled call that fails may have used up."""

    def learned(self, index: int) -> TrainState:
        """Returns a run's `weights_only`, on one of this host's devices."""

    def fetch(self, indices: Sequence[int], whole: bool) -> list[TrainState]:
        """Returns these runs' states, or their `weights_only`, in arrays on the host.

        On a CPU these may be views, which must be let go before the next `advance`.
        """

    def close(self) -> None:
        """Releases the environments."""


def weights_only(state: TrainState) -> TrainState:
    """Returns a state without the large parts that a policy has no use for."""
    return state._replace(envs=(), buffer=(), slots={}, target_weights={}, totals={})
