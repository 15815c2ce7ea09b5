"""What `write_report` writes, and where it refuses to."""

import csv
import errno
import html
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.workflows.run_folders import RETURN, write_awkward_runs, write_run, write_seeds
from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows import reports

ONE, TWO = "RLTask.x = 1", "RLTask.x = 2"


def text_of_page(folder):
    page = reports.write_report(folder, folder / "report.html").read_text("utf-8")
    markup = re.sub(r"(?s)<(script|style).*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_page_has_the_estimates_and_a_verdict(tmp_path):
    write_seeds(tmp_path / "a", [-90, 10, 20, 30, 35], ONE)
    write_seeds(tmp_path / "b", [40, 50, 60, 70, 900], TWO)
    text = text_of_page(tmp_path)
    best = reports.summarize_scores(reports.load_runs(tmp_path)).iloc[1]
    assert f"B x=2 60.00 {best.low:.2f} to {best.high:.1f} 5 300 A x=1 20.00" in text
    assert "B x=2 against A x=1 1.00 1.00 to 1.00 better" in text


@pytest.mark.parametrize(
    ("one", "two", "expected"),
    [
        ([1], [2], ["x=2 2.000 no interval 1 300", "1.00 no interval too few runs"]),
        ([1, 2], [3, 4], ["1.00 to 1.00 too few runs", "fewer than 5 runs"]),
        ([1, 3, 5, 7, 9], [2, 4, 6, 8, 10], ["x=1 0.60", "unclear"]),
    ],
)
def test_the_page_claims_no_more_than_the_runs_show(tmp_path, one, two, expected):
    write_seeds(tmp_path / "a", one, ONE)
    write_seeds(tmp_path / "b", two, TWO)
    text = text_of_page(tmp_path)
    assert [part for part in expected if part not in text] == []


def test_the_page_says_what_makes_a_comparison_unfair(tmp_path):
    write_run(tmp_path / "short", (1, 2), ONE)
    write_run(tmp_path / "long", (1, 2, 3, 4), TWO)
    write_run(tmp_path / "failed", (None,), TWO, seed=1, status="failed")
    text = text_of_page(tmp_path)
    assert "1 of 3 (1 failed). Leaving out failures flatters a variant." in text
    assert "unequal budgets" in text
    assert "x=2 4.000 no interval 1 of 2 400" in text
    assert "failed : Values that are not finite" in text


@pytest.mark.parametrize(
    ("returns", "expected"),
    [((), "Nothing is logged yet"), ((None,), "No run has reported"), ((1e300, -1e300), "e+300")],
)
def test_there_is_a_page_for_runs_with_nothing_useful(tmp_path, returns, expected):
    for seed in (0, 1):
        write_run(tmp_path / str(seed), returns, seed=seed, status="failed")
    assert expected in text_of_page(tmp_path)


def test_a_folder_whose_name_is_not_unicode_is_reported(tmp_path):
    write_run(tmp_path / os.fsdecode(b"caf\xe9"), logs={"\ud800": [1, 2]})
    assert r"caf\udce9" in text_of_page(tmp_path)


def test_the_same_runs_give_the_same_page(tmp_path):
    write_seeds(tmp_path / "a", np.sqrt(np.arange(9)), ONE)
    write_seeds(tmp_path / "b", np.log1p(np.arange(9)), TWO)
    first = reports.write_report([tmp_path / "a", tmp_path / "b"], tmp_path / "1.html")
    second = reports.write_report([tmp_path / "b", tmp_path / "a"], tmp_path / "2.html")
    assert first.read_bytes() == second.read_bytes()


def test_many_long_runs_make_a_small_page(tmp_path):
    generator = np.random.default_rng(0)
    for number in range(104):
        returns, *others = generator.normal(size=(4, 500)).tolist()
        logs = dict(zip("abc", others, strict=True))
        write_run(tmp_path / str(number), returns, f"f.x = {number % 13}", seed=number, logs=logs)
    assert "the best 12 variants" in text_of_page(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 2_500_000


def test_the_csv_file_is_the_frame(tmp_path):
    write_seeds(tmp_path / "a", [-1.25, 1 / 3], "RLTask.x = -1")
    write_seeds(tmp_path / "b", [5], TWO, status="running")
    path = reports.write_report(tmp_path, tmp_path / "new/folder/runs.CSV")
    read = pd.read_csv(path, dtype={"seed": "Int64"})
    pd.testing.assert_frame_equal(read, reports.load_runs(tmp_path))


def test_no_name_is_a_formula_in_the_csv_file(tmp_path, monkeypatch):
    names = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1", "\r=1", " =1"]
    for number, name in enumerate(names):
        options = {"env": name, "logs": {name: [1]}, "seed": number}
        write_run(tmp_path / name, (-3,), "f.x = @A", **options)
        write_run(tmp_path / name / "a;=1", (-3,), "f.x = @B", **options)
    monkeypatch.chdir(tmp_path)
    with reports.write_report(names, "runs.csv").open(newline="") as file:
        header, *table = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    texts = {cell for row in [header, *table] for cell in row if isinstance(cell, str)}
    assert not [text for text in texts if text.startswith(tuple("=+-@\t\r "))]
    for cells in (
        header,
        *([row[header.index(x)] for row in table] for x in ("run", "environment")),
    ):
        assert {f"'{name}" for name in names} <= set(cells)
    assert {row[header.index(RETURN)] for row in table} == {-3}


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("run/metrics.jsonl", "must end in .html or .csv"),
        ("run/summary.json", "must end in .html or .csv"),
        ("run/config.gin", "must end in .html or .csv"),
        ("", "must end in .html or .csv"),
        ("run/checkpoints/1/report.html", "among a run's checkpoints"),
        ("folder.html", "is a folder"),
        ("run/config.gin/report.csv", "Cannot write"),
        ("memory://bucket/report.html", "Give --out a path"),
    ],
)
def test_a_bad_place_is_refused_and_nothing_changes(tmp_path, monkeypatch, out, message):
    write_run(tmp_path / "run")
    (tmp_path / "folder.html").mkdir()
    before = contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        reports.write_report("run", out)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_report_is_not_written_through_a_link(tmp_path, link):
    write_awkward_runs(tmp_path / "runs")
    before = contents(tmp_path / "runs")
    link(next(tmp_path.rglob("metrics.jsonl")), tmp_path / "runs.csv")
    assert reports.write_report(tmp_path, tmp_path / "runs.csv").read_text().startswith('"run"')
    assert contents(tmp_path / "runs") == before


def test_a_full_disk_leaves_the_earlier_report(tmp_path, monkeypatch):
    def write_half(path, data):
        path.write_text(data[: len(data) // 2].decode())
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = reports.write_report(write_run(tmp_path / "run"), tmp_path / "runs.csv")
    before = contents(tmp_path)
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(UsageError, match="No space left"):
        reports.write_report(tmp_path, out)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("module", ["pandas", "jinja2", "plotly.offline"])
def test_a_missing_package_is_named_with_its_extra(tmp_path, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=r"pip install 'trax_rl_ext\[report\]'"):
        reports.write_report(write_run(tmp_path / "run"), tmp_path / "report.html")
