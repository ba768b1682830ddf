"""Logs as rotation, shippers, shells and other systems leave them."""

import gzip
import io
import json
import re
import shlex
import shutil
import subprocess

import pytest

import ecp_tools
from ecp_tools.reading.chunks import chunks_of
from ecp_tools.reading.discovery import discover
from ecp_tools.reading.files import COMPRESSIONS, excluding
from tests.support import FLEET, ecp, ecp_json, found, jsonl, posix_only, record, sound_chain, write

CHAIN = sound_chain(6)
FIRST, REST = jsonl(CHAIN[:3]).encode(), jsonl(CHAIN[3:]).encode()
each_compression = pytest.mark.parametrize("compression", COMPRESSIONS, ids=lambda each: each.name)


def packed(content, compression):
    with compression.open(buffer := io.BytesIO(), "wb") as file:
        file.write(content)
    return buffer.getvalue()


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write(tmp_path / "logs" / "agent.jsonl", CHAIN[3:]).parent


@pytest.mark.parametrize(
    "name",
    [
        *("agent.jsonl.1", "agent.jsonl.2.gz", "agent.jsonl.gz.2", "agent.jsonl.old"),
        *("agent.jsonl-20260301", "agent.jsonl.2026-03-01_09-00", "AGENT.NDJSON-20260301.GZ"),
    ],
)
def test_rotated_names_are_read(name, logs):
    (logs / name).write_bytes(gzip.compress(FIRST) if "gz" in name.lower() else FIRST)
    report = ecp_json("validate", logs, "--strict")
    assert (report["ok"], report["records"], report["other_files"]) == (True, 6, [])


@each_compression
def test_compressed_logs_are_read_from_a_folder_and_from_a_pipe(compression, logs):
    content = packed(FIRST[:400], compression) + packed(FIRST[400:], compression)
    (logs / f"old.jsonl{compression.suffixes[0]}").write_bytes(content)
    assert ecp_json("validate", logs, "--strict")["records"] == 6
    assert ecp_json("validate", stdin=content)["records"] == 3


@each_compression
@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data + b"more text"])
def test_damage_after_the_last_record_is_reported(compression, damage):
    report = ecp_json("validate", stdin=damage(packed(FIRST, compression)))
    assert (report["ok"], "damaged-file" in report["rules"]) == (False, True)


@each_compression
def test_a_ledger_is_compressed_as_its_name_says(compression, tmp_path):
    ledger = tmp_path / f"ledger.jsonl{compression.suffixes[0]}"
    for content in (FIRST, REST):
        assert ecp("summarize", "--ledger", ledger, stdin=content).exit_code == 0
    with ledger.open("rb") as file, compression.open(file, "rb") as content:
        assert json.load(content)["record_count"] == 6


@pytest.mark.parametrize("command", ["validate", "summarize", "drift", "agents", "report"])
def test_other_files_are_named_even_in_a_quiet_run(command, logs):
    for name in ("notes.txt", "old.jsonl.zip"):
        (logs / name).write_text("x")
    run = ecp(command, "logs", *["--quiet"] * (command != "validate"))
    assert run.exit_code == 0
    assert re.search(r"Not read: 2 files of no known kind \(logs.old.jsonl.zip, ", run.output)


def test_what_systems_and_this_tool_leave_in_a_folder_is_left_alone(logs):
    (logs / "._agent.jsonl").write_bytes(b"\0\5\26\7Mac OS X")
    write(logs / "lost+found" / "junk.jsonl", [1])
    ledger = ["--ledger", logs / "ledger.jsonl"]
    suffixes = {"json": "json", "junit": "xml", "html": "html", "markdown": "md"}
    also = [f"--also={name}={logs}/monitor.{suffix}" for name, suffix in suffixes.items()]
    ecp("monitor", logs, *ledger, "--init", *also, f"--also=prometheus={logs}/m.prom")
    for command in ("validate", "drift", "agents", "report"):
        ecp(command, logs, "--format=json", "-o", logs / f"{command}.json")
    ecp("validate", logs, "--format=sarif", "-o", logs / "validate.sarif")
    ecp("drift", "nowhere", "--format=json", "-o", logs / "failure.json")
    shutil.copy(logs / "ledger.jsonl", logs / "ledger.jsonl.1.bak")
    report = ecp_json("validate", logs)
    assert (report["ok"], report["files"], report["other_files"]) == (True, 2, [])


@posix_only
def test_a_log_that_is_renamed_after_the_listing_is_still_read(logs):
    (source,) = discover(logs)
    (logs / "agent.jsonl").rename(logs / "agent.jsonl.1")
    (logs / "agent.jsonl").touch()
    assert (
        b"".join(text for chunk in chunks_of(source, 1000) for text in chunk.read().texts) == REST
    )


def test_a_log_that_is_truncated_after_the_listing_is_an_error(logs):
    (source,) = discover(logs)
    (logs / "agent.jsonl").write_bytes(b"")
    with pytest.raises(ecp_tools.EcpError, match="cut short while it was being read; run again"):
        list(chunks_of(source, 1000))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stdout"}),
        lambda line: json.dumps({"message": line, "source_type": "file"}),
        lambda line: json.dumps({"@fields": {"the event": json.loads(line)}}),
        lambda line: f"2026-03-01T09:00:00.1Z stdout F {line}",
        lambda line: f"1772355655407 {line}",
    ],
    ids=["docker", "vector", "nested", "time prefix", "epoch prefix"],
)
def test_wrapped_records_get_the_command_that_unwraps_them(wrap):
    wrapped = "".join(wrap(json.dumps(each)) + "\n" for each in CHAIN)
    report = ecp_json("validate", stdin=wrapped)
    command = re.search(r"wrap.*`(jq .*)`", report["findings"][0]["message"])[1]
    assert not report["ok"]
    if not shutil.which("jq"):
        pytest.skip("needs jq")
    freed = subprocess.run(
        shlex.split(command), input=wrapped.encode(), capture_output=True, check=True
    )
    report = ecp_json("validate", stdin=freed.stdout)
    assert (report["ok"], report["records"]) == (True, 6)


@pytest.mark.parametrize("count", [4000, 20_000])
def test_many_records_on_one_line_are_all_read(count):
    report = ecp_json("validate", stdin="".join(json.dumps(record(n)) for n in range(count)))
    assert (report["records"], report["rules"].keys() <= {"invalid-json"}) == (count, True)


@pytest.mark.parametrize("hole", [8, 2 << 20, 9 << 20])
def test_the_record_after_a_run_of_nul_bytes_is_read(hole, tmp_path):
    (path := tmp_path / "log").write_bytes(bytes(hole) + FIRST)
    report = ecp_json("validate", path)
    assert (report["records"], found(report)) == (3, [("invalid-json", 1)])
    assert "NUL bytes" in report["findings"][0]["message"]


@pytest.mark.parametrize("path", ["logs/*.jsonl", "**/a?ent.jsonl", "~/logs", "~/l*/*"])
def test_patterns_and_the_home_folder_need_no_shell(path, logs, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(logs.parent))
    assert ecp_json("validate", path)["records"] == ecp_tools.validate(path).records == 3


def test_a_pattern_that_matches_nothing_is_an_error(logs):
    run = ecp("validate", logs, "logs/*.ndjson")
    assert (run.exit_code, "no file matches this pattern" in run.stderr) == (2, True)


def test_a_name_with_brackets_is_no_pattern_if_the_file_exists(logs):
    assert ecp_json("validate", write(logs / "a[1].jsonl", CHAIN))["records"] == 6


def test_a_file_of_junk_is_one_finding():
    report = ecp_json("validate", FLEET, "-", stdin=gzip.compress(b"x\n" * 400_000))
    (finding,) = report["findings"]
    assert (report["records"], finding["rule"], finding["path"]) == (2234, "not-ecp", "<stdin>")


def test_records_after_much_junk_are_read_and_every_junk_line_is_counted():
    report = ecp_json("validate", stdin=FIRST + b"x\n\n" * 5000 + REST)
    assert (report["records"], report["rules"]) == (6, {"invalid-json": 5000})


def test_junk_that_mentions_the_protocol_is_counted_without_being_parsed():
    report = ecp_json("validate", stdin=b'{"ecp": 1}\n' * 100_000)
    assert (report["records"], report["rules"]["not-ecp"]) == (700, 99_300)


def test_a_record_with_very_many_bad_flags_gets_a_bounded_number_of_findings():
    report = ecp_json("validate", stdin=jsonl([record(0, flags=["error"] * 500 + [1] * 300_000)]))
    assert report["rules"] == {"schema-violation": 100}
    assert report["findings"][0]["field"] == "meta.flags[500]"


def test_a_copy_of_a_log_is_not_taken_for_a_ledgers_backup(logs):
    (logs / "agent.jsonl.20260301.bak").write_bytes(FIRST)
    assert len(ecp_json("validate", logs)["other_files"]) == 1
    assert ecp_json("validate", "logs/*")["records"] == 6


@pytest.mark.parametrize("rule", ["invalid-json", "not-ecp", "limit-exceeded"])
def test_no_file_is_given_up_where_junk_is_accepted(rule):
    log = b"xyz\n" * 1_200_000 + FIRST
    assert ecp_json("validate", f"--ignore={rule}", "--jobs=1", stdin=log)["records"] == 3


def test_a_ledger_that_was_replaced_since_the_listing_is_still_no_input(logs):
    listed = discover(write(logs / "ledger.jsonl", []))
    write(logs / "new", []).replace(logs / "ledger.jsonl")
    assert excluding(listed, discover("logs/ledger.jsonl")) == []
