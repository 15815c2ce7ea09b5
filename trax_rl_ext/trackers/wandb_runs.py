"""`WandB`: records runs in Weights & Biases."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from trax_rl_ext.checks import check
from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.records.flat_settings import FlatSettings
from trax_rl_ext.records.metrics import STEP, Report
from trax_rl_ext.trackers import wandb_files
from trax_rl_ext.trackers.protocols import RunCard, Status, TrackerRun

_Mode = Literal["online", "offline", "disabled"]
_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255}  # The last is its own for Ctrl-C.
_LONGEST_GROUP = 128
_SETTINGS = {
    "console": "off",  # Or each seed would get a copy of the progress bar.
    "finish_timeout": 240.0,  # Without a network it would wait for ever.
    "finish_timeout_raises": True,
}
# Each would watch the same machine, and print a page at its end.
_AMONG_SEEDS = {"x_disable_stats": True, "quiet": True}


@dataclasses.dataclass(frozen=True)
class WandB:
    """Weights & Biases. What is None is left to its own settings, such as `WANDB_PROJECT`.

    Args:
        project: where the runs go.
        entity: the user or team that has the project.
        group: for all runs, instead of one for the seeds of each choice of settings.
        tags: labels for each run.
        mode: with "offline" it only writes files, for `wandb sync`.
        dir: the folder that holds its `wandb` folder.
    """

    project: str | None = None
    _: dataclasses.KW_ONLY
    entity: str | None = None
    group: str | None = None
    tags: Sequence[str] | None = None
    mode: _Mode | None = None
    dir: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        check("WandB.mode", self.mode, _Mode | None)
        if isinstance(self.tags, str):
            raise UsageError(f"WandB.tags must be a list, as in [{self.tags!r}].")

    def prepare(self) -> None:
        """Checks the names and logs in, which on a terminal may ask for a key."""
        wandb = _library()
        try:
            wandb.Settings(project=self.project, entity=self.entity, run_tags=self.tags)
        except (wandb.errors.UsageError, ValueError) as error:
            raise UsageError(f"Weights & Biases refuses this tracker: {error}") from error
        try:
            if (self.mode or wandb.setup().settings.mode) == "online" and wandb.run is None:
                wandb.login(verify=False)  # A server that is down must not stop a run.
        except wandb.errors.UsageError as error:
            raise UsageError(
                f"Cannot log in to Weights & Biases: {error}\nRun `wandb login`, or set "
                "WANDB_API_KEY, or WANDB_MODE=offline."
            ) from error

    def open_run(self, card: RunCard) -> TrackerRun:
        """Returns the run with this card's key, which is made if there is none."""
        wandb = _library()
        group = self.group or os.environ.get("WANDB_RUN_GROUP") or card.group
        run = wandb.init(
            project=self.project,
            entity=self.entity,
            dir=self.dir,
            mode=self.mode,
            tags=self.tags,
            id=card.key,
            name=card.name,
            group=group and group[-_LONGEST_GROUP:],
            config=_nested(card.settings),
            resume="allow",
            reinit="create_new",  # Seeds are open side by side, and beside any run of the user's.
            settings=_SETTINGS | (_AMONG_SEEDS if card.group else {}),
        )
        return _Run(run)


class _Run:
    def __init__(self, run: Any) -> None:
        self._run = run

    def last_step(self) -> int:
        run = self._run
        if run.disabled:
            return -1
        if not run.offline:
            return int(run.step) - 1
        # No server can say what earlier attempts have logged, but their files can.
        earlier = wandb_files.last_step(Path(run.settings.wandb_dir), run.id, run.project)
        return max(int(run.step) - 1, earlier)

    def log(self, reports: Sequence[Report]) -> None:
        for report in reports:
            self._run.log(dict(report), step=report[STEP], commit=True)

    def log_policy(self, folder: Path) -> None:
        artifact = _library().Artifact(f"policy-{self._run.id}", type="model")
        artifact.add_dir(str(folder))
        self._run.log_artifact(artifact)

    def close(self, status: Status) -> None:
        self._run.finish(exit_code=_EXIT_CODES[status])


def _library() -> ModuleType:
    return import_extra("wandb", "Tracking with Weights & Biases")


def _nested(settings: FlatSettings) -> dict[str, Any]:
    """It forbids dots in keys, and shows nested ones with a dot between them."""
    config: dict[str, Any] = {}
    for key, value in settings.items():
        owner, _, name = key.rpartition(".")
        owner = owner.replace(".", "_") + "_" * (owner in settings)
        (config.setdefault(owner, {}) if owner else config)[name] = value
    return config
