"""Joins the spans of one call: those of two instrumentations, or those of its attempts.

A span is logged when it ends. So the one that ends first gives the call its key, and the call
keeps its id when the others join it in the log.
"""

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Item, Outcome, Tracing
from ecp_tools.protocol.actions import MODEL_CALL, TOOL_CALL

# JavaScript rounds a span's start to the millisecond, and measures its length on another clock.
CLOCK_SLACK_NS = 5_000_000


def tracing_of(call: Call) -> Tracing:
    """Return what is known of the spans of a call that was made from some."""
    assert call.tracing is not None
    return call.tracing


def end_of(call: Item) -> int:
    """Return a call's end, or its start if it has none."""
    return call.end_ns or call.start_ns


def can_be_within(inner: Call, outer: Call) -> bool:
    """Say whether a span under another can belong to the same call."""
    first, second = tracing_of(inner), tracing_of(outer)
    if inner.action != outer.action:
        return False
    if _have_equal_ids(inner, outer):
        return True
    have_other_ids = bool(first.call_id and second.call_id)
    if inner.action != TOOL_CALL:
        # A gateway may give a response an id of its own.
        return not have_other_ids or bool(inner.usage and tokens_of(inner) == tokens_of(outer))
    if first.is_mcp and not have_other_ids:  # a client may put its server's name before the tool's
        own, known_as = inner.tool or "", outer.tool or ""
        return known_as == own or known_as.endswith(tuple(mark + own for mark in "_-./:"))
    # A tool that calls itself is traced by the same instrumentation.
    are_traced_apart = set(first.instrumentations).isdisjoint(second.instrumentations)
    return inner.tool == outer.tool and not have_other_ids and are_traced_apart


def tokens_of(call: Call) -> tuple[int | None, int | None] | None:
    """Return the input and output tokens, on which two spans of one call agree."""
    return (call.usage.tokens_in, call.usage.tokens_out) if call.usage else None


def failed_before(earlier: Call, later: Call) -> bool:
    """Say whether one model call had failed by the time that another began."""
    has_ended = end_of(earlier) <= later.start_ns + CLOCK_SLACK_NS
    return earlier.action == MODEL_CALL and earlier.outcome.failed and has_ended


def is_retry(earlier: Call, later: Call) -> bool:
    """Say whether one attempt at a request repeats another that failed."""
    is_same_model = earlier.requested_model == later.requested_model
    is_same_input = tracing_of(earlier).request == tracing_of(later).request
    return failed_before(earlier, later) and is_same_model and is_same_input


def outlived_a_failure(outer: Call, inner: Call) -> bool:
    """Say whether a span has a whole answer although a span within it failed."""
    has_answer = outer.outcome.has_finish_reason and not outer.outcome.failed
    return has_answer and inner.outcome.failed and not _have_equal_ids(outer, inner)


def _have_equal_ids(first: Call, second: Call) -> bool:
    """Say whether two spans name the same response or tool call."""
    call_id = tracing_of(first).call_id
    return call_id is not None and call_id == tracing_of(second).call_id


def keys_of(*parts: Call) -> tuple[str, ...]:
    """Return the keys of all the spans that some calls were made of."""
    return tuple({key: None for part in parts for key in (part.key, *part.merged_keys)})


def with_retry(earlier: Call, later: Call) -> Call:
    """Return a call that lasts over both attempts, and ends as the later one did."""
    first = tracing_of(earlier)
    costs = [call.cost_usd for call in (earlier, later) if call.cost_usd is not None]
    paid_for = [replace(earlier, attempts=(), merged_keys=())] if earlier.usage else []
    return replace(
        later,
        key=earlier.key,
        merged_keys=keys_of(earlier, later),
        revision=earlier.revision + later.revision,
        start_ns=earlier.start_ns,
        outcome=later.outcome | Outcome(retried=True),
        cost_usd=sum(costs) if costs else None,
        attempts=(*earlier.attempts, *paid_for, *later.attempts),
        tracing=replace(
            tracing_of(later), first_end_ns=first.first_end_ns, shared_key=first.shared_key
        ),
    )


def merged(outer: Call, inner: Call) -> Call:
    """Return one call for two spans. The outer knows the application, and the inner the wire."""
    outside, inside = tracing_of(outer), tracing_of(inner)
    placed = inner if inner.run_key and not outer.run_key else outer
    first = inner if inside.first_end_ns <= outside.first_end_ns else outer
    return replace(
        outer,
        key=first.key,
        merged_keys=keys_of(outer, inner),
        groups=tuple(sorted({*outer.groups, *inner.groups})),
        revision=outer.revision + inner.revision,
        # A stream's outer span may end as soon as the stream has begun.
        end_ns=max(end_of(outer), end_of(inner)),
        caller=outer.caller.filled_from(inner.caller),
        outcome=outer.outcome | inner.outcome,
        requested_model=outer.requested_model or inner.requested_model,
        response_model=inner.response_model or outer.response_model,
        provider=inner.provider or outer.provider,
        usage=inner.usage or outer.usage,
        cost_usd=inner.cost_usd if outer.cost_usd is None else outer.cost_usd,
        attempts=inner.attempts or outer.attempts,
        tier=inner.tier or outer.tier,
        trace_id=placed.trace_id,
        run_key=placed.run_key,
        response_id=inner.response_id or outer.response_id,
        in_digest=outer.in_digest or inner.in_digest,
        out_digest=outer.out_digest or inner.out_digest,
        tracing=replace(
            outside,
            instrumentations=tuple(sorted({*outside.instrumentations, *inside.instrumentations})),
            call_id=inside.call_id or outside.call_id,
            first_end_ns=tracing_of(first).first_end_ns,
            shared_key=tracing_of(first).shared_key,
            lacks_ancestors=outside.lacks_ancestors or inside.lacks_ancestors,
        ),
    )
