"""Reduces each span to a node without content, and makes one call of each request in a trace."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Outcome, Skipped, Tracing, Value
from ecp_tools.importing.readers import Assembler, Damage, GroupedEntry
from ecp_tools.importing.spans.conventions import CONVENTIONS
from ecp_tools.importing.spans.merging import (
    can_be_within,
    failed_before,
    is_retry,
    keys_of,
    merged,
    outlived_a_failure,
    tracing_of,
    with_retry,
)
from ecp_tools.importing.spans.span import (
    Kind,
    Meaning,
    Span,
    has_failed,
    is_failed_post,
    is_paused,
    outcome_of_span,
)
from ecp_tools.importing.values import is_plausible_time, name_of

_TRANSPARENT_KINDS = (Kind.OTHER, Kind.UNKNOWN_OPERATION, Kind.FAILED_HTTP_REQUEST)
_PRODUCERS = {"ai": "vercel-ai", "gen_ai": "vercel-ai-otel"}  # scopes whose names say too little
_NO_CALLER = Caller()
_SKIPPED_KINDS = {
    Kind.PAUSED_TOOL: Skipped.PAUSED_TOOL,
    Kind.EMBEDDING: Skipped.EMBEDDING,
    Kind.UNKNOWN_OPERATION: Skipped.UNKNOWN_OPERATION,
}
# Of two overlapping parts of a log, the one that shows the agent is worth more.
_REVISION_FOR_AN_AGENT = 1000


class Node(Value, frozen=True):
    """One span, without its content."""

    span_id: str
    parent_id: str
    kind: Kind
    caller: Caller
    failed: bool
    is_attempt: bool
    has_scope: bool
    call: Call | None
    time_ns: int

    @property
    def id(self) -> str:
        """Tell it from the other spans of its trace."""
        return self.span_id


class _Placed(NamedTuple):
    """A span, with what its place in the trace says of it."""

    node: Node
    caller: Caller
    ancestors: int
    """How many are in the input so far."""
    parent: Node | None
    within: Node | None
    """The nearest ancestor that is a call, an agent or a step."""
    lacks_ancestors: bool


class _Request(NamedTuple):
    """A call, and the id of the span under which its other attempts would lie, if any."""

    call: Call
    attempted_under: str | None = None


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


def _distinct(nodes: Iterable[Node]) -> tuple[dict[str, Node], list[Node]]:
    """Return each span once, by id, and the repeats. A file format with scopes is preferred."""
    by_id: dict[str, Node] = {}
    repeats = []
    for node in nodes:
        if (known := by_id.setdefault(node.span_id, node)) is not node:
            repeats.append(node)
            if node != known:
                by_id[node.span_id] = max(known, node, key=_preference)
    return by_id, repeats


def _from_the_roots(by_id: dict[str, Node]) -> Iterator[_Placed]:
    """Yield every span after its parent. A loop of parents is broken at some point of it."""
    children = defaultdict(list)
    for node in by_id.values():
        children[node.parent_id].append(node)
    unseen = set(by_id)
    for top in sorted(by_id.values(), key=lambda node: (node.parent_id in by_id, node.span_id)):
        pending = [_Placed(top, top.caller, 0, None, None, bool(top.parent_id))]
        while pending:
            placed = pending.pop()
            if placed.node.span_id in unseen:
                unseen.remove(placed.node.span_id)
                yield placed
                pending += [_under(placed, child) for child in children[placed.node.span_id]]


def _under(parent: _Placed, child: Node) -> _Placed:
    within = parent.within if parent.node.kind in _TRANSPARENT_KINDS else parent.node
    caller = child.caller.filled_from(parent.caller)
    return _Placed(child, caller, parent.ancestors + 1, parent.node, within, parent.lacks_ancestors)


def _preference(node: Node) -> tuple[bool, bytes]:
    return node.has_scope, node.tie_breaker()


def _assemble(nodes: list[Node]) -> Iterator[Call | Skipped]:
    """Yield the calls of one trace, and a reason for each other span."""
    by_id, repeats = _distinct(nodes)
    yield from (Skipped.DUPLICATE if node.call else Skipped.OTHER_SPAN for node in repeats)
    placed = list(_from_the_roots(by_id))
    yield from _other_spans(placed)
    requests = _outermost_requests(placed)
    shared_keys = {n.call.key: tracing_of(n.call).shared_key for n in by_id.values() if n.call}
    calls = _with_shared_keys(_with_attempts_folded(requests), shared_keys)
    yield from calls
    yield from [Skipped.DUPLICATE] * (sum(bool(each.node.call) for each in placed) - len(calls))


def _other_spans(placed: list[_Placed]) -> Iterator[Skipped]:
    """Name each span that is no call. An agent's failure is singled out if no record shows it."""
    is_failure_shown = any(each.node.failed and each.node.call for each in placed)
    for node in (each.node for each in placed if not each.node.call):
        if node.failed and node.kind is Kind.AGENT and not is_failure_shown:
            is_failure_shown = True
            yield Skipped.FAILED_RUN
        else:
            yield _SKIPPED_KINDS.get(node.kind, Skipped.OTHER_SPAN)


def _outermost_requests(placed: list[_Placed]) -> list[_Request]:
    """Go up from the leaves, and merge each call's span with those of its kind within it."""
    outermost: list[_Request] = []
    inner: dict[str, list[Call]] = defaultdict(list)
    failed_http_requests: Counter[str] = Counter()
    for each in reversed(placed):
        node, within = each.node, each.within
        if node.kind is Kind.FAILED_HTTP_REQUEST and within and within.kind is Kind.MODEL:
            failed_http_requests[within.span_id] += 1
        if node.call is None:
            continue
        own = _placed_call(node.call, each, failed_http_requests[node.span_id])
        for call in _with_inner_calls(own, inner.pop(node.span_id, [])):
            if within and within.call and can_be_within(call, within.call):
                inner[within.span_id].append(call)
            else:
                outermost.append(_Request(call, node.parent_id if _is_attempt(each) else None))
    return outermost


def _placed_call(call: Call, placed: _Placed, failed_http_requests: int) -> Call:
    outcome = call.outcome
    if failed_http_requests:
        outcome |= Outcome(provider_failed=outcome.failed, retried=True)
    known_spans = 1 + placed.ancestors + failed_http_requests
    revision = known_spans + _REVISION_FOR_AN_AGENT * bool(placed.caller.agent)
    tracing = replace(tracing_of(call), lacks_ancestors=placed.lacks_ancestors)
    return replace(
        call,
        caller=placed.caller,
        outcome=outcome,
        revision=revision,
        tracing=tracing,
        salt=placed.node.span_id,
    )


def _with_inner_calls(outer: Call, inner: list[Call]) -> list[Call]:
    """Merge a span with the attempts within it. A span around several calls only sums them up."""
    if not inner:
        return [outer]
    *attempts, last = sorted(inner, key=_order_in_the_log)
    if outlived_a_failure(outer, last):  # as with a fallback, whose success has no span of its own
        are_attempts = all(attempt.outcome.failed for attempt in attempts)
        call, failures = outer, [*attempts, last]
    else:
        are_attempts = all(failed_before(attempt, last) for attempt in attempts)
        call, failures = merged(outer, last), attempts
    if not are_attempts:
        # Once the spans within it have been rotated away, the outer one looks like a call.
        return [*attempts, replace(last, merged_keys=keys_of(last, outer))]
    for attempt in reversed(failures):
        call = with_retry(attempt, call)
    return [replace(call, start_ns=outer.start_ns)]


def _is_attempt(placed: _Placed) -> bool:
    """Say whether a span's parent is one request, or a run of them that stops at a failure."""
    node, parent = placed.node, placed.parent
    if parent is None:
        return node.is_attempt and bool(node.parent_id)
    is_agent_loop = node.is_attempt and parent.kind is Kind.AGENT
    return node.kind is Kind.MODEL and (parent.kind is Kind.STEP or is_agent_loop)


def _with_attempts_folded(requests: list[_Request]) -> Iterator[Call]:
    attempts = defaultdict(list)
    for request in requests:
        if request.attempted_under:
            attempts[request.attempted_under].append(request.call)
        else:
            yield request.call
    for calls in attempts.values():
        yield from _folded(calls)


def _folded(attempts: list[Call]) -> list[Call]:
    calls: list[Call] = []
    for attempt in sorted(attempts, key=lambda call: (call.start_ns, call.key)):
        if calls and is_retry(calls[-1], attempt):
            calls[-1] = with_retry(calls[-1], attempt)
        else:
            calls.append(attempt)
    return calls


def _with_shared_keys(calls: Iterable[Call], shared_keys: dict[str, str | None]) -> list[Call]:
    """Key each call by what all its spans share, so that any of them alone gives the same id.

    A cache or a local server may repeat a response's id. Later calls then keep their spans' keys.
    """
    ordered = sorted(calls, key=_order_in_the_log)
    owners: dict[str, Call] = {}

    def claim(call: Call, span_key: str) -> str:
        shared = shared_keys[span_key]
        return shared if shared and owners.setdefault(shared, call) is call else span_key

    keys = [claim(call, call.key) for call in ordered]
    return [
        replace(call, key=key, merged_keys=tuple(claim(call, each) for each in call.merged_keys))
        for call, key in zip(ordered, keys, strict=True)
    ]


def _order_in_the_log(call: Call) -> tuple[int, str]:
    return tracing_of(call).first_end_ns, call.key


TRACES = Assembler("trace", msgspec.json.Decoder(list[Node]).decode, _assemble)
