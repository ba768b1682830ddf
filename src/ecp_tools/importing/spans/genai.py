"""Reads OpenTelemetry's conventions for generative AI, old and new, and what others share."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Outcome, Usage
from ecp_tools.importing.spans.span import (
    CANCELLED,
    STEP_LIMIT,
    Ending,
    Kind,
    Meaning,
    Role,
    Span,
    reason_of,
)
from ecp_tools.importing.values import (
    amount_of,
    as_list,
    as_object,
    digest_of,
    name_of,
    outcome_of,
    parsed,
    usage_of,
    with_thinking,
)
from ecp_tools.model.actions import USAGE, RunOutcome
from ecp_tools.protocol.actions import TOOL_CALL

UNANSWERED = Outcome(cut_off=True, stopped=True)
"""A timeout and a cancellation can look the same, and neither has delivered."""
_is_printed_error = re.compile(r"\bis_?[eE]rror=True\b[^'\"]*(?:'\w*')?\)?\Z").search
_PRINTED_TAIL = 100
_PARTS_OF_A_RESPONSE = ("choices", "message", "output", "content", "parts")
_GENAI_KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), Kind.MODEL),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), Kind.AGENT),
    **dict.fromkeys(("create_agent", "retrieval", "execute_task"), Kind.OTHER),
    **dict.fromkeys(("embeddings", "embedding"), Kind.EMBEDDING),
    "execute_tool": Kind.TOOL,
    "agent_step": Kind.STEP,
    # LiteLLM
    **dict.fromkeys(("acompletion", "atext_completion", "responses", "aresponses"), Kind.MODEL),
    "aembedding": Kind.EMBEDDING,
    # Strands
    **dict.fromkeys(("execute_event_loop_cycle", "invoke_graph", "invoke_swarm"), Kind.OTHER),
    **dict.fromkeys(("memory.add", "memory.extract", "memory.inject", "memory.search"), Kind.OTHER),
    # Spring AI
    "framework": Kind.OTHER,
}
_GENAI_ROLES = {
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "invoke_graph", "invoke_swarm"), Role.RUN),
    "agent_step": Role.PART,
    "execute_event_loop_cycle": Role.PART,
}
_VERCEL_SCOPE = "gen_ai"
_PYDANTIC_RUN = "gen_ai.agent.call.id"
_SCOPES_WITH_A_SPAN_FOR_EVERY_CALL = (_VERCEL_SCOPE, "pydantic-ai", "strands.telemetry.tracer")
_NO_TOOLS = ("(merged tools)", "(merged)")  # Google's ADK adds such a span after parallel tools
_JUDGES = (  # the agents of pydantic-evals
    *("judge_output", "judge_input_output", "judge_input_output_expected", "judge_output_expected"),
    *("judge_questions", "judge_without_text", "judge_g_eval"),
)
_is_private_host = re.compile(
    r"[^.]+|.*\.(?:local|internal|svc)|(?:127|10|192\.168|172\.(?:1[6-9]|2\d|3[01]))\.[\d.]+"
).fullmatch
_CACHE_READS, _CACHE_WRITES = (
    tuple(
        f"gen_ai.usage.{spelling.format(word)}"
        for spelling in ("{}.input_tokens", "{}_input_tokens", "{}_tokens", "details.{}_tokens")
        for word in words
    )
    for words in (("cache_read", "cached"), ("cache_creation", "cache_write"))
)
_INPUT_EVENTS = (
    *("gen_ai.content.prompt", "gen_ai.system.message", "gen_ai.user.message"),
    *("gen_ai.assistant.message", "gen_ai.tool.message"),
)
_OUTPUT_EVENTS = ("gen_ai.content.completion", "gen_ai.choice")


def tool_meaning(
    span: Span, name: str | None, given: tuple[str, ...], returned: tuple[str, ...], *ids: str
) -> Meaning:
    """Describe a tool's span, from the attributes with its input, its result and its call's id."""
    call = Call(
        action=TOOL_CALL,
        tool=name,
        outcome=Outcome(failed=_is_error(span.first(*returned))),
        in_digest=span.digest_of(*given),
        out_digest=span.digest_of(*returned),
    )
    return Meaning(Kind.TOOL, call, span.name_in(*ids))


def failing(meaning: Meaning, has_failed: bool) -> Meaning:
    """Add a failure that only an attribute shows."""
    if not (has_failed and meaning.call):
        return meaning
    outcome = meaning.call.outcome | Outcome(failed=True)
    return replace(meaning, call=replace(meaning.call, outcome=outcome))


def _is_error(result: Any) -> bool:
    """Say whether a result is the one with which a tool of MCP fails, as JSON or as printed."""
    if isinstance(result, str):
        if "isError" not in result and "is_error" not in result:
            return False
        if _is_printed_error(result[-_PRINTED_TAIL:]):
            return True
    members = as_object(parsed(result))
    return members.get("isError") is True or members.get("is_error") is True


def refusal_in(output: Any) -> str | None:
    """Return a finish reason for a refusal, which OpenAI gives as an answer that just stops."""
    if isinstance(output, str) and '"refusal"' not in output:
        return None
    pending = [("", each) for each in as_list(parsed(output))]
    while pending:
        key, value = pending.pop()
        part = as_object(value)
        is_message = key == "message" or "role" in part
        if part.get("type") == "refusal" or (is_message and part.get("refusal")):
            return "refusal"
        pending += [(key, each) for key in _PARTS_OF_A_RESPONSE for each in as_list(part.get(key))]
    return None


def spending(kind: Kind, model_call: Meaning, role: Role | None = None) -> Meaning:
    """Keep of a span that is read like a model call only what was paid for."""
    call = model_call.call
    if call is None or (call.usage is None and not call.cost_usd):
        return Meaning(kind, role=role)
    spent = replace(call, action=USAGE, in_digest=None, out_digest=None)
    return Meaning(kind, spent, model_call.call_id, role=role)


def genai_model_call(span: Span) -> Meaning:
    """Describe a span that is known to be a model call."""
    call = Call(
        requested_model=span.name_in("gen_ai.request.model"),
        response_model=span.name_in("gen_ai.response.model"),
        provider=span.name_in("gen_ai.provider.name", "gen_ai.system"),
        is_local=bool(_is_private_host(span.name_in("server.address") or "")),
        usage=_genai_usage(span),
        cost_usd=amount_of(
            span.first("gen_ai.usage.cost", "operation.cost", "gen_ai.cost.total_cost")
        ),
        outcome=outcome_of(
            *_genai_finish_reasons(span),
            refusal_in(span.first("gen_ai.output.messages")),
            span.first("gen_ai.completion.0.refusal") and "refusal",
        ),
        in_digest=span.digest_of(
            "gen_ai.system_instructions",
            "gen_ai.input.messages",
            "gen_ai.prompt",
            prefix="gen_ai.prompt.",
        )
        or _digest_of_events(span, _INPUT_EVENTS),
        out_digest=span.digest_of(
            "gen_ai.output.messages", "gen_ai.completion", prefix="gen_ai.completion."
        )
        or _digest_of_events(span, _OUTPUT_EVENTS),
    )
    response_id, is_of_vercel = span.name_in("gen_ai.response.id"), span.scope.name == _VERCEL_SCOPE
    if is_of_vercel or _PYDANTIC_RUN in span.attributes:
        call = expecting_an_answer(call, response_id)
    return Meaning(Kind.MODEL, call, response_id, is_attempt=is_of_vercel)


def expecting_an_answer(call: Call, response_id: str | None) -> Call:
    """Mark a call without any sign of an answer, where its producer states every one."""
    has_answer = response_id or call.usage or call.out_digest or call.outcome.has_finish_reason
    return call if has_answer else replace(call, outcome=UNANSWERED)


def genai_meaning(span: Span) -> Meaning | None:
    """Say what a span stands for, if it is in these conventions."""
    operation = (span.name_in("gen_ai.operation.name") or "").lower()
    kind = _genai_kind(span, operation)
    if kind is Kind.MODEL:
        return genai_model_call(span)
    if kind is Kind.TOOL:
        is_tool = span.first("gen_ai.tool.name") not in _NO_TOOLS
        return _genai_tool(span) if is_tool else Meaning(Kind.OTHER)
    if kind is Kind.EMBEDDING:
        return spending(kind, genai_model_call(span))
    if kind is Kind.AGENT:
        return _genai_agent(span)
    if span.scope.name == "pydantic-evals" and span.name.startswith("evaluator: "):
        return Meaning(Kind.OTHER, role=Role.JUDGE)
    return Meaning(kind, role=_GENAI_ROLES.get(operation)) if kind else None


def _genai_kind(span: Span, operation: str) -> Kind | None:
    if span.first("spring.ai.kind") == "tool_call":
        return Kind.TOOL
    if operation:
        return _GENAI_KINDS.get(operation, Kind.UNKNOWN_OPERATION)
    # Producers that are older than the operation's name have only these.
    if "gen_ai.tool.name" in span.attributes:
        return Kind.TOOL
    if span.first("gen_ai.request.model", "gen_ai.response.model") is None:
        return None
    if span.name.endswith(("count_tokens", "countTokens")):
        return Kind.OTHER
    is_call = span.first("gen_ai.system", "gen_ai.provider.name") is not None
    return Kind.MODEL if is_call else Kind.UNKNOWN_OPERATION


def _genai_tool(span: Span) -> Meaning:
    name = span.name_in("gen_ai.tool.name", "spring.ai.tool.definition.name")
    given = ("gen_ai.tool.call.arguments", "tool_arguments", "spring.ai.tool.call.arguments")
    returned = ("gen_ai.tool.call.result", "tool_response", "spring.ai.tool.call.result")
    meaning = tool_meaning(span, name, given, returned, "gen_ai.tool.call.id")
    response = span.first("gcp.vertex.agent.tool_response")
    return failing(meaning, span.first("gen_ai.tool.status") == "error" or _is_error(response))


def is_of_a_pydantic_run(span: Span) -> bool:
    """Say whether a span belongs to an agent of pydantic-ai that is no judge."""
    return _PYDANTIC_RUN in span.attributes and span.first("gen_ai.agent.name") not in _JUDGES


def _genai_agent(span: Span) -> Meaning:
    is_judge = _PYDANTIC_RUN in span.attributes and not is_of_a_pydantic_run(span)
    role = Role.JUDGE if is_judge else Role.RUN
    # A sum that arrives without its calls, as in a file that was cut, must not count them again.
    is_sum = span.scope.name in _SCOPES_WITH_A_SPAN_FOR_EVERY_CALL
    meaning = Meaning(Kind.AGENT) if is_sum else spending(Kind.AGENT, genai_model_call(span))
    return replace(meaning, role=role, ending=ending_by(*_genai_finish_reasons(span)))


def ending_by(*finish_reasons: Any) -> Ending | None:
    """Read the reason for which a whole run stopped, as Vercel and Strands state it."""
    match finish_reason := next(filter(None, map(name_of, finish_reasons)), ""):
        case "tool-calls":
            return STEP_LIMIT
        case "cancelled" | "interrupt":
            return CANCELLED
    has_failed = finish_reason == "error" or finish_reason.startswith("limit_")
    return Ending(RunOutcome.FAILED, reason_of(finish_reason)) if has_failed else None


def _genai_usage(span: Span) -> Usage | None:
    usage = usage_of(
        span.first("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        span.first("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        span.first(*_CACHE_READS),
        span.first(*_CACHE_WRITES),
        span.first("anthropic.usage.cache_creation.ephemeral_1h_input_tokens"),
    )
    thinking = span.first("gen_ai.usage.reasoning.output_tokens", "gen_ai.usage.reasoning_tokens")
    total = span.first("gen_ai.usage.total_tokens", "llm.usage.total_tokens")
    return with_thinking(usage, thinking, total)


def _genai_finish_reasons(span: Span) -> Iterator[Any]:
    """Yield the stated reasons. For a stream, they may be only inside the content."""
    stated = span.first(
        "gen_ai.response.finish_reasons",
        "gen_ai.completion.0.finish_reason",
        "anthropic.message.stop_reason",
    )
    if stated:
        yield from as_list(parsed(stated) or stated)
        return
    for attributes in (span.attributes, *(event.attributes for event in span.events)):
        for message in as_list(parsed(attributes.get("gen_ai.output.messages"))):
            yield as_object(message).get("finish_reason")
    for event in span.events:
        if event.name == "gen_ai.choice":
            yield event.attributes.get("finish_reason")
    yield span.object_in("gcp.vertex.agent.llm_response").get("error_code")  # a blocked prompt


def _digest_of_events(span: Span, names: tuple[str, ...]) -> bytes | None:
    return digest_of([event.attributes for event in span.events if event.name in names] or None)


def genai_caller(span: Span) -> Caller:
    """Return the agent and the conversation that a span names."""
    return Caller(
        agent=span.name_in("gen_ai.agent.name", "agent_name"),
        workflow=span.name_in("gen_ai.workflow.name"),
        agent_version=span.name_in("gen_ai.agent.version"),
        session_id=span.name_in("gen_ai.conversation.id", "session.id"),
    )
