"""A tracker gets each report once, whatever goes wrong with it."""

import threading

import pytest

from tests.trackers.samples import InMemory
from trax_rl_ext.records.metrics import STEP
from trax_rl_ext.runtime import feeding
from trax_rl_ext.runtime.feeding import Ending, Feeder, Source
from trax_rl_ext.trackers.protocols import RunCard


def source(steps, ending=None, name="run"):
    return Source(RunCard(name, name, None, {}), [{STEP: step} for step in steps], ending)


def feed(tracker, *sources):
    Feeder(tracker, sources).close(waits=True)


def failing(call, times):
    """Raises at these occurrences of a call, counted from 1."""
    calls, has_failed = [], threading.Event()

    def before(name):
        calls.append(name)
        if name == call and calls.count(call) in times:
            has_failed.set()
            raise ConnectionError("It is down.")

    return before, has_failed


def test_a_tracker_that_is_behind_or_ahead_of_a_resumed_run_gets_each_step_once():
    tracker = InMemory()
    for steps in [(10,), (10, 20, 30), (10, 20), (10, 20, 30, 40)]:
        feed(tracker, source(steps, Ending("interrupted")))
    assert tracker.runs["run"].steps == [10, 20, 30, 40]


@pytest.mark.parametrize(("call", "time"), [("open_run", 1), ("last_step", 1), ("log", 2)])
def test_what_an_outage_held_back_is_sent_later(call, time, caplog):
    before, has_failed = failing(call, [time])
    feeder = Feeder(tracker := InMemory(before=before), [run := source([10, 20, 30])])
    feeder.wake()
    assert has_failed.wait(10)
    run.reports.append({STEP: 40})
    run.ending = Ending("finished")
    feeder.close(waits=True)
    assert tracker.runs["run"].steps == [10, 20, 30, 40]
    assert tracker.runs["run"].statuses == ["finished"]
    assert caplog.messages == [
        "InMemory has failed: ConnectionError: It is down. Training goes on, and it is tried "
        "again later."
    ]


def test_a_run_that_cannot_be_sent_is_closed_and_named_and_the_others_are_sent(caplog, tmp_path):
    tracker = InMemory(tmp_path, failing("log_policy", [1])[0])
    ending = Ending("finished", lambda folder: (folder / "weights").write_text("7"))
    feed(tracker, source([10], ending, "a"), source([10], ending, "b"))
    assert [x.statuses for x in tracker.runs.values()] == [["finished"], ["finished"]]
    assert (tracker.runs["b"].policy / "weights").read_text() == "7"
    assert caplog.messages[0].startswith("InMemory lacks part of a: ConnectionError: It is down.")


def test_a_tracker_that_hangs_is_given_up(monkeypatch, caplog):
    monkeypatch.setattr(feeding, "_SECONDS_OF_PATIENCE", 0.02)
    release = threading.Event()
    tracker = InMemory(before=lambda call: release.wait(10))
    feed(tracker, source([10], Ending("finished"), "a"), source([10], Ending("finished"), "b"))
    assert tracker.runs == {}
    release.set()
    assert "lacks part of a and of 1 more: it has not answered in time" in caplog.text
