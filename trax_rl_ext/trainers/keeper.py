"""`Keeper`: saves a run's standing in its folder, and restores it from there."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from trax_rl_ext.engine import TrainState
from trax_rl_ext.errors import RunFolderError, UsageError
from trax_rl_ext.records import events, provenance
from trax_rl_ext.records.arrays import fill, sha256
from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.checkpoints import Checkpoint
from trax_rl_ext.records.config_text import RunConfig
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.metrics import Report, read_reports
from trax_rl_ext.shapes import Tree
from trax_rl_ext.trainers import starting
from trax_rl_ext.trainers.standing import Standing

_ADVICE = "Resume it with its own config.gin and seed, or give a new output_dir."

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Subject:
    """What a run folder keeps about the trainer."""

    identity: dict[str, Any]
    """What it must agree with to be resumed, whatever changes are allowed."""
    config: RunConfig
    backend: str
    policy_update: str
    trained_weights: Callable[[TrainState], Tree]
    stored_policy: Callable[[], tuple[dict[str, Any], Tree]]


class Keeper:
    """Making one reads the folder and writes nothing. It fills in `standing` if there is a run."""

    def __init__(
        self, folder: RunFolder, subject: Subject, standing: Standing, allow_changes: bool
    ) -> None:
        self.folder = folder
        self._subject = subject
        self._standing = standing
        self._config = ""
        self._replaced_config: str | None = None
        self._saved_epoch: int | None = None
        self._event_sizes: dict[str, int] | None = {}
        """What the event files are to be cut back to, or None once they have been."""
        self._best_return: float | None = None
        folder.check_is_ours()
        self._checkpoints_seen = folder.checkpoints.numbers()
        if self._checkpoints_seen:
            checkpoint = folder.checkpoints.load("state", "policy")
            self._check_same_run(checkpoint.facts, allow_changes)
            self._restore(checkpoint)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes this run the folder's only writer."""
        with self.folder.locked():
            if self.folder.checkpoints.numbers()[:1] != self._checkpoints_seen[:1]:
                raise RunFolderError(
                    f"The checkpoints in {self.folder.name} have changed since this trainer read "
                    "them. Make a new trainer to go on from there, or give each its own output_dir."
                )
            yield

    @contextlib.contextmanager
    def recording(self, plan: dict[str, Any]) -> Iterator[Callable[[Report], None]]:
        """Yields the function that writes a report. An exception is noted in the summary."""
        folder, standing = self.folder, self._standing
        if self._event_sizes is not None:
            folder.rewind(self._saved_epoch, self._event_sizes)
            self._event_sizes, self._checkpoints_seen = None, folder.checkpoints.numbers()
        if self._replaced_config is not None:
            folder.keep_config(self._replaced_config, standing.n_interactions)
            self._replaced_config = None
        self._config = self._subject.config.text({"train_rl": plan})
        with folder.recording(self._summary("running"), self._config, standing.reports) as write:
            try:
                yield write
            except BaseException as error:
                # The rest of the summary describes the last checkpoint.
                status = "failed" if isinstance(error, Exception) else "interrupted"
                with contextlib.suppress(RunFolderError):  # The error under way says more.
                    folder.write_summary(folder.read_summary() | {"status": status})
                raise

    def mark_finished(self) -> None:
        """For a run that met its budget before, and perhaps was killed before it could say so."""
        self.folder.write_summary(self.folder.read_summary() | self._summary("finished"))

    def save(self, status: str) -> None:
        """Writes a checkpoint, unless this epoch has one, and the summary."""
        standing, state = self._standing, self._standing.state
        if self._saved_epoch != standing.n_epochs:
            standing.check_finite()
            description, variables = self._subject.stored_policy()
            facts = {
                "identity": self._subject.identity,
                "config": self._config,
                "settings": self._subject.config.in_force._asdict(),
                "n_interactions": standing.n_interactions,
                "n_trajectories": standing.n_trajectories,
                "figures": standing.figures,
                "totals": {tag: total.tolist() for tag, total in state.totals.items()},
                "event_sizes": events.sizes(self.folder.path),
                "policy": description,
            }
            checkpoints, whole = self.folder.checkpoints, standing.placement.gather(_lasting(state))
            checkpoints.save(standing.n_epochs, facts, state=whole, policy=variables)
            self._saved_epoch, self._checkpoints_seen = standing.n_epochs, checkpoints.numbers()
        self.folder.write_summary(self._summary(status))

    def keep_if_best(self, eval_return: float) -> None:
        """Saves the policy apart, if no evaluation has scored higher."""
        best = self.folder.best_policy
        if self._best_return is None:
            self._best_return = self._stored_best_return()
        if eval_return < self._best_return:
            return
        description, variables = self._subject.stored_policy()
        facts = {"eval_return": eval_return, "n_interactions": self._standing.n_interactions}
        number = max(best.numbers(), default=0) + 1
        best.save(number, facts | {"policy": description}, policy=variables)
        self._best_return = eval_return

    def keep_episodes(self, episodes: Mapping[str, np.ndarray]) -> None:
        """Replaces those of the last evaluation."""
        self.folder.write_episodes(episodes)

    def _stored_best_return(self) -> float:
        if not self.folder.best_policy.numbers():
            return -math.inf
        try:
            return float(self.folder.best_policy.load("policy").facts["eval_return"])
        except RunFolderError as error:
            _logger.warning("The best policy starts anew: %s", str(error).partition("\n")[0])
            return -math.inf

    def _summary(self, status: str) -> dict[str, Any]:
        standing, subject = self._standing, self._subject
        return {
            "status": status,
            **subject.identity,
            "backend": subject.backend,
            "n_interactions": standing.n_interactions,
            "n_epochs": standing.n_epochs,
            "n_updates": int(standing.state.n_steps[subject.policy_update]),
            **standing.figures,
            "weights_sha256": sha256(subject.trained_weights(standing.learned)),
            **provenance.provenance(),
        }

    def _check_same_run(self, facts: dict[str, Any], allow_changes: bool) -> None:
        path = self.folder.name
        for name, value in self._subject.identity.items():
            if facts["identity"][name] != value:
                raise RunFolderError(
                    f"{path} holds a run whose {name} is {facts['identity'][name]}, not {value}. "
                    f"{_ADVICE}"
                )
        if changes := self._subject.config.in_force.changes_from(InForce(**facts["settings"])):
            listed = "\n  ".join([f"The run in {path} had other settings:", *changes])
            if not allow_changes:
                raise RunFolderError(
                    f"{listed}\n{_ADVICE} To go on with the new ones, add --allow_changes (in "
                    "Python: allow_changes=True)."
                )
            _logger.warning("%s", listed)
            self._replaced_config = facts["config"]

    def _restore(self, checkpoint: Checkpoint) -> None:
        standing, facts, fresh = self._standing, checkpoint.facts, self._standing.state
        totals = {
            tag: np.array(facts["totals"].get(tag, (0, 0)), total.dtype)
            for tag, total in fresh.totals.items()
        }
        state = fill(_lasting(fresh), checkpoint.items["state"], _ADVICE)
        standing.state = standing.placement.put(
            state._replace(totals=totals, non_finite=fresh.non_finite)
        )
        standing.n_epochs = self._saved_epoch = checkpoint.number
        standing.n_interactions = facts["n_interactions"]
        standing.n_trajectories = facts["n_trajectories"]
        standing.reports = read_reports(self.folder.path, standing.n_interactions)
        standing.figures = facts["figures"]
        self._event_sizes = facts["event_sizes"]
        _logger.info("Resuming %s at %d interactions.", self.folder.name, standing.n_interactions)


class Bystander(Keeper):
    """The keeper of every host but the first. It resumes, and hands over its share of a save."""

    def locked(self) -> Any:
        return contextlib.nullcontext()

    def recording(self, plan: dict[str, Any]) -> Any:
        return contextlib.nullcontext(lambda report: None)

    def save(self, status: str) -> None:
        standing = self._standing
        if self._saved_epoch != standing.n_epochs:
            standing.check_finite()
            standing.placement.gather(_lasting(standing.state))
            self._saved_epoch = standing.n_epochs

    def mark_finished(self) -> None:
        pass

    def keep_if_best(self, eval_return: float) -> None:
        pass

    def keep_episodes(self, episodes: Mapping[str, np.ndarray]) -> None:
        pass


def open_keeper(
    output_dir: str, subject: Subject, standing: Standing, allow_changes: bool
) -> Keeper:
    """Returns this host's keeper of a folder."""
    if foreign := starting.foreign_format(output_dir):
        raise RunFolderError(
            f"{output_dir} was written by {foreign.package}, and is never changed. To go on from "
            f"its weights, give a new output_dir and set init_from = {output_dir!r} (in gin: "
            "train_rl.init_from)."
        )
    if standing.placement.host != jax.process_index():
        raise UsageError(
            "Of hosts that have joined, only the first can write checkpoints. For a run of its "
            "own on each host, leave jax.distributed out."
        )
    kind = Keeper if standing.placement.host == 0 else Bystander
    return kind(RunFolder(output_dir), subject, standing, allow_changes)


def _lasting(state: TrainState) -> Any:
    """Leaves out what depends on the terms, so that a resumed run may have other ones."""
    return state._replace(totals={}, non_finite=())  # type: ignore[arg-type]
