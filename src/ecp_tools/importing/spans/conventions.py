"""Reads what a span means, in each vocabulary of attributes that producers use."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from ecp_tools.importing.calls import SPENDING, Call, Caller, Outcome, RunOutcome, Usage
from ecp_tools.importing.spans.span import (
    CANCELLED,
    STEP_LIMIT,
    Attributes,
    Ending,
    Kind,
    Meaning,
    Role,
    Span,
    was_cancelled,
)
from ecp_tools.importing.values import (
    amount_of,
    anthropic_input,
    as_list,
    as_object,
    count_of,
    digest_of,
    name_of,
    outcome_of,
    parsed,
    reason_of,
    usage_of,
    with_thinking,
)
from ecp_tools.protocol.actions import TOOL_CALL

_SESSION_WORDS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "threadId", "chat_id", "chatId"),
)
_UNANSWERED = Outcome(cut_off=True, stopped=True)
"""A timeout and a cancellation can look the same, and neither has delivered."""
_is_printed_error = re.compile(r"\bis_?[eE]rror=True\b[^'\"]*(?:'\w*')?\)?\Z").search
_PRINTED_TAIL = 100
_PARTS_OF_A_RESPONSE = ("choices", "message", "output", "content", "parts")


class Convention(NamedTuple):
    """One vocabulary of attributes."""

    name: str
    prefixes: tuple[str, ...]
    """If it has any, it is asked only of spans with an attribute that begins with one."""
    meaning_of: Callable[[Span], Meaning | None]
    """Returns None for a span that is not in this vocabulary."""
    caller_of: Callable[[Span], Caller] | None
    """Is asked whoever gave the meaning, since one library can label another's spans."""


def _session_keys(prefix: str) -> tuple[str, ...]:
    """Return the keys under which applications put a conversation's id, where the key is free."""
    return tuple(prefix + word for word in _SESSION_WORDS)


def _tool(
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


def _failing(meaning: Meaning, has_failed: bool) -> Meaning:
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


def _refusal_in(output: Any) -> str | None:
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


def _spending(kind: Kind, model_call: Meaning, role: Role | None = None) -> Meaning:
    """Keep of a span that is read like a model call only what was paid for."""
    call = model_call.call
    if call is None or (call.usage is None and not call.cost_usd):
        return Meaning(kind, role=role)
    spent = replace(call, action=SPENDING, in_digest=None, out_digest=None)
    return Meaning(kind, spent, model_call.call_id, role=role)


# OpenTelemetry's own conventions for generative AI, old and new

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


def _genai_model_call(span: Span) -> Meaning:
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
            _refusal_in(span.first("gen_ai.output.messages")),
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
    response_id = span.name_in("gen_ai.response.id")
    signs = (response_id, call.usage, call.out_digest, call.outcome.has_finish_reason)
    states_every_answer = span.scope.name == _VERCEL_SCOPE or _PYDANTIC_RUN in span.attributes
    if states_every_answer and not any(signs):
        call = replace(call, outcome=_UNANSWERED)
    return Meaning(Kind.MODEL, call, response_id, is_attempt=span.scope.name == _VERCEL_SCOPE)


def _genai_meaning(span: Span) -> Meaning | None:
    operation = (span.name_in("gen_ai.operation.name") or "").lower()
    kind = _genai_kind(span, operation)
    if kind is Kind.MODEL:
        return _genai_model_call(span)
    if kind is Kind.TOOL:
        is_tool = span.first("gen_ai.tool.name") not in _NO_TOOLS
        return _genai_tool(span) if is_tool else Meaning(Kind.OTHER)
    if kind is Kind.EMBEDDING:
        return _spending(kind, _genai_model_call(span))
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
    meaning = _tool(span, name, given, returned, "gen_ai.tool.call.id")
    response = span.first("gcp.vertex.agent.tool_response")
    return _failing(meaning, span.first("gen_ai.tool.status") == "error" or _is_error(response))


def _genai_agent(span: Span) -> Meaning:
    is_judge = span.first("gen_ai.agent.name") in _JUDGES and _PYDANTIC_RUN in span.attributes
    role = Role.JUDGE if is_judge else Role.RUN
    # A sum that arrives without its calls, as in a file that was cut, must not count them again.
    is_sum = span.scope.name in _SCOPES_WITH_A_SPAN_FOR_EVERY_CALL
    meaning = (
        Meaning(Kind.AGENT, role=role)
        if is_sum
        else _spending(Kind.AGENT, _genai_model_call(span), role)
    )
    return replace(meaning, ending=_ending_by(*_genai_finish_reasons(span)))


def _ending_by(*finish_reasons: Any) -> Ending | None:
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
    )
    for_an_hour = count_of(span.first("anthropic.usage.cache_creation.ephemeral_1h_input_tokens"))
    if usage and for_an_hour:
        usage = replace(usage, cache_write_1h=min(for_an_hour, usage.cache_write))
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


def _genai_caller(span: Span) -> Caller:
    return Caller(
        agent=span.name_in("gen_ai.agent.name", "agent_name"),
        workflow=span.name_in("gen_ai.workflow.name"),
        agent_version=span.name_in("gen_ai.agent.version"),
        session_id=span.name_in("gen_ai.conversation.id", "session.id"),
    )


# What OpenLLMetry (Traceloop) adds to the GenAI conventions

_PROPERTIES = "traceloop.association.properties."
_OPENLLMETRY_SESSION_KEYS = _session_keys(_PROPERTIES)


def _openllmetry_meaning(span: Span) -> Meaning | None:
    match span.name_in("llm.request.type"):  # LiteLLM puts an "a" before an asynchronous one
        case "embedding" | "aembedding":
            return _spending(Kind.EMBEDDING, _genai_model_call(span))
        case "rerank" | "arerank":
            return Meaning(Kind.OTHER)
        case str():
            return _genai_model_call(span)
    match span.first("traceloop.span.kind"):
        case "tool":
            name = span.name_in("gen_ai.tool.name", "traceloop.entity.name")
            given = ("traceloop.entity.input", "gen_ai.tool.call.arguments")
            returned = ("traceloop.entity.output", "gen_ai.tool.call.result")
            return _tool(span, name, given, returned, "gen_ai.tool.call.id")
        case "agent" | "workflow":
            return Meaning(Kind.AGENT, role=Role.RUN)
    return None


def _openllmetry_caller(span: Span) -> Caller:
    is_agent = span.first("traceloop.span.kind") == "agent"
    own_name = span.name_in("gen_ai.agent.name", "traceloop.entity.name") if is_agent else None
    return Caller(
        agent=own_name or span.name_in(_PROPERTIES + "lc_agent_name"),
        workflow=span.name_in("traceloop.workflow.name"),
        session_id=span.name_in(*_OPENLLMETRY_SESSION_KEYS),
    )


# OpenInference

_SPAN_KIND = "openinference.span.kind"
_OPENINFERENCE_SESSION_KEYS = _session_keys("")
_OPENAI_AGENTS_SCOPE = "openinference.instrumentation.openai_agents"


def _openinference_meaning(span: Span) -> Meaning | None:
    match (span.name_in(_SPAN_KIND) or "").upper():
        case "":
            return None
        case "LLM":
            return _openinference_model_call(span)
        case "TOOL":
            return _openinference_tool(span)
        case "EMBEDDING":
            return _spending(Kind.EMBEDDING, _openinference_model_call(span))
        case "AGENT":
            role = _langgraph_role(span.name, span.object_in("metadata")) or _agent_role(span)
            if span.first("llm.token_count.prompt", "llm.cost.total") is None:
                return Meaning(Kind.AGENT, role=role)
            return _spending(Kind.AGENT, _openinference_model_call(span), role)
        case "CHAIN":
            role = _langgraph_role(span.name, span.object_in("metadata")) or Role.PART
            return Meaning(Kind.OTHER, role=role)
        case "EVALUATOR":
            return Meaning(Kind.OTHER, role=Role.JUDGE)
    return Meaning(Kind.OTHER)


def _langgraph_role(name: str, metadata: Attributes) -> Role | None:
    """Tell a graph's nodes from what lies within them. All of those state the node."""
    if node := metadata.get("langgraph_node"):
        return Role.STEP if node == name else Role.PART
    return Role.RUN if metadata.get("lc_agent_name") == name else None


def _agent_role(span: Span) -> Role | None:
    """The OpenAI Agents SDK has a span for each agent in a run, and a nameless one around runs."""
    if span.scope.name == _OPENAI_AGENTS_SCOPE:
        return Role.AGENT if span.first("agent.name", "graph.node.id") else None
    is_probably_its = not span.scope.name and span.first("graph.node.id") == span.name
    return Role.AGENT if is_probably_its else Role.RUN


def _lacks_its_output(span: Span) -> bool:
    """Say whether a span of the OpenAI Agents SDK has content, but none that came back."""
    is_of_the_sdk = span.scope.name == _OPENAI_AGENTS_SCOPE
    return is_of_the_sdk and "input.value" in span.attributes and not span.first("output.value")


def _openinference_tool(span: Span) -> Meaning:
    result = span.first("output.value")
    if (
        isinstance(result, str)
        and result.startswith("FunctionToolResult(")
        and "ToolApprovalItem(" in result
    ):
        return Meaning(Kind.PAUSED_TOOL)  # as older versions of the OpenAI Agents SDK print it
    name = span.name_in("tool.name") or name_of(span.name)
    meaning = _tool(span, name, ("input.value",), ("output.value",), "tool.id", "tool_call.id")
    return replace(meaning, may_be_paused=result is None and _lacks_its_output(span))


def _openinference_model_call(span: Span) -> Meaning:
    request, response = span.object_in("llm.invocation_parameters"), span.object_in("output.value")
    usage = usage_of(
        span.first("llm.token_count.prompt"),
        span.first("llm.token_count.completion"),
        span.first("llm.token_count.prompt_details.cache_read"),
        span.first("llm.token_count.prompt_details.cache_write"),
    )
    thinking = span.first("llm.token_count.completion_details.reasoning")
    outcome = outcome_of(
        span.first("llm.finish_reason"),
        *_openinference_finish_reasons(response),
        _refusal_in(span.first("output.value")),
    )
    call = Call(
        requested_model=span.name_in("llm.request.model_name") or name_of(request.get("model")),
        response_model=span.name_in(
            "llm.response.model_name", "llm.model_name", "embedding.model_name"
        ),
        provider=span.name_in("llm.provider", "llm.system"),
        usage=with_thinking(usage, thinking, span.first("llm.token_count.total")),
        cost_usd=amount_of(span.first("llm.cost.total")),
        outcome=_UNANSWERED if usage is None and _lacks_its_output(span) else outcome,
        in_digest=span.digest_of("input.value", prefix="llm.input_messages."),
        out_digest=span.digest_of("output.value", prefix="llm.output_messages."),
    )
    if call.requested_model is None and "llm.response.model_name" in span.attributes:
        call = replace(call, requested_model=span.name_in("llm.model_name"))
    response_id = response.get("id") or as_object(response.get("llm_output")).get("id")
    return Meaning(Kind.MODEL, call, name_of(response_id))


def _openinference_finish_reasons(response: Attributes) -> Iterator[Any]:
    """Yield what the response itself says, as the APIs of Anthropic, OpenAI and Gemini spell it."""
    yield response.get("stop_reason")
    yield response.get("status")
    yield as_object(response.get("prompt_feedback")).get("block_reason")
    for choice in as_list(response.get("choices")):
        yield as_object(choice).get("finish_reason")


def _openinference_caller(span: Span) -> Caller:
    metadata = span.object_in("metadata")
    node = span.name_in("graph.node.id") if span.first(_SPAN_KIND) == "AGENT" else None
    session_id = span.first("session.id") or next(
        filter(None, map(metadata.get, _OPENINFERENCE_SESSION_KEYS)), ""
    )
    return Caller(
        agent=span.name_in("agent.name") or name_of(metadata.get("lc_agent_name")) or node,
        session_id=name_of(session_id),
    )


# Langfuse's observations

_OBSERVATION_TYPE = "langfuse.observation.type"
_OBSERVATION_INPUT, _OBSERVATION_OUTPUT = (
    "langfuse.observation.input",
    "langfuse.observation.output",
)


def _langfuse_meaning(span: Span) -> Meaning | None:
    match (span.name_in(_OBSERVATION_TYPE) or "").lower():
        case "generation":
            return _failing(_langfuse_model_call(span), _has_error_level(span))
        case "tool":
            tool = _tool(span, name_of(span.name), (_OBSERVATION_INPUT,), (_OBSERVATION_OUTPUT,))
            return _failing(tool, _has_error_level(span))
        case "embedding":
            return _spending(Kind.EMBEDDING, _langfuse_model_call(span))
        case "agent":
            ending = Ending(RunOutcome.FAILED) if _has_error_level(span) else None
            role = _langfuse_graph_role(span) or Role.RUN
            return replace(_spending(Kind.AGENT, _langfuse_model_call(span), role), ending=ending)
        case "evaluator":
            return Meaning(Kind.OTHER, role=Role.JUDGE)
        case "chain" if role_in_graph := _langfuse_graph_role(span):
            return Meaning(Kind.OTHER, role=role_in_graph)
    return None  # any other span may be another library's, which the application has annotated


def _has_error_level(span: Span) -> bool:
    return bool(span.first("langfuse.observation.level") == "ERROR")


def _langfuse_graph_role(span: Span) -> Role | None:
    node = span.first("langfuse.observation.metadata.langgraph_node")
    return _langgraph_role(span.name, {"langgraph_node": parsed(node) or node})


def _langfuse_model_call(span: Span) -> Meaning:
    call = Call(
        response_model=span.name_in("langfuse.observation.model.name"),
        usage=_langfuse_usage(span.object_in("langfuse.observation.usage_details")),
        cost_usd=_langfuse_cost(span.object_in("langfuse.observation.cost_details")),
        outcome=outcome_of(
            span.first("langfuse.observation.metadata.finish_reason"),
            _refusal_in(span.first(_OBSERVATION_OUTPUT)),
        ),
        in_digest=span.digest_of(_OBSERVATION_INPUT),
        out_digest=span.digest_of(_OBSERVATION_OUTPUT),
    )
    return Meaning(Kind.MODEL, call)


def _langfuse_usage(details: Attributes) -> Usage | None:
    """Read OpenAI's totals, or else add up Langfuse's usage types, which exclude each other."""
    if "prompt_tokens" in details:
        cached = as_object(details.get("prompt_tokens_details")).get("cached_tokens")
        return usage_of(details["prompt_tokens"], details.get("completion_tokens"), cached)
    if "input_tokens_details" in details:
        cached = as_object(details["input_tokens_details"]).get("cached_tokens")
        return usage_of(details.get("input_tokens"), details.get("output_tokens"), cached)
    return usage_of(
        _sum_of(details, "input"),
        _sum_of(details, "output"),
        _sum_of(details, "cache_read") + _sum_of(details, "cached"),
        _sum_of(details, "cache_creation"),
    )


def _sum_of(details: Attributes, word: str) -> int:
    return sum(count_of(value) or 0 for name, value in details.items() if word in name)


def _langfuse_cost(details: Attributes) -> float | None:
    parts = [amount for amount in map(amount_of, details.values()) if amount is not None]
    return amount_of(details.get("total", sum(parts) if parts else None))


def _langfuse_caller(span: Span) -> Caller:
    return Caller(
        agent=name_of(span.name) if span.first(_OBSERVATION_TYPE) == "agent" else None,
        session_id=span.name_in("langfuse.session.id"),
    )


# The `ai.*` attributes of the Vercel AI SDK. From version 7, it uses the GenAI ones.

_VERCEL_SESSION_KEYS = _session_keys("ai.telemetry.metadata.")


def _vercel_meaning(span: Span) -> Meaning | None:
    operation = span.name_in("ai.operationId")
    if operation is None:
        return None
    if operation.endswith((".doGenerate", ".doStream")):
        return _vercel_model_call(span)
    if operation == "ai.toolCall":
        given = ("ai.toolCall.args", "ai.toolCall.input")
        returned = ("ai.toolCall.result", "ai.toolCall.output")
        return _tool(span, span.name_in("ai.toolCall.name"), given, returned, "ai.toolCall.id")
    if operation.endswith(".doEmbed"):
        return _spending(Kind.EMBEDDING, _vercel_model_call(span))
    if operation.endswith(("Text", "Object")):
        ending = _ending_by(span.first("ai.response.finishReason"))
        return Meaning(Kind.AGENT, role=Role.RUN, ending=ending)
    return Meaning(Kind.OTHER)


def _vercel_model_call(span: Span) -> Meaning:
    call = Call(
        requested_model=span.name_in("ai.model.id", "gen_ai.request.model"),
        response_model=span.name_in("ai.response.model", "gen_ai.response.model"),
        provider=span.name_in("ai.model.provider"),
        usage=_vercel_usage(span),
        cost_usd=amount_of(span.first("gen_ai.cost.total_cost")),
        outcome=outcome_of(span.first("ai.response.finishReason")),
        in_digest=span.digest_of("ai.prompt.messages"),
        out_digest=span.digest_of(
            "ai.response.text", "ai.response.toolCalls", "ai.response.object"
        ),
    )
    response_id = span.name_in("ai.response.id", "gen_ai.response.id")
    if not any((response_id, call.usage, call.out_digest, call.outcome.has_finish_reason)):
        call = replace(call, outcome=_UNANSWERED)
    return Meaning(Kind.MODEL, call, response_id, is_attempt=True)


def _vercel_usage(span: Span) -> Usage | None:
    tokens_in = span.first(
        "gen_ai.usage.input_tokens",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
        "ai.usage.tokens",
    )
    tokens_out = span.first(
        "gen_ai.usage.output_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens"
    )
    providers = span.object_in("ai.response.providerMetadata")
    if reported := as_object(as_object(providers.get("anthropic")).get("usage")):
        uncached, read, written = anthropic_input(reported)
        # Some versions pass on Anthropic's own count, which leaves the cache out.
        if count_of(tokens_in) == uncached:
            tokens_in = uncached + read + written
        usage = usage_of(tokens_in, tokens_out, read, written)
        lifetimes = as_object(reported.get("cache_creation"))
        for_an_hour = count_of(lifetimes.get("ephemeral_1h_input_tokens")) or 0
        return usage and replace(usage, cache_write_1h=min(for_an_hour, written))
    usage = usage_of(
        tokens_in,
        tokens_out,
        span.first("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
        span.first("ai.usage.inputTokenDetails.cacheWriteTokens"),
    )
    google = as_object(
        as_object(providers.get("google") or providers.get("vertex")).get("usageMetadata")
    )
    thinking = google.get("thoughtsTokenCount") or span.first("ai.usage.reasoningTokens")
    total = google.get("totalTokenCount") or span.first("ai.usage.totalTokens")
    return with_thinking(usage, thinking, total)


def _vercel_caller(span: Span) -> Caller:
    return Caller(
        agent=span.name_in("ai.telemetry.functionId"),
        session_id=span.name_in(*_VERCEL_SESSION_KEYS),
    )


# Claude Code's own spans, which are told by their names


def _claude_code_meaning(span: Span) -> Meaning | None:
    if not span.name.startswith("claude_code."):
        return None
    has_failed = span.first("success") in (False, "false")
    match span.name.removeprefix("claude_code."):
        case "interaction":
            return Meaning(Kind.OTHER, role=Role.RUN)
        case "llm_request":
            return _failing(_claude_code_model_call(span), has_failed)
        case "tool":
            name = span.name_in("gen_ai.tool.name", "tool_name")
            given, returned = ("gen_ai.tool.call.arguments",), ("gen_ai.tool.call.result",)
            return _tool(span, name, given, returned, "gen_ai.tool.call.id", "tool_use_id")
        case "tool.execution" if (has_failed or span.has_error_status) and not was_cancelled(span):
            return Meaning(Kind.FAILED_EXECUTION)
        case "tool.execution" if was_cancelled(span):
            return Meaning(Kind.DENIAL)
        case "tool.blocked_on_user" if span.first("decision") == "reject":
            return Meaning(Kind.DENIAL)
    return Meaning(Kind.OTHER)


def _claude_code_model_call(span: Span) -> Meaning:
    """Add what has plain names. The count of input leaves the cache out."""
    meaning = _genai_model_call(span)
    call = meaning.call or Call()
    keys = ("input_tokens", "cache_read_tokens", "cache_creation_tokens")
    uncached, read, written = (count_of(span.first(key)) or 0 for key in keys)
    usage = usage_of(uncached + read + written, span.first("output_tokens"), read, written)
    retried = (count_of(span.first("attempt")) or 0) > 1
    call = replace(
        call,
        requested_model=call.requested_model or span.name_in("model"),
        usage=usage or call.usage,
        outcome=call.outcome | outcome_of(span.first("stop_reason")) | Outcome(retried=retried),
        tier="fast" if span.first("speed") == "fast" else None,
    )
    return replace(meaning, call=call)


# The first that knows a span decides. Several add the GenAI attributes, so those come last.
_CONVENTIONS = (
    Convention("vercel-ai", ("ai.",), _vercel_meaning, _vercel_caller),
    Convention("openinference", (_SPAN_KIND,), _openinference_meaning, _openinference_caller),
    Convention("langfuse", ("langfuse.",), _langfuse_meaning, _langfuse_caller),
    Convention(
        "openllmetry", ("traceloop.", "llm.request.type"), _openllmetry_meaning, _openllmetry_caller
    ),
    Convention("claude-code", (), _claude_code_meaning, None),
    Convention("opentelemetry-genai", (), _genai_meaning, _genai_caller),
)


@lru_cache(maxsize=256)
def conventions_for(names: tuple[str, ...]) -> list[Convention]:
    """Return those to ask of a span with these attributes, which most spans share with others."""
    return [
        each
        for each in _CONVENTIONS
        if not each.prefixes or any(name.startswith(each.prefixes) for name in names)
    ]
