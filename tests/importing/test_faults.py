"""Synthetic spans that producers write in their own ways, and the kinds of fault that they show."""

import json

import pytest

import ecp_tools
from ecp_tools.importing.spans import pairing
from tests.importing.traces import RUNS, agent, chat, column, imported, run_import, span, tool
from tests.support import ecp_json, write

ERROR, INCOMPLETE, PROVIDER = ["error"], ["incomplete"], ["error", "provider_error"]
EXPECTED = {
    "cache-hour": {"cost_usd": [0.60045]},
    "cache-spellings": {"cost_usd": [0.0342] * 2, "tokens_cached": [99_000] * 2},
    "cancelled-stream": {"flags": [[], PROVIDER]},
    "claude-code-spans": {"flags": [[], ERROR, []], "tokens_in": [10_000, None, 10_000]},
    "count-tokens": {"flags": []},
    "gemini-reasons": {"flags": [INCOMPLETE] * 3 + [ERROR]},
    "litellm": {"cost_usd": [0.00021, 0.000008], "type": [None, "usage"]},
    "mcp-prefix": {"tool": ["kb_look_up"]},
    "merged-tool-span": {"tool": ["stock", "price"]},
    "null-events": {"action": ["llm_call"]},
    "openai-refusal": {"flags": [INCOMPLETE]},
    "provider-errors": {"flags": [PROVIDER] * 4},
    "spring-tools": {"tool": [None, "stock", "price"], "flags": [[], ERROR, []]},
    "stream-timeout": {"flags": [INCOMPLETE]},
    "thinking-tokens": {"tokens_out": [930]},
    "tool-result-is-error": {"flags": [ERROR, []]},
    "usage-only-on-agent": {"cost_usd": [0.021, None], "tokens_in": [5000, None]},
    "vercel-6-cache-write": {"cost_usd": [0.412995]},
}
TOOLS = {
    "gen_ai.tool.call.result": {"gen_ai.operation.name": "execute_tool"},
    "gcp.vertex.agent.tool_response": {"gen_ai.operation.name": "execute_tool"},
    "traceloop.entity.output": {"traceloop.span.kind": "tool"},
    "output.value": {"openinference.span.kind": "TOOL"},
    "langfuse.observation.output": {"langfuse.observation.type": "tool"},
    "ai.toolCall.result": {"ai.operationId": "ai.toolCall"},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_input_gives_its_right_values(name):
    path = RUNS.with_name("faults") / f"{name}.jsonl"
    result = ecp_tools.import_records(path, estimate_cost=True, allow_empty=True)
    records = [each | each["meta"] for each in result if each.get("type") != "run"]
    assert result.ok
    assert {field: column(records, field) for field in EXPECTED[name]} == EXPECTED[name]


@pytest.mark.parametrize("key", TOOLS)
@pytest.mark.parametrize(
    ("result", "flags"),
    [
        ('{"content": [], "isError": true}', ERROR),
        ("meta=None content=[TextContent(text='no')] isError=True", ERROR),
        ('{"content": [{"text": "{\\"isError\\": true}"}], "isError": false}', []),
        ("content=[TextContent(text='isError=True')] isError=False", []),
    ],
)
def test_a_result_of_mcp_can_fail_in_every_convention(key, result, flags):
    assert column(imported([span("tool", TOOLS[key] | {key: result})]), "flags") == [flags]


@pytest.mark.parametrize(
    ("marks", "key"),
    [
        ({"gen_ai.operation.name": "chat"}, "gen_ai.output.messages"),
        ({"openinference.span.kind": "LLM"}, "output.value"),
        ({"langfuse.observation.type": "generation"}, "langfuse.observation.output"),
    ],
)
@pytest.mark.parametrize(
    ("output", "flags"),
    [
        ([{"role": "assistant", "parts": [{"type": "refusal"}]}], INCOMPLETE),
        ({"output": [{"content": [{"type": "refusal", "refusal": "No."}]}]}, INCOMPLETE),
        ({"role": "assistant", "refusal": "No."}, INCOMPLETE),
        ({"role": "assistant", "refusal": None}, []),
        ({"refusal": "a field of the application's own"}, []),
    ],
)
def test_a_refusal_is_found_in_every_convention(marks, key, output, flags):
    assert column(imported([span("call", marks | {key: json.dumps(output)})]), "flags") == [flags]


@pytest.mark.parametrize("name", ["asyncio.CancelledError", "AbortError", "20"])
def test_a_cancelled_call_has_not_failed_and_a_cancelled_tool_has_not_run(name):
    stop = {"error": "", "events": [("exception", {"exception.type": name})]}
    run = run_import([chat("call", scope="gen_ai", **stop), tool("sibling", **stop)])
    assert json.loads(run.stdout)["meta"]["flags"] == []
    assert "1 tool call that was declined or stopped" in run.stderr


def test_a_tool_that_claude_code_was_denied_has_not_run():
    denial = span(
        "claude_code.tool.blocked_on_user", {"decision": "reject"}, parent="claude_code.tool"
    )
    run = run_import([span("claude_code.tool", {"tool_name": "Bash"}), denial], "--allow-empty")
    assert (run.stdout, "1 tool call that was declined" in run.stderr) == ("", True)


@pytest.mark.parametrize(("name", "tools", "pauses"), [("oai-approval", 0, 1), ("oai-none", 1, 0)])
def test_waiting_for_approval_is_told_from_returning_nothing(name, tools, pauses):
    result = ecp_tools.import_records(RUNS / f"{name}.jsonl")
    assert (result.tool_calls, result.skipped.get("paused-tool", 0)) == (tools, pauses)


def test_the_cycle_of_strands_is_known():
    cycle = span("cycle", {"gen_ai.operation.name": "execute_event_loop_cycle"})
    assert run_import([cycle, chat("call", parent="cycle")]).stderr.endswith("1 other span\n")


def test_a_span_that_lost_attributes_is_named():
    lost = span("chat")
    lost["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["droppedAttributesCount"] = 12
    assert "1 span that lost attributes" in run_import([chat("call"), lost], "--quiet").stderr


@pytest.mark.parametrize(("total", "tokens_out"), [(180, 80), (150, 50), (None, 50)])
def test_thinking_is_added_only_if_the_output_leaves_it_out(total, tokens_out):
    counts = {"gen_ai.usage.reasoning_tokens": 30, "gen_ai.usage.total_tokens": total}
    assert column(imported([chat("call", counts, tokens=(100, 50))]), "tokens_out") == [tokens_out]


@pytest.mark.parametrize(
    "values",
    [
        {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 400},
        {"llm.request.type": "embedding", "gen_ai.usage.prompt_tokens": 400},
        {"openinference.span.kind": "EMBEDDING", "llm.token_count.prompt": 400},
        {"ai.operationId": "ai.embedMany.doEmbed", "ai.usage.tokens": 400},
        {"langfuse.observation.type": "embedding"}
        | {"langfuse.observation.usage_details": '{"input": 400}'},
    ],
)
@pytest.mark.parametrize("second", [{"parent": "first"}, {"trace": "own", "scope": "sdk"}])
def test_an_embedding_is_spending_once_however_it_is_traced(values, second):
    spans = [span("first", values), span("second", values, ms=(1, 99), **second)]
    assert column(imported(spans, kind="usage"), "tokens_in") == [400]
    assert not imported(spans)


def test_a_report_adds_embeddings_to_the_cost_and_to_no_count(tmp_path):
    embedding = span("e", {"gen_ai.operation.name": "embeddings", "gen_ai.usage.cost": 4.0})
    path = write(tmp_path / "spans.jsonl", [chat("call", {"gen_ai.usage.cost": 1.0}), embedding])
    (row,) = ecp_json("report", path)["rows"]
    assert (row["records"], row["cost_usd"]) == (1, 5)


def test_what_an_agent_states_counts_only_without_calls_under_it():
    total = {"gen_ai.usage.input_tokens": 100}
    spans = [agent("boss", total), agent("bot", total, parent="boss")]
    assert column(imported(spans, kind="usage"), "agent") == ["bot"]
    assert not imported(
        [*spans, span("step", parent="bot"), chat("c", parent="step")], kind="usage"
    )
    assert not imported([agent("bot", total, scope="gen_ai")], kind="usage")


def test_the_tokens_of_a_failed_attempt_are_paid_for_at_its_own_price():
    spent = {"gen_ai.usage.input_tokens": 1_000_000, "gen_ai.request.model": "gpt-4o-mini"}
    answered = {"gen_ai.response.finish_reasons": ["stop"]}
    attempt = chat("attempt", spent, parent="call", ms=(1, 40), error="HTTP 500")
    (call,) = imported([attempt, chat("call", answered, tokens=(100_000, 0))], "--estimate-cost")
    assert (call["tokens_in"], call["cost_usd"]) == (1_100_000, 0.15 + 0.25)


@pytest.mark.parametrize("key", [None, "gen_ai.response.id", "session.id"])
def test_pairing_looks_at_few_of_many_overlapping_calls(monkeypatch, key):
    """With a key, the two libraries saw different calls."""
    looks, original = [], pairing.end_of
    monkeypatch.setattr(pairing, "end_of", lambda call: looks.append(1) or original(call))
    spans = [
        chat(
            name, {key: name} if key else {}, trace=name, scope=scope, ms=(n + lag, 9000 + n - lag)
        )
        for n in range(500)
        for scope, lag in (("outer", 0), ("inner", 600))
        if (name := f"{scope} {n}")
    ]
    assert len(imported(spans)) == (1000 if key else 500)
    assert len(looks) < 200 * len(spans)
