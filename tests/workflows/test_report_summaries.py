"""Curves, scores and probabilities as frames, and their plots."""

import io

import numpy as np
import pytest
from matplotlib import pyplot

import trax_rl_ext as rl
from tests.workflows.run_folders import AWKWARD_NAMES, write_awkward_runs, write_run, write_seeds
from trax_rl_ext.errors import UsageError
from trax_rl_ext.workflows import reports

ONE, TWO = "RLTask.x = 1", "RLTask.x = 2"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def rows(frame, *columns):
    return frame[list(columns)].values.tolist()


def test_curves_align_unequal_intervals_and_extend_no_run(tmp_path):
    write_run(tmp_path / "a", (10, None, 30, 40, 50), every=100, seed=0)
    write_run(tmp_path / "b", (0, 20), every=200, seed=1, status="failed")
    curve = reports.summarize_curves(reports.load_runs(tmp_path), "rl/avg_return")
    assert rows(curve, "n_interactions", "mean", "n_runs") == [
        [100, 10, 1],
        [200, 10, 2],
        [300, 20, 2],
        [400, 30, 2],
        [500, 50, 1],
    ]
    radii = [np.nan, 127.06, 127.06, 127.06, np.nan]
    np.testing.assert_allclose(curve["high"] - curve["mean"], radii, rtol=1e-4)
    np.testing.assert_allclose(curve["mean"] - curve["low"], radii, rtol=1e-4)


def test_a_long_curve_is_averaged_and_not_sampled(tmp_path):
    write_run(tmp_path / "a", [i + 100 * (-1) ** i for i in range(1001)], every=1)
    curve = reports.summarize_curves(reports.load_runs(tmp_path), max_points=11)
    assert curve["n_interactions"].tolist() == list(range(1, 1002, 100))
    np.testing.assert_allclose(curve["mean"][1:-1], range(100, 1000, 100), atol=1)


def test_only_finished_runs_are_scored_by_their_evaluation(tmp_path):
    for seed, score in enumerate([-50, 1, 2, 900]):
        write_run(tmp_path / str(seed), (seed, seed), seed=seed, score=score)
    write_run(tmp_path / "live", (5, 5), seed=9, status="running", logs={"rl/eval_return": [7, 7]})
    scores = reports.summarize_scores(reports.load_runs(tmp_path))
    assert rows(scores, "environment", "iqm", "n_runs") == [["CartPole-v1", 1.5, 4]]


def test_training_returns_are_compared_at_one_budget(tmp_path):
    write_run(tmp_path / "long", range(1, 101), ONE, every=10)
    write_run(tmp_path / "straggler", (0,), ONE, seed=1, status="running")
    write_run(tmp_path / "live", (0, 0, 0, 0, 8), TWO, every=100, status="running")
    write_run(tmp_path / "failed", (0,), TWO, seed=1, status="failed")
    scores = reports.summarize_scores(reports.load_runs(tmp_path), "training")
    # The budget is 500, and its last tenth holds the long run's reports 46 to 50.
    assert rows(scores, "variant", "iqm", "n_runs") == [["x=1", 48, 1], ["x=2", 8, 1]]


def test_environments_are_scaled_to_be_pooled_for_the_variants_that_have_all(tmp_path):
    write_seeds(tmp_path / "a1", [0, 1], ONE, env="A")
    write_seeds(tmp_path / "a2", [3, 4], TWO, env="A")
    write_seeds(tmp_path / "a3", [2, 2], "RLTask.x = 3", env="A")
    write_seeds(tmp_path / "b1", [-1000, -500], ONE, env="B")
    write_seeds(tmp_path / "b2", [-750, 0], TWO, env="B")
    runs = reports.load_runs(tmp_path)
    assert rows(reports.summarize_scores(runs), "environment", "variant", "iqm") == [
        ["All environments", "x=1", 0.125],
        ["All environments", "x=2", 0.875],
        ["A", "x=1", 0.5],
        ["A", "x=2", 3.5],
        ["A", "x=3", 2],
        ["B", "x=1", -750],
        ["B", "x=2", -375],
    ]
    pairs = reports.compare_variants(runs).set_index(["variant", "other"])
    assert pairs.loc[("x=2", "x=1")].tolist() == [0.875, 0.5, 1, 2, 4]
    assert pairs.loc[("x=1", "x=2")].tolist() == [0.125, 0, 0.5, 2, 4]
    assert pairs.loc[("x=3", "x=1")].tolist() == [1, 1, 1, 1, 2]


def test_variants_in_different_environments_are_not_compared(tmp_path):
    write_seeds(tmp_path / "a", [0, 1], env="A")
    write_seeds(tmp_path / "b", [3, 4], env="B", trainer="SACTrainer")
    runs = reports.load_runs(tmp_path)
    assert reports.compare_variants(runs).empty
    assert reports.summarize_scores(runs)["environment"].tolist() == ["A", "B"]


def test_a_frame_can_be_filtered_and_relabelled(tmp_path):
    write_seeds(tmp_path / "a", [1, 3], ONE)
    write_seeds(tmp_path / "b", [5, 99], TWO)
    runs = reports.load_runs(tmp_path).query("seed == 0").assign(variant="both")
    assert rows(reports.summarize_scores(runs), "variant", "iqm") == [["both", 3]]
    assert reports.summarize_curves(runs)["mean"].tolist() == [0, 1.5, 3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda runs: reports.summarize_curves(runs, "rl/avg_retrun"), "mean 'rl/avg_return'"),
        (lambda runs: reports.summarize_curves(runs, max_points=0), "max_points must be"),
        (lambda runs: reports.summarize_curves("runs/"), "load_runs"),
        (lambda runs: reports.summarize_scores(runs, "best"), "'evaluation', 'training'"),
        (lambda runs: reports.compare_variants(runs), "measure='training'"),
        (rl.plots.plot_curves, "summarize_curves"),
        (rl.plots.plot_scores, "summarize_scores"),
    ],
)
def test_a_mistake_names_its_fix(tmp_path, mistake, message):
    runs = reports.load_runs(write_run(tmp_path / "a", status="running"))
    with pytest.raises(UsageError, match=message):
        mistake(runs)


def test_plots_show_the_frames(tmp_path):
    write_seeds(tmp_path / "a", [2, 4], ONE)
    write_seeds(tmp_path / "b", [8], TWO)
    runs = reports.load_runs(tmp_path)
    (axes,) = rl.plots.plot_curves(reports.summarize_curves(runs)).axes
    assert [line.get_ydata().tolist() for line in axes.lines] == [[0, 1.5, 3], [0, 4, 8]]
    band, no_band = ([path.vertices for path in x.get_paths()] for x in axes.collections)
    assert band[0][:, 1].max() == pytest.approx(3 + 12.706, rel=1e-4)
    assert not sum(map(len, no_band))
    (axes,) = rl.plots.plot_scores(reports.summarize_scores(runs)).axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[3, 0]], [[8, 1]]]
    assert axes.collections[0].get_segments()[0].tolist() == [[2, 0], [4, 0]]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["x=1", "x=2"]


def test_names_stay_text_in_plots(tmp_path):
    write_awkward_runs(tmp_path)
    name = AWKWARD_NAMES[4]
    runs = reports.load_runs(tmp_path).assign(variant="_" + name, environment=name)
    curves = rl.plots.plot_curves(reports.summarize_curves(runs, name))
    scores = rl.plots.plot_scores(reports.summarize_scores(runs))
    for figure, n_places in [(curves, 3), (scores, 2)]:
        with pyplot.rc_context({"svg.fonttype": "none"}):
            figure.savefig(picture := io.StringIO(), format="svg")
        assert picture.getvalue().count(f"{name}</text>") == n_places
