"""`Checkpointer`: saves a run in its folder, and restores it from there."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from trax_rl_ext.core import TrainState
from trax_rl_ext.core.non_finite import NonFinite
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import events, format_1, provenance
from trax_rl_ext.records.arrays import Arrays, fill, named_arrays, sha256
from trax_rl_ext.records.changes import InForce
from trax_rl_ext.records.config_text import RunConfig
from trax_rl_ext.records.flat_settings import FlatSettings, flat_settings
from trax_rl_ext.records.folder import RunFolder
from trax_rl_ext.records.metrics import Report, read_reports
from trax_rl_ext.runtime.run_progress import RunProgress
from trax_rl_ext.shapes import Tree

_ADVICE = "Resume it with its own config.gin and seed, or give a new output_dir."

_logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Subject:
    """What a run folder keeps about the trainer. All seeds of a trainer can share one."""

    identity: dict[str, Any]
    """What a folder must agree with to be resumed, whatever changes are allowed."""
    config: RunConfig
    backend: str
    has_normalizing_wrappers: bool
    policy_update: str
    policy_description: dict[str, Any]
    policy_arrays: Callable[[TrainState], Tree]
    trained_weights: Callable[[TrainState], Tree]
    info_fields: tuple[str, ...] = ()

    @functools.cached_property
    def first_settings(self) -> InForce:
        """Those that decide what is learned, before any training has changed the user's objects."""
        return self.config.in_force

    def flat_settings(self, seed: int) -> FlatSettings:
        """Returns the settings of one seed, as trackers take them."""
        return flat_settings(self.identity | {"seed": seed}, self.config.own_texts)


class Checkpointer:
    """Making one writes nothing. It takes states that are on the host, so it works on a thread."""

    def __init__(self, folder: RunFolder, subject: Subject, seed: int) -> None:
        self.folder, self.subject = folder, subject
        self._identity = subject.identity | {"seed": seed}
        self.run_id = uuid.uuid4().hex
        """Stays while the run is resumed with the same settings."""
        self._config = ""
        self._replaced_config: str | None = None
        self._saved_epoch: int | None = None
        self._of_weights: dict[str, Any] = {"n_updates": 0, "weights_sha256": None}
        """What the summary says of the last checkpoint."""
        self._event_sizes: dict[str, int] | None = {}
        """What the event files are to be cut back to, or None once they have been."""
        self._best_return: float | None = -math.inf
        """None while it has not been read from the folder."""
        folder.check_is_ours()
        self._checkpoints_seen = folder.checkpoints.numbers()

    def restore(
        self, signature: TrainState, allow_changes: bool
    ) -> tuple[RunProgress, TrainState | None]:
        """Returns where the run stands, and its state if it has a checkpoint."""
        if not self._checkpoints_seen:
            return RunProgress(), None
        number, facts, _ = checkpoint = self.folder.checkpoints.load("state", "policy")
        self._check_same_run(facts, allow_changes)
        # Derived ones, so that they hold even if no checkpoint follows. Earlier releases had none.
        self.run_id = str(facts.get("run_id") or _digest(facts))
        if self._replaced_config is not None:
            self.run_id = _digest([self.run_id, self.subject.first_settings])
        if facts["format_version"] == 1 and self.subject.has_normalizing_wrappers:
            wanted, stored = named_arrays(signature), checkpoint.items["state"]
            checkpoint.items["state"] = format_1.with_statistics_of_wrappers(stored, wanted)
        for field in self.subject.info_fields:  # Earlier releases kept no infos in a buffer.
            for name, like in named_arrays(signature).items():
                if name.startswith("buffer:") and name.endswith(f":extras:{field}"):
                    checkpoint.items["state"].setdefault(name, np.zeros(like.shape, like.dtype))
        state = restored_state(signature, checkpoint.items["state"], facts["totals"])
        self._saved_epoch, self._event_sizes, self._best_return = number, facts["event_sizes"], None
        self._note_weights(state)
        reports = read_reports(self.folder.path, facts["n_interactions"])
        counts = number, facts["n_interactions"], facts["n_trajectories"]
        progress = RunProgress(*counts, reports, facts["figures"])
        progress.count_steps(state.n_steps)
        return progress, state

    @property
    def is_resuming(self) -> bool:
        """Whether it has restored a run, and not yet trained on."""
        return self._saved_epoch is not None and self._event_sizes is not None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes this run the folder's only writer."""
        with self.folder.locked():
            if self.folder.checkpoints.numbers()[:1] != self._checkpoints_seen[:1]:
                raise RunFolderError(
                    f"The checkpoints in {self.folder.name} have changed since this trainer read "
                    "them. Make a new trainer to go on from there, or give each its own output_dir."
                )
            if self._event_sizes is None:  # It has trained before, and a write may have failed.
                self._best_return = None
            yield

    def begin(self, progress: RunProgress, reports: list[Report], config: str) -> None:
        """Brings the folder to where the run stands, and starts its logs."""
        folder = self.folder
        if self._event_sizes is not None:
            if self._saved_epoch is None:
                folder.make_room()
            else:
                folder.rewind(self._saved_epoch, self._event_sizes)
            self._event_sizes, self._checkpoints_seen = None, folder.checkpoints.numbers()
        if self._replaced_config is not None:
            folder.keep_config(self._replaced_config, progress.n_interactions)
            self._replaced_config = None
        self._config = config
        folder.start_logs(self._summary(progress, "running"), config, reports)

    def save(
        self, progress: RunProgress, state: TrainState, settings: InForce, status: str
    ) -> None:
        """Writes a checkpoint, unless this epoch has one, and the summary."""
        if self._saved_epoch != progress.n_epochs:
            subject, checkpoints = self.subject, self.folder.checkpoints
            facts = {
                "identity": self._identity,
                "run_id": self.run_id,
                "config": self._config,
                "settings": settings._asdict(),
                "n_interactions": progress.n_interactions,
                "n_trajectories": progress.n_trajectories,
                "figures": progress.figures,
                "totals": {tag: total.tolist() for tag, total in state.totals.items()},
                "event_sizes": events.sizes(self.folder.path),
                "policy": subject.policy_description,
            }
            policy = subject.policy_arrays(state)
            checkpoints.save(progress.n_epochs, facts, state=lasting(state), policy=policy)
            self._saved_epoch, self._checkpoints_seen = progress.n_epochs, checkpoints.numbers()
            self._note_weights(state)
        self.folder.write_summary(self._summary(progress, status))

    def mark_finished(self, progress: RunProgress) -> None:
        """For a run that met its budget before, and perhaps was killed before it could say so."""
        self.folder.write_summary(self.folder.read_summary() | self._summary(progress, "finished"))

    def mark(self, status: str) -> None:
        """Notes how a run ended without a save. The rest of the summary describes the last one."""
        with contextlib.suppress(RunFolderError):  # The error under way says more.
            if summary := self.folder.read_summary():
                self.folder.write_summary(summary | {"status": status})

    def is_best(self, eval_return: float) -> bool:
        """Whether no evaluation has scored higher. This one is then the one to beat."""
        best = self._stored_best_return() if self._best_return is None else self._best_return
        self._best_return = max(best, eval_return)
        return eval_return >= best

    def save_best(self, progress: RunProgress, state: TrainState) -> None:
        """Saves the policy of the evaluation that has just been made apart."""
        best = self.folder.best_policy
        facts = {
            "eval_return": progress.figures["eval_return"],
            "n_interactions": progress.n_interactions,
            "policy": self.subject.policy_description,
        }
        number = max(best.numbers(), default=0) + 1
        best.save(number, facts, policy=self.subject.policy_arrays(state))

    def _stored_best_return(self) -> float:
        if not self.folder.best_policy.numbers():
            return -math.inf
        try:
            return float(self.folder.best_policy.load("policy").facts["eval_return"])
        except RunFolderError as error:
            _logger.warning("The best policy starts anew: %s", str(error).partition("\n")[0])
            return -math.inf

    def _note_weights(self, state: TrainState) -> None:
        self._of_weights = {
            "n_updates": int(state.n_steps[self.subject.policy_update]),
            "weights_sha256": sha256(self.subject.trained_weights(state)),
        }

    def _summary(self, progress: RunProgress, status: str) -> dict[str, Any]:
        return {
            "status": status,
            **self._identity,
            "backend": self.subject.backend,
            "n_interactions": progress.n_interactions,
            "n_epochs": progress.n_epochs,
            **self._of_weights,
            **progress.figures,
            **provenance.provenance(),
        }

    def _check_same_run(self, facts: dict[str, Any], allow_changes: bool) -> None:
        path = self.folder.name
        for name, value in self._identity.items():
            if facts["identity"][name] != value:
                raise RunFolderError(
                    f"{path} holds a run whose {name} is {facts['identity'][name]}, not {value}. "
                    f"{_ADVICE}"
                )
        if changes := self.subject.first_settings.changes_from(InForce(**facts["settings"])):
            listed = "\n  ".join([f"The run in {path} had other settings:", *changes])
            if not allow_changes:
                raise RunFolderError(
                    f"{listed}\n{_ADVICE} To go on with the new ones, add --allow_changes (in "
                    "Python: allow_changes=True)."
                )
            _logger.warning("%s", listed)
            self._replaced_config = facts["config"]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def restored_state(
    signature: TrainState, arrays: Arrays, stored_totals: Mapping[str, list[float]]
) -> TrainState:
    """Returns the state whose `lasting` part has these arrays, with these sums for a report."""
    totals = {  # Earlier checkpoints have only the first two numbers.
        tag: np.array([*stored_totals.get(tag, ()), 0, 0, 0, 0][:4], total.dtype)
        for tag, total in signature.totals.items()
    }
    found = signature.non_finite.found
    nothing = NonFinite(np.zeros(found.shape, found.dtype), signature.non_finite.checked_values)  # type: ignore[arg-type]
    state = fill(lasting(signature), arrays, _ADVICE)
    return state._replace(totals=totals, non_finite=nothing)


def lasting(state: TrainState) -> Any:
    """Leaves out what follows from the settings, so that a resumed run may have other ones."""
    return state._replace(totals={}, non_finite=(), hyperparams={})  # type: ignore[arg-type]
