"""Reads what a span means, in each vocabulary of attributes that producers use."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Outcome, Usage
from ecp_tools.importing.spans.genai import (
    UNANSWERED,
    ending_by,
    expecting_an_answer,
    failing,
    genai_caller,
    genai_meaning,
    genai_model_call,
    is_of_a_pydantic_run,
    refusal_in,
    spending,
    tool_meaning,
)
from ecp_tools.importing.spans.span import (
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
    anthropic_usage,
    as_list,
    as_object,
    count_of,
    name_of,
    outcome_of,
    parsed,
    usage_of,
    with_thinking,
)
from ecp_tools.model.actions import RunOutcome

_SESSION_WORDS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "threadId", "chat_id", "chatId"),
)
"""The keys under which applications put a conversation's id, where the key is free."""


class Convention(NamedTuple):
    """One vocabulary of attributes."""

    name: str
    prefixes: tuple[str, ...]
    """If it has any, it is asked only of spans with an attribute that begins with one."""
    meaning_of: Callable[[Span], Meaning | None]
    """Returns None for a span that is not in this vocabulary."""
    caller_of: Callable[[Span], Caller] | None
    """Is asked whoever gave the meaning, since one library can label another's spans."""


# What OpenLLMetry (Traceloop) adds to the GenAI conventions

_PROPERTIES = "traceloop.association.properties."
_OPENLLMETRY_SESSION_KEYS = tuple(_PROPERTIES + word for word in _SESSION_WORDS)


def _openllmetry_meaning(span: Span) -> Meaning | None:
    match span.name_in("llm.request.type"):  # LiteLLM puts an "a" before an asynchronous one
        case "embedding" | "aembedding":
            return spending(Kind.EMBEDDING, genai_model_call(span))
        case "rerank" | "arerank":
            return Meaning(Kind.OTHER)
        case str():
            return genai_model_call(span)
    match span.first("traceloop.span.kind"):
        case "tool":
            name = span.name_in("gen_ai.tool.name", "traceloop.entity.name")
            given = ("traceloop.entity.input", "gen_ai.tool.call.arguments")
            returned = ("traceloop.entity.output", "gen_ai.tool.call.result")
            return tool_meaning(span, name, given, returned, "gen_ai.tool.call.id")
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
            return spending(Kind.EMBEDDING, _openinference_model_call(span))
        case "AGENT":
            role = _langgraph_role(span.name, span.object_in("metadata")) or _agent_role(span)
            if span.first("llm.token_count.prompt", "llm.cost.total") is None:
                return Meaning(Kind.AGENT, role=role)
            return spending(Kind.AGENT, _openinference_model_call(span), role)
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
    printed = result if isinstance(result, str) else ""
    if printed.startswith("FunctionToolResult(") and "ToolApprovalItem(" in printed:
        return Meaning(Kind.PAUSED_TOOL)  # as older versions of the OpenAI Agents SDK print it
    name = span.name_in("tool.name") or name_of(span.name)
    meaning = tool_meaning(
        span, name, ("input.value",), ("output.value",), "tool.id", "tool_call.id"
    )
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
        refusal_in(span.first("output.value")),
    )
    call = Call(
        requested_model=span.name_in("llm.request.model_name") or name_of(request.get("model")),
        response_model=span.name_in(
            "llm.response.model_name", "llm.model_name", "embedding.model_name"
        ),
        provider=span.name_in("llm.provider", "llm.system"),
        usage=with_thinking(usage, thinking, span.first("llm.token_count.total")),
        cost_usd=amount_of(span.first("llm.cost.total")),
        outcome=UNANSWERED if usage is None and _lacks_its_output(span) else outcome,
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
    stated = filter(None, map(metadata.get, _SESSION_WORDS))
    session_id = span.first("session.id") or next(stated, "")
    return Caller(
        agent=span.name_in("agent.name") or name_of(metadata.get("lc_agent_name")) or node,
        session_id=name_of(session_id),
    )


# Langfuse's observations

_OBSERVATION_TYPE = "langfuse.observation.type"
_OBSERVATION_INPUT = "langfuse.observation.input"
_OBSERVATION_OUTPUT = "langfuse.observation.output"
_DATE_OF_A_MODEL = re.compile(r"(?<=.)[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d{4})\Z")


def _langfuse_meaning(span: Span) -> Meaning | None:
    match (span.name_in(_OBSERVATION_TYPE) or "").lower():
        case "generation":
            return failing(_langfuse_model_call(span), _has_error_level(span))
        case "tool":
            tool = tool_meaning(
                span, name_of(span.name), (_OBSERVATION_INPUT,), (_OBSERVATION_OUTPUT,)
            )
            return failing(tool, _has_error_level(span))
        case "embedding":
            return spending(Kind.EMBEDDING, _langfuse_model_call(span))
        case "agent":
            ending = Ending(RunOutcome.FAILED) if _has_error_level(span) else None
            role = _langfuse_graph_role(span) or Role.RUN
            return replace(spending(Kind.AGENT, _langfuse_model_call(span), role), ending=ending)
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
    """An answer's dated name replaces the one that was requested, which a failure keeps."""
    model = span.name_in("langfuse.observation.model.name")
    call = Call(
        requested_model=model and _DATE_OF_A_MODEL.sub("", model),
        response_model=model,
        usage=_langfuse_usage(span.object_in("langfuse.observation.usage_details")),
        cost_usd=_langfuse_cost(span.object_in("langfuse.observation.cost_details")),
        outcome=outcome_of(
            span.first("langfuse.observation.metadata.finish_reason"),
            refusal_in(span.first(_OBSERVATION_OUTPUT)),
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

_VERCEL_SESSION_KEYS = tuple(f"ai.telemetry.metadata.{word}" for word in _SESSION_WORDS)


def _vercel_meaning(span: Span) -> Meaning | None:
    operation = span.name_in("ai.operationId")
    if operation is None:
        return None
    if operation.endswith((".doGenerate", ".doStream")):
        return _vercel_model_call(span)
    if operation == "ai.toolCall":
        given = ("ai.toolCall.args", "ai.toolCall.input")
        returned = ("ai.toolCall.result", "ai.toolCall.output")
        return tool_meaning(
            span, span.name_in("ai.toolCall.name"), given, returned, "ai.toolCall.id"
        )
    if operation.endswith(".doEmbed"):
        return spending(Kind.EMBEDDING, _vercel_model_call(span))
    if operation.endswith(("Text", "Object")):
        ending = ending_by(span.first("ai.response.finishReason"))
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
    return Meaning(Kind.MODEL, expecting_an_answer(call, response_id), response_id, is_attempt=True)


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
    reported = as_object(as_object(providers.get("anthropic")).get("usage"))
    if own := anthropic_usage(reported):
        # Some versions pass on Anthropic's own count, which leaves the cache out.
        if count_of(tokens_in) == (count_of(reported.get("input_tokens")) or 0):
            tokens_in = own.tokens_in
        return usage_of(tokens_in, tokens_out, own.cache_read, own.cache_write, own.cache_write_1h)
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
            return failing(_claude_code_model_call(span), has_failed)
        case "tool":
            name = span.name_in("gen_ai.tool.name", "tool_name")
            given, returned = ("gen_ai.tool.call.arguments",), ("gen_ai.tool.call.result",)
            return tool_meaning(span, name, given, returned, "gen_ai.tool.call.id", "tool_use_id")
        case "tool.execution" if was_cancelled(span):
            return Meaning(Kind.DENIAL)
        case "tool.execution" if has_failed or span.has_error_status:
            return Meaning(Kind.FAILED_EXECUTION)
        case "tool.blocked_on_user" if span.first("decision") == "reject":
            return Meaning(Kind.DENIAL)
    return Meaning(Kind.OTHER)


def _claude_code_model_call(span: Span) -> Meaning:
    """Add what has plain names. The count of input leaves the cache out."""
    meaning = genai_model_call(span)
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


_SCOPES_OF_AGENTS = frozenset(
    {"ai", "gen_ai", "strands.telemetry.tracer", "gcp.vertex.agent", _OPENAI_AGENTS_SCOPE}
)


def implies_run(span: Span) -> bool:
    """Say whether a span's producer calls a model only within the span of a run."""
    return span.scope.name in _SCOPES_OF_AGENTS or is_of_a_pydantic_run(span)


# The first that knows a span decides. Several add the GenAI attributes, so those come last.
_CONVENTIONS = (
    Convention("vercel-ai", ("ai.",), _vercel_meaning, _vercel_caller),
    Convention("openinference", (_SPAN_KIND,), _openinference_meaning, _openinference_caller),
    Convention("langfuse", ("langfuse.",), _langfuse_meaning, _langfuse_caller),
    Convention(
        "openllmetry", ("traceloop.", "llm.request.type"), _openllmetry_meaning, _openllmetry_caller
    ),
    Convention("claude-code", (), _claude_code_meaning, None),
    Convention("opentelemetry-genai", (), genai_meaning, genai_caller),
)


@lru_cache(maxsize=256)
def conventions_for(names: tuple[str, ...]) -> list[Convention]:
    """Return those to ask of a span with these attributes, which most spans share with others."""
    return [
        each
        for each in _CONVENTIONS
        if not each.prefixes or any(name.startswith(each.prefixes) for name in names)
    ]
