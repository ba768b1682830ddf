"""Files as they are saved, cut and damaged, and folders with other things in them."""

import gzip
import json
import lzma
import shutil
from base64 import b64encode
from pathlib import Path

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

import ecp_tools
from ecp_tools.reading import chunks
from tests.importing.traces import CANARY, CAPTURES, chat, imported, run_import
from tests.support import ecp, ecp_process, jsonl, loads, posix_only, write

FOLDER = CAPTURES / "otel-openai-v2"
JSON, PROTOBUF, CONSOLE = (
    (FOLDER / name).read_bytes() for name in ("traces.jsonl", "traces.pb", "console.txt")
)
REQUESTS = [json.loads(line) for line in JSON.splitlines()]
MESSAGES = [
    TracesData(resource_spans=[each]).SerializeToString()
    for each in TracesData.FromString(PROTOBUF).resource_spans
]
pytestmark = pytest.mark.usefixtures("any_size")


def as_the_collector_writes(messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


def import_bytes(content, *options):
    return ecp("import", "-", "--jobs=1", *options, stdin=content)


SAVED_FORMS = {
    "CRLF": lambda text: text.replace(b"\n", b"\r\n"),
    "CR": lambda text: text.replace(b"\n", b"\r"),
    "byte order mark": lambda text: b"\xef\xbb\xbf" + text,
    "UTF-16": lambda text: text.decode().encode("utf-16"),
    "gzip": gzip.compress,
    "empty lines": lambda text: b"\n" + text.replace(b"\n", b"\n\n"),
    "trailing spaces": lambda text: text.replace(b"\n", b"  \n"),
    "no last line break": bytes.rstrip,
    "NUL bytes first": lambda text: bytes(5000) + text,
    "twice": lambda text: text + b"\xef\xbb\xbf" + text,
}
OTHER_LAYOUTS = {
    "indented": "\n".join(json.dumps(each, indent=2) for each in REQUESTS).encode(),
    "array": json.dumps(REQUESTS).encode(),
    "indented array": json.dumps(REQUESTS, indent="\t").encode(),
    "array with an object a line": b"[\n" + JSON.strip().replace(b"\n", b",\n") + b"\n]\n",
    "no line breaks": JSON.replace(b"\n", b""),
    "indented lines": b"  " + JSON.replace(b"\n", b"\n  "),
    "protobuf in gzip": gzip.compress(PROTOBUF),
    "protobuf after lengths": as_the_collector_writes(MESSAGES),
}


@pytest.mark.parametrize("clean", [JSON, CONSOLE], ids=["json", "console"])
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_it_is_saved_gives_the_clean_result(clean, form):
    run = import_bytes(SAVED_FORMS[form](clean), "--strict")
    assert (run.exit_code, run.stdout) == (0, import_bytes(clean).stdout)


@pytest.mark.parametrize("layout", OTHER_LAYOUTS)
def test_another_layout_gives_the_same_result(layout):
    run = import_bytes(OTHER_LAYOUTS[layout], "--strict")
    assert (run.exit_code, run.stdout) == (0, import_bytes(JSON).stdout)


@pytest.mark.parametrize("spell", [str.upper, lambda text: b64encode(bytes.fromhex(text)).decode()])
def test_ids_in_another_spelling_are_the_same(spell):
    request = chat("call")
    span = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    span.update({key: spell(span[key]) for key in ("traceId", "spanId")})
    assert imported([request]) == imported([chat("call")])


def test_what_an_application_prints_between_spans_is_no_damage():
    printed = f"Asking {CANARY}\n{{'order': 7}}\n[INFO] done\nThinking... ".encode()
    run = import_bytes(printed + CONSOLE.replace(b"\n}\n", b"\n}\n" + printed), "--strict")
    assert (run.exit_code, run.stdout) == (0, import_bytes(CONSOLE).stdout)
    assert "skipped 44 lines of no known source" in run.stderr


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (f'{{"resourceSpans":[{{"{CANARY}', "the JSON breaks off"),
        ("{", "the JSON breaks off"),
        (f'{CANARY}"}}]}}', "not a JSON object"),
        (f'{{"resourceSpans":{CANARY} 1}}', "the JSON is damaged at character 18"),
        (
            f'{{"resourceSpans":"{CANARY}"}}',
            "Expected `array | null`, got `str` - at `$.resourceSpans`",
        ),
        ('{"resourceSpans":' + "[" * 100_000, "nested too deeply"),
        (jsonl([chat("old", ms=(-1_772_355_600_000, 0))]).strip(), "no start time"),
    ],
    ids=lambda text: text[:24],
)
def test_a_damaged_line_is_named_and_the_rest_is_read(damaged, cause):
    first, rest = JSON.split(b"\n", 1)
    content = b"\n".join([first, damaged.encode(), rest])
    run = import_bytes(content, "--quiet")
    assert (run.exit_code, run.stdout) == (1, import_bytes(JSON).stdout)
    assert run.stderr.startswith("<stdin>:2: error[damaged-trace] ")
    assert cause in run.stderr
    assert CANARY not in run.stderr
    accepted = import_bytes(content, "--quiet", "--ignore=damaged-trace")
    assert accepted.exit_code == 0
    assert accepted.stderr.endswith("skipped 1 damaged line\n")


def test_a_bad_span_costs_no_other_span_of_its_line():
    run = import_bytes(JSON.replace(b'"startTimeUnixNano":"', b'"startTimeUnixNano":"x', 1))
    assert (run.exit_code, len(loads(run.stdout))) == (1, 9)


def test_a_damaged_console_span_is_named_by_its_first_line():
    run = import_bytes(b"Starting\n" + CONSOLE.replace(b'"kind":', b'"kind"', 1))
    assert (run.exit_code, len(loads(run.stdout))) == (1, 9)
    assert run.stderr.startswith("<stdin>:2: error[damaged-trace] ")


@pytest.mark.parametrize("whole", [JSON, CONSOLE, PROTOBUF, as_the_collector_writes(MESSAGES)])
def test_a_file_that_is_still_being_written_only_earns_a_warning(whole):
    for missing in range(3, 200, 7):
        run = import_bytes(whole[:-missing])
        assert run.exit_code == 0, missing
        assert "warning[damaged-trace] the file's end is unfinished" in run.stderr
    assert import_bytes(whole[:-50], "--strict").exit_code == 1


def test_damaged_protobuf_costs_one_message():
    messages = [MESSAGES[0][:-9] + b"\xff" * 9, *MESSAGES[1:]]
    run = import_bytes(as_the_collector_writes(messages))
    assert (run.exit_code, len(loads(run.stdout))) == (1, 6)
    assert "<stdin>:1: error[damaged-trace] the protobuf message is damaged" in run.stderr


def test_logs_in_protobuf_are_no_damage():
    logs = LogsData()
    resource_logs = logs.resource_logs.add()
    resource_logs.scope_logs.add().log_records.add().body.string_value = CANARY
    run = import_bytes(PROTOBUF + logs.SerializeToString())
    assert run.exit_code == 0
    assert "skipped 1 export of logs or metrics" in run.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(JSON)[:-20], "the gzip data is cut off"),
        (lzma.compress(JSON)[:-20], "the xz data is cut off"),
        (b"PK\x03\x04" + bytes(30), "compressed with zip, which `unzip` unpacks"),
        (as_the_collector_writes([b"\x28\xb5\x2f\xfd" + bytes(9)]), "the zstd data is"),
        (PROTOBUF + b"\n\xff\xff\xff\xff\x07", "over 128 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_fails_the_run(tmp_path, content, cause):
    (tmp_path / "sound").write_bytes(CONSOLE)
    (tmp_path / "other").write_bytes(content)
    run = ecp("import", tmp_path, "--jobs=1")
    assert (run.exit_code, len(loads(run.stdout))) == (1, 10)
    assert cause in run.stderr


def test_a_line_of_megabytes_is_read_and_one_past_the_limit_is_not(monkeypatch):
    spans = [chat("a"), chat("b", {"gen_ai.input.messages": "x" * 5_000_000}), chat("c")]
    assert len(imported(spans)) == 3
    monkeypatch.setattr(chunks, "MAX_DOCUMENT_BYTES", 2 << 20)
    run = import_bytes(jsonl(spans) + "junk\n")
    assert (run.exit_code, len(loads(run.stdout))) == (1, 2)
    assert "<stdin>:2: error[damaged-trace] the line is over the limit" in run.stderr
    assert "<stdin>:4: " in run.stderr


def test_a_folder_is_read_by_content_and_other_files_are_named(tmp_path):
    (tmp_path / "spans.log.1").write_bytes(JSON)
    (tmp_path / "notes.md").write_text("# Notes\n{not JSON}\n")
    (tmp_path / "image.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 50)
    (tmp_path / "empty.jsonl").touch()
    write(tmp_path / ".hidden" / "spans.jsonl", [chat("call")])
    run = ecp("import", tmp_path, "--strict", "--jobs=1")
    assert (run.exit_code, len(loads(run.stdout))) == (0, 10)
    assert f"1 path left unopened ({tmp_path / '.hidden'})" in run.stderr
    assert f"2 files of no known source ({tmp_path / 'image.png'}, " in run.stderr


def test_an_applications_own_log_in_the_folder_is_no_damage(tmp_path):
    (tmp_path / "spans").write_bytes(JSON)
    (tmp_path / "app.log").write_text(
        'INFO {"spanId": "1"}\n{"type": "login", "sessionId": 7, "timestamp": 1}\nTraceback\n'
    )
    write(tmp_path / "events.json", [{"timestamp": 1, "type": "order", "payload": {}}])
    assert ecp("import", tmp_path, "--strict", "--jobs=1").exit_code == 0


def test_a_last_line_that_breaks_off_before_its_line_break_is_damaged():
    assert import_bytes(JSON[:-50] + b"\n").exit_code == 1


def test_input_without_calls_says_what_it_has():
    run = run_import([{"resourceLogs": []}, {"ecp": "1.0"}])
    assert (run.exit_code, run.stdout) == (2, "")
    assert "found 1 export of logs or metrics, 1 ECP record (no import needed)" in run.stderr
    assert "found nothing" in run_import([]).stderr


@pytest.mark.parametrize(
    ("capture", "home", "logs"),
    [("claude-code", ".claude", "projects"), ("codex", ".codex", "sessions")],
)
@pytest.mark.parametrize("given", ["home", "renamed", "above", "logs"])
def test_only_the_logs_of_a_home_folder_are_opened(
    tmp_path, monkeypatch, capture, home, logs, given
):
    folder = tmp_path / ("backup" if given == "renamed" else home)
    shutil.copytree(CAPTURES / capture, folder)
    for name in ("auth.json", ".credentials.json", "history.jsonl", f"{logs}/a/tool-result.txt"):
        write(folder / name, [chat("call")])
    opened, original = [], Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *rest: opened.append(path) or original(path, *rest)
    )
    ecp_tools.import_records({"above": tmp_path, "logs": folder / logs}.get(given, folder))
    assert sorted(opened) == sorted((folder / logs).rglob("*.jsonl"))


def test_a_folder_that_is_merely_named_sessions_hides_nothing(tmp_path):
    for name in ("sessions/a.json", "projects/b.json", "c.json"):
        write(tmp_path / name, [chat(name)])
    assert len(ecp_tools.import_records(tmp_path)) == 3


@posix_only
def test_a_first_night_through_a_pipe(tmp_path):
    ledger = tmp_path / "ledger.jsonl"
    records = ecp_process("import", "-", input=jsonl([chat("call")]).encode()).stdout
    run = ecp_process("monitor", "-", "--ledger", ledger, "--init", "--exit-zero", input=records)
    assert run.returncode == 0, run.stderr
    assert [each["record_count"] for each in loads(ledger.read_text())] == [1]
