"""Reduces a span to what the rest of its trace needs of it. No content is kept."""

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Tracing
from ecp_tools.importing.readers import Damage, GroupedEntry
from ecp_tools.importing.spans.conventions import CONVENTIONS
from ecp_tools.importing.spans.span import (
    Kind,
    Meaning,
    Span,
    has_failed,
    is_failed_post,
    is_paused,
    outcome_of_span,
)
from ecp_tools.importing.spans.traces import TRACES, Node
from ecp_tools.importing.values import is_plausible_time, name_of

_PRODUCERS = {"ai": "vercel-ai", "gen_ai": "vercel-ai-otel"}  # scopes whose names say too little
_NO_CALLER = Caller()


def entry_of(span: Span, agent_from: str | None) -> GroupedEntry | Damage:
    """Return a span's entry, in the group of its trace."""
    if not (span.trace_id and span.span_id):
        return Damage("a span has no valid trace id or span id")
    convention, meaning = _meaning_of(span)
    call = meaning.call
    if call and not is_plausible_time(span.start_ns):
        return Damage(f"the span {span.span_id} has no start time, or one in the wrong unit")
    node = Node(
        span_id=span.span_id,
        parent_id=span.parent_id,
        kind=meaning.kind,
        caller=_caller_of(span, agent_from),
        failed=has_failed(span),
        is_attempt=meaning.is_attempt,
        has_scope=bool(span.scope.name),
        call=_completed(call, span, convention, meaning) if call else None,
        time_ns=next(filter(is_plausible_time, (span.end_ns, span.start_ns)), 0),
    )
    return TRACES.place(node, span.trace_id)


def _meaning_of(span: Span) -> tuple[str, Meaning]:
    for convention in CONVENTIONS:
        if meaning := convention.meaning_of(span):
            if meaning.kind is Kind.TOOL and is_paused(span):
                meaning = Meaning(Kind.PAUSED_TOOL)
            return convention.name, meaning
    return "", Meaning(Kind.FAILED_HTTP_REQUEST if is_failed_post(span) else Kind.OTHER)


def _caller_of(span: Span, agent_from: str | None) -> Caller:
    caller = Caller(
        chosen_agent=_attribute(span, agent_from) if agent_from else None,
        service=name_of(span.resource.get("service.name")),
        service_version=name_of(span.resource.get("service.version")),
    )
    for convention in CONVENTIONS:
        if (stated := convention.caller_of(span)) != _NO_CALLER:
            caller = caller.filled_from(stated)
    return caller


def _attribute(span: Span, key: str) -> str | None:
    return span.name_in(key) or name_of(span.resource.get(key))


def _completed(call: Call, span: Span, convention: str, meaning: Meaning) -> Call:
    """Add what is the same in all conventions."""
    scope, end_ns = span.scope, span.end_ns if is_plausible_time(span.end_ns) else None
    producer = _PRODUCERS.get(scope.name, scope.name)
    process = (span.resource.get(key) for key in ("service.name", "service.instance.id"))
    tracing = Tracing(
        instrumentations=(name_of(scope.name) or _likely_instrumentation(span, convention),),
        process=" ".join(name_of(part) or "" for part in process),
        parent=f"{span.trace_id} {span.parent_id}" if span.parent_id else None,
        call_id=meaning.call_id,
        first_end_ns=end_ns or span.start_ns,
        shared_key=_shared_key(call, span, meaning),
    )
    return replace(
        call,
        key=f"span {span.trace_id} {span.span_id}",
        start_ns=span.start_ns,
        end_ns=end_ns,
        source=name_of(f"{producer} {scope.version}".strip()) or convention,
        outcome=outcome_of_span(span, call),
        tracing=tracing,
    )


def _likely_instrumentation(span: Span, convention: str) -> str:
    """Stand in for the scope, which the console exporter drops. Users choose the names of spans."""
    if "traceloop.entity.path" in span.attributes or "ls_provider" in span.object_in("metadata"):
        return f"{convention} for LangChain"
    return f"{convention} from the HTTP client" if "url.full" in span.attributes else convention


def _shared_key(call: Call, span: Span, meaning: Meaning) -> str | None:
    """Attempts share their parent and their input. Two views of one call share its id."""
    if meaning.is_attempt and span.parent_id and call.in_digest:
        return f"request {span.trace_id} {span.parent_id} {call.in_digest.hex()}"
    return meaning.call_id and f"{call.action} {span.trace_id} {meaning.call_id}"
