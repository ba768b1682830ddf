"""Pairs the spans that two instrumentations wrote of one call, where neither lies under the other.

Each new call is looked up among the open ones, so the time stays short however many overlap.
"""

from bisect import bisect_left, insort
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from ecp_tools.importing.calls import Call, Item
from ecp_tools.importing.spans.merging import CLOCK_SLACK_NS, end_of, merged, tokens_of, tracing_of
from ecp_tools.protocol.actions import TOOL_CALL

# Bounds how many calls are held. The wait between two spans of one call is a queue's at most.
_LONGEST_WAIT_NS = 600 * 10**9
_ANY = ()


@dataclass(slots=True, eq=False)
class _Open:
    """A call that has begun, and whose second span may still come."""

    call: Call
    until_ns: int


class _Sort(NamedTuple):
    """What a partner need not share with a call, but must fit."""

    instrumentations: tuple[str, ...]
    model: str
    has_id: bool


class _Index:
    """Finds the open call that pairs with a new one."""

    def __init__(self) -> None:
        self._unfiled: dict[tuple[str, ...], set[_Open]] = defaultdict(set)
        """By instrumentation. They are filed once another has a call, which is seldom."""
        self._filed: dict[Hashable, dict[_Sort, list[_Open]]] = defaultdict(dict)
        """Each list is in the order of `_fit`."""

    def add(self, opened: _Open) -> None:
        self._unfiled[tracing_of(opened.call).instrumentations].add(opened)

    def remove(self, opened: _Open) -> None:
        unfiled = self._unfiled[tracing_of(opened.call).instrumentations]
        if opened in unfiled:
            unfiled.remove(opened)
            return
        sort = _sort_of(opened.call)
        for heading in _headings(opened.call):
            calls = self._filed[heading][sort]
            del calls[calls.index(opened, bisect_left(calls, _fit(opened), key=_fit))]
            if not calls:
                del self._filed[heading][sort]
            if not self._filed[heading]:
                del self._filed[heading]

    def partner_of(self, call: Call) -> _Open | None:
        """Prefer an equal id, and then the tightest fit, which leaves the most room for others."""
        self._file_those_unseen_by(tracing_of(call).instrumentations)
        if not self._filed:
            return None
        call_id = tracing_of(call).call_id
        by_id = self._first_under((call.action, call_id), call.start_ns, call, by_id=True)
        by_traits = (
            each
            for heading, earliest_end_ns in _headings_of_partners(call)
            for each in self._first_under(heading, earliest_end_ns, call, by_id=False)
        )
        return min(by_id, key=_fit, default=None) or min(by_traits, key=_fit, default=None)

    def _file_those_unseen_by(self, instrumentations: tuple[str, ...]) -> None:
        for seen_by, unfiled in self._unfiled.items():
            while unfiled and set(seen_by).isdisjoint(instrumentations):
                sort = _sort_of((opened := unfiled.pop()).call)
                for heading in _headings(opened.call):
                    insort(self._filed[heading].setdefault(sort, []), opened, key=_fit)

    def _first_under(
        self, heading: Hashable, earliest_end_ns: int, call: Call, *, by_id: bool
    ) -> Iterator[_Open]:
        """Yield the best partner of each sort that is filed under a heading."""
        own = _sort_of(call)
        for sort, calls in self._filed.get(heading, {}).items():
            fits = by_id or (
                not (sort.has_id and own.has_id) and _can_be_one_model(sort.model, own.model)
            )
            if fits and set(sort.instrumentations).isdisjoint(own.instrumentations):
                first = bisect_left(calls, (earliest_end_ns, ""), key=_fit)
                later = (calls[position] for position in range(first, len(calls)))
                yield from islice((c for c in later if by_id or _are_nested(c.call, call)), 1)


def paired(items: Iterable[Item]) -> Iterator[Item]:
    """Merge the two sides of each pair. The items come, and go, in the order of their start."""
    waiting: deque[_Open | Item] = deque()
    index = _Index()
    for item in items:
        while waiting and not _may_pair(waiting[0], item):
            if isinstance(closed := waiting.popleft(), _Open):
                index.remove(closed)
            yield _item_of(closed)
        if not (isinstance(item, Call) and item.tracing):
            waiting.append(item)
            continue
        if opened := index.partner_of(item):
            index.remove(opened)
            opened.call = merged(opened.call, item)
        else:
            opened = _Open(item, min(end_of(item), item.start_ns + _LONGEST_WAIT_NS))
            waiting.append(opened)
        index.add(opened)
    yield from map(_item_of, waiting)


def _may_pair(waiting: _Open | Item, item: Item) -> bool:
    return isinstance(waiting, _Open) and waiting.until_ns >= item.start_ns


def _item_of(waiting: _Open | Item) -> Item:
    return waiting.call if isinstance(waiting, _Open) else waiting


def _fit(opened: _Open) -> tuple[int, str]:
    return end_of(opened.call), opened.call.key


def _sort_of(call: Call) -> _Sort:
    tracing = tracing_of(call)
    return _Sort(tracing.instrumentations, call.model or "", bool(tracing.call_id))


def _headings(call: Call) -> Iterator[Hashable]:
    """Yield all under which a call is filed: its id, and each trait by session and by start."""
    if call_id := tracing_of(call).call_id:
        yield call.action, call_id
    moment = call.start_ns // CLOCK_SLACK_NS
    yield from product(_traits(call), (_ANY, call.caller.session_id), (_ANY, moment))


def _headings_of_partners(call: Call) -> Iterator[tuple[Hashable, int]]:
    """Yield where a partner may be filed, and how early it may end: early, if it began together."""
    session_id, moment = call.caller.session_id, call.start_ns // CLOCK_SLACK_NS
    sessions = (session_id, None) if session_id else (_ANY,)
    for trait, session in product(_traits(call, of_its_partner=True), sessions):
        yield (trait, session, _ANY), max(call.start_ns, end_of(call) - CLOCK_SLACK_NS)
        yield (trait, session, moment), call.start_ns
        yield (trait, session, moment - 1), call.start_ns


def _traits(call: Call, *, of_its_partner: bool = False) -> Iterator[Hashable]:
    """Yield the marks of a call, of which its other span has at least one."""
    if call.action == TOOL_CALL:
        return
    tracing = tracing_of(call)
    common = (call.action, tracing.process, call.outcome.failed)
    yield common, tokens_of(call)
    if tracing.parent:  # of two siblings, one may lack the tokens that the other has
        yield common, tracing.parent, (call.usage is None) != of_its_partner


def _are_nested(earlier: Call, later: Call) -> bool:
    start_together = later.start_ns - earlier.start_ns <= CLOCK_SLACK_NS
    return start_together or end_of(later) <= end_of(earlier) + CLOCK_SLACK_NS


def _can_be_one_model(first: str, second: str) -> bool:
    """One name may add a provider before the other, or a date after it."""
    shorter, longer = sorted((name.rpartition("/")[2] for name in (first, second)), key=len)
    suffix = longer.removeprefix(shorter)
    return not shorter or (longer.startswith(shorter) and not suffix.strip("-@0123456789"))
