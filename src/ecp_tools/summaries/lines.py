"""Holds a summary as the line of JSON that it is, so that unknown fields survive in it."""

import json
import zlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

from ecp_tools.model import SessionKey
from ecp_tools.summaries.grouping import Grouping


@dataclass(frozen=True, slots=True)
class SessionSummary:
    """A section 9 summary, as read or computed by this package. Times are Unix milliseconds."""

    id: str
    agent: str | None
    session_start: int
    session_end: int
    record_count: int
    delivery_score: float
    calibration_flag_rate: float
    prev_session: str | None
    # The rest stays as text, which is a quarter of the size.
    _line: bytes = field(repr=False)

    @property
    def flag_totals(self) -> dict[str, int]:
        """Return how many records carry each flag."""
        return {flag: int(total) for flag, total in self.to_dict()["flag_totals"].items()}

    @property
    def meta(self) -> dict[str, Any]:
        """Return the writer's additions. Ruling 17 lists ours."""
        return dict(self.to_dict().get("meta", {}))

    def to_dict(self) -> dict[str, Any]:
        """Return the whole summary as a JSON object."""
        return dict(json.loads(self._line))

    def to_json(self) -> str:
        """Return the whole summary as one line of JSON."""
        return self._line.decode()

    def __reduce__(self) -> tuple[Any, ...]:
        # Several times as fast as the pickling that a frozen dataclass comes with.
        return type(self), tuple(map(self.__getattribute__, self.__match_args__))


@dataclass(frozen=True, slots=True, repr=False)
class OwnSummary(SessionSummary):
    """A summary in one of this package's formats. Any other is external, and is never extended."""

    session_id: str
    grouping: Grouping


start_of: Callable[[SessionSummary], int] = attrgetter("session_start")
end_of: Callable[[SessionSummary], int] = attrgetter("session_end")

Histories: TypeAlias = Mapping[str, Sequence[SessionSummary]]
"""Each agent's summaries, oldest first."""
LinesByKey: TypeAlias = Mapping[SessionKey, Sequence[OwnSummary]]
"""Our summaries of each agent and session id, in order of time. Their spans never overlap."""


def lines_by_key(histories: Histories) -> LinesByKey:
    """Sort our own summaries by agent and session id."""
    lines = defaultdict(list)
    for agent, history in histories.items():
        for line in sorted(history, key=start_of):
            if isinstance(line, OwnSummary):
                lines[SessionKey(agent, line.session_id)].append(line)
    return dict(lines)


def lines_from(lines: Sequence[OwnSummary], ts: int) -> Sequence[OwnSummary]:
    """Return those of one session id's lines that end at a time or later."""
    return lines[bisect_left(lines, ts, key=end_of) :]


def line_at(lines: Sequence[OwnSummary], ts: int) -> OwnSummary | None:
    """Return the one of a session id's lines whose span holds a time."""
    index = bisect_left(lines, ts, key=end_of)
    return lines[index] if index < len(lines) and lines[index].session_start <= ts else None


def last_seen(history: Iterable[SessionSummary], latest_ts: float) -> int:
    """Return the time of an agent's newest known record. One after `latest_ts` does not count."""
    times = chain.from_iterable((each.session_start, each.session_end) for each in history)
    return max((ts for ts in times if ts <= latest_ts), default=0)


def newest_record(histories: Histories, latest_ts: float) -> int:
    """Return the time at which any agent was last seen."""
    return last_seen(chain.from_iterable(histories.values()), latest_ts)


def checksum_of(summaries: Iterable[SessionSummary]) -> int:
    """Return a number that changes when a line changes, but not when the lines are reordered."""
    return sum(zlib.crc32(summary._line) for summary in summaries)
