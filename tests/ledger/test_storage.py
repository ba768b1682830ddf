"""Faults with real processes."""

import errno
import signal
import stat
import subprocess
import sys
from itertools import count

import pytest

from ecp_tools.ledger import files as storage
from tests.ledger.steps import FIRST, memory_of, one_run
from tests.support import (
    COMMAND,
    DAY,
    START,
    ecp,
    ecp_json,
    ecp_process,
    heed_ctrl_c,
    jsonl,
    posix_only,
    record,
    write,
)

# Stops for good once part of the new ledger is on disk.
STALL_IN_THE_WRITE = """
import time
from ecp_tools.cli.main import main
from ecp_tools.ledger import files

def stall_halfway(lines):
    yield next(iter(lines))
    print("writing", flush=True)
    while True:  # one long wait would miss a signal that comes just before it
        time.sleep(0.01)

staged = files.staged
files.staged = lambda path, lines: staged(path, stall_halfway(lines))
main()
"""


# Dies outright, just before its Nth rename.
DIE_AT_A_RENAME = """
import os, sys
from ecp_tools.cli.main import main

renames = iter(range(int(sys.argv.pop(1))))

def die(event, _):
    if event == "os.rename" and next(renames, None) is None:
        os._exit(9)

sys.addaudithook(die)
main()
"""


def days(number, agent="bot", first=0):
    return [record(first + n, agent, START + n * DAY) for n in range(number)]


@pytest.fixture
def files(tmp_path):
    log, ledger = write(tmp_path / "log", days(3)), tmp_path / "ledger"
    ecp("summarize", log, "--ledger", ledger)
    return write(log, days(40)), ledger, ledger.read_bytes()


def temporary_files(ledger):
    return list(ledger.parent.glob("*.tmp"))


@posix_only
@pytest.mark.parametrize(("name", "leftovers"), [("SIGKILL", 1), ("SIGTERM", 0), ("SIGINT", 0)])
def test_a_kill_during_the_write_loses_nothing(name, leftovers, files):
    log, ledger, before = files
    command = [sys.executable, "-c", STALL_IN_THE_WRITE, "summarize", log, "--ledger", ledger]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, preexec_fn=heed_ctrl_c) as process:  # noqa: PLW1509
        assert process.stdout.readline() == b"writing\n"
        process.send_signal(getattr(signal, name))
        process.wait(timeout=60)
        assert process.stderr.read() == b""
    assert (ledger.read_bytes(), len(temporary_files(ledger))) == (before, leftovers)

    assert ecp("summarize", log, "--ledger", ledger).exit_code == 0
    assert (ledger.read_bytes(), temporary_files(ledger)) == (
        ecp("summarize", log).stdout_bytes,
        [],
    )


@pytest.mark.parametrize("renames_done", range(6))
def test_a_kill_at_any_rename_leaves_the_old_state_or_the_new(renames_done, files):
    log, ledger, before = files
    write(log, days(4))
    script = [sys.executable, "-B", "-c", DIE_AT_A_RENAME, str(renames_done)]
    killed = subprocess.run([*script, "summarize", log, "--ledger", ledger], check=False)
    assert killed.returncode == 9
    report = ecp_json("report", ledger)
    assert report["total"]["records"] == (3 if ledger.read_bytes() == before else 4)
    assert not report["not_counted"]

    # Only a memory that matches the ledger lets a record in before a session's start.
    late = [record(50 + day, ts=START + day * DAY - 1) for day in range(4)]
    write(log, late + days(4))
    assert ecp_json("drift", ledger, log)["conflicts"] == []
    run = ecp("summarize", log, "--ledger", ledger)
    assert (run.exit_code, len(run.stderr.splitlines())) == (0, 1)
    assert ledger.read_bytes() == ecp("summarize", log).stdout_bytes
    assert {path.name for path in ledger.parent.glob("*ledger.*")} <= {
        "ledger.lock",
        "ledger.memory",
    }


@posix_only
@pytest.mark.parametrize("room", [100, 10_000, 30_000])
def test_a_write_that_fails_loses_nothing(room, files):
    import resource

    log, ledger, before = files
    run = ecp_process(
        *("summarize", log, "--ledger", ledger),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert run.returncode == 2
    assert run.stderr.decode().startswith("error: cannot ")
    assert (ledger.read_bytes(), temporary_files(ledger)) == (before, [])
    assert len(ecp("summarize", log, "--ledger", ledger).stderr.splitlines()) == 1


def test_a_disk_that_fills_at_any_file_leaves_the_old_state_or_the_new(files, monkeypatch):
    log, ledger, before = files
    after, sync = ecp("summarize", write(log, days(4))).stdout_bytes, storage.sync
    for room in count():
        syncs = iter(range(room))

        def sync_while_there_is_room(path, syncs=syncs):
            if next(syncs, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(path)

        monkeypatch.setattr(storage, "sync", sync_while_there_is_room)
        run = ecp("summarize", log, "--ledger", ledger)
        report = ecp_json("report", ledger)
        assert (report["total"]["records"], ledger.read_bytes()) in ((3, before), (4, after))
        assert not report["not_counted"]
        if run.exit_code == 0:
            break
        assert "No space left on device" in run.stderr
    assert (room > 5, ledger.read_bytes()) == (True, after)


def test_eight_updates_of_the_same_sessions_at_once_lose_nothing(tmp_path):
    records = [record(n, f"agent{n % 3}", START + n * 600_000) for n in range(1200)]
    logs = [write(tmp_path / f"log{n}", records[n::8]) for n in range(8)]
    ledger = tmp_path / "ledger"
    runs = [
        subprocess.Popen([*COMMAND, "summarize", log, "--ledger", ledger, "-q"]) for log in logs
    ]
    assert [run.wait(timeout=120) for run in runs] == [0] * 8
    assert ledger.read_bytes() == ecp("summarize", *logs).stdout_bytes


def test_waiting_for_the_lock_ends(files, monkeypatch):
    log, ledger, before = files
    monkeypatch.setattr(storage, "LOCK_WAIT_SECONDS", 0)
    with storage.locked(ledger):
        run = ecp("summarize", log, "--ledger", ledger)
    assert (run.exit_code, ledger.read_bytes()) == (2, before)
    assert "another run has been updating" in run.stderr


@posix_only
def test_links_and_permissions_survive(files, tmp_path):
    log, ledger, before = files
    ledger.chmod(0o640)
    (link := tmp_path / "link").symlink_to(ledger)
    ecp("summarize", log, "--ledger", link)
    assert (link.is_symlink(), stat.S_IMODE(ledger.stat().st_mode)) == (True, 0o640)
    assert len(ledger.read_bytes()) > len(before)


@pytest.mark.parametrize("name", ["log", "ledger"])
def test_output_never_goes_over_an_input(name, files, tmp_path):
    log, ledger, before = files
    run = ecp("summarize", log, "--ledger", ledger, "-o", tmp_path / name)
    assert (run.exit_code, log.read_text(), ledger.read_bytes()) == (2, jsonl(days(40)), before)


def test_output_never_goes_over_redirected_input(files):
    log, _, _ = files
    with log.open("rb") as redirected:
        assert ecp_process("summarize", "-o", log, stdin=redirected).returncode == 2
    assert log.read_text() == jsonl(days(40))


def test_a_log_whose_cached_outcome_is_damaged_is_checked_again(ledger, tmp_path):
    log = write(tmp_path / "log.jsonl", FIRST)
    ecp("summarize", log, "--ledger", ledger)
    (entry,) = memory_of(ledger).glob("cache/*")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-1])
    assert ecp("summarize", log, "--ledger", ledger).exit_code == 0
    assert (ledger.read_bytes(), entry.read_bytes()) == (one_run(FIRST), whole)
