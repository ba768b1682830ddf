import os
import stat
import subprocess
import sys
from queue import SimpleQueue
from threading import Timer

import pytest

import ecp_tools
from ecp_tools import EcpError
from ecp_tools.integrations.openagents import tracker as tracking
from ecp_tools.integrations.openagents.sessions import EndedTask, ModSettings
from ecp_tools.integrations.openagents.tracker import Tracker
from ecp_tools.ledger import files as storage
from tests.support import posix_only

NOON = 1_773_316_800_000
SETTINGS = ModSettings(tasks_per_session=2, window_sessions=3)


@pytest.fixture
def history(tmp_path):
    return tmp_path / "ecp-history.jsonl"


@pytest.fixture(autouse=True)
def retries(monkeypatch):
    """Timers never fire by themselves: a test takes one from this queue, and runs it."""
    started = SimpleQueue()

    class HeldTimer(Timer):
        def start(self):
            started.put(self.function)

    monkeypatch.setattr(tracking, "Timer", HeldTimer)
    return started


def record(tracker, *outcomes):
    for outcome in outcomes:
        tracker.record(EndedTask("worker", outcome, NOON))
    return tracker


def scores(tracker):
    return [snapshot.delivery_score for snapshot in tracker.profile("worker", NOON).snapshots]


def stored(history):
    assert ecp_tools.validate(history, strict=True).ok
    return [each.delivery_score for each in ecp_tools.load_profiles(history)["worker"].snapshots]


def test_a_profile_holds_the_newest_closed_sessions(tmp_path):
    tracker = Tracker(tmp_path, SETTINGS)
    record(tracker, *["completed"] * 5, *["failed"] * 3, "completed")
    assert scores(tracker) == [1.0, 0.5, 0.0]
    tracker.flush().result()


def test_a_successor_continues_the_open_session_without_being_told(tmp_path, history):
    record(Tracker(tmp_path, SETTINGS), "completed", "completed", "failed")
    successor = record(Tracker(tmp_path, SETTINGS), "completed")
    successor.flush().result()
    assert scores(successor) == stored(history) == [1.0, 0.5]


def test_a_network_without_a_workspace_keeps_its_history_over_a_restart(
    tmp_path, history, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for start, outcome in enumerate(["completed", "failed"]):
        (temporary := tmp_path / f"openagents_workspace_{start}").mkdir()
        record(Tracker(temporary, SETTINGS), outcome).flush().result()
    assert stored(history) == [0.5]


def test_two_trackers_on_one_file_lose_nothing(tmp_path, history):
    first, second = Tracker(tmp_path, SETTINGS), Tracker(tmp_path, SETTINGS)
    for tracker, outcome in [(first, "completed"), (second, "failed")] * 2:
        record(tracker, outcome).flush().result()
    assert stored(history) == [0.5, 0.5]


def test_nobody_waits_for_the_lock(tmp_path, history):
    with storage.locked(history):
        tracker = record(Tracker(tmp_path, SETTINGS), "completed", "failed")
        assert (scores(tracker), tracker.unsaved_tasks) == ([0.5], 2)
    tracker.flush().result()
    assert (stored(history), tracker.unsaved_tasks) == ([0.5], 0)


@pytest.mark.parametrize(
    ("sound", "damaged", "message"),
    [
        (b"}}\n", b"", "is damaged"),
        (b'"delivery_score":1.0', b'"delivery_score":0.3', "is damaged"),
        (b"ecp-tools/openagents", b"somebody-else", "summaries that this mod did not write"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_left_alone(tmp_path, history, sound, damaged, message):
    record(Tracker(tmp_path, SETTINGS), "completed", "completed").flush().result()
    original = history.read_bytes()
    history.write_bytes(original.replace(sound, damaged))

    tracker = record(Tracker(tmp_path, SETTINGS), "completed", "failed")
    with pytest.raises(EcpError, match=message):
        tracker.flush().result()
    assert history.read_bytes() == original.replace(sound, damaged)
    assert scores(tracker) == [0.5]

    history.write_bytes(original)
    tracker.flush().result()
    assert scores(tracker) == stored(history) == [1.0, 0.5]


def test_a_failed_write_is_logged_and_tried_again(tmp_path, history, retries, caplog):
    history.mkdir()
    tracker = Tracker(tmp_path, SETTINGS)
    retry = retries.get()
    record(tracker, "completed", "failed")
    (logged,) = caplog.records
    assert "the history is a file" in str(logged.exc_info[1])

    history.rmdir()
    retry()
    assert (stored(history), tracker.unsaved_tasks, retries.empty()) == ([0.5], 0, True)


def test_the_tasks_that_wait_are_bounded(tmp_path, history, monkeypatch, caplog):
    monkeypatch.setattr(tracking, "MAX_UNSAVED_TASKS", 2)
    with storage.locked(history):
        tracker = record(Tracker(tmp_path, SETTINGS), "completed", "completed", "failed")
    tracker.flush().result()
    assert stored(history) == [1.0]
    assert "outcome='failed'" in caplog.text


@posix_only
def test_a_failure_after_the_rename_counts_nothing_twice(tmp_path, history, monkeypatch, caplog):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError("this file system cannot sync a folder")

    monkeypatch.setattr(os, "fsync", sync_only_files)
    record(Tracker(tmp_path, SETTINGS), "completed", "failed").flush().result()
    assert stored(history) == [0.5]
    assert "may not survive a power cut" in caplog.text


def test_a_missing_folder_is_made(tmp_path):
    record(Tracker(tmp_path, ModSettings(history="a/b.jsonl")), "failed").flush().result()
    assert stored(tmp_path / "a" / "b.jsonl") == [0.0]


EXITING = """
from pathlib import Path
from ecp_tools.integrations.openagents.tracker import EndedTask, ModSettings, Tracker

obstacle = Path("ecp-history.jsonl")
{before}
tracker = Tracker(Path(), ModSettings())
tracker.record(EndedTask("worker", "failed", 1_773_316_800_000))
{after}
"""


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("", "", id="a write is queued"),
        pytest.param(
            "obstacle.mkdir()", "tracker.flush().exception(); obstacle.rmdir()", id="a retry waits"
        ),
    ],
)
def test_a_process_that_exits_saves_first(tmp_path, history, before, after):
    script = EXITING.format(before=before, after=after)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert stored(history) == [0.0]
