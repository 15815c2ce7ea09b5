"""`MLflow`: records runs in MLflow."""

import dataclasses
import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from trax_rl_ext.errors import UsageError, import_extra
from trax_rl_ext.records.metrics import STEP, Report
from trax_rl_ext.trackers.protocols import RunCard, Status, TrackerRun

_KEY_TAG, _GROUP_TAG = "trax_rl_ext.key", "group"
_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
_MOST_METRICS, _LONGEST_NAME, _LONGEST_VALUE = 1000, 250, 6000
_PACKAGES = "mlflow-skinny sqlalchemy alembic"


@dataclasses.dataclass(frozen=True)
class MLflow:
    """MLflow. It neither reads nor changes the active run of `mlflow.start_run`.

    Args:
        experiment: its name, by default `MLFLOW_EXPERIMENT_NAME` or "trax_rl_ext". It is made if
            there is none.
        tracking_uri: the server or the database. By default it is MLflow's own choice.
        tags: labels for each run.
    """

    experiment: str | None = None
    _: dataclasses.KW_ONLY
    tracking_uri: str | None = None
    tags: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tags, Mapping | None):
            raise UsageError(f"MLflow.tags must be a dictionary, but is {self.tags!r}.")

    def prepare(self) -> None:
        """Checks that MLflow can use such a store. It asks no server."""
        mlflow = _library()
        try:
            self._client()
        except (mlflow.MlflowException, ImportError) as error:
            if getattr(error, "error_code", None) not in (None, "INVALID_PARAMETER_VALUE"):
                raise
            raise UsageError(
                f"MLflow cannot use its tracking URI: {str(error).strip()}\nSet "
                "MLFLOW_TRACKING_URI to a server, or to a database such as sqlite:///mlflow.db, "
                f"which needs: pip install {_PACKAGES}"
            ) from error

    def open_run(self, card: RunCard) -> TrackerRun:
        """Returns the run with this card's key, which is made if there is none."""
        client = self._client()
        experiment = self._experiment_id(client)
        # MLflow chooses a run's id itself, so a tag has the key.
        if found := client.search_runs([experiment], f"tags.`{_KEY_TAG}` = '{card.key}'"):
            run = found[0]
            client.update_run(run.info.run_id, status="RUNNING")
        else:
            tags = {_GROUP_TAG: card.group} if card.group else {}
            tags |= {**(self.tags or {}), _KEY_TAG: card.key}
            run = client.create_run(experiment, tags=tags, run_name=card.name)
        settings = {_name(key): str(x)[:_LONGEST_VALUE] for key, x in card.settings.items()}
        # It refuses another text for a parameter, even one for the same value.
        new = [
            _library().entities.Param(*x) for x in settings.items() if x[0] not in run.data.params
        ]
        client.log_batch(run.info.run_id, params=new, synchronous=True)
        return _Run(client, run.info.run_id)

    def _client(self) -> Any:
        return _library().MlflowClient(self.tracking_uri)

    def _experiment_id(self, client: Any) -> str:
        name = self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "trax_rl_ext"
        if (found := client.get_experiment_by_name(name)) is None:
            try:
                return str(client.create_experiment(name))
            except _library().MlflowException:  # Another process may have been quicker.
                if (found := client.get_experiment_by_name(name)) is None:
                    raise
        return str(found.experiment_id)


class _Run:
    def __init__(self, client: Any, run_id: str) -> None:
        self._client, self._id = client, run_id

    def last_step(self) -> int:
        return int(self._client.get_run(self._id).data.metrics.get(STEP, -1))

    def log(self, reports: Sequence[Report]) -> None:
        for metrics in _batches(reports):
            self._client.log_batch(self._id, metrics=metrics, synchronous=True)

    def log_policy(self, folder: Path) -> None:
        self._client.log_artifacts(self._id, str(folder), "policy")

    def close(self, status: Status) -> None:
        self._client.set_terminated(self._id, _STATUSES[status])


def _library() -> ModuleType:
    return import_extra("mlflow", "Tracking with MLflow", _PACKAGES)


def _batches(reports: Sequence[Report]) -> Iterator[list[Any]]:
    """Yields whole reports, each with its count last, so that the count vouches for the rest."""
    metric, now = _library().entities.Metric, int(time.time() * 1000)
    batch: list[Any] = []
    for report in reports:
        if batch and len(batch) + len(report) > _MOST_METRICS:
            yield batch
            batch = []
        tags = sorted(report, key=lambda tag: tag == STEP)
        batch += [metric(_name(tag), float(report[tag]), now, report[STEP]) for tag in tags]
    if batch:
        yield batch


def _name(key: str) -> str:
    """Returns a name that MLflow takes. Where it leaves something out, it has a checksum."""
    name = re.sub(r"[^\w./ -]|^[./]|/(?=[./]|$)", "_", key)[: _LONGEST_NAME - 9]
    return name if name == key else f"{name}_{zlib.crc32(key.encode()):08x}"
