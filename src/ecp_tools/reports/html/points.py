"""Pools an agent's sessions into the points of its charts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from ecp_tools.model.days import Day
from ecp_tools.model.times import DAY_MS, MINUTE_MS
from ecp_tools.protocol.summaries import SessionSummary, Summary
from ecp_tools.protocol.summary_days import pool_day, read_summary, split_by_day

_MOST_POINTS = 120
_SPANS_MS = (
    *(minutes * MINUTE_MS for minutes in (1, 5, 15, 60, 180, 360, 720)),
    *(days * DAY_MS for days in (1, 2, 7, 28, 364)),
)


class Point(NamedTuple):
    """A session, or all that happened in a span of time."""

    time: int
    totals: Day
    """Its number is the point's position."""
    sessions: Sequence[SessionSummary]
    """Those with the most failures first."""
    middle_session: float
    """The mean position of its sessions in the history."""


class Points(NamedTuple):
    """Points in order of time, and the span of each. Single sessions have a span of 0."""

    points: Sequence[Point]
    span_ms: int


class _Member(NamedTuple):
    position: int
    line: SessionSummary
    part: Summary


def by_session(history: Sequence[SessionSummary]) -> Points:
    """Return a point for each session, or for the shortest spans of time that make few enough."""
    members = [_Member(at, line, read_summary(line)) for at, line in enumerate(history)]
    if len(members) <= _MOST_POINTS:
        members.sort(key=lambda member: member.part.start)
        return Points([_point(at, each.part.start, [each]) for at, each in enumerate(members)], 0)
    starts = [line.session_start for line in history]
    few_enough = (span for span in _SPANS_MS if len({ts // span for ts in starts}) <= _MOST_POINTS)
    return _pooled(members, next(few_enough, _SPANS_MS[-1]))


def by_day(history: Sequence[SessionSummary], last_seen: int, reach: int) -> Points:
    """Return a point for each of the latest days with records, and for all from `reach` on."""
    ends = (ts for line in history for ts in (line.session_start, line.session_end))
    days = sorted({ts // DAY_MS for ts in ends if ts <= last_seen})
    shown = range(min([*days[-_MOST_POINTS:], reach // DAY_MS]), last_seen // DAY_MS + 1)
    members = (
        _Member(at, line, part)
        for at, line in enumerate(history)
        if line.session_end // DAY_MS >= shown.start
        for part in split_by_day(read_summary(line))
        if part.start // DAY_MS in shown
    )
    return _pooled(members, DAY_MS)


def _pooled(members: Iterable[_Member], span_ms: int) -> Points:
    by_time = defaultdict(list)
    for member in members:
        by_time[member.part.start // span_ms * span_ms].append(member)
    return Points([_point(at, ts, by_time[ts]) for at, ts in enumerate(sorted(by_time))], span_ms)


def _point(position: int, time: int, members: Sequence[_Member]) -> Point:
    worst_first = sorted(members, key=lambda member: -member.part.totals().negative_flags)
    return Point(
        time,
        pool_day(position, [member.part for member in members]),
        [member.line for member in worst_first],
        fmean(member.position for member in members),
    )
