"""Builds spans, transcripts and rollouts in memory, and imports them through the command."""

import json
from datetime import UTC, datetime
from hashlib import sha256

from tests.support import FIXTURES, ROOT, START, ecp, jsonl, loads

CAPTURES = FIXTURES / "traces"
ALL_CAPTURES = ROOT.parent / "shared" / "traces"
RUNS = FIXTURES / "spans" / "runs"
CANARY = "CANARY-7f3a"


def hex_id(name, digits):
    return sha256(str(name).encode()).hexdigest()[:digits]


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(each) for each in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": attributes(value)}}
    kind = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return {kind[type(value)]: value}


def attributes(values):
    return [{"key": k, "value": any_value(v)} for k, v in values.items() if v is not None]


def span(
    name,
    values=None,
    *,
    parent=None,
    trace="trace",
    ms=(0, 100),
    error=None,
    scope="tracer",
    **more,
):
    """An export request with one span. Its name gives its id."""
    body = {
        "traceId": hex_id(trace, 32),
        "spanId": hex_id(name, 16),
        "parentSpanId": hex_id(parent, 16) if parent else "",
        "name": name,
        "startTimeUnixNano": str((START + ms[0]) * 10**6),
        "endTimeUnixNano": str((START + ms[1]) * 10**6),
        "attributes": attributes(values or {}),
        "events": [{"name": k, "attributes": attributes(v)} for k, v in more.get("events", ())],
        "status": {} if error is None else {"code": 2, "message": error},
    }
    body["links"] = [
        {"traceId": hex_id(trace, 32), "spanId": hex_id(name, 16)}
        for trace, name in more.get("links", ())
    ]
    resource = {"attributes": attributes({"service.name": "shop"} | more.get("resource", {}))}
    scope_spans = {"scope": {"name": scope, "version": "1.0"}, "spans": [body]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scope_spans]}]}


def chat(name, values=None, *, tokens=(100, 10), response=None, **more):
    """A model's span in the GenAI conventions. One that fails has no tokens."""
    tokens_in, tokens_out = tokens if tokens and more.get("error") is None else (None, None)
    own = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": tokens_in,
        "gen_ai.usage.output_tokens": tokens_out,
        "gen_ai.response.id": response,
    }
    return span(name, own | (values or {}), **more)


def tool(name, values=None, **more):
    own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    return span(name, own | (values or {}), **more)


def agent(name, values=None, **more):
    own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span(name, own | (values or {}), **more)


def evaluation(value, values=None, *, of="bot", trace="trace", ms=500):
    """An export request with one log record, which scores a span."""
    own = {"gen_ai.evaluation.name": "resolved", "gen_ai.evaluation.score.value": value}
    record = {
        "eventName": "gen_ai.evaluation.result",
        "traceId": hex_id(trace, 32),
        "spanId": hex_id(of, 16),
        "timeUnixNano": str((START + ms) * 10**6),
        "body": {"stringValue": CANARY},
        "attributes": attributes(own | {"gen_ai.evaluation.explanation": CANARY} | (values or {})),
    }
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def set_clock(monkeypatch, ms):
    """Let an import run at this time after `START`."""
    monkeypatch.setattr("ecp_tools.importing.in_flight.time_ns", lambda: (START + ms) * 10**6)


def moment(ms):
    return datetime.fromtimestamp((START + ms) / 1000, UTC).isoformat(timespec="milliseconds")


def run_import(documents, *options):
    return ecp("import", "-", "--jobs=1", *options, stdin=jsonl(documents))


def imported(documents, *options, kind=None):
    """The records of a kind, each with its `meta` among its other fields. Calls have no kind."""
    run = run_import(documents, *options)
    assert run.exit_code == 0, run.stderr
    return [record | record["meta"] for record in loads(run.stdout) if record.get("type") == kind]


def column(records, name):
    return [record.get(name) for record in records]


def counts(records):
    """What `expected.json` states of some records."""
    calls = [each["meta"] for each in records if each.get("action") == "llm_call"]
    tools = [each["meta"] for each in records if each.get("action") == "tool_call"]
    return {
        "llm_calls": len(calls),
        "tool_calls": len(tools),
        "llm_errors": sum("error" in each["flags"] for each in calls),
        "tool_errors": sum("error" in each["flags"] for each in tools),
        "incomplete": sum("incomplete" in each["flags"] for each in calls),
        "retried_then_succeeded": sum("retried" in each["flags"] for each in calls),
        "tokens_in": sum(each.get("tokens_in", 0) for each in calls),
        "tokens_out": sum(each.get("tokens_out", 0) for each in calls),
    }


def lines_by_file(capture):
    """A capture's JSON lines, with each span on a line of its own."""
    return {
        path.relative_to(capture): [
            each for line in path.read_bytes().splitlines() for each in _one_span_a_line(line)
        ]
        for path in sorted(capture.rglob("*.jsonl"))
    }


def _one_span_a_line(line):
    """Spans are exported as they end, whatever their scope."""
    document = json.loads(line)
    spans = [
        (int(each["endTimeUnixNano"]), resource | {"scopeSpans": [scope | {"spans": [each]}]})
        for resource in document.get("resourceSpans", ())
        for scope in resource["scopeSpans"]
        for each in scope["spans"]
    ]
    spans.sort(key=lambda pair: pair[0])
    lines = [json.dumps({"resourceSpans": [each]}).encode() for _, each in spans] or [line]
    return [each + b"\n" for each in lines]
