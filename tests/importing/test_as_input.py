"""Traces as the input of the commands that read records, alone and among logs."""

import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ecp_tools
from tests.importing.traces import CAPTURES, chat, evaluation, span
from tests.support import FLEET, ecp, ecp_process, jsonl, loads, posix_only, record, write

pytestmark = pytest.mark.usefixtures("after_the_captures")

FILES = [
    "otel-openai-v2/traces.pb",
    "*/console.txt",
    "langfuse/traces.jsonl",
    "codex/**/*.jsonl",
    "claude-code/projects/*/*.jsonl",
]


def records_by_agent(result):
    counts = {}
    for summary in result.summaries:
        counts[summary.agent] = counts.get(summary.agent, 0) + summary.record_count
    return counts


@pytest.mark.parametrize("capture", sorted(CAPTURES.iterdir()), ids=lambda path: path.name)
def test_a_capture_gives_the_summaries_of_its_records(capture):
    piped = ecp("summarize", "-", stdin=ecp("import", capture).stdout)
    direct = ecp("summarize", capture)
    assert (direct.exit_code, direct.stdout) == (0, piped.stdout)
    assert "expected.json" in direct.stderr


@pytest.mark.parametrize("pattern", FILES)
@pytest.mark.parametrize("name", ["day.jsonl", "day", "day.log.gz"])
def test_the_content_tells_traces_from_logs(tmp_path, pattern, name):
    content = min(CAPTURES.glob(pattern)).read_bytes()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    expected = sum("action" in each for each in ecp_tools.import_records(tmp_path))
    write(tmp_path / "records.jsonl", [record(1, "other")])
    counts = records_by_agent(ecp_tools.summarize(tmp_path, agent_name="traced"))
    assert counts == {"other": 1, "traced": expected}


@pytest.mark.parametrize("pattern", FILES)
def test_standard_input_may_be_traces(pattern):
    content = min(CAPTURES.glob(pattern)).read_bytes()
    piped = ecp("summarize", "-", stdin=ecp("import", "-", stdin=content).stdout)
    assert ecp("summarize", "-", stdin=content).stdout == piped.stdout != ""


@posix_only
def test_a_pipe_loses_nothing_to_the_look_at_its_start():
    traces = jsonl(chat(f"call {number}") for number in range(300)).encode()
    run = ecp_process("summarize", "-", input=traces)
    assert [each["record_count"] for each in loads(run.stdout.decode())] == [300]


@pytest.mark.parametrize("command", ["report", "agents", "drift"])
def test_other_commands_read_traces_too(command):
    capture, options = CAPTURES / "vercel-ai" / "js-exporter.jsonl", ("--format", "json")
    piped = ecp(command, "-", *options, stdin=ecp("import", capture).stdout)
    direct = ecp(command, capture, *options)
    assert (direct.exit_code, direct.stdout) == (piped.exit_code, piped.stdout)


def test_a_record_with_the_fields_of_a_trace_is_a_record(tmp_path):
    write(tmp_path / "log.jsonl", [{"meta": {"trace_state": "", "parentUuid": 1}} | record(1)])
    assert records_by_agent(ecp_tools.summarize(tmp_path)) == {"bot": 1}


def test_a_file_of_junk_among_logs_is_still_an_error(tmp_path):
    write(tmp_path / "logs" / "good.jsonl", [record(1)])
    write(tmp_path / "logs" / "junk.jsonl", [{"a": 1}])
    write(tmp_path / "traces" / "spans.jsonl", [chat("call")])
    with pytest.raises(ecp_tools.InvalidInputError) as refusal:
        ecp_tools.summarize(tmp_path)
    assert [each.rule for each in refusal.value.findings] == ["not-ecp"]


def test_damage_in_a_trace_is_an_error_at_its_line(tmp_path):
    path = tmp_path / "spans.jsonl"
    path.write_text(jsonl([chat("one")]) + jsonl([chat("two")])[:90] + "\n" + jsonl([chat("3")]))
    with pytest.raises(ecp_tools.InvalidInputError) as refusal:
        ecp_tools.summarize(path)
    assert [(each.rule, each.line) for each in refusal.value.findings] == [("damaged-trace", 2)]
    result = ecp_tools.summarize(path, skip_invalid=True)
    assert (records_by_agent(result), result.not_counted.damaged_traces) == ({"shop": 2}, 1)


def test_what_may_be_a_call_or_a_score_is_named(tmp_path):
    unknown = span("plan", {"gen_ai.operation.name": "plan"})
    call = chat("call", {"gen_ai.request.model": "home-made"})
    path = write(tmp_path / "spans.jsonl", [unknown, call, evaluation(None)])
    remarks = ecp("summarize", path, "--estimate-cost", "--agent-from", "team").stderr
    assert "1 span of an unknown GenAI operation, 1 score without a name, a number" in remarks
    assert "No price is known for the model of 1 call" in remarks
    assert "agent-from is missing for 1 call" in remarks


def test_traces_without_calls_are_refused_with_what_they_have(tmp_path):
    run = ecp("summarize", write(tmp_path / "spans.jsonl", [span("GET /")]))
    assert run.exit_code == 2
    assert "no model calls or tool calls" in run.stderr
    assert "found 1 other span" in run.stderr


def test_credentials_keys_and_vaults_are_never_opened(tmp_path, monkeypatch):
    shutil.copytree(CAPTURES / "claude-code" / "projects", tmp_path / ".claude" / "projects")
    shutil.copytree(CAPTURES / "codex" / "sessions", tmp_path / ".codex" / "sessions")
    logs = {*tmp_path.rglob("*.jsonl"), write(tmp_path / ".ecp/records/day.jsonl", [record(1)])}
    secrets = (
        *(".claude/.credentials.json", ".claude/history.jsonl", ".claude/projects/a/result.txt"),
        *(".codex/auth.json", ".ecp/vault/rec_1.json", ".env", ".ssh/a/config", "signing.pem"),
    )
    for name in secrets:
        write(tmp_path / name, [chat("call")])
    opened, original = set(), Path.open
    monkeypatch.setattr(Path, "open", lambda path, *rest: opened.add(path) or original(path, *rest))
    counts = records_by_agent(ecp_tools.summarize(tmp_path))
    assert counts.keys() == {"bot", "claude-code", "codex"}
    assert {path for path in opened if tmp_path in path.parents} == logs


def test_logs_alone_load_none_of_the_importer():
    program = "import sys, ecp_tools; ecp_tools.summarize(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, FLEET], text=True)
    assert "ecp_tools.importing" not in modules
