"""The command and the library on a real machine: streams, owners, limits and other processes."""

import errno
import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ecp_tools
from benchmarks.speed.generate import records
from tests.support import COMMAND, FLEET, ecp, ecp_process, heed_ctrl_c, posix_only, record, write

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and RLIMIT_AS")

IN_A_DAEMON = """
import multiprocessing, sys, ecp_tools

def check():
    print(ecp_tools.validate(sys.argv[1], jobs=2).records, flush=True)

if __name__ == "__main__":
    daemon = multiprocessing.Process(target=check, daemon=True)
    daemon.start()
    daemon.join()
"""
WITHOUT_A_GUARD = """
import multiprocessing, sys, ecp_tools

multiprocessing.set_start_method("spawn", force=True)
ecp_tools.summarize(sys.argv[1], ledger=sys.argv[2], jobs=2)
"""
SIGNAL_IN_THE_FORK = """
import multiprocessing, os, sys
from ecp_tools.cli.main import main

multiprocessing.set_start_method("fork")
number, moment = int(sys.argv.pop(1)), sys.argv.pop(1)
os.register_at_fork(**{moment: lambda: os.killpg(0, number)})
main()
"""
SIGNAL_IN_A_FINALIZER = """
import os, signal, time
from ecp_tools.cli.main import run_as_process

class Garbage:
    def __del__(self):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

run_as_process(lambda: [bool(Garbage()), time.sleep(60)])
"""
WITH_LITTLE_MEMORY = """
import resource
import ecp_tools.api.validate, ecp_tools.reports.validate
from ecp_tools.cli.main import main

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (3 << 20),) * 2)
main()
"""


@pytest.fixture(scope="module")
def large_log(tmp_path_factory):
    return write(tmp_path_factory.mktemp("large") / "log.jsonl", records(14_000, "spec"))


def run_script(text, folder, *arguments, **options):
    (script := folder / "script.py").write_text(text)
    command = [sys.executable, script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=False, timeout=120, **options)


@posix_only
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "link"])
def test_standard_output_by_its_name_is_appended_to(name, tmp_path):
    (tmp_path / "link").symlink_to("/dev/stdout")
    (log := tmp_path / "build.log").write_text("earlier\n")
    for path in (FLEET, "gone"):
        with log.open("a") as file:
            command = [*COMMAND, "validate", path, "-o", name]
            subprocess.run(command, stdout=file, cwd=tmp_path, check=False)
    assert [line[:7] for line in log.read_text().splitlines()] == ["earlier", "OK: 2,2"]


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="needs root")
def test_an_update_by_root_leaves_every_file_with_the_ledgers_owner(tmp_path):
    ledger = tmp_path / "ledger"
    ecp_tools.summarize([record(0)], ledger=ledger)
    shutil.rmtree(tmp_path / "ledger.memory")
    (tmp_path / "ledger.lock").unlink(missing_ok=True)
    os.chown(ledger, 1234, 4321)
    assert ecp_tools.summarize([record(1)], ledger=ledger).extended == 1
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.rglob("*")} == {
        (1234, 4321)
    }


@posix_only
@pytest.mark.parametrize("command", ["summarize", "monitor"])
def test_a_pipe_is_no_ledger(command, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    run = ecp_process(command, FLEET, "--ledger", pipe)
    assert (run.returncode, b"a ledger is a file" in run.stderr) == (2, True)


@pytest.mark.parametrize("length", [250, 300])
def test_a_ledger_name_that_is_too_long_is_a_clear_error(length, tmp_path):
    run = ecp("summarize", FLEET, "--ledger", tmp_path / ("x" * length))
    assert (run.exit_code, run.stderr[:13]) == (2, "error: cannot")


def test_a_ledger_that_is_mounted_as_a_single_file_gets_a_remedy(tmp_path, monkeypatch):
    ecp_tools.summarize([record(0)], ledger=(ledger := tmp_path / "ledger"))
    before, replace = ledger.read_bytes(), Path.replace

    def busy(source, target):
        if Path(target).name == "ledger":
            raise OSError(errno.EBUSY, "Device or resource busy")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", busy)
    with pytest.raises(ecp_tools.EcpError, match="Mount the folder that holds it"):
        ecp_tools.summarize([record(1)], ledger=ledger)
    assert ledger.read_bytes() == before


@posix_only
def test_streams_that_do_not_block_lose_nothing(large_log):
    def stop_blocking():
        for descriptor in (0, 1):
            os.set_blocking(descriptor, False)

    run = ecp_process("canonical", "-", input=large_log.read_bytes(), preexec_fn=stop_blocking)
    assert (run.returncode, run.stderr, run.stdout.count(b"\n")) == (0, b"", 14_000)


@linux_only
@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_on_a_full_disk_is_a_clear_error(option):
    with Path("/dev/full").open("wb") as full:
        run = subprocess.run([*COMMAND, option], stdout=full, stderr=subprocess.PIPE, check=False)
    assert run.returncode == 2
    assert run.stderr == b"error: cannot use a standard stream: No space left on device\n"


@linux_only
def test_running_out_of_memory_is_a_clear_error(large_log, tmp_path):
    run = run_script(WITH_LITTLE_MEMORY, tmp_path, "validate", large_log, "--jobs=1")
    (message,) = run.stderr.splitlines()
    assert run.returncode == 2
    assert b"error: out of memory" in message or b"since memory ran out" in message


def test_a_daemon_process_works_without_a_pool(large_log, tmp_path):
    run = run_script(IN_A_DAEMON, tmp_path, large_log)
    assert (run.stdout.strip(), run.stderr) == (b"14000", b"")


def test_a_script_without_a_main_guard_is_told_so(large_log, tmp_path):
    run = run_script(WITHOUT_A_GUARD, tmp_path, large_log, tmp_path / "ledger")
    assert run.returncode == 1
    assert b'under `if __name__ == "__main__":`' in run.stderr.rpartition(b"EcpError")[2]


def test_the_hosts_garbage_collector_is_never_touched(monkeypatch):
    for name in ("disable", "set_threshold"):
        monkeypatch.delattr(gc, name)
    with ThreadPoolExecutor(2) as threads:
        assert all(each.ok for each in threads.map(ecp_tools.validate, [FLEET] * 2))


@linux_only
@pytest.mark.parametrize("moment", ["before", "after_in_parent", "after_in_child"])
@pytest.mark.parametrize("number", [1, 2, 15], ids=["SIGHUP", "SIGINT", "SIGTERM"])
def test_a_signal_as_workers_start_stops_the_run_and_leaves_nothing(
    number, moment, large_log, tmp_path
):
    (scratch := tmp_path / "scratch").mkdir()

    def heed_all():
        heed_ctrl_c()
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    run = run_script(
        *(SIGNAL_IN_THE_FORK, tmp_path, number, moment, "validate", large_log, "--jobs=2"),
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
        preexec_fn=heed_all,
    )
    assert (run.returncode, run.stderr, list(scratch.iterdir())) == (128 + number, b"", [])


@posix_only
def test_a_signal_within_a_finalizer_is_not_lost(tmp_path):
    run = run_script(SIGNAL_IN_A_FINALIZER, tmp_path)
    assert (run.returncode, run.stderr) == (143, b"")
