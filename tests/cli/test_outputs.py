"""No output replaces a ledger, its rows, or an input, by whatever name it is given."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

from tests.checks.builders import private_pem
from tests.support import DAY, FIXTURES, START, ecp, loads, posix_only, record, run_record, write

FIRST = [record(0), record(1, flags=["error"])]
LATER = [record(2, ts=START + DAY)]
WRITERS = [
    "summarize later.jsonl -o {}",
    "summarize later.jsonl --format=text -o {}",
    "import traces -o {}",
    "validate later.jsonl -o {}",
    "report later.jsonl --format=csv -o {}",
    "drift gone -o {}",
    "monitor later.jsonl --ledger=other --init --also=json={}",
    "seal other-ledger --signing-key=key.pem -o {}",
    "schema batch -o {}",
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    (tmp_path / "key.pem").write_text(private_pem())
    shutil.copytree(FIXTURES / "traces/openllmetry", tmp_path / "traces")
    write(tmp_path / "later.jsonl", LATER)
    ecp("summarize", write(tmp_path / "first.jsonl", FIRST), "--ledger=ledger")
    shutil.copy("ledger", "other-ledger")
    return tmp_path


def is_refused(command, output):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    run = ecp(*command.format(output).split())
    after = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    return (run.exit_code, after) == (2, before) and "will not be overwritten" in run.stderr


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_replaces_a_ledger_with_or_without_its_memory(command, project):
    shutil.copy("ledger", "bare")
    (project / "packed.gz").write_bytes(gzip.compress((project / "ledger").read_bytes()))
    (project / "wide").write_text((project / "ledger").read_text(), "utf-16", newline="\r\n")
    for output in ("ledger", "traces/../ledger", project / "ledger", "bare", "packed.gz", "wide"):
        assert is_refused(command, output), output


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_writes_into_a_memory(command, project):
    (rows := project / "bare.memory" / "records").mkdir(parents=True)
    shutil.copy("ledger", "bare")
    (rows / "day.parquet").write_bytes(b"PAR1")
    for output in ("ledger.memory", "bare.memory/new.txt", "bare.memory/records/day.parquet"):
        assert is_refused(command, output), output


@posix_only
@pytest.mark.parametrize("command", WRITERS[:4])
def test_a_link_is_no_way_around(command, project):
    (project / "other-ledger.memory").mkdir()
    (project / "soft").symlink_to("ledger")
    (project / "rows").symlink_to("other-ledger.memory")
    os.link("ledger", "hard")
    for output in ("soft", "hard", "rows/new.txt"):
        assert is_refused(command, output), output


@pytest.mark.parametrize("name", ["new", "new.memory"])
def test_a_ledger_that_the_run_would_start_is_spared_too(name):
    assert is_refused("summarize first.jsonl --ledger=new -o {}", name)


@pytest.mark.parametrize("options", ["-o out", "-o out --format=json", "-o out.gz"])
def test_summaries_replace_earlier_ones_of_which_they_lose_nothing(options, project):
    for logs in (FIRST[:1], FIRST[:1], FIRST, FIRST + LATER):
        write(project / "log", logs)
        assert ecp("summarize", "log", *options.split()).exit_code == 0
    assert len(loads(ecp("summarize", "log").stdout)) == 2
    without_the_failure = [record(0), record(1), *LATER]
    for logs in (LATER, FIRST[:1] + LATER, without_the_failure):
        write(project / "log", logs)
        assert is_refused("summarize log {}", options)


def test_a_damaged_ledger_is_not_taken_for_an_earlier_output(project):
    (project / "bare").write_text((project / "ledger").read_text() + "torn\n")
    assert is_refused("summarize first.jsonl -o {}", "bare")


@pytest.mark.parametrize("command", ["drift", "summarize", "import"])
def test_a_trace_in_a_folder_of_the_input_is_spared(command):
    assert is_refused(f"{command} traces -o {{}}", "traces/traces.jsonl")


@pytest.mark.parametrize("command", ["report traces", "import traces", "schema session-summary"])
def test_an_output_replaces_itself(command):
    assert [ecp(*command.split(), "-o", "traces/out").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("form", ["text", "csv", "markdown"])
def test_a_usage_error_replaces_a_report_of_runs_alone(form):
    write(Path("runs.jsonl"), [run_record("run-1", START)])
    command = ["report", "runs.jsonl", "--format", form, "-o", "out"]
    assert [ecp(*command, *typo).exit_code for typo in ([], ["--typo"])] == [0, 2]
    assert "--typo" in Path("out").read_text("utf-8")
