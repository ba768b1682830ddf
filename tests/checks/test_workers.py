"""Inputs large enough for real worker processes."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import ecp_tools
from benchmarks.speed.generate import records
from ecp_tools.checks.workers import Workers
from ecp_tools.reading.chunks import chunks_of
from ecp_tools.reading.discovery import discover
from tests.support import COMMAND, FLEET, ecp_process, found, heed_ctrl_c, jsonl, posix_only

COUNT = 18_000
WITH_SPAWN = (
    "import multiprocessing; from ecp_tools.cli.main import main; "
    "multiprocessing.set_start_method('spawn'); main()"
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    lines = jsonl(records(COUNT, "sdk")).splitlines(keepends=True)
    lines[7000] = lines[7000].replace('"latency_ms": ', '"latency_ms": 1')
    lines[17_000] = "oops\n"
    path = tmp_path_factory.mktemp("large") / "log.jsonl"
    path.write_bytes("".join([*lines, lines[5]]).encode())
    return path


@pytest.mark.parametrize(
    "arguments",
    [("validate", "--format=json"), ("summarize", "--skip-invalid")],
    ids=lambda a: a[0],
)
def test_output_is_the_same_for_any_jobs_and_start_method(arguments, log):
    runs = [ecp_process(*arguments, log, f"--jobs={jobs}") for jobs in (1, 3)]
    spawned = [sys.executable, "-c", WITH_SPAWN, *arguments, log, "--jobs=2"]
    runs.append(subprocess.run(spawned, capture_output=True, check=False))
    assert len({(run.returncode, run.stdout, run.stderr) for run in runs}) == 1
    assert runs[0].stdout


@pytest.mark.parametrize("compressed", [False, True])
def test_line_numbers_stay_right(compressed, log):
    piped = gzip.compress(log.read_bytes(), 1) if compressed else None
    options = ("--jobs=2", "--format=json", "--ignore=sdk-dialect", "--ignore=chain-gap")
    run = ecp_process("validate", "-" if compressed else log, *options, input=piped)
    report = json.loads(run.stdout)
    assert found(report) == [
        ("hash-mismatch", 7001),
        ("invalid-json", 17_001),
        ("duplicate-record", COUNT + 1),
    ]
    assert (report["hashes"]["verified"], run.stderr) == (COUNT - 2, b"")


def test_a_small_input_starts_no_workers(monkeypatch):
    monkeypatch.delattr(Workers, "scale_up")
    assert ecp_tools.validate(FLEET, jobs=8).ok


def test_progress_reaches_the_total(log):
    reports = []
    ecp_tools.validate(log, progress=lambda done, total: reports.append((done, total)))
    assert reports == sorted(reports)
    assert (len(reports), reports[-1]) == (4, (log.stat().st_size,) * 2)


def test_a_file_that_is_replaced_midway_is_an_error(log, tmp_path):
    (path := tmp_path / "log").write_bytes(log.read_bytes())
    *_, last = chunks_of(discover(path)[0], 1 << 22)
    path.write_bytes(b"{}\n")
    with pytest.raises(ecp_tools.EcpError, match="replaced or cut short"):
        last.read()


@contextmanager
def running(log, scratch):
    """A validation with live workers, which waits for the rest of its input."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COMMAND, "validate", "--jobs=2"],
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
        preexec_fn=heed_ctrl_c,  # noqa: PLW1509
        **pipes,
    ) as process:
        process.stdin.write(log.read_bytes() * 2)
        process.stdin.flush()
        yield process


def members(group):
    """The live processes of a process group."""
    live = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, its_group = path.read_text().rpartition(") ")[2].split()[:3]
        except OSError:  # it has just ended
            continue
        live += [int(path.parent.name)] * (int(its_group) == group and state != "Z")
    return live


def assert_nothing_is_left(process, scratch):
    for _ in range(600):
        if members(process.pid):
            time.sleep(0.05)
    assert (members(process.pid), list(scratch.iterdir())) == ([], [])


@linux_only
def test_a_worker_that_dies_is_a_clear_error(log, tmp_path):
    with running(log, tmp_path) as process:
        os.kill(max(set(members(process.pid)) - {process.pid}), signal.SIGKILL)
        output, errors = process.communicate(log.read_bytes(), timeout=60)
    assert (process.returncode, output) == (2, b"")
    assert errors.startswith(b"error: a worker process died")
    assert_nothing_is_left(process, tmp_path)


@linux_only
def test_ctrl_c_ends_quietly_workers_included(log, tmp_path):
    with running(log, tmp_path) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=60) == (b"", b"")
    assert process.returncode == 130
    assert_nothing_is_left(process, tmp_path)


@linux_only
def test_workers_do_not_outlive_a_killed_parent(log, tmp_path):
    with running(log, tmp_path) as process:
        process.kill()
    assert_nothing_is_left(process, tmp_path)


@posix_only
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "summarize", FLEET]
    run = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (run.returncode, run.stderr) == (0, b"")


@linux_only
def test_a_full_disk_under_standard_output_is_a_clear_error():
    with Path("/dev/full").open("wb") as full:
        command = [*COMMAND, "validate", FLEET]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert run.returncode == 2
    assert run.stderr == b"error: cannot write to standard output: No space left on device\n"
