"""What a run leaves in its folder."""

import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trax_rl_ext as rl
from tests.trainers.catalog import make_small, train
from trax_rl_ext.errors import RunFolderError
from trax_rl_ext.records import checkpoints, metrics
from trax_rl_ext.trainers import AWRTrainer

TRAX_TAGS = [
    "rl/avg_return",
    "rl/n_interactions",
    *(f"metrics/{name}_loss" for name in ("policy", "value")),
    *(f"metrics/advantage_{statistic}" for statistic in ("mean", "std")),
    *(f"metrics/awr_weight_{statistic}" for statistic in ("mean", "std", "min", "max")),
]


def run(folder, n_epochs):
    trainer = make_small(AWRTrainer, output_dir=folder)
    return train(trainer, n_epochs, report_every=64, checkpoint_every_seconds=0)


def assert_files_agree_with(trainer, folder):
    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator(str(folder)).Reload()
    assert set(events.Tags()["scalars"]) == set(trainer.history) >= set(TRAX_TAGS)
    for tag, history in trainer.history.items():
        assert [(x["rl/n_interactions"], x[tag]) for x in lines if tag in x] == history
        shown = [(event.step, event.value) for event in events.Scalars(tag)]
        np.testing.assert_allclose(shown, history, rtol=1e-6, err_msg=tag)


def test_the_files_hold_the_history_and_a_summary(tmp_path):
    trainer = run(tmp_path, 3)
    assert_files_agree_with(trainer, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    expected = {"status": "finished", "backend": "jax", "n_interactions": 192, "n_updates": 9}
    assert {name: summary[name] for name in expected} == expected
    assert summary["eval_return"] == trainer.evaluate(2).mean()
    assert min(summary["startup_seconds"], summary["interactions_per_second"]) > 0
    assert summary["versions"]["numpy"] == np.__version__
    assert {"devices", "command", "git_commit"} <= summary.keys()
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "3"]

    run(tmp_path, 1)
    later = json.loads((tmp_path / "summary.json").read_text())
    assert later["weights_sha256"] != summary["weights_sha256"]


def test_what_a_killed_run_logged_after_its_last_checkpoint_is_dropped(tmp_path):
    run(tmp_path, 4)
    (tmp_path / "checkpoints/4").rename(tmp_path / "checkpoints/4.tmp")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"rl/n_inter')
    resumed = run(tmp_path, 2)
    assert [step for step, _ in resumed.history["rl/n_epochs"]] == [64, 128, 192, 256, 320]
    assert_files_agree_with(resumed, tmp_path)
    # Also for a reader that drops nothing by itself.
    raw = EventAccumulator(str(tmp_path), purge_orphaned_data=False).Reload()
    assert [event.step for event in raw.Scalars("rl/n_epochs")] == [64, 128, 192, 256, 320]


def test_a_newer_format_is_refused_by_number(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 99)
        run(tmp_path, 1)
    with pytest.raises(RunFolderError, match=r"have format 99.*Upgrade"):
        rl.load_policy(tmp_path)


def test_a_line_is_strict_json():
    assert metrics.to_line({"a": 1, "b": np.nan, "c": np.inf}) == '{"a": 1, "b": null, "c": null}\n'
