"""Reduces each span to a node without content, and makes calls and runs of a trace's nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Item, Outcome, Run, Skipped, Tracing, Value
from ecp_tools.importing.readers import Assembler, Damage, Reading, distinct
from ecp_tools.importing.spans.conventions import Convention, conventions_for, implies_run
from ecp_tools.importing.spans.merging import (
    can_be_within,
    end_of,
    failed_before,
    is_retry,
    keys_of,
    merged,
    outlived_a_failure,
    tracing_of,
    with_retry,
)
from ecp_tools.importing.spans.nodes import (
    Node,
    PlacedSpan,
    concealed,
    fidelity,
    from_the_roots,
    run_key,
)
from ecp_tools.importing.spans.runs import Runs
from ecp_tools.importing.spans.scores import scores_in
from ecp_tools.importing.spans.span import (
    Kind,
    Meaning,
    Role,
    Scope,
    Span,
    ending_of,
    is_failed_post,
    is_paused,
    outcome_of_span,
    was_cancelled,
)
from ecp_tools.importing.values import is_plausible_time, name_of, session_of
from ecp_tools.protocol.actions import MODEL_CALL, TOOL_CALL

_PRODUCERS = {"ai": "vercel-ai", "gen_ai": "vercel-ai-otel"}  # scopes whose names say too little
_NO_CALLER = Caller()
_SKIPPED_KINDS = {
    Kind.PAUSED_TOOL: Skipped.PAUSED_TOOL,
    Kind.STOPPED_TOOL: Skipped.DECLINED_TOOL,
    Kind.LOST_ATTRIBUTES: Skipped.LOST_ATTRIBUTES,
    Kind.EMBEDDING: Skipped.EMBEDDING,
    Kind.UNKNOWN_OPERATION: Skipped.UNKNOWN_OPERATION,
}
_FAILED_PARTS = {Kind.FAILED_HTTP_REQUEST: Kind.MODEL, Kind.FAILED_EXECUTION: Kind.TOOL}
"""Spans that tell of a failure within a call, and the kind of call for each."""
# Of two overlapping parts of a log, the one that shows the agent is worth more.
_REVISION_FOR_AN_AGENT = 1000


class _Request(Value, frozen=True):
    """A call, and the id of the span under which its other attempts would lie, if any."""

    call: Call
    attempted_under: str | None = None


def entries_of(span: Span, agent_from: str | None) -> Reading:
    """Yield a span's entry, in the group of its trace, and the scores that it carries."""
    if not (span.trace_id and span.span_id):
        yield Damage("a span has no valid trace id or span id")
        return
    conventions = conventions_for(tuple(span.attributes))
    convention, meaning = _meaning_of(span, conventions)
    if meaning.call and not is_plausible_time(span.start_ns):
        yield Damage(
            f"a span of the trace {span.trace_id} has no start time, or one in the wrong unit"
        )
        return
    node = _node_of(span, convention, meaning, _caller_of(span, conventions, agent_from))
    yield TRACES.place(node, span.trace_id)
    yield from scores_in(span, node)


def _node_of(span: Span, convention: str, meaning: Meaning, caller: Caller) -> Node:
    call = _completed(meaning.call, span, convention, meaning) if meaning.call else None
    is_agent = meaning.kind is Kind.AGENT
    ending = ending_of(span) or meaning.ending
    start_ns = span.start_ns if is_plausible_time(span.start_ns) else 0
    role = None if meaning.role is Role.PART and not ending else meaning.role
    return Node(
        span_id=span.span_id,
        parent_id=span.parent_id,
        kind=meaning.kind,
        caller=caller,
        is_attempt=meaning.is_attempt,
        has_scope=bool(span.scope.name),
        call=None if is_agent else call,
        time_ns=span.end_ns if is_plausible_time(span.end_ns) else start_ns,
        start_ns=start_ns,
        role=role,
        ending=ending,
        trace_id=span.trace_id if role else "",
        source=_source(span.scope, convention) if role else "",
        spending=call if is_agent else None,
        may_be_paused=meaning.may_be_paused and ending is None,
        backend=span.backend,
        implies_run=implies_run(span),
    )


def _meaning_of(span: Span, conventions: list[Convention]) -> tuple[str, Meaning]:
    for convention in conventions:
        if meaning := convention.meaning_of(span):
            if meaning.kind is Kind.TOOL and is_paused(span):
                meaning = Meaning(Kind.PAUSED_TOOL)
            elif meaning.kind is Kind.TOOL and was_cancelled(span):
                meaning = Meaning(Kind.STOPPED_TOOL)
            return convention.name, meaning
    if is_failed_post(span):
        return "", Meaning(Kind.FAILED_HTTP_REQUEST)
    return "", Meaning(Kind.LOST_ATTRIBUTES if span.has_lost_attributes else Kind.OTHER)


def _caller_of(span: Span, conventions: list[Convention], agent_from: str | None) -> Caller:
    resource = span.resource
    caller = Caller(
        chosen_agent=_attribute(span, agent_from) if agent_from else None,
        service=name_of(resource.get("service.name")),
        release=_attribute(span, "langfuse.release"),
        service_version=name_of(resource.get("service.version")),
    )
    for convention in conventions:
        if convention.caller_of and (stated := convention.caller_of(span)) != _NO_CALLER:
            caller = caller.filled_from(stated)
    return replace(caller, session_id=session_of(caller.session_id))


def _attribute(span: Span, key: str) -> str | None:
    return span.name_in(key) or name_of(span.resource.get(key))


def _completed(call: Call, span: Span, convention: str, meaning: Meaning) -> Call:
    """Add what is the same in all conventions."""
    scope, end_ns = span.scope, span.end_ns if is_plausible_time(span.end_ns) else None
    service, instance = span.resource.get("service.name"), span.resource.get("service.instance.id")
    action = TOOL_CALL if call.action == TOOL_CALL else MODEL_CALL
    tracing = Tracing(
        instrumentations=(name_of(scope.name) or _likely_instrumentation(span, convention),),
        process=f"{name_of(service) or ''} {name_of(instance) or ''}",
        parent=span.parent_id,
        call_id=meaning.call_id,
        first_end_ns=end_ns or span.start_ns,
        shared_key=meaning.call_id and f"{action} {span.trace_id} {meaning.call_id}",
        is_mcp="mcp.method.name" in span.attributes,
    )
    return replace(
        call,
        trace_id=span.trace_id,
        start_ns=span.start_ns,
        end_ns=end_ns,
        source=_source(scope, convention),
        outcome=outcome_of_span(span, call),
        tracing=tracing,
    )


@lru_cache(maxsize=256)
def _source(scope: Scope, convention: str) -> str:
    producer = _PRODUCERS.get(scope.name, scope.name)
    return name_of(f"{producer} {scope.version}".strip()) or convention


def _likely_instrumentation(span: Span, convention: str) -> str:
    """Stand in for the scope, which the console exporter drops. Users choose the names of spans."""
    if "traceloop.entity.path" in span.attributes or "ls_provider" in span.object_in("metadata"):
        return f"{convention} for LangChain"
    return f"{convention} from the HTTP client" if "url.full" in span.attributes else convention


def _assemble(nodes: list[Node]) -> Iterator[Item | Skipped]:
    """Yield the calls, the spending and the runs of one trace, and a reason for each other span."""
    by_id, repeats = distinct(nodes, fidelity)
    yield from (Skipped.DUPLICATE if node.call else Skipped.OTHER_SPAN for node in repeats)
    placed = _without_tools_that_did_not_run(list(from_the_roots(by_id)))
    runs = Runs(placed)
    requests = _outermost_requests(placed, runs)
    shared_keys = {n.call.key: tracing_of(n.call).shared_key for n in by_id.values() if n.call}
    calls = _with_shared_keys(_with_attempts_folded(requests), shared_keys)
    items: list[Item] = [*calls, *runs.with_calls(calls)]
    aliases = {node.span_id: node.key_without_trace for node in nodes if node.key_without_trace}
    yield from _known_by_span_ids(items, aliases, placed, runs) if aliases else items
    yield from _spending_of_agents(placed, runs)
    yield from [Skipped.DUPLICATE] * (sum(bool(each.node.call) for each in placed) - len(calls))
    for node in (each.node for each in placed):
        if node.kind is Kind.EMBEDDING or not (node.call or runs.is_run(node)):
            yield _SKIPPED_KINDS.get(node.kind, Skipped.OTHER_SPAN)


def _known_by_span_ids(
    items: list[Item], aliases: dict[str, str], placed: list[PlacedSpan], runs: Runs
) -> Iterator[Item]:
    """Let an annotation, which names a span but not its trace, find a run or a call.

    A span stands for the run or the call that it is part of, or else for the last one within it.
    """
    by_key = {key: item for item in items for key in (*item.merged_keys, item.key)}
    owners: dict[str, Item] = {}
    for node in (each.node for each in placed):
        shared_key = tracing_of(node.call).shared_key if node.call else None
        for key in (shared_key, node.span_id, runs.key_around(node)):  # the best comes last
            if key in by_key:
                owners[node.span_id] = by_key[key]
    fixed = set(owners)
    for node in (each.node for each in reversed(placed)):
        if node.span_id in owners and node.parent_id not in fixed:
            rivals = (owners[node.span_id], owners.get(node.parent_id, owners[node.span_id]))
            owners[node.parent_id] = max(rivals, key=lambda item: (end_of(item), item.key))
    keys = defaultdict(list)
    for each in placed:
        span_id, parent = each.node.span_id, each.parent
        owner = owners.get(span_id) or (parent and owners.get(parent.span_id))
        if owner and (alias := aliases.get(span_id)):
            keys[owner.key].append(run_key(alias) if isinstance(owner, Run) else alias)
    for item in items:
        yield replace(item, merged_keys=(*item.merged_keys, *sorted(keys[item.key])))


def _without_tools_that_did_not_run(placed: list[PlacedSpan]) -> list[PlacedSpan]:
    """Take away the calls of tools that were denied, and of those that wait for approval.

    A tool that returns nothing looks like one that waits, but its agent then asks the model again.
    """
    denied = {each.node.parent_id for each in placed if each.node.kind is Kind.DENIAL}
    if not (denied or any(each.node.may_be_paused for each in placed)):
        return placed
    last_asked: dict[str | None, int] = defaultdict(int)
    for each in placed:
        if each.node.kind is Kind.MODEL:
            last_asked[each.within_id] = max(last_asked[each.within_id], each.node.start_ns)

    def as_it_turned_out(each: PlacedSpan) -> PlacedSpan:
        node = each.node
        if node.kind is Kind.TOOL and node.span_id in denied:
            return replace(each, node=replace(node, kind=Kind.STOPPED_TOOL, call=None))
        if node.may_be_paused and last_asked[each.within_id] <= node.start_ns:
            return replace(each, node=replace(node, kind=Kind.PAUSED_TOOL, call=None))
        return each

    return list(map(as_it_turned_out, placed))


def _spending_of_agents(placed: list[PlacedSpan], runs: Runs) -> Iterator[Call]:
    """Yield what agents' spans say was paid for, unless it is the sum of spans within them."""
    with_own_account: set[str] = set()
    for each in reversed(placed):
        node = each.node
        if node.spending and node.span_id not in with_own_account:
            yield _placed_call(node.spending, each, runs, failures=0)
        if node.spending or node.kind is Kind.MODEL or node.span_id in with_own_account:
            with_own_account.add(node.parent_id)


def _outermost_requests(placed: list[PlacedSpan], runs: Runs) -> list[_Request]:
    """Go up from the leaves, and merge each call's span with those of its kind within it."""
    outermost: list[_Request] = []
    inner: dict[str, list[Call]] = defaultdict(list)
    failures: dict[str, int] = defaultdict(int)
    for each in reversed(placed):
        node, within = each.node, each.within
        if within and _FAILED_PARTS.get(node.kind) is within.kind:
            failures[within.span_id] += 1
        if node.call is None:
            continue
        own = _placed_call(node.call, each, runs, failures[node.span_id])
        for call in _with_inner_calls(own, inner.pop(node.span_id, [])):
            if within and within.call and can_be_within(call, within.call):
                inner[within.span_id].append(call)
            else:
                outermost.append(_Request(call, node.parent_id if _is_attempt(each) else None))
    return outermost


def _placed_call(call: Call, placed: PlacedSpan, runs: Runs, failures: int) -> Call:
    """Add what the trace says of a call, in which `failures` of the `_FAILED_PARTS` lie."""
    outcome = call.outcome
    if failures and call.action == TOOL_CALL:
        outcome = Outcome(failed=True)
    elif failures:
        outcome |= Outcome(provider_failed=outcome.failed, retried=True)
    known_spans = 1 + placed.ancestors + failures
    return replace(
        call,
        caller=placed.caller,
        outcome=outcome,
        revision=known_spans + _REVISION_FOR_AN_AGENT * bool(placed.caller.agent),
        tracing=replace(tracing_of(call), lacks_ancestors=bool(placed.missing_ancestor)),
        run_key=runs.key_around(placed.node),
        response_id=tracing_of(call).call_id if call.action == MODEL_CALL else None,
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


def _is_attempt(placed: PlacedSpan) -> bool:
    """Say whether a span's parent is one request, or a run of them that stops at a failure."""
    node, parent = placed.node, placed.parent
    if parent is None:
        return node.is_attempt and bool(node.parent_id)
    is_agent_loop = node.is_attempt and parent.kind is Kind.AGENT
    return node.kind is Kind.MODEL and (parent.kind is Kind.STEP or is_agent_loop)


def _with_attempts_folded(requests: list[_Request]) -> list[Call]:
    calls: dict[str | None, list[Call]] = defaultdict(list)
    for request in sorted(requests, key=lambda each: (each.call.start_ns, each.call.key)):
        earlier = calls[request.attempted_under]
        if request.attempted_under and earlier and is_retry(earlier[-1], request.call):
            earlier[-1] = with_retry(earlier[-1], request.call)
        else:
            earlier.append(request.call)
    return list(chain.from_iterable(calls.values()))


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


TRACES = Assembler("trace", msgspec.json.Decoder(list[Node]).decode, _assemble, concealed)
