"""Joins the spans of one call: those of two instrumentations, or those of its attempts.

A span is logged when it ends. So the one that ends first gives the call its key, and the call
keeps its id when the others join it in the log.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Item, Outcome, Tracing
from ecp_tools.protocol.actions import MODEL_CALL

# JavaScript rounds a span's start to the millisecond, and measures its length on another clock.
CLOCK_SLACK_NS = 5_000_000
# Bounds how many calls are held. The wait between two spans of one call is a queue's at most.
_LONGEST_WAIT_NS = 600 * 10**9


@dataclass(slots=True, eq=False)
class _Open:
    """A call that has begun, and whose second span may still come."""

    call: Item
    until_ns: int


class _Index:
    """Finds the open calls that may pair with a new one, however many others are running."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, dict[tuple[str, ...], set[_Open]]] = defaultdict(dict)
        """By trait, and then by the instrumentations that have seen them."""

    def add(self, opened: _Open) -> None:
        for trait in _traits(opened.call):
            seen_by = tracing_of(opened.call).instrumentations
            self._calls[trait].setdefault(seen_by, set()).add(opened)

    def remove(self, opened: _Open) -> None:
        for trait in _traits(opened.call):
            by_instrumentations = self._calls[trait]
            by_instrumentations[tracing_of(opened.call).instrumentations].remove(opened)
            if not any(by_instrumentations.values()):
                del self._calls[trait]

    def candidates(self, call: Item) -> Iterator[_Open]:
        for trait in _traits(call, of_its_partner=True):
            for seen_by, calls in self._calls.get(trait, {}).items():
                if set(seen_by).isdisjoint(tracing_of(call).instrumentations):
                    yield from calls


def tracing_of(call: Item) -> Tracing:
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
    if have_equal_ids(inner, outer):
        return True
    have_other_ids = bool(first.call_id and second.call_id)
    if inner.action == MODEL_CALL:
        # A gateway may give a response an id of its own.
        return not have_other_ids or (inner.usage is not None and have_equal_tokens(inner, outer))
    # A tool that calls itself is traced by the same instrumentation.
    return inner.tool == outer.tool and not have_other_ids and are_traced_apart(first, second)


def are_traced_apart(first: Tracing, second: Tracing) -> bool:
    """Say whether no instrumentation has seen both. Each writes one span for a call."""
    return not any(name in second.instrumentations for name in first.instrumentations)


def have_equal_tokens(first: Call, second: Call) -> bool:
    """Say whether two calls state the same input and output tokens, or both state none."""
    one, other = first.usage, second.usage
    if one is None or other is None:
        return one is other
    return (one.tokens_in, one.tokens_out) == (other.tokens_in, other.tokens_out)


def failed_before(earlier: Call, later: Call) -> bool:
    """Say whether one model call had failed by the time that another began."""
    has_ended = end_of(earlier) <= later.start_ns + CLOCK_SLACK_NS
    return earlier.action == MODEL_CALL and earlier.outcome.failed and has_ended


def is_retry(earlier: Call, later: Call) -> bool:
    """Say whether one attempt at a request repeats another that failed."""
    is_same_model = earlier.requested_model == later.requested_model
    return failed_before(earlier, later) and is_same_model and earlier.in_digest == later.in_digest


def outlived_a_failure(outer: Call, inner: Call) -> bool:
    """Say whether a span has a whole answer although a span within it failed."""
    has_answer = outer.outcome.has_finish_reason and not outer.outcome.failed
    return has_answer and inner.outcome.failed and not have_equal_ids(outer, inner)


def have_equal_ids(first: Item, second: Item) -> bool:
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
    return replace(
        later,
        key=earlier.key,
        merged_keys=keys_of(earlier, later),
        revision=earlier.revision + later.revision,
        start_ns=earlier.start_ns,
        outcome=later.outcome | Outcome(retried=True),
        cost_usd=sum(costs) if costs else None,
        tracing=replace(
            tracing_of(later), first_end_ns=first.first_end_ns, shared_key=first.shared_key
        ),
    )


def merged(outer: Call, inner: Call) -> Call:
    """Return one call for two spans. The outer knows the application, and the inner the wire."""
    outside, inside = tracing_of(outer), tracing_of(inner)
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


def paired(calls: Iterable[Item]) -> Iterator[Item]:
    """Merge the two sides of each pair. The calls come, and go, in the order of their start."""
    waiting: deque[_Open] = deque()
    index = _Index()
    for call in calls:
        while waiting and waiting[0].until_ns < call.start_ns:
            index.remove(closed := waiting.popleft())
            yield closed.call
        if isinstance(call, Call) and (opened := _best_match(call, index.candidates(call))):
            index.remove(opened)
            opened.call = merged(cast("Call", opened.call), call)
        else:
            until_ns = min(end_of(call), call.start_ns + _LONGEST_WAIT_NS) if call.tracing else 0
            waiting.append(opened := _Open(call, until_ns))
        index.add(opened)
    yield from (each.call for each in waiting)


def _traits(call: Item, *, of_its_partner: bool = False) -> Iterator[Hashable]:
    """Yield the marks of a call, of which its other span has at least one."""
    if (tracing := call.tracing) is None or not isinstance(call, Call):
        return
    if tracing.call_id:
        yield tracing.call_id
    if call.action == MODEL_CALL:
        tokens = call.usage and (call.usage.tokens_in, call.usage.tokens_out)
        yield tracing.process, call.outcome.failed, tokens
        if tracing.parent:  # of two siblings, one may lack the tokens that the other has
            yield tracing.process, tracing.parent, (tokens is None) != of_its_partner


def _best_match(call: Call, candidates: Iterable[_Open]) -> _Open | None:
    """Prefer an equal id, and then the tightest fit, which leaves the most room for other pairs."""
    matches = (each for each in candidates if _is_same_call(cast("Call", each.call), call))
    return min(
        matches,
        key=lambda each: (not have_equal_ids(each.call, call), end_of(each.call), each.call.key),
        default=None,
    )


def _is_same_call(earlier: Call, later: Call) -> bool:
    first, second = tracing_of(earlier), tracing_of(later)
    if end_of(earlier) < later.start_ns:
        return False
    if first.call_id and second.call_id:
        return first.call_id == second.call_id and earlier.action == later.action
    are_siblings = first.parent is not None and first.parent == second.parent
    is_usage_missing = earlier.usage is None or later.usage is None
    return (
        _are_nested(earlier, later)
        and earlier.outcome.failed == later.outcome.failed
        and (have_equal_tokens(earlier, later) or (are_siblings and is_usage_missing))
        and _can_be_equal(earlier.caller.session_id, later.caller.session_id)
        and _can_be_one_model(earlier.model or "", later.model or "")
    )


def _are_nested(earlier: Call, later: Call) -> bool:
    start_together = later.start_ns - earlier.start_ns <= CLOCK_SLACK_NS
    return start_together or end_of(later) <= end_of(earlier) + CLOCK_SLACK_NS


def _can_be_equal(first: str | None, second: str | None) -> bool:
    return first is None or second is None or first == second


def _can_be_one_model(first: str, second: str) -> bool:
    """One name may add a provider before the other, or a date after it."""
    shorter, longer = sorted((name.rpartition("/")[2] for name in (first, second)), key=len)
    suffix = longer.removeprefix(shorter)
    return not shorter or (longer.startswith(shorter) and not suffix.strip("-@0123456789"))
