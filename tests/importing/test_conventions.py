"""What one span means, in each convention's spellings."""

import json

import pytest

import ecp_tools
from tests.importing.traces import CANARY, CAPTURES, chat, hex_id, imported, run_import, span
from tests.support import canonical, hashed

ANTHROPIC_USAGE = {"input_tokens": 100, "cache_read_input_tokens": 20}
VERCEL = {
    "ai.operationId": "ai.streamText.doStream",
    "ai.usage.outputTokens": 10,
    "ai.response.providerMetadata": json.dumps({"anthropic": {"usage": ANTHROPIC_USAGE}}),
}


def only(*arguments, **options):
    (record,) = imported([chat("call", *arguments, **options)])
    return record


def langfuse(**details):
    given = {f"langfuse.observation.{key}": json.dumps(value) for key, value in details.items()}
    return {"langfuse.observation.type": "generation"} | given


@pytest.mark.parametrize(
    "values",
    [
        {"gen_ai.system": "openai", "gen_ai.request.model": "m"}
        | {"gen_ai.usage.prompt_tokens": "120", "gen_ai.usage.completion_tokens": 10.0},
        {"gen_ai.operation.name": "generate_content", "gen_ai.usage.output_tokens": 10}
        | {"gen_ai.usage.input_tokens": 20, "gen_ai.usage.cache_read.input_tokens": 100},
        VERCEL | {"ai.usage.inputTokens": 100},
        VERCEL | {"ai.usage.inputTokens": 120},
        langfuse(usage_details={"input": 100, "input_cache_read": 20, "output": 10, "total": 130}),
        langfuse(usage_details=ANTHROPIC_USAGE | {"output_tokens": 10}),
        langfuse(
            usage_details={"input_tokens": 120, "output_tokens": 10}
            | {"input_tokens_details": {"cached_tokens": 20}}
        ),
    ],
)
def test_cached_tokens_are_counted_once(values):
    (record,) = imported([span("call", values)])
    assert (record["action"], record["tokens_in"], record["tokens_out"]) == ("llm_call", 120, 10)


@pytest.mark.parametrize("tokens", [(0, 0), (-5, "many"), (1.5, 10**30), None])
def test_tokens_that_are_not_known_are_not_stated_and_the_run_says_so(tokens):
    run = run_import([chat("call", tokens=tokens)])
    assert "tokens_" not in run.stdout
    assert "note: no tokens are stated for 1 model call\n" in run.stderr


@pytest.mark.parametrize(
    ("reasons", "flags"),
    [
        (["stop", "tool_calls"], []),
        (["stop", "length"], ["incomplete"]),
        ("MAX_TOKENS", ["incomplete"]),
        ('["content-filter"]', ["incomplete"]),
        (["FinishReason.SAFETY"], ["incomplete"]),
        (["refusal"], ["incomplete"]),
        (["error"], ["error"]),
    ],
)
def test_finish_reasons(reasons, flags):
    assert only({"gen_ai.response.finish_reasons": reasons})["flags"] == flags


def test_a_finish_reason_inside_the_content_or_an_event():
    messages = [{"role": "assistant", "finish_reason": "length"}]
    assert only({"gen_ai.output.messages": json.dumps(messages)})["flags"] == ["incomplete"]
    assert only({"gen_ai.output.messages": messages})["flags"] == ["incomplete"]
    assert only(events=[("gen_ai.choice", {"finish_reason": "length"})])["flags"] == ["incomplete"]
    assert "no finish reason is stated for 1 model call" in run_import([chat("call")]).stderr


@pytest.mark.parametrize(
    ("kind", "message", "is_provider"),
    [
        ("503", "", True),
        ("openai.APIConnectionError", "Connection error.", True),
        ("httpx.ReadTimeout", "", True),
        ("RateLimitError", "slow down", True),
        ("ClientError", "An error occurred (ThrottlingException)", True),
        (None, "Cannot connect to API: connect ECONNREFUSED", True),
        (None, "status_code: 529, model_name: m", True),
        ("ValidationError", "order 500 has no price", False),
        (None, "KeyError('x')Traceback (most recent call last): except APIError:", False),
    ],
)
def test_only_http_and_connection_failures_are_the_providers(kind, message, is_provider):
    flags = only({"error.type": kind}, error=message)["flags"]
    assert flags == ["error"] + ["provider_error"] * is_provider


def test_an_exception_that_was_handled_is_no_failure():
    assert only(events=[("exception", {"exception.type": "APIError"})])["flags"] == []


def test_the_version_is_the_agents_then_the_release_then_the_services():
    resource = {"service.version": "service"}
    assert only(resource=resource)["version"] == "service"
    resource["langfuse.release"] = "release"
    assert only(resource=resource)["version"] == "release"
    assert only({"gen_ai.agent.version": "agent"}, resource=resource)["version"] == "agent"


@pytest.mark.parametrize(
    "values",
    [
        {"gen_ai.operation.name": "chat", "gen_ai.usage.cost": 0.75},
        {"openinference.span.kind": "LLM", "llm.cost.total": 0.75},
        langfuse(cost_details={"input": 0.25, "output": 0.5}),
        langfuse(cost_details={"input": 0.25, "total": 0.75}),
    ],
)
def test_a_stated_cost_is_kept(values):
    (record,) = imported([span("call", values)], "--estimate-cost")
    assert (record["cost_usd"], record.get("cost_estimated")) == (0.75, None)


def test_content_is_hashed_with_the_id_of_its_span():
    given = {"gen_ai.system_instructions": "Be brief.", "gen_ai.input.messages": "Hello ☕"}
    record = only(given | {"gen_ai.output.messages": "Hi"})
    for side, content in (("in_hash", canonical(given)), ("out_hash", "Hi")):
        assert record[side] == hashed(hashed(content).replace("sha256", hex_id("call", 16)))
    assert hex_id("call", 16) not in str(record)
    assert "no_content" not in record


def test_a_record_says_where_there_was_nothing_to_hash():
    assert only({"gen_ai.input.messages": "Hello"})["no_content"] == ["output"]
    hidden = {"openinference.span.kind": "LLM", "input.value": "__REDACTED__"}
    (record,) = imported([span("call", hidden)])
    assert (record["no_content"], record["in_hash"]) == (["input", "output"], hashed(""))


def test_a_name_that_is_as_long_as_content_is_hashed():
    text = CANARY * 30
    assert only({"gen_ai.conversation.id": text})["session_id"] == hashed(text)


def test_a_name_stays_text():
    run = run_import([chat("call", {"gen_ai.agent.name": "\x1b[2J\u202e##[error]"})])
    assert run.stdout.isascii()
    assert "##[" not in run.stdout
    assert json.loads(run.stdout)["agent"] == "\x1b[2J\u202e##[error]"


def test_langfuse_s_failures_and_successes_have_one_name_for_their_model():
    calls = [each["meta"] for each in ecp_tools.import_records(CAPTURES / "langfuse")]
    names = {(each["model"], each["response_model"]) for each in calls if "response_model" in each}
    assert names == {
        ("gpt-4o", "gpt-4o-2024-08-06"),
        ("gpt-4o-mini", "gpt-4o-mini-2024-07-18"),
        ("gpt-4o-mini", "gpt-4o-mini"),
    }
