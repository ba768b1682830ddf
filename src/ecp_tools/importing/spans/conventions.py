"""Reads what a span means, in each vocabulary of attributes that producers use."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ecp_tools.importing.calls import Call, Caller, Outcome, Usage
from ecp_tools.importing.spans.span import Attributes, Kind, Meaning, Span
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
    usage_of,
)
from ecp_tools.protocol.actions import TOOL_CALL

_SESSION_WORDS = (
    *("session_id", "sessionId", "conversation_id", "conversationId"),
    *("thread_id", "threadId", "chat_id", "chatId"),
)


class Convention(NamedTuple):
    """One vocabulary of attributes."""

    name: str
    meaning_of: Callable[[Span], Meaning | None]
    """Returns None for a span that is not in this vocabulary."""
    caller_of: Callable[[Span], Caller]
    """Is asked of every span, since one library's processor can label another's spans."""


def _session_keys(prefix: str) -> tuple[str, ...]:
    """Return the keys under which applications put a conversation's id, where the key is free."""
    return tuple(prefix + word for word in _SESSION_WORDS)


# OpenTelemetry's own conventions for generative AI, old and new

_GENAI_KINDS = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), Kind.MODEL),
    **dict.fromkeys(("invoke_agent", "invoke_workflow"), Kind.AGENT),
    **dict.fromkeys(("create_agent", "retrieval", "execute_task"), Kind.OTHER),
    "execute_tool": Kind.TOOL,
    "agent_step": Kind.STEP,
    "embeddings": Kind.EMBEDDING,
}
_VERCEL_SCOPE = "gen_ai"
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
        usage=_genai_usage(span),
        cost_usd=amount_of(span.first("gen_ai.usage.cost", "operation.cost")),
        outcome=outcome_of(*_genai_finish_reasons(span)),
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
    return Meaning(Kind.MODEL, call, response_id, is_attempt=span.scope.name == _VERCEL_SCOPE)


def _genai_meaning(span: Span) -> Meaning | None:
    kind = _genai_kind(span)
    if kind is Kind.MODEL:
        return _genai_model_call(span)
    if kind is Kind.TOOL:
        call = Call(
            action=TOOL_CALL,
            tool=span.name_in("gen_ai.tool.name"),
            in_digest=span.digest_of("gen_ai.tool.call.arguments", "tool_arguments"),
            out_digest=span.digest_of("gen_ai.tool.call.result", "tool_response"),
        )
        return Meaning(kind, call, span.name_in("gen_ai.tool.call.id"))
    return Meaning(kind) if kind else None


def _genai_kind(span: Span) -> Kind | None:
    if operation := span.name_in("gen_ai.operation.name"):
        return _GENAI_KINDS.get(operation.lower(), Kind.UNKNOWN_OPERATION)
    # Producers that are older than the operation's name have only these.
    if "gen_ai.tool.name" in span.attributes:
        return Kind.TOOL
    if span.first("gen_ai.request.model", "gen_ai.response.model") is not None:
        is_call = span.first("gen_ai.system", "gen_ai.provider.name") is not None
        return Kind.MODEL if is_call else Kind.UNKNOWN_OPERATION
    return None


def _genai_usage(span: Span) -> Usage | None:
    return usage_of(
        span.first("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        span.first("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        span.first("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_read_input_tokens"),
        span.first(
            "gen_ai.usage.cache_creation.input_tokens",
            "gen_ai.usage.cache_write.input_tokens",
            "gen_ai.usage.cache_creation_input_tokens",
        ),
    )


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
    for message in as_list(parsed(span.first("gen_ai.output.messages"))):
        yield as_object(message).get("finish_reason")
    for event in span.events:
        if event.name == "gen_ai.choice":
            yield event.attributes.get("finish_reason")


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

_OPENLLMETRY_KINDS = {"embedding": Kind.EMBEDDING, "rerank": Kind.OTHER}
_PROPERTIES = "traceloop.association.properties."
_OPENLLMETRY_SESSION_KEYS = _session_keys(_PROPERTIES)


def _openllmetry_meaning(span: Span) -> Meaning | None:
    if request_type := span.name_in("llm.request.type"):
        kind = _OPENLLMETRY_KINDS.get(request_type)
        return Meaning(kind) if kind else _genai_model_call(span)
    match span.first("traceloop.span.kind"):
        case "tool":
            call = Call(
                action=TOOL_CALL,
                tool=span.name_in("gen_ai.tool.name", "traceloop.entity.name"),
                in_digest=span.digest_of("traceloop.entity.input", "gen_ai.tool.call.arguments"),
                out_digest=span.digest_of("traceloop.entity.output", "gen_ai.tool.call.result"),
            )
            return Meaning(Kind.TOOL, call, span.name_in("gen_ai.tool.call.id"))
        case "agent" | "workflow":
            return Meaning(Kind.AGENT)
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
_OPENINFERENCE_KINDS = {"AGENT": Kind.AGENT, "EMBEDDING": Kind.EMBEDDING}
_OPENINFERENCE_SESSION_KEYS = _session_keys("")


def _openinference_meaning(span: Span) -> Meaning | None:
    kind = (span.name_in(_SPAN_KIND) or "").upper()
    if kind == "LLM":
        return _openinference_model_call(span)
    if kind == "TOOL":
        call = Call(
            action=TOOL_CALL,
            tool=span.name_in("tool.name") or name_of(span.name),
            in_digest=span.digest_of("input.value"),
            out_digest=span.digest_of("output.value"),
        )
        return Meaning(Kind.TOOL, call, span.name_in("tool.id", "tool_call.id"))
    return Meaning(_OPENINFERENCE_KINDS.get(kind, Kind.OTHER)) if kind else None


def _openinference_model_call(span: Span) -> Meaning:
    request, response = span.object_in("llm.invocation_parameters"), span.object_in("output.value")
    call = Call(
        requested_model=span.name_in("llm.request.model_name") or name_of(request.get("model")),
        response_model=span.name_in("llm.model_name"),
        provider=span.name_in("llm.provider", "llm.system"),
        usage=usage_of(
            span.first("llm.token_count.prompt"),
            span.first("llm.token_count.completion"),
            span.first("llm.token_count.prompt_details.cache_read"),
            span.first("llm.token_count.prompt_details.cache_write"),
        ),
        cost_usd=amount_of(span.first("llm.cost.total")),
        outcome=outcome_of(
            span.first("llm.finish_reason"), *_openinference_finish_reasons(response)
        ),
        in_digest=span.digest_of("input.value", prefix="llm.input_messages."),
        out_digest=span.digest_of("output.value", prefix="llm.output_messages."),
    )
    response_id = response.get("id") or as_object(response.get("llm_output")).get("id")
    return Meaning(Kind.MODEL, call, name_of(response_id))


def _openinference_finish_reasons(response: Attributes) -> Iterator[Any]:
    """Yield what the response itself says, as Anthropic's API and OpenAI's two spell it."""
    yield response.get("stop_reason")
    yield response.get("status")
    for choice in as_list(response.get("choices")):
        yield as_object(choice).get("finish_reason")


def _openinference_caller(span: Span) -> Caller:
    if _SPAN_KIND not in span.attributes:
        return Caller()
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
_LANGFUSE_KINDS = {"agent": Kind.AGENT, "embedding": Kind.EMBEDDING}


def _langfuse_meaning(span: Span) -> Meaning | None:
    observation = (span.name_in(_OBSERVATION_TYPE) or "").lower()
    if observation not in ("generation", "tool"):
        # Any other span may be another library's, which the application has annotated.
        return Meaning(_LANGFUSE_KINDS[observation]) if observation in _LANGFUSE_KINDS else None
    failed = span.first("langfuse.observation.level") == "ERROR"
    if observation == "tool":
        call = Call(
            action=TOOL_CALL,
            tool=name_of(span.name),
            outcome=Outcome(failed=failed),
            in_digest=span.digest_of(_OBSERVATION_INPUT),
            out_digest=span.digest_of(_OBSERVATION_OUTPUT),
        )
        return Meaning(Kind.TOOL, call)
    finished = outcome_of(span.first("langfuse.observation.metadata.finish_reason"))
    call = Call(
        response_model=span.name_in("langfuse.observation.model.name"),
        usage=_langfuse_usage(span.object_in("langfuse.observation.usage_details")),
        cost_usd=_langfuse_cost(span.object_in("langfuse.observation.cost_details")),
        outcome=finished | Outcome(failed=failed),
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
        release=span.name_in("langfuse.release") or name_of(span.resource.get("langfuse.release")),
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
        call = Call(
            action=TOOL_CALL,
            tool=span.name_in("ai.toolCall.name"),
            in_digest=span.digest_of("ai.toolCall.args", "ai.toolCall.input"),
            out_digest=span.digest_of("ai.toolCall.result", "ai.toolCall.output"),
        )
        return Meaning(Kind.TOOL, call, span.name_in("ai.toolCall.id"))
    if operation.endswith(".doEmbed"):
        return Meaning(Kind.EMBEDDING)
    return Meaning(Kind.AGENT if operation.endswith(("Text", "Object")) else Kind.OTHER)


def _vercel_model_call(span: Span) -> Meaning:
    call = Call(
        requested_model=span.name_in("ai.model.id", "gen_ai.request.model"),
        response_model=span.name_in("ai.response.model", "gen_ai.response.model"),
        provider=span.name_in("ai.model.provider"),
        usage=_vercel_usage(span),
        outcome=outcome_of(span.first("ai.response.finishReason")),
        in_digest=span.digest_of("ai.prompt.messages"),
        out_digest=span.digest_of(
            "ai.response.text", "ai.response.toolCalls", "ai.response.object"
        ),
    )
    response_id = span.name_in("ai.response.id", "gen_ai.response.id")
    return Meaning(Kind.MODEL, call, response_id, is_attempt=True)


def _vercel_usage(span: Span) -> Usage | None:
    tokens_in = span.first(
        "gen_ai.usage.input_tokens", "ai.usage.inputTokens", "ai.usage.promptTokens"
    )
    tokens_out = span.first(
        "gen_ai.usage.output_tokens", "ai.usage.outputTokens", "ai.usage.completionTokens"
    )
    anthropic = as_object(span.object_in("ai.response.providerMetadata").get("anthropic"))
    reported = as_object(anthropic.get("usage"))
    if not reported:
        return usage_of(tokens_in, tokens_out, span.first("ai.usage.cachedInputTokens"))
    uncached, read, written = anthropic_input(reported)
    # Some versions pass on Anthropic's own count, which leaves the cache out.
    if count_of(tokens_in) == uncached:
        tokens_in = uncached + read + written
    return usage_of(tokens_in, tokens_out, read, written)


def _vercel_caller(span: Span) -> Caller:
    return Caller(
        agent=span.name_in("ai.telemetry.functionId"),
        session_id=span.name_in(*_VERCEL_SESSION_KEYS),
    )


# The first that knows a span decides. Several add the GenAI attributes, so those come last.
CONVENTIONS = (
    Convention("vercel-ai", _vercel_meaning, _vercel_caller),
    Convention("openinference", _openinference_meaning, _openinference_caller),
    Convention("langfuse", _langfuse_meaning, _langfuse_caller),
    Convention("openllmetry", _openllmetry_meaning, _openllmetry_caller),
    Convention("opentelemetry-genai", _genai_meaning, _genai_caller),
)
