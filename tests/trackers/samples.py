"""A tracker in memory, and readers of what the real ones have stored."""

import collections
import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any

from tests.runtime.samples import record
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.trackers import wandb_files


@dataclasses.dataclass
class Stored:
    """One run in any tracker."""

    group: str | None = None
    settings: dict = dataclasses.field(default_factory=dict)
    reports: list = dataclasses.field(default_factory=list)
    statuses: list = dataclasses.field(default_factory=list)
    policy: Any = None

    @property
    def steps(self):
        return [report[STEP] for report in self.reports]

    def assert_holds_the_reports_of(self, folder):
        kept = [{k: v for k, v in x.items() if "per_second" not in k} for x in self.reports]
        # Null in the folder.
        kept = [{k: v if v == v else None for k, v in x.items()} for x in kept]
        assert kept == record(Path(folder))


class InMemory:
    """`before` is called with the name of each call, and may raise or wait."""

    def __init__(self, folder=None, before=lambda call: None):
        self.runs, self.keys, self.folder, self.before = {}, [], folder, before

    def prepare(self):
        self.before("prepare")

    def open_run(self, card):
        self.before("open_run")
        if card.key not in self.runs:
            self.runs[card.key] = Stored(card.group, card.settings)
            self.keys.append((card.name, card.key))
        return _Run(self, card.key)

    def named(self, name):
        return [self.runs[key] for known, key in self.keys if known == str(name)]


class _Run:
    def __init__(self, tracker, key):
        self._tracker, self._key, self._stored = tracker, key, tracker.runs[key]

    def last_step(self):
        self._tracker.before("last_step")
        return max(self._stored.steps, default=-1)

    def log(self, reports):
        for report in reports:
            self._tracker.before("log")
            self._stored.reports.append(report)

    def log_policy(self, folder):
        self._tracker.before("log_policy")
        copy = self._tracker.folder / self._key
        self._stored.policy = shutil.copytree(folder, copy, dirs_exist_ok=True)

    def close(self, status):
        self._tracker.before("close")
        self._stored.statuses.append(status)


def in_mlflow(uri, experiment, downloads):
    """Returns an experiment's runs by name."""
    import mlflow

    client, runs = mlflow.MlflowClient(uri), {}
    for run in client.search_runs([client.get_experiment_by_name(experiment).experiment_id]):
        info, reports = run.info, collections.defaultdict(dict)
        for tag in run.data.metrics:
            for point in client.get_metric_history(info.run_id, tag):
                assert tag not in reports[point.step]
                reports[point.step][tag] = point.value
        assert info.run_name not in runs
        runs[info.run_name] = stored = Stored(run.data.tags.get("group"), run.data.params)
        stored.reports, stored.statuses = [reports[x] for x in sorted(reports)], [info.status]
        if client.list_artifacts(info.run_id):
            (copy := downloads / info.run_id).mkdir(parents=True, exist_ok=True)
            stored.policy = client.download_artifacts(info.run_id, "policy", str(copy))
    return runs


def in_wandb(folder, project, downloads):
    """Returns the offline runs by name, each joined from all its attempts."""

    def values(items):
        return {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in items}

    runs, ids = {}, {}
    for path in sorted(folder.glob("offline-run-*/*.wandb"), key=lambda x: x.stat().st_mtime_ns):
        for entry in wandb_files.records(path):
            match entry.WhichOneof("record_type"):
                case "run":
                    run = entry.run
                    if run.project != project:
                        break
                    assert ids.setdefault(run.display_name, run.run_id) == run.run_id
                    stored = runs.setdefault(run.display_name, Stored(run.run_group or None))
                    stored.settings = values(run.config.update)
                case "history":
                    row = values(entry.history.item)
                    assert row["_step"] == row[STEP]
                    stored.reports.append({k: v for k, v in row.items() if k[0] != "_"})
                case "exit":
                    stored.statuses.append(entry.exit.exit_code)
                case "artifact":
                    stored.policy = downloads / f"{run.run_id}_{len(stored.statuses)}"
                    for file in entry.artifact.manifest.contents:
                        (stored.policy / file.path).parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy(file.local_path, stored.policy / file.path)
    return runs
