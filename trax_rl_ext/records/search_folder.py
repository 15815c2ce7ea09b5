"""`SearchFolder`: all that `tune` and `discover` write, beside the runs that test their result."""

import contextlib
import io
import json
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.records.arrays import Arrays
from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.checkpoints import Checkpoints
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.mirror import is_remote
from trax_rl_ext.shapes import Tree

RECORD, BEST_CONFIG = "search.json", "best.gin"
VARIANTS = ("start", "best")
"""The folders with the runs on fresh seeds."""
_TRIALS, _LOSS, _ROUNDS = "trials.jsonl", "loss.npz", "rounds"
_TAKEN = (RECORD, BEST_CONFIG, *VARIANTS, _TRIALS, _LOSS, _ROUNDS, "summary.json")


class Result(NamedTuple):
    """How one trial stood at the end of one round."""

    round: int
    trial: int
    values: dict[str, Any]
    parent: int | None
    """The trial whose state it went on from in this round, if it was not new."""
    returns: list[float | None]
    """Each seed's evaluation, or None if that has diverged."""
    training_return: float | None
    n_interactions: int

    @property
    def score(self) -> float | None:
        """The mean of the evaluations, unless any seed has diverged."""
        return None if None in self.returns else statistics.fmean(self.returns)  # type: ignore[arg-type]


def best_first(results: Sequence[Result]) -> list[Result]:
    """Sorts by score, and then by training return. What has diverged comes last."""

    def merit(result: Result) -> tuple[float, ...]:
        return tuple(-np.inf if x is None else x for x in (result.score, result.training_return))

    return sorted(results, key=merit, reverse=True)


def lineage(history: Sequence[Sequence[Result]], last: Result) -> list[Result]:
    """Returns the results of the rounds that have led to this one, which is the last of them."""
    line = [last]
    while (parent := line[0].parent) is not None:
        line.insert(0, next(x for x in history[line[0].round - 1] if x.trial == parent))
    return line


class SearchFolder:
    """A search's directory. Nothing is written but while it is `opened`."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        if not location or is_remote(os.fspath(location)) or jax.process_count() > 1:
            raise UsageError("A search runs on one host, and needs a local folder as --output_dir.")
        self._files = RunFolder(os.fspath(location))
        self.path, self.write = self._files.path, self._files.write
        self._rounds = Checkpoints(self.path / _ROUNDS, self._files.name, n_kept=1)
        self._record: dict[str, Any] = {}

    @contextlib.contextmanager
    def opened(
        self, command: str, arguments: Mapping[str, Any], subjects: Sequence[InForce]
    ) -> Iterator[Self]:
        """Begins this search, or raises `RunFolderError` if the folder holds anything else."""
        record = {"command": command, "arguments": arguments}
        record = json.loads(json.dumps(record | {"subjects": [x._asdict() for x in subjects]}))
        self._refuse_another(record)  # Before even a lock is put into it.
        with self._files.locked():
            self._record = self._refuse_another(record) or record
            self.note()
            yield self

    def last_round(self) -> tuple[list[Any], dict[str, Arrays]]:
        """Returns what `save_round` was last given, with its trees as named arrays."""
        if not self._rounds.numbers():
            return [], {}
        facts = self._rounds.load().facts
        self.note(history=facts["history"])
        return facts["history"], self._rounds.load(*facts["items"]).items

    def save_round(self, history: Sequence[Any], states: Mapping[str, Tree]) -> None:
        """Stores the results of all rounds so far, and what the next one goes on from."""
        self._rounds.save(len(history), {"history": history}, **states)
        self.note(history=history)

    def note(self, **facts: Any) -> None:
        """Adds to the record that reports read."""
        self._record |= facts
        self.write(RECORD, json.dumps(self._record) + "\n")

    def write_trials(self, history: Sequence[Sequence[Result]], winner: int | None = None) -> None:
        """Writes a line for each trial, with where it stands and each round that it has had."""
        rounds: dict[int, list[dict[str, Any]]] = {}
        for result in (x for results in history for x in results):
            rounds.setdefault(result.trial, []).append(result._asdict() | {"score": result.score})
        lines = (
            own[-1] | {"is_winner": trial == winner, "rounds": own}
            for trial, own in sorted(rounds.items())
        )
        self.write(_TRIALS, "".join(f"{json.dumps(line)}\n" for line in lines))
        self.note(winner=winner)

    def write_loss(self, arrays: Sequence[np.ndarray]) -> None:
        """Writes the weights of a learned loss, in order."""
        np.savez(archive := io.BytesIO(), *arrays)
        self.write(_LOSS, archive.getvalue())

    def _refuse_another(self, new: dict[str, Any]) -> dict[str, Any] | None:
        """Returns the record in the folder, if it has one."""
        if not (taken := [name for name in _TAKEN if os.path.lexists(self.path / name)]):
            return None
        try:
            old = dict(json.loads((self.path / RECORD).read_bytes()))
            before = {"command": old["command"], **old["arguments"]}
            subjects = [InForce(**x) for x in old["subjects"]]
        except (OSError, ValueError, TypeError, KeyError):
            raise RunFolderError(
                f"{self.path} is not the folder of a search, and has {' and '.join(taken)}. Give a "
                "new output_dir."
            ) from None
        if taken == [RECORD] and not old.get("history"):  # It has ended before its first round.
            return None
        now = {"command": new["command"], **new["arguments"]}
        changes = [
            f"{k} was {before.get(k)}, and is {v}" for k, v in now.items() if before.get(k) != v
        ]
        for stored, own in zip(subjects, () if changes else new["subjects"], strict=False):
            changes += InForce(**own).changes_from(stored)
        if changes:
            listed = "\n  ".join(
                [f"The search in {self.path} was another:", *dict.fromkeys(changes)]
            )
            raise RunFolderError(
                f"{listed}\nResume it as it was started, or give a new output_dir."
            )
        return old
